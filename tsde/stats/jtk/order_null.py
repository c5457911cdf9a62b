"""The null distribution of the order test: permuted ranks against a random order of the times.

This is the least favorable case among genes whose sides agree, and it depends only on the design.
The far tail comes from subset simulation (Au and Beck 2001): the permutations of one level with
the largest between-time sum of squares seed the Markov chains of the next level, which are
constrained to stay above that threshold.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tsde.stats.jtk.order import compute_centered_ranks, compute_reversal_statistic
from tsde.stats.simd.compiler import jit_entry_point
from tsde.stats.simd.lanes import (
    LANE_COUNT,
    LaneArray,
    allocate_lanes,
    pack_blocks,
    splat,
    take_lanes,
    unpack_blocks,
    where,
)
from tsde.stats.simd.random import draw_uniform, seed_streams

NULL_POINT_COUNT = 2048

_MIN_TAIL_PROBABILITY = 1e-12
_STREAM_COUNT = 64
"""The number of chains that share one sequence of swaps. It is independent of LANE_COUNT."""
_CHAIN_COUNT = 16 * _STREAM_COUNT
_CHAIN_LENGTH = 8
"""Permutations per chain and level. The top 1 / _CHAIN_LENGTH of a level seed the next."""
_RELATIVE_TOLERANCE = 1e-5
"""Values this close are equal up to the order of summation in float32."""


class NullDistribution(NamedTuple):
    """The survival function of the order statistic, tabulated at NULL_POINT_COUNT points."""

    statistic: np.ndarray
    """(point,): in ascending order."""
    tail_probability: np.ndarray
    """(point,): the probability of a value of at least `statistic`."""

    def compute_p_values(self, statistics: np.ndarray) -> np.ndarray:
        """Return the tail probabilities of `statistics`, interpolated on the log scale."""
        statistics = statistics.astype(float) * (1 - _RELATIVE_TOLERANCE)
        return np.exp(np.interp(statistics, self.statistic, np.log(self.tail_probability), left=0))


def thin_replicate_counts(
    replicate_counts: np.ndarray, time_count: int, sample_count: int
) -> tuple[int, ...]:
    """Reduce `replicate_counts` (time,) proportionally to `time_count` and `sample_count`.

    The sorted result stands for every pattern of missing values with those totals. The pattern
    barely affects the null distribution, and simulating one per pattern would take hours.
    """
    time_indices = np.linspace(0, len(replicate_counts) - 1, time_count).round().astype(int)
    # Each time keeps one sample. The rest are allotted in proportion to its extra replicates.
    extra_counts = np.sort(replicate_counts)[time_indices] - 1
    cumulative_extras = np.cumsum(extra_counts + 1e-9)  # the offset avoids 0 / 0
    cumulative_allotted = cumulative_extras / cumulative_extras[-1] * (sample_count - time_count)
    allotted_counts = np.diff(cumulative_allotted.round(), prepend=0)
    return tuple(sorted(int(count) + 1 for count in allotted_counts))


@lru_cache(maxsize=1024)
def simulate_order_null(replicate_counts: tuple[int, ...], seed: int) -> NullDistribution:
    """Simulate the null distribution for one side with `replicate_counts` samples per time."""
    rng = np.random.default_rng([seed, *replicate_counts])
    time_indices = np.repeat(np.arange(len(replicate_counts)), replicate_counts)
    sample_count = len(time_indices)
    count_lanes = pack_blocks(np.repeat(np.array(replicate_counts)[:, None], LANE_COUNT, axis=1))[0]
    stream_keys = rng.integers(2**63, size=_STREAM_COUNT, dtype=np.uint64)
    streams = pack_blocks(seed_streams(stream_keys, seed, 0), np.uint32)
    ranks = allocate_lanes(_CHAIN_COUNT * _CHAIN_LENGTH // LANE_COUNT, sample_count)
    out = allocate_lanes(len(ranks), 2)
    work = allocate_lanes(3, len(replicate_counts))
    _draw_random_ranks(streams, allocate_lanes(sample_count), ranks)

    start_ranks = ranks
    threshold = -1.0
    level_probability = 1.0
    level_statistics = []
    level_probabilities = []
    while True:
        # The first level, which has no threshold, consists of independent permutations already.
        swap_count = sample_count if threshold >= 0 else 0
        swaps = rng.integers(sample_count, size=(len(ranks) // len(streams), swap_count, 2))
        _run_chains(
            start_ranks, swaps, threshold, time_indices, count_lanes, streams, work, ranks, out
        )
        sum_squares, statistics = unpack_blocks(out)
        threshold_index = len(sum_squares) - _CHAIN_COUNT - 1
        threshold = float(np.partition(sum_squares, threshold_index)[threshold_index])
        threshold *= 1 + _RELATIVE_TOLERANCE
        exceeding_indices = np.flatnonzero(sum_squares > threshold)
        level_probabilities.append(level_probability)
        has_reached_tail = level_probability < _MIN_TAIL_PROBABILITY * len(sum_squares)
        if has_reached_tail or not len(exceeding_indices):
            level_statistics.append(statistics)
            return _tabulate_null(level_statistics, level_probabilities)
        level_statistics.append(statistics[sum_squares <= threshold])
        level_probability *= len(exceeding_indices) / len(sum_squares)
        start_ranks = take_lanes(ranks, np.resize(rng.permutation(exceeding_indices), _CHAIN_COUNT))


def _tabulate_null(
    level_statistics: list[np.ndarray], level_probabilities: list[float]
) -> NullDistribution:
    """Combine the levels' statistics, weighted by `level_probabilities`, into a survival function.

    Levels are of similar size, so evenly spaced quantiles of their union reach far into the tail.
    """
    pooled = np.sort(np.concatenate(level_statistics))
    points = pooled[np.linspace(0, len(pooled) - 1, NULL_POINT_COUNT).astype(int)]
    exceedance_counts = [
        len(statistics) - np.searchsorted(np.sort(statistics), points * (1 - _RELATIVE_TOLERANCE))
        for statistics in level_statistics
    ]
    tail_weights = np.dot(level_probabilities, exceedance_counts)
    return NullDistribution(points.astype(float), tail_weights / tail_weights[0])


@jit_entry_point
def _draw_random_ranks(streams: LaneArray, uniforms: LaneArray, ranks: LaneArray) -> None:
    """Fill `ranks` (block, sample) with random permutations. `uniforms` is a work array."""
    for block in range(len(ranks)):
        for i in range(len(uniforms)):
            uniforms[i] = draw_uniform(streams[block % len(streams)])
        compute_centered_ranks(uniforms, 0, len(uniforms), ranks[block])


@jit_entry_point
def _run_chains(
    start_ranks: LaneArray,
    swaps: np.ndarray,
    threshold: float,
    time_indices: np.ndarray,
    replicate_counts: LaneArray,
    streams: LaneArray,
    work: LaneArray,
    ranks: LaneArray,
    out: LaneArray,
) -> None:
    """Run Markov chains of permutations whose between-time sum of squares stays above `threshold`.

    Args:
        start_ranks: (block, sample), the initial state of each chain.
        swaps: (stream group, swap, 2), the pairs of samples whose ranks are proposed for exchange.
        time_indices: (sample,), each sample's index in `replicate_counts` (time,).
        work: (3, time), a work array.
        ranks: (block, sample), receives the successive states of the chains.
        out: (block, 2), receives each state's sum of squares and statistic against a random order.
    """
    rank_sums = work[0]
    inverse_counts = mean_ranks = work[1]  # used one after the other
    random_order = work[2]
    for block in range(len(ranks)):
        current = ranks[block]
        stream = streams[block % len(streams)]
        if block < len(start_ranks):
            previous = start_ranks[block]
        else:
            previous = ranks[block - len(start_ranks)]
        for time in range(len(rank_sums)):
            rank_sums[time] = splat(0)
        for i, time in enumerate(time_indices):
            current[i] = previous[i]
            rank_sums[time] += current[i]
        sum_squares = splat(0)
        for time in range(len(rank_sums)):
            sum_squares += rank_sums[time] * rank_sums[time] / replicate_counts[time]
            inverse_counts[time] = 1 / replicate_counts[time]

        stream_group = block // len(streams)
        for swap in range(swaps.shape[1]):
            i, j = swaps[stream_group, swap, 0], swaps[stream_group, swap, 1]
            time_i, time_j = time_indices[i], time_indices[j]
            if time_i != time_j:
                difference = current[j] - current[i]
                change = difference * (
                    (2 * rank_sums[time_i] + difference) * inverse_counts[time_i]
                    - (2 * rank_sums[time_j] - difference) * inverse_counts[time_j]
                )
                is_accepted = sum_squares + change > threshold
                sum_squares = where(is_accepted, sum_squares + change, sum_squares)
                difference = where(is_accepted, difference, 0)
                current[i], current[j] = current[i] + difference, current[j] - difference
                rank_sums[time_i] += difference
                rank_sums[time_j] -= difference

        for time in range(len(rank_sums)):
            mean_ranks[time] = rank_sums[time] / replicate_counts[time]
            random_order[time] = draw_uniform(stream)
        out[block, 0] = sum_squares
        out[block, 1] = compute_reversal_statistic(mean_ranks, replicate_counts, random_order)
