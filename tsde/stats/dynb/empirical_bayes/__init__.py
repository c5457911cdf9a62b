"""Estimate the prior from a sample of the study's genes."""
