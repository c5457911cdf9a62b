"""The commands and their options. Each imports its action only when it runs."""
