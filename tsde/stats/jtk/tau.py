"""Kendall's tau between two series of replicate means, and the tie pattern for its p-value."""

from typing import NamedTuple

import numpy as np

from tsde.stats.jtk.contrast import Contrast
from tsde.stats.simd.compiler import jit_entry_point, jit_inline
from tsde.stats.simd.lanes import LANE_COUNT, LaneArray, allocate_lanes, view_as_ndarray

_TIE_RATIO = 1 - 1e-12
"""Means whose ratio is closer to 1 are tied: they differ only by the order of summation."""


class SeriesSummary(NamedTuple):
    """The per-gene inputs of both tests. A time is used only if both sides have a value at it."""

    time_counts: np.ndarray
    """(gene,): the number of times used."""
    sample_counts: np.ndarray
    """(side, gene): the number of values at those times."""
    scores: np.ndarray
    """(gene,): concordant minus discordant pairs of times, the numerator of tau."""
    is_group_start: np.ndarray
    """(side, rank, gene): whether a group of ties starts at this index of the sorted means."""
    values: LaneArray
    """(block, library): normalized values; NaN where missing or at an unused time."""

    @property
    def tau(self) -> np.ndarray:
        """Kendall's tau-a (gene,), or NaN with fewer than two times."""
        pair_counts = self.time_counts * (self.time_counts - 1) / 2
        tau = np.full(len(pair_counts), np.nan)
        return np.divide(self.scores, pair_counts, out=tau, where=pair_counts > 0)


def summarize_series(
    counts: np.ndarray, size_factors: np.ndarray, contrast: Contrast
) -> SeriesSummary:
    """Normalize `counts` (gene, library) and compare both sides. NaN marks a missing value."""
    gene_count = len(counts)
    block_count = -(-gene_count // LANE_COUNT)
    time_count = len(contrast.times)
    library_count = len(contrast.library_indices)
    series = SeriesSummary(
        time_counts=np.empty(gene_count, int),
        sample_counts=np.zeros((2, gene_count), int),
        scores=np.empty(gene_count, int),
        is_group_start=np.zeros((2, time_count, gene_count), bool),
        values=allocate_lanes(block_count, library_count),
    )
    _summarize_genes(
        np.ascontiguousarray(counts, float),
        size_factors[contrast.library_indices],
        contrast.library_indices.astype(np.uint64),
        contrast.time_bounds,
        np.empty(library_count),
        np.empty((2, time_count)),
        series._replace(values=view_as_ndarray(series.values)),
    )
    return series


@jit_entry_point
def _summarize_genes(
    counts: np.ndarray,
    size_factors: np.ndarray,
    library_indices: np.ndarray,
    time_bounds: np.ndarray,
    values: np.ndarray,
    means: np.ndarray,
    out: SeriesSummary,
) -> None:
    """Fill `out` gene by gene in float64, since float32 would tie means that differ.

    `size_factors` is aligned with `library_indices`. `values` (library,) and `means` (side, time)
    are work arrays. `out.values` is a scalar view (block, library, lane).
    """
    for gene in range(len(counts)):
        for i, library in enumerate(library_indices):
            values[i] = counts[gene, library]
        for side in range(2):
            _normalize_side(values, size_factors, time_bounds[side, 0], time_bounds[side, -1])

        time_count = 0
        for time in range(means.shape[1]):
            x_mean, x_count = _compute_mean(values, time_bounds[0, time], time_bounds[0, time + 1])
            y_mean, y_count = _compute_mean(values, time_bounds[1, time], time_bounds[1, time + 1])
            if x_count and y_count:
                means[0, time_count], means[1, time_count] = x_mean, y_mean
                out.sample_counts[0, gene] += x_count
                out.sample_counts[1, gene] += y_count
                time_count += 1
            else:
                for side in range(2):
                    for i in range(time_bounds[side, time], time_bounds[side, time + 1]):
                        values[i] = np.nan
        for i, value in enumerate(values):
            out.values[gene // LANE_COUNT, i, gene % LANE_COUNT] = value

        score = 0
        x, y = means[0], means[1]
        for i in range(time_count):
            x_tie_min = x[i] * _TIE_RATIO
            y_tie_min = y[i] * _TIE_RATIO
            y_tie_max = y[i] / _TIE_RATIO
            x_rank = y_rank = 0
            for j in range(time_count):
                is_x_lower = x[j] < x_tie_min
                is_y_lower = y[j] < y_tie_min
                is_y_higher = y[j] > y_tie_max
                x_rank += is_x_lower
                y_rank += is_y_lower
                score += (is_x_lower & is_y_lower) - (is_x_lower & is_y_higher)
            out.is_group_start[0, x_rank, gene] = True
            out.is_group_start[1, y_rank, gene] = True
        out.time_counts[gene] = time_count
        out.scores[gene] = score


@jit_inline
def _normalize_side(values: np.ndarray, size_factors: np.ndarray, start: int, stop: int) -> None:
    """Divide `values[start:stop]` by their size factors, unless they are constant.

    Dividing a constant series would give it the inverse order of the size factors.
    """
    low, high = np.inf, -np.inf
    for i in range(start, stop):
        low = values[i] if values[i] < low else low
        high = values[i] if values[i] > high else high
        if low < high:
            side_values = values[start:stop]
            side_factors = size_factors[start:stop]
            for j in range(len(side_values)):
                side_values[j] /= side_factors[j]
            break


@jit_inline
def _compute_mean(values: np.ndarray, start: int, stop: int) -> tuple[float, int]:
    """Return the mean and the number of the non-NaN elements of `values[start:stop]`."""
    total = 0.0
    sample_count = 0
    for value in values[start:stop]:
        if not np.isnan(value):
            total += value
            sample_count += 1
    return total / sample_count, sample_count
