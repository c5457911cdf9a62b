"""Estimate hidden factors and library variances from the log counts of well-expressed genes.

    covariance = diag(Poisson and library variances) + series and subject effects + factors factors'

Genes are weighted as under a multivariate t distribution. So each counts about equally, whatever
its own variance, and genes with large effects count little.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tsde.stats.design import Design
from tsde.stats.noise.confounding import select_confounded_factors
from tsde.stats.noise.factors import FactorSearch, build_whitening
from tsde.stats.noise.subspaces import Subspaces
from tsde.stats.noise.variances import VarianceComponents

MIN_GENE_COUNT = 200
MAX_LIBRARY_COUNT = 2000
"""The time grows with the cube of their number."""

_MIN_DIMENSION = 2
_T_DOF = 4.0
_ROUND_COUNT = 5
_STEPS_PER_ROUND = 6
_LIBRARIES_PER_OMITTED_STEP = 50
"""The more libraries, the faster the steps converge."""
_BASELINE_QUANTILE = 0.25
_MIN_VARIANCE_RATIO = 1.6
"""To the baseline variance. A library below it keeps the weight 1."""
_MIN_VARIANCE = 1e-8


class NoiseEstimate(NamedTuple):
    """In natural logs, for a typical gene."""

    factors: np.ndarray
    """(library, factor). The confounded ones come last."""
    confounded_factor_count: int
    """The number of factors that no replicates distinguish from a broad response."""
    extra_library_sds: np.ndarray
    """(library,)"""
    library_weights: np.ndarray
    """(library,): the baseline variance over the library's."""

    @classmethod
    def from_library_count(cls, count: int) -> NoiseEstimate:
        """Return the estimate of no factors and equal weights."""
        return cls(np.empty((count, 0)), 0, np.zeros(count), np.ones(count))


def estimate_noise(
    design: Design,
    subspaces: Subspaces,
    log_counts: np.ndarray,
    *,
    poisson_variances: np.ndarray,
    factor_count: int | None,
    has_library_weights: bool,
) -> NoiseEstimate:
    """Estimate them from (gene, library) arrays. A `factor_count` of None is estimated too."""
    gene_count, library_count = log_counts.shape
    no_noise = NoiseEstimate.from_library_count(library_count)
    noise_basis = np.hstack([subspaces.rough, subspaces.within])
    if gene_count < MIN_GENE_COUNT or noise_basis.shape[1] < _MIN_DIMENSION:
        return no_noise
    total_variance = float(np.median(((log_counts @ noise_basis) ** 2).mean(axis=1)))
    if total_variance < _MIN_VARIANCE or (factor_count == 0 and not has_library_weights):
        return no_noise
    coordinates = log_counts @ subspaces.residual
    residuals = (coordinates - np.median(coordinates, axis=0)) @ subspaces.residual.T

    components = VarianceComponents.from_design(design, subspaces, total_variance)
    factors = no_noise.factors
    step_count = max(_STEPS_PER_ROUND - library_count // _LIBRARIES_PER_OMITTED_STEP, 1)
    for _ in range(_ROUND_COUNT):
        covariance = components.compute_covariance() + factors @ factors.T
        whitened = residuals @ build_whitening(covariance, subspaces.residual)
        gene_weights = 1 / (_T_DOF + (whitened**2).sum(axis=1))
        gene_weights /= gene_weights.sum()
        sample_covariance = (residuals.T * gene_weights) @ residuals
        components = replace(components, poisson_variances=gene_weights @ poisson_variances)
        for _ in range(step_count):
            components = components.update_variances(sample_covariance, factors, noise_basis)
        search = FactorSearch(subspaces, sample_covariance, residuals)
        noise_factors, candidates = search.find_factors(
            components.compute_covariance(), factor_count
        )
        factors = np.hstack([noise_factors, candidates.factors])

    has_dominant_series = components.group_variances.sum() > np.median(components.library_variances)
    confounded_factors = select_confounded_factors(
        candidates, design, has_dominant_series=bool(has_dominant_series)
    )
    estimate = no_noise._replace(
        factors=np.hstack([noise_factors, confounded_factors]),
        confounded_factor_count=confounded_factors.shape[1],
    )
    if not has_library_weights:
        return estimate
    covariance = components.compute_covariance() + factors @ factors.T
    excess = _compute_excess_over_median(residuals, build_whitening(covariance, noise_basis))
    # In a library without a replicate, large residuals of a minority of genes can be a true pulse.
    has_replicate = np.bincount(design.cell_indices)[design.cell_indices] > 1
    variances = components.library_variances
    min_variances = np.minimum(variances, np.quantile(variances, _BASELINE_QUANTILE))
    variances = np.where(has_replicate, variances, np.maximum(variances - excess, min_variances))
    return _add_library_weights(estimate, variances, components.poisson_variances)


def _compute_excess_over_median(residuals: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    """Return how far each library's fitted variance exceeds that of the median gene."""
    precision = whitening @ whitening.T
    leave_one_out_variances = 1 / (np.diag(precision) + _MIN_VARIANCE)
    squares = np.median((residuals @ precision) ** 2, axis=0) * leave_one_out_variances
    relative_squares = squares / (np.median(squares) + _MIN_VARIANCE)
    return np.maximum(1 - relative_squares, 0) * leave_one_out_variances


def _add_library_weights(
    estimate: NoiseEstimate, variances: np.ndarray, poisson_variances: np.ndarray
) -> NoiseEstimate:
    baseline_variance = np.quantile(variances, _BASELINE_QUANTILE)
    variance_ratios = (variances + poisson_variances) / (baseline_variance + poisson_variances)
    is_noisy = variance_ratios > _MIN_VARIANCE_RATIO
    return estimate._replace(
        extra_library_sds=np.sqrt(np.where(is_noisy, variances - baseline_variance, 0)),
        library_weights=np.where(is_noisy, 1 / variance_ratios, 1),
    )
