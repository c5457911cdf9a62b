"""JTK: Kendall's tau and the order test."""
