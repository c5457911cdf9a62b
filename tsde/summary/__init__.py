"""Read a stored analysis, and derive its tables. New thresholds need no refit."""
