"""Operations on discrete distributions, which lie along the first axis of an array by default."""

import numpy as np

_MIN_RELATIVE_LOG_WEIGHT = -30
"""Smaller weights are raised to this floor, since arithmetic on subnormal numbers is slow."""


def normalize_weights(weights: np.ndarray, axis: int = 0) -> np.ndarray:
    """Return `weights` scaled to sum to 1 along `axis`."""
    return weights / weights.sum(axis=axis, keepdims=True)


def softmax(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the normalized weights (outcome, ...) and the natural log of their original sum."""
    max_log_weight = log_weights.max(axis=0)
    weights = log_weights - max_log_weight
    np.maximum(weights, _MIN_RELATIVE_LOG_WEIGHT, out=weights)
    np.exp(weights, out=weights)
    total = weights.sum(axis=0)
    weights /= total
    return weights, max_log_weight + np.log(total)


def log_sum_exp(log_weights: np.ndarray) -> np.ndarray:
    """Return log(sum(exp(`log_weights`))) over the first axis, without overflow."""
    # Not scipy.special.logsumexp: SciPy is slow to import, and `softmax` computes this anyway.
    return softmax(log_weights)[1]


def compute_mean_and_sd(weights: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation of `values` under normalized `weights`."""
    mean = (weights * values).sum(axis=0)
    return mean, np.sqrt((weights * (values - mean) ** 2).sum(axis=0))


def build_interpolation_weights(times: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return the weights (knot, time) that interpolate values at `knots` linearly to `times`."""
    return np.array([np.interp(times, knots, unit_vector) for unit_vector in np.eye(len(knots))])


def find_quantile_index(probabilities: np.ndarray, quantile: np.ndarray) -> np.ndarray:
    """Return the first index at which the cumulative sum of `probabilities` reaches `quantile`."""
    return (np.cumsum(probabilities[:-1], axis=0) < quantile).sum(axis=0)
