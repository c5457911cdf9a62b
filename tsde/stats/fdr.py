"""False discovery rates from Bayes factors (Newton et al. 2004) and from p-values.

NaN marks a test that was not performed: it is not counted, and its result is NaN.
"""

import math
from typing import NamedTuple

import numpy as np

_NULL_PSEUDOCOUNT = 10
"""Null pseudo-genes. They shrink the null fraction toward 1, which is conservative."""
_BISECTION_STEPS = 40
_MAX_LOG10_BF = 300
"""Keeps Bayes factors finite in float64."""

MIN_NULL_FRACTION = 0.1
"""The prior null probability of a gene is at least this, so that the prior alone calls no gene."""
_SHRINKAGE_GENE_COUNT = 1000
"""The weight of the pooled Bayes factors in the estimate at each expression level, in genes."""
_BOUND_EXPONENT = 10
"""A q-value is at least lfdr ** this and BF ** -this. At 0.05: lfdr <= 0.74 and BF >= 1.35."""

_LOG10_BF_GRID = np.linspace(-4, 10, 1401)
_LOG10_MEAN_GRID = np.linspace(-2, 5, 71)
_LOG10_MEAN_BANDWIDTH = 0.75
"""The half-width of the triangular kernel that weights genes by their log10 mean count."""


class LocalErrors(NamedTuple):
    """The error probabilities of single tests, from which q-values are computed for any family.

    The arrays have one shape.
    """

    lfdr: np.ndarray
    """The posterior null probability."""
    error_bound: np.ndarray
    """At least `lfdr`. It ranks the tests, and its cumulative mean bounds the FDR."""
    min_q_value: np.ndarray
    """At most `error_bound`, so that excluding a test by it does not raise that mean."""

    def compute_q_values(self) -> np.ndarray:
        """Return the q-values of all tests as one family, in the shape of the arrays."""
        q_values = np.maximum(self.error_bound, self.min_q_value)
        is_callable = self.min_q_value < 1
        mean_errors = compute_q_values(self.error_bound[is_callable])
        q_values[is_callable] = np.maximum(mean_errors, self.min_q_value[is_callable])
        return q_values

    def select_column(self, index: int) -> LocalErrors:
        return LocalErrors(*(values[:, index] for values in self))

    def combine_columns(self) -> LocalErrors:
        """Return the errors of the hypothesis that all tests in a row are null.

        Its probability is at most the row's smallest lfdr, whatever the tests' dependence.
        """
        return LocalErrors(*(np.fmin.reduce(values, axis=1) for values in self))


def estimate_pooled_errors(
    log10_bf: np.ndarray, mean_count: np.ndarray
) -> tuple[float, LocalErrors]:
    """Return the null fraction, and errors with it as every gene's prior. Inputs are (gene,).

    It ignores `mean_count`. If the null fraction is near 0, genes without evidence are called.
    """
    null_fraction = estimate_null_fraction(log10_bf)
    lfdr = compute_local_fdr(log10_bf, null_fraction)
    return null_fraction, LocalErrors(lfdr, lfdr, 0 * lfdr)


def estimate_stratified_errors(
    log10_bf: np.ndarray, mean_count: np.ndarray
) -> tuple[float, LocalErrors]:
    """Return the overall null fraction, and errors given each gene's expression level.

    Inputs are (gene,). The mean lfdr of a set with many certain genes stays low when genes without
    evidence join it. So each gene also gets a minimum q-value, from its p-value, Bayes factor and
    lfdr. All estimates derive from an integer histogram, so the gene order has no effect.
    """
    is_tested = ~np.isnan(log10_bf)
    errors = LocalErrors(*np.full((3, len(log10_bf)), np.nan))
    if not is_tested.any():
        return 1.0, errors
    log10_bf = log10_bf[is_tested]
    with np.errstate(divide="ignore"):
        mean_indices = _find_nearest_nodes(np.log10(mean_count[is_tested]), _LOG10_MEAN_GRID)
    bin_indices = mean_indices * len(_LOG10_BF_GRID) + _find_nearest_nodes(log10_bf, _LOG10_BF_GRID)
    histogram = np.bincount(bin_indices, minlength=len(_LOG10_MEAN_GRID) * len(_LOG10_BF_GRID))
    overall_null_fraction, null_fractions, tail_probabilities = _estimate_null_distributions(
        histogram.reshape(len(_LOG10_MEAN_GRID), -1)
    )

    lfdr = compute_local_fdr(log10_bf, null_fractions[mean_indices])
    inverse_bf = _compute_bayes_factors(-np.maximum(log10_bf, 0))
    # By Markov's inequality, a null gene reaches a Bayes factor with probability at most 1 / BF.
    p_values = np.minimum(tail_probabilities.ravel()[bin_indices], inverse_bf)
    evidence_bound = np.maximum(p_values, inverse_bf**_BOUND_EXPONENT)
    errors.lfdr[is_tested] = lfdr
    errors.error_bound[is_tested] = np.maximum(evidence_bound, lfdr)
    errors.min_q_value[is_tested] = np.maximum(evidence_bound, lfdr**_BOUND_EXPONENT)
    return overall_null_fraction, errors


def estimate_null_fraction(log10_bf: np.ndarray) -> float:
    """Return the posterior mode of the fraction of null genes, given `log10_bf` (gene,)."""
    # Sorting makes the rounding of the sum independent of the gene order.
    tested_log10_bf = np.sort(log10_bf[~np.isnan(log10_bf)])
    return float(_maximize_null_posterior(tested_log10_bf, 1.0, _NULL_PSEUDOCOUNT))


def compute_local_fdr(log10_bf: np.ndarray, null_fraction: np.ndarray | float) -> np.ndarray:
    """Return each gene's posterior null probability, with `null_fraction` as the prior."""
    return null_fraction / (null_fraction + (1 - null_fraction) * _compute_bayes_factors(log10_bf))


def compute_q_values(lfdr: np.ndarray) -> np.ndarray:
    """Return for each local FDR in `lfdr` (gene,) the mean of those that are at most as large."""
    sorted_lfdr = np.sort(lfdr)
    running_mean = np.cumsum(sorted_lfdr) / np.arange(1, len(lfdr) + 1)
    np.maximum.accumulate(running_mean, out=running_mean)  # rounding can break the monotonicity
    return running_mean[np.searchsorted(sorted_lfdr, lfdr, side="right") - 1]


def adjust_benjamini_hochberg(p_values: np.ndarray) -> np.ndarray:
    """Return `p_values` (..., test) adjusted within each family along the last axis."""
    # Not scipy.stats.false_discovery_control, which rejects NaN and is slow to import.
    order = np.argsort(p_values, axis=-1)
    test_count = (p_values >= 0).sum(axis=-1, keepdims=True)
    ranks = np.arange(1, p_values.shape[-1] + 1)
    scaled = np.take_along_axis(p_values, order, axis=-1) * test_count / ranks
    sorted_adjusted = np.fmin.accumulate(scaled[..., ::-1], axis=-1)[..., ::-1]
    adjusted = np.empty_like(p_values)
    np.put_along_axis(adjusted, order, sorted_adjusted, axis=-1)
    return adjusted


def combine_simes(p_values: np.ndarray) -> np.ndarray:
    """Return the Simes p-value of the global null of each family in `p_values` (..., test)."""
    return np.fmin.reduce(adjust_benjamini_hochberg(p_values), axis=-1)


def adjust_benjamini_bogomolov(p_values: np.ndarray, family_q_values: np.ndarray) -> np.ndarray:
    """Return the lowest FDR level at which each of `p_values` (family, test) is rejected.

    At a level, the families with `family_q_values` (family,) up to it are selected.
    Benjamini-Hochberg then runs within each of them, at that level times the fraction of families
    selected (Benjamini and Bogomolov 2014).
    """
    levels = np.sort(family_q_values[~np.isnan(family_q_values)])
    selected_fractions = np.arange(len(levels) + 1) / max(len(levels), 1)
    adjusted = adjust_benjamini_hochberg(p_values)
    # A test is first rejected at `levels[level_index]`, or between that level and the previous one.
    level_index = np.searchsorted(levels * selected_fractions[1:], adjusted)
    with np.errstate(divide="ignore"):
        intermediate_levels = adjusted / selected_fractions[level_index]
    min_levels = np.minimum(np.append(levels, 1)[level_index], intermediate_levels)
    return np.maximum(min_levels, family_q_values[:, None])


def _find_nearest_nodes(values: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Return the index of the node of the evenly spaced `grid` that is nearest to each value."""
    positions = (np.clip(values, grid[0], grid[-1]) - grid[0]) / (grid[1] - grid[0])
    return np.rint(positions).astype(np.intp)


def _estimate_null_distributions(histogram: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Estimate the null distribution from `histogram`, the gene counts by (mean count, BF) node.

    Return the overall null fraction, the null fraction at each mean count, and for each bin the
    probability that a null gene with that mean count has at least that Bayes factor.
    """
    is_occupied = histogram.any(axis=0)
    log10_bf, histogram = _LOG10_BF_GRID[is_occupied], histogram[:, is_occupied]
    pooled_counts = histogram.sum(axis=0)
    overall_null_fraction = _maximize_null_posterior(log10_bf, pooled_counts, _NULL_PSEUDOCOUNT)

    distances = abs(_LOG10_MEAN_GRID[:, None] - _LOG10_MEAN_GRID)
    local_counts = np.maximum(1 - distances / _LOG10_MEAN_BANDWIDTH, 0) @ histogram
    weights = local_counts + _SHRINKAGE_GENE_COUNT * pooled_counts / pooled_counts.sum()
    # Each level has the same proportion of null pseudo-genes as the whole study.
    pseudocounts = _NULL_PSEUDOCOUNT * weights.sum(axis=1) / pooled_counts.sum()
    null_fractions = _maximize_null_posterior(log10_bf, weights, pseudocounts)
    null_fractions = np.maximum(null_fractions, MIN_NULL_FRACTION)

    null_counts = np.zeros((len(_LOG10_MEAN_GRID), len(_LOG10_BF_GRID)))
    null_counts[:, is_occupied] = weights * compute_local_fdr(log10_bf, null_fractions[:, None])
    tail_counts = np.cumsum(null_counts[:, ::-1], axis=1)[:, ::-1]
    return float(overall_null_fraction), null_fractions, tail_counts / tail_counts[:, :1]


def _maximize_null_posterior(
    log10_bf: np.ndarray, weights: np.ndarray | float, null_pseudocount: np.ndarray | float
) -> np.ndarray:
    """Return the posterior mode (...) of the null fraction.

    `log10_bf` is (gene,), `weights` is (..., gene) or a scalar, and `null_pseudocount` is (...).
    """
    bf_minus_one = _compute_bayes_factors(log10_bf) - 1
    numerators = weights * bf_minus_one
    # The log posterior of the non-null fraction is concave: bisect on the sign of its derivative.
    # Not scipy.optimize.brentq: SciPy is slow to import, and there may be no root in (0, 1).
    low, high = np.zeros(numerators.shape[:-1]), np.ones(numerators.shape[:-1])
    for _ in range(_BISECTION_STEPS):
        midpoint = (low + high) / 2
        likelihood_slope = (numerators / (1 + midpoint[..., None] * bf_minus_one)).sum(axis=-1)
        is_increasing = likelihood_slope - null_pseudocount / (1 - midpoint) > 0
        low, high = np.where(is_increasing, midpoint, low), np.where(is_increasing, high, midpoint)
    return 1 - low


def _compute_bayes_factors(log10_bf: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(log10_bf.astype(float), _MAX_LOG10_BF) * math.log(10))
