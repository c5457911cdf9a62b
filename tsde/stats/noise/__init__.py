"""Estimate the noise that many genes share: composition, library variances and hidden factors."""
