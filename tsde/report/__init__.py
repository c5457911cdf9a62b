"""Presentation of results: matplotlib figures, the HTML report and notebook output."""
