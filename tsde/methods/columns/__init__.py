"""Infer the roles of sample sheet columns that the user did not assign."""
