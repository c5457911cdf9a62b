"""Read input files and data frames into a study, and write result tables to files."""
