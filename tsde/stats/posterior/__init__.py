"""Summaries of posterior draws: interpolated curves, onset, peak, lag, shape and clusters."""
