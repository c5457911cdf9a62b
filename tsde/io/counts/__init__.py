"""Parse and validate count tables."""
