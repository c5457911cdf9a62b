"""The paper's p-value: the fraction of permutations of y whose tau is at most the observed tau.

Without ties it is exact. With ties, permutations are sampled. If too few fall in the tail, they
are resampled with an exponential tilt toward discordance (the Mallows model) and importance
weighted, so that a p-value of 1e-20 has the same relative error as one of 0.01.
"""

import math
from functools import lru_cache
from itertools import count, permutations

import numpy as np

from tsde.stats.jtk.contrast import MIN_TIME_COUNT
from tsde.stats.jtk.tau import SeriesSummary
from tsde.stats.simd.compiler import jit_entry_point, jit_inline
from tsde.stats.simd.functions import exp, log
from tsde.stats.simd.lanes import (
    LaneArray,
    Lanes,
    allocate_lanes,
    convert_signed_to_float,
    count_bits,
    pack_blocks,
    pad_to_blocks,
    splat,
    unpack_blocks,
    where,
)

MIN_P_VALUE = 1e-300

_PERMUTATION_COUNT = 512
_STRATUM_SIZE = 8
"""Candidates drawn per permutation used."""
_MAX_ENUMERATED_TIME_COUNT = 6
_MIN_TAIL_FRACTION = 0.12
"""If a smaller fraction of the permutations falls in the tail, the tilt is increased."""
_TILT_STEP = 1.5
"""In standard deviations of the number of concordant pairs."""
_FACTORS_PER_LOG = 12
"""The product of this many factors, each up to MAX_TIME_COUNT, fits in float32."""
_WORD_BITS = 32
_FULL_WORD = 2**_WORD_BITS - 1


def compute_p_tau(series: SeriesSummary, seed: int) -> np.ndarray:
    """Return the lower-tail p-values of tau (gene,), or NaN with fewer than two times."""
    p_values = np.full(len(series.time_counts), np.nan)
    group_counts = series.is_group_start.sum(axis=1, dtype=np.uint16)
    has_ties = group_counts.min(axis=0) < series.time_counts
    for time_count in np.flatnonzero(np.bincount(series.time_counts))[::-1].tolist():
        if time_count < MIN_TIME_COUNT:
            break
        gene_mask = series.time_counts == time_count
        untied_indices = np.flatnonzero(gene_mask & ~has_ties)
        concordant_counts = (series.scores[untied_indices] + math.comb(time_count, 2)) // 2
        p_values[untied_indices] = _compute_untied_cdf(time_count)[concordant_counts]
        tied_indices = np.flatnonzero(gene_mask & has_ties)
        is_group_start, scores, case_indices = _find_unique_cases(
            series.is_group_start[:, :time_count].take(tied_indices, 2), series.scores[tied_indices]
        )
        p_values[tied_indices] = _compute_tied_p_values(is_group_start, scores, seed)[case_indices]
    return np.clip(p_values, MIN_P_VALUE, 1)


@lru_cache(maxsize=64)
def _compute_untied_cdf(time_count: int) -> np.ndarray:
    """Return the CDF of the number of concordant pairs. The k-th time adds Uniform{0..k-1}."""
    probabilities = np.ones(1)
    for k in range(2, time_count + 1):
        cdf = np.cumsum(np.concatenate([probabilities, np.zeros(k - 1)]))
        probabilities = (cdf - np.concatenate([np.zeros(k), cdf[:-k]])) / k
    return np.cumsum(probabilities)


def _find_unique_cases(
    is_group_start: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Deduplicate genes by tie pattern and score, regardless of which side has which pattern.

    Return the cases' `is_group_start` (side, rank, case) and `scores` (case,), and each gene's
    case index (gene,).
    """
    salts = np.random.default_rng(0).integers(2**63, size=is_group_start.shape[1] + 1)
    x_hashes, y_hashes = np.einsum("p,spg->sg", salts[1:], is_group_start)
    hashes = scores + np.minimum(x_hashes, y_hashes) * salts[0] + np.maximum(x_hashes, y_hashes)
    unique_hashes, case_indices = np.unique(hashes, return_inverse=True)
    representatives = np.empty(len(unique_hashes), int)
    representatives[case_indices] = np.arange(len(case_indices))
    patterns = is_group_start.take(representatives, axis=2)
    # XOR with swap_mask exchanges the sides where needed to put the lower hash first.
    swap_mask = (patterns[0] ^ patterns[1]) & (x_hashes > y_hashes)[representatives]
    return patterns ^ swap_mask, scores[representatives], case_indices


def _compute_tied_p_values(is_group_start: np.ndarray, scores: np.ndarray, seed: int) -> np.ndarray:
    """Return p-values (case,) for `is_group_start` (side, rank, case) and `scores` (case,)."""
    time_count = is_group_start.shape[1]
    word_count = -(-time_count // _WORD_BITS)
    p_values = np.empty(len(scores))
    pending_indices = np.arange(len(scores))
    for tilt_level in count():
        if not len(pending_indices):
            break
        tilt, y_ranks = _sample_permutations(time_count, tilt_level, seed)
        padded_indices = pad_to_blocks(pending_indices)
        # Negation turns True into a word with all bits set.
        group_starts = pack_blocks(
            -is_group_start.take(padded_indices, axis=2).view(np.int8), np.uint32
        )
        score_blocks = pack_blocks(scores[padded_indices])
        rank_masks = allocate_lanes(2, word_count, time_count, dtype=np.uint32)
        tie_ranks = allocate_lanes(time_count)
        out = allocate_lanes(len(group_starts), 2)
        _sum_tail_weights(group_starts, score_blocks, y_ranks, tilt, rank_masks, tie_ranks, out)
        tail_counts, log_weights = unpack_blocks(out)[:, : len(pending_indices)].astype(float)
        tail_weights = np.exp(log_weights) if tilt else tail_counts
        p_values[pending_indices] = tail_weights / len(y_ranks)
        if time_count <= _MAX_ENUMERATED_TIME_COUNT:
            break
        pending_indices = pending_indices[tail_counts < _MIN_TAIL_FRACTION * len(y_ranks)]
    return p_values


@lru_cache(maxsize=256)
def _sample_permutations(time_count: int, tilt_level: int, seed: int) -> tuple[float, np.ndarray]:
    """Return the tilt of `tilt_level`, and permutations (permutation, time) drawn with that tilt.

    Probabilities are proportional to exp(-tilt * concordant pairs). Short series are enumerated.
    """
    if time_count <= _MAX_ENUMERATED_TIME_COUNT:
        return 0.0, np.array(list(permutations(range(time_count))), np.uint16)
    tilt = 0.0
    for _ in range(tilt_level):
        tilt += _TILT_STEP / max(_compute_concordance_sd(time_count, tilt), 1)

    # The k-th time is concordant with 0 to k - 1 earlier times: a truncated geometric variable.
    rate = max(tilt, 1e-12)
    k = np.arange(1, time_count + 1)
    rng = np.random.default_rng([seed, time_count, tilt_level])
    uniforms = rng.random((_PERMUTATION_COUNT * _STRATUM_SIZE, time_count))
    concordant_counts = (np.log1p(uniforms * np.expm1(-rate * k)) / -rate).astype(np.uint16)
    # Stratifying by the total number of concordant pairs removes most of the estimate's variance.
    order = np.argsort(concordant_counts.sum(axis=1), kind="stable")
    y_ranks = concordant_counts[order[_STRATUM_SIZE // 2 :: _STRATUM_SIZE]]
    for time in range(1, time_count):  # converts ranks among earlier times to overall ranks
        y_ranks[:, :time] += y_ranks[:, :time] >= y_ranks[:, time, None]
    return tilt, y_ranks


def _compute_concordance_sd(time_count: int, tilt: float) -> float:
    """Return the standard deviation of the number of concordant pairs under `tilt`."""
    k = np.arange(1, time_count + 1)
    if not tilt:
        return math.sqrt((k * k - 1).sum() / 12)
    variance_terms = k**2 * np.exp(-tilt * k) / np.expm1(-tilt * k) ** 2
    return math.sqrt((variance_terms[0] - variance_terms).sum())


@jit_entry_point
def _sum_tail_weights(
    group_starts: LaneArray,
    scores: LaneArray,
    y_ranks: np.ndarray,
    tilt: float,
    rank_masks: LaneArray,
    tie_ranks: LaneArray,
    out: LaneArray,
) -> None:
    """Count the permutations with a score of at most `scores` (block,), and sum their weights.

    A permutation's importance weight is that of all permutations equal to it up to ties.

    Args:
        group_starts: (block, side, rank), all bits set where a tie group starts in the sorted side.
        y_ranks: (permutation, rank), the rank of y that is paired with each rank of x.
        rank_masks: (2, word, rank), a work array.
        tie_ranks: (rank,), a work array.
        out: (block, 2), receives the count and the log of the summed weights.
    """
    time_count = y_ranks.shape[1]
    for block in range(len(group_starts)):
        _fill_rank_masks(group_starts, block, rank_masks)
        tail_count = splat(0)
        log_scale = splat(-1e30)  # the running maximum of a streaming log-sum-exp
        scaled_sum = splat(0)
        for permutation in range(len(y_ranks)):
            concordant, discordant = _count_pairs(
                group_starts, block, rank_masks, y_ranks, permutation, tilt, tie_ranks
            )
            is_in_tail = concordant - discordant <= scores[block]
            tail_count += where(is_in_tail, 1, 0)
            if tilt:
                log_weight = tilt * concordant + _compute_log_normalizer(tie_ranks, tilt)
                new_log_scale = where(is_in_tail & (log_weight > log_scale), log_weight, log_scale)
                scaled_sum = scaled_sum * exp(log_scale - new_log_scale) + where(
                    is_in_tail, exp(log_weight - new_log_scale), 0
                )
                log_scale = new_log_scale

        for side in range(2):
            tie_rank = splat(0)
            for rank in range(time_count):
                is_start = convert_signed_to_float(group_starts[block, side, rank]) < 0
                tie_rank = where(is_start, 1, tie_rank + 1)
                tie_ranks[rank] = tie_rank
            log_scale -= _compute_log_normalizer(tie_ranks, tilt)
        for rank in range(time_count):
            tie_ranks[rank] = splat(rank + 1)
        out[block, 0] = tail_count
        out[block, 1] = log_scale + _compute_log_normalizer(tie_ranks, tilt) + log(scaled_sum)


@jit_inline
def _compute_log_normalizer(support_sizes: LaneArray, tilt: float) -> Lanes:
    """Return log E[exp(-tilt * sum(U))], where U[i] is uniform on 0 to `support_sizes[i]` - 1."""
    total = splat(0)
    geometric_denominator = 1 - exp(splat(-tilt))
    for start in range(0, len(support_sizes), _FACTORS_PER_LOG):
        series_product = size_product = splat(1)
        for i in range(start, min(start + _FACTORS_PER_LOG, len(support_sizes))):
            series_product *= (1 - exp(-tilt * support_sizes[i])) * (1 / geometric_denominator)
            size_product *= support_sizes[i]
        total += log(series_product / size_product)
    return total


@jit_inline
def _fill_rank_masks(group_starts: LaneArray, block: int, rank_masks: LaneArray) -> None:
    """For each rank of y, write bit sets of the ranks with lower (0) and with higher (1) values."""
    _, word_count, time_count = rank_masks.shape
    for word in range(word_count):
        lower_mask = higher_mask = group_starts[block, 1, 0] & 0  # uint32 lanes of 0
        for rank in range(time_count):
            lower_mask |= group_starts[block, 1, rank] & _build_prefix_mask(rank, word)
            rank_masks[0, word, rank] = lower_mask
        for rank in range(time_count - 1, -1, -1):
            rank_masks[1, word, rank] = higher_mask
            suffix_mask = _FULL_WORD ^ _build_prefix_mask(rank, word)
            higher_mask |= group_starts[block, 1, rank] & suffix_mask


@jit_inline
def _build_prefix_mask(rank: int, word: int) -> int:
    """Return the word at index `word` of the bit set of all ranks below `rank`."""
    return (1 << min(max(rank - _WORD_BITS * word, 0), _WORD_BITS)) - 1


@jit_inline
def _count_pairs(
    group_starts: LaneArray,
    block: int,
    rank_masks: LaneArray,
    y_ranks: np.ndarray,
    permutation: int,
    tilt: float,
    tie_ranks: LaneArray,
) -> tuple[Lanes, Lanes]:
    """Return the numbers of concordant and discordant pairs under `y_ranks[permutation]`.

    If `tilt` is nonzero, write to `tie_ranks` each point's 1-based index among the points that are
    tied with it in both x and y.
    """
    _, word_count, time_count = rank_masks.shape
    concordant = discordant = empty_mask = group_starts[block, 0, 0] & 0  # uint32 lanes of 0
    for word in range(word_count):
        # Bit sets of the y ranks of all earlier points, and of the points with a lower x.
        earlier_mask = 0
        lower_x_mask = empty_mask
        for x_rank in range(time_count):
            y_rank = y_ranks[permutation, x_rank]
            lower_y_mask = rank_masks[0, word, y_rank]
            higher_y_mask = rank_masks[1, word, y_rank]
            lower_x_mask |= group_starts[block, 0, x_rank] & earlier_mask
            concordant += count_bits(lower_x_mask & lower_y_mask)
            discordant += count_bits(lower_x_mask & higher_y_mask)
            if tilt:
                tied_x_mask = lower_x_mask ^ earlier_mask
                tied_y_mask = lower_y_mask ^ higher_y_mask ^ _FULL_WORD
                tie_count = convert_signed_to_float(count_bits(tied_x_mask & tied_y_mask))
                tie_ranks[x_rank] = tie_count + (tie_ranks[x_rank] if word else splat(1))
            earlier_mask |= (y_rank // _WORD_BITS == word) << y_rank % _WORD_BITS
    return convert_signed_to_float(concordant), convert_signed_to_float(discordant)
