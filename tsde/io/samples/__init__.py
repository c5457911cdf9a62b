"""Parse and validate sample sheets."""
