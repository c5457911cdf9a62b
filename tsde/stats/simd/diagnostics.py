"""Split R-hat and effective sample size (ESS), as in Gelman et al., Bayesian Data Analysis 3."""

import numpy as np

from tsde.stats.simd.compiler import jit_entry_point, jit_function
from tsde.stats.simd.functions import maximum
from tsde.stats.simd.lanes import (
    LaneArray,
    Lanes,
    allocate_lanes,
    is_any_lane_set,
    pack_blocks,
    splat,
    sqrt,
    unpack_blocks,
    where,
)

_MIN_AUTOCORRELATION_TIME = 0.4
"""In draws. It caps the ESS of antithetic chains at 2.5 times the number of draws."""


def compute_worst_diagnostics(trace: np.ndarray) -> np.ndarray:
    """Return the maximum R-hat and minimum ESS (2, gene) of `trace` (value, chain, draw, gene)."""
    blocks = pack_blocks(trace)
    out = allocate_lanes(len(blocks), 2)
    _diagnose_blocks(blocks, out)
    return unpack_blocks(out)


@jit_entry_point
def _diagnose_blocks(trace: LaneArray, out: LaneArray) -> None:
    for block in range(len(trace)):
        write_worst_diagnostics(trace[block], False, out[block])


@jit_function
def write_worst_diagnostics(trace: LaneArray, include_folded: bool, out: LaneArray) -> None:
    """Write the maximum R-hat and minimum ESS over `trace` (value, chain, draw) to `out` (2,).

    With `include_folded`, the folded R-hat counts too. A chain that never moves gives an infinite
    R-hat and an ESS of 0. `trace` is overwritten.
    """
    max_rhat = splat(0.0)
    min_ess = splat(np.inf)
    for k in range(len(trace)):
        folded_rhat = compute_folded_rhat(trace[k]) if include_folded else splat(0.0)
        rhat, ess = compute_rhat_and_ess(trace[k])
        rhat = maximum(rhat, folded_rhat)
        is_degenerate = ~(rhat < np.inf)
        max_rhat = where(is_degenerate, np.inf, where(rhat > max_rhat, rhat, max_rhat))
        min_ess = where(is_degenerate, 0.0, where(ess < min_ess, ess, min_ess))
    out[0] = max_rhat
    out[1] = min_ess


@jit_function
def compute_rhat_and_ess(draws: LaneArray) -> tuple[Lanes, Lanes]:
    """Return the split R-hat and ESS of `draws` (chain, draw). Center each half chain in place."""
    half_count = 2 * len(draws)
    half_length = draws.shape[1] // 2
    first_draw = draws[0, 0]  # subtracted to avoid cancellation in float32
    mean_sum = splat(0.0)
    squared_mean_sum = splat(0.0)
    for half in range(half_count):
        values = draws[half // 2, half % 2 * half_length :]
        mean = splat(0.0)
        for i in range(half_length):
            mean += values[i] - first_draw
        mean /= half_length
        for i in range(half_length):
            values[i] = values[i] - first_draw - mean
        mean_sum += mean
        squared_mean_sum += mean * mean
    biased_variance = _compute_autocovariance(draws, 0)
    within_variance = biased_variance * (half_length / (half_length - 1))
    between_variance = (squared_mean_sum - mean_sum * mean_sum / half_count) / (half_count - 1)
    total_variance = biased_variance + between_variance

    # Geyer's initial monotone sequence, over the autocorrelations summed in pairs of lags.
    correlation_time = splat(-1.0)
    monotone_sum = 2 - (within_variance - _compute_autocovariance(draws, 1)) / total_variance
    for lag in range(2, half_length - 1, 2):
        correlation_time += 2 * monotone_sum
        covariance = _compute_autocovariance(draws, lag) + _compute_autocovariance(draws, lag + 1)
        pair_sum = 2 - (2 * within_variance - covariance) / total_variance
        capped_sum = where(pair_sum < monotone_sum, pair_sum, monotone_sum)
        monotone_sum = where(pair_sum > 0, capped_sum, 0.0)
        if not is_any_lane_set(monotone_sum > 0):
            break
    correlation_time = maximum(correlation_time, splat(_MIN_AUTOCORRELATION_TIME))
    return sqrt(total_variance / within_variance), half_count * half_length / correlation_time


@jit_function
def compute_folded_rhat(draws: LaneArray) -> Lanes:
    """Return the split R-hat of sqrt(|draws - mean|), for `draws` (chain, draw).

    It detects half chains that differ only in scale. This is the folding of Vehtari et al. 2021,
    with a square root instead of rank normalization.
    """
    half_count = 2 * len(draws)
    half_length = draws.shape[1] // 2
    offset_sum = splat(0.0)
    for chain in draws:
        for value in chain:
            offset_sum += value - draws[0, 0]
    grand_mean = draws[0, 0] + offset_sum / draws.size
    mean_sum = splat(0.0)
    squared_mean_sum = splat(0.0)
    within_variance = splat(0.0)
    for half in range(half_count):
        values = draws[half // 2, half % 2 * half_length :]
        mean = splat(0.0)
        mean_square = splat(0.0)
        for i in range(half_length):
            distance = abs(values[i] - grand_mean)
            mean += sqrt(distance) * (1 / half_length)
            mean_square += distance * (1 / half_length)
        mean_sum += mean
        squared_mean_sum += mean * mean
        within_variance += (mean_square - mean * mean) / half_count
    between_variance = (squared_mean_sum - mean_sum * mean_sum / half_count) / (half_count - 1)
    variance_ratio = (within_variance + between_variance) / within_variance
    return sqrt(variance_ratio * ((half_length - 1) / half_length))


@jit_function
def _compute_autocovariance(draws: LaneArray, lag: int) -> Lanes:
    """Return the mean autocovariance at `lag` of the centered halves of `draws` (chain, draw)."""
    half_count = 2 * len(draws)
    half_length = draws.shape[1] // 2
    total = splat(0.0)
    for half in range(half_count):
        values = draws[half // 2, half % 2 * half_length :]
        for i in range(half_length - lag):
            total += values[i] * values[i + lag]
    return total / (half_count * half_length)
