"""Decide which patterns among the tested effects are noise, although no replicates show them.

Such a pattern could also be a response of many genes. Treating a response as noise would remove
its calls, so a factor is kept only if it is unlike one.
"""

import numpy as np

from tsde.stats.design import Design
from tsde.stats.noise.factors import PrevalentFactors

_MAX_SMOOTH_AUTOCORRELATION = 0.3
"""Between adjacent times. Most responses are smoother; batches of single times are not."""
_MAX_UNREPLICATED_AUTOCORRELATION = 0.8
"""Without replicates, the noise of single libraries often looks smooth by chance. Above this limit,
the pattern is nearly an offset, which the series effects model."""
_MIN_APERIODIC_AUTOCORRELATION = -0.6
"""At lag 2. A rhythm that is sampled four times per cycle has -1."""
_MIN_BATCH_TIME_COUNT = 5
_MIN_FIRST_TIME_RATIO = 0.1
"""Of the mean square at the first time to that at all times. A response starts after it."""
_MAX_SCORE = 0.15
"""In natural logs. It limits the size of the effects that a confounded factor can absorb."""
_MAX_UNRESOLVED_SERIES_DOF = 2


def select_confounded_factors(
    candidates: PrevalentFactors, design: Design, *, has_dominant_series: bool
) -> np.ndarray:
    """Return the (library, factor) scores of the `candidates` that are treated as noise.

    `has_dominant_series` is whether series and subjects vary more than libraries.
    """
    factors = candidates.factors
    if design.is_single_condition or not factors.size:  # a time's batch is then any response
        return factors[:, :0]
    time_means = _compute_time_means(factors, design)
    autocorrelation = _compute_autocorrelation(time_means, lag=1)
    is_smooth = autocorrelation > _MAX_SMOOTH_AUTOCORRELATION
    is_offset = autocorrelation > _MAX_UNREPLICATED_AUTOCORRELATION
    is_response = is_smooth if design.is_replicated else is_offset
    if is_response and not _has_unresolved_series(design, has_dominant_series):
        return factors[:, :0]
    if is_smooth or not (design.is_replicated and _is_batch_pattern(time_means)):
        factors = factors[:, candidates.is_dense]
    return factors * np.minimum(_MAX_SCORE / abs(factors).max(axis=0), 1)


def _has_unresolved_series(design: Design, has_dominant_series: bool) -> bool:
    """Return whether there are too few series to show all patterns of their smooth noise."""
    series_dof = design.series_indices.max() + 1 - len(design.conditions)
    max_dof = _MAX_UNRESOLVED_SERIES_DOF if has_dominant_series else 1
    return bool(0 < series_dof <= max_dof or design.has_dense_single_series)


def _is_batch_pattern(time_means: list[np.ndarray]) -> bool:
    """Return whether the factors include the first time, and are not periodic."""
    if max(map(len, time_means)) < _MIN_BATCH_TIME_COUNT:
        return False
    first_square = sum((means[0] ** 2).mean() for means in time_means)
    mean_square = sum((means**2).mean() for means in time_means)
    return bool(
        first_square > _MIN_FIRST_TIME_RATIO * mean_square
        and _compute_autocorrelation(time_means, lag=2) > _MIN_APERIODIC_AUTOCORRELATION
    )


def _compute_time_means(factors: np.ndarray, design: Design) -> list[np.ndarray]:
    """Return the (time, factor) mean scores of each condition that has libraries of its own."""
    time_means = []
    for is_member in design.membership.T == 1:
        times, ranks = np.unique(design.time[is_member], return_inverse=True)
        is_at_time = ranks == np.arange(len(times))[:, None]
        time_means.append(is_at_time @ factors[is_member] / is_at_time.sum(axis=1, keepdims=True))
    return [means for means in time_means if means.size]


def _compute_autocorrelation(time_means: list[np.ndarray], lag: int) -> float:
    """Return the uncentered autocorrelation, pooled over conditions and factors."""
    time_means = [means for means in time_means if len(means) > lag]
    lagged_sum = sum((means[lag:] * means[:-lag]).mean() for means in time_means)
    square_sum = sum((means**2).mean() for means in time_means)
    return float(lagged_sum / square_sum) if square_sum else 0.0
