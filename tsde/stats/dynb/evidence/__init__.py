"""Marginal likelihoods and Bayes factors, by deterministic integration."""
