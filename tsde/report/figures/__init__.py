"""The matplotlib figures, one kind per module."""
