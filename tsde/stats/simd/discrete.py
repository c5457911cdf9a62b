"""Per-lane discrete distributions and indexing. Indices are held in float32 lanes."""

import numpy as np

from tsde.stats.simd.compiler import jit_function, jit_inline
from tsde.stats.simd.functions import exp, log, maximum
from tsde.stats.simd.lanes import LaneArray, Lanes, gather, splat, where

_MIN_RELATIVE_LOG_WEIGHT = -30.0
"""This floor avoids subnormal numbers, which are slow."""


@jit_function
def softmax(log_weights: LaneArray) -> Lanes:
    """Convert `log_weights` to probabilities in place, and return their log-sum-exp."""
    max_log_weight = splat(-np.inf)
    total = splat(0.0)
    for i in range(len(log_weights)):
        max_log_weight = maximum(max_log_weight, log_weights[i])
    for i in range(len(log_weights)):
        log_weights[i] = exp(maximum(log_weights[i] - max_log_weight, _MIN_RELATIVE_LOG_WEIGHT))
        total += log_weights[i]
    inverse_total = 1 / total
    for i in range(len(log_weights)):
        log_weights[i] *= inverse_total
    return max_log_weight + log(total)


@jit_function
def argmax(values: LaneArray) -> Lanes:
    """Return the index of the first maximum of `values` in each lane."""
    max_index = splat(0.0)
    max_value = values[0]
    for i in range(1, len(values)):
        max_index = where(values[i] > max_value, i, max_index)
        max_value = maximum(max_value, values[i])
    return max_index


@jit_function
def find_quantile_index(probabilities: LaneArray, quantile: Lanes) -> Lanes:
    """Return the first index at which the cumulative sum of `probabilities` reaches `quantile`."""
    index = splat(0.0)
    cumulative_sum = splat(0.0)
    for i in range(len(probabilities) - 1):
        cumulative_sum += probabilities[i]
        index += where(cumulative_sum < quantile, 1.0, 0.0)
    return index


@jit_function
def take_element(values: LaneArray, index: Lanes) -> Lanes:
    """Return `values[index]` per lane. An invalid `index` selects element 0."""
    return gather(values, _replace_invalid_index(index, len(values)))


@jit_function
def take_row(table: LaneArray, row: Lanes, out: LaneArray) -> None:
    """Copy `table[row]` to `out` (column,) per lane. An invalid `row` selects row 0.

    `table` (row, column) is a lane array, or a float32 array that all lanes share.
    """
    row = _replace_invalid_index(row, len(table))
    for column in range(len(out)):
        out[column] = gather(table[:, column], row)


@jit_inline
def _replace_invalid_index(index: Lanes, length: int) -> Lanes:
    """Return `index`, or 0 where it is NaN or outside [0, length)."""
    return where((index > 0) & (index < length), index, 0.0)


@jit_function
def look_up_log_probability(log_probabilities: np.ndarray, index: Lanes) -> Lanes:
    """Return `log_probabilities[index]` per lane, or -inf where `index` is out of range."""
    log_probability = splat(-np.inf)
    for i in range(len(log_probabilities)):
        log_probability = where(index == i, log_probabilities[i], log_probability)
    return log_probability
