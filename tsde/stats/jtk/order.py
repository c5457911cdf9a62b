"""The statistic of the order test, which measures significant reversals of pairs of times.

Samples are ranked within each side. A side's statistic is the sum of |t|^5 over the pairs of times
whose mean ranks increase on one side and decrease on the other, where t is the pair's t statistic.
"""

import numpy as np

from tsde.stats.simd.compiler import jit_entry_point, jit_function, jit_inline
from tsde.stats.simd.lanes import (
    LaneArray,
    Lanes,
    allocate_lanes,
    splat,
    sqrt,
    unpack_blocks,
    where,
)


def compute_reversal_statistics(values: LaneArray, time_bounds: np.ndarray) -> np.ndarray:
    """Return the statistics (side, gene) for `SeriesSummary.values` and `Contrast.time_bounds`."""
    time_count = time_bounds.shape[1] - 1
    ranks = allocate_lanes(values.shape[1])
    mean_ranks = allocate_lanes(2, time_count)
    replicate_counts = allocate_lanes(2, time_count)
    out = allocate_lanes(len(values), 2)
    _write_reversal_statistics(values, time_bounds, ranks, mean_ranks, replicate_counts, out)
    return unpack_blocks(out)


@jit_entry_point
def _write_reversal_statistics(
    values: LaneArray,
    time_bounds: np.ndarray,
    ranks: LaneArray,
    mean_ranks: LaneArray,
    replicate_counts: LaneArray,
    out: LaneArray,
) -> None:
    """Write the statistics of `values` (block, library) to `out` (block, side).

    `ranks` (library,), `mean_ranks` and `replicate_counts` (side, time) are work arrays.
    """
    for block in range(len(values)):
        for side in range(2):
            bounds = time_bounds[side]
            compute_centered_ranks(values[block], bounds[0], bounds[-1], ranks)
            for time in range(len(bounds) - 1):
                rank_sum = splat(0)
                replicate_count = splat(0)
                for i in range(bounds[time], bounds[time + 1]):
                    rank_sum += ranks[i]
                    replicate_count += where(values[block, i] >= 0, 1, 0)  # false for NaN
                mean_ranks[side, time] = rank_sum / replicate_count
                replicate_counts[side, time] = replicate_count
        for side in range(2):
            out[block, side] = compute_reversal_statistic(
                mean_ranks[side], replicate_counts[side], mean_ranks[1 - side]
            )


@jit_function
def compute_centered_ranks(values: LaneArray, start: int, stop: int, ranks: LaneArray) -> None:
    """Write twice the centered midranks of `values[start:stop]` to `ranks[start:stop]`.

    That is the number of lower values minus the number of higher values, and 0 for NaN.
    """
    for i in range(start, stop):
        rank = splat(0)
        value = values[i]
        for j in range(start, i):
            sign = where(value > values[j], 1, where(value < values[j], -1, 0))
            rank += sign
            ranks[j] -= sign
        ranks[i] = rank


@jit_inline
def compute_reversal_statistic(
    mean_ranks: LaneArray, replicate_counts: LaneArray, opposite_means: LaneArray
) -> Lanes:
    """Return one side's statistic against the order of times in `opposite_means`.

    All arrays have shape (time,). A time without values has a NaN mean.
    """
    power_sum = between_sum_squares = sample_count = time_count = splat(0)
    for i in range(len(mean_ranks)):
        for j in range(i):
            difference = mean_ranks[i] - mean_ranks[j]
            pair_count = replicate_counts[i] + replicate_counts[j]
            # t^2 times the variance, which is divided out at the end.
            square = (
                difference * difference * replicate_counts[i] * replicate_counts[j] / pair_count
            )
            is_reversed = difference * (opposite_means[i] - opposite_means[j]) < 0
            power_sum += where(is_reversed, square * square * sqrt(square), 0)
        has_values = replicate_counts[i] > 0
        between_sum_squares += where(
            has_values, replicate_counts[i] * mean_ranks[i] * mean_ranks[i], 0
        )
        sample_count += replicate_counts[i]
        time_count += where(has_values, 1, 0)
    # The total sum of squares is that of untied ranks, as if ties were broken at random. Ties thus
    # add to the variance, and the null distribution without ties is conservative for every gene.
    total_sum_squares = (sample_count * sample_count - 1) * sample_count / 3
    within_sum_squares = total_sum_squares - between_sum_squares
    variance = where(within_sum_squares > 1, within_sum_squares, 1) / (sample_count - time_count)
    return power_sum / (variance * variance * sqrt(variance))
