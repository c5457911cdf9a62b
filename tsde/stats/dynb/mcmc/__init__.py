"""Sample each gene's posterior by Markov chain Monte Carlo."""
