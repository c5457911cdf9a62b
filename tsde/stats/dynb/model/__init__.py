"""DyNB's latent Gaussian model, its prior and its log density."""
