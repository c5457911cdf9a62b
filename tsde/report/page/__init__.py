"""The report: one HTML file with embedded figures, data and scripts."""
