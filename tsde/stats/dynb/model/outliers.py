"""Detect and mask at most one outlying count per gene.

The negative binomial has thin tails. A difference between conditions explains one extreme count
better than any dispersion does, so that count alone would make the gene a top hit. Only a replicate
can contradict a count: without one, an outlier is indistinguishable from a true pulse, and is kept.
"""

from typing import NamedTuple

import numpy as np

from tsde.stats.design import Design
from tsde.stats.time_scaling import MAX_DIFFERENCE_STEPS, TimeScaling

NO_OUTLIER = -1

_MIN_FOLD_CHANGE = 3.0
_MIN_DEVIANCE = 36.0
"""Corresponds to six standard deviations."""
_MIN_DISPERSION = 0.02
_MIN_NEIGHBORS = 2
_PSEUDOCOUNT = 3.0
"""Added to every normalized count, so that ratios of small counts are not flagged."""


class _Neighborhood(NamedTuple):
    """Libraries that are compared with the same set of libraries. Both fields are indices."""

    targets: np.ndarray
    members: np.ndarray
    """Includes `targets`. A target's neighbors are the other members."""


def find_outliers(counts: np.ndarray, exposure: np.ndarray, design: Design) -> np.ndarray:
    """Return each gene's outlier library index, or `NO_OUTLIER`. Inputs are (gene, library).

    An outlier has a replicate. It lies outside the range of its neighbors by over
    `_MIN_FOLD_CHANGE`, and by a deviance over `_MIN_DEVIANCE` under the dispersion of the gene's
    remaining counts.
    """
    outlier_indices = np.full(len(counts), NO_OUTLIER)
    candidate_indices = _list_candidates(design)
    if not len(candidate_indices):
        return outlier_indices

    log_counts = np.log(np.ascontiguousarray((counts / exposure).T) + _PSEUDOCOUNT)
    neighborhoods = _find_neighborhoods(design)
    scaled_neighborhoods = _add_scaled_neighbors(design, neighborhoods)
    clipped_log_counts = _clip_to_neighbors(log_counts, scaled_neighborhoods)
    log_excess = abs(log_counts - clipped_log_counts)[candidate_indices]
    gene_indices = np.flatnonzero(log_excess.max(axis=0) > np.log(_MIN_FOLD_CHANGE))
    library_indices = candidate_indices[log_excess[:, gene_indices].argmax(axis=0)]
    observed_log_count = log_counts[library_indices, gene_indices]
    expected_log_count = clipped_log_counts[library_indices, gene_indices]

    winsorized_log_counts = log_counts[:, gene_indices]
    winsorized_log_counts[library_indices, np.arange(len(gene_indices))] = expected_log_count
    dispersion = _estimate_dispersion(winsorized_log_counts, neighborhoods)
    size = 1 / np.maximum(dispersion, _MIN_DISPERSION)

    candidate_exposure = exposure[gene_indices, library_indices]
    observed = np.exp(observed_log_count) * candidate_exposure
    expected = np.exp(expected_log_count) * candidate_exposure
    deviance = 2 * (
        observed * np.log(observed / expected)
        - (observed + size) * np.log((observed + size) / (expected + size))
    )

    outlier_indices[gene_indices] = np.where(deviance > _MIN_DEVIANCE, library_indices, NO_OUTLIER)
    return outlier_indices


def mask_outliers(
    outlier_indices: np.ndarray, counts: np.ndarray, exposure: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `counts` and `exposure`, (gene, library), with both set to 0 at each outlier.

    A count of 0 at an exposure of 0 has likelihood 1 under every model.
    """
    is_inlier = outlier_indices[:, None] != np.arange(counts.shape[1])
    return counts * is_inlier, exposure * is_inlier


def _list_candidates(design: Design) -> np.ndarray:
    """Return the indices of the libraries that have a replicate, sorted by time and condition.

    That order breaks ties independently of the sample order. With scattered times, curves are
    linear between a few knots, so the libraries at adjacent times act as replicates.
    """
    has_replicate = (
        np.bincount(design.cell_indices)[design.cell_indices] > 1
    ) | design.has_scattered_times
    order = np.lexsort([*design.membership.T, design.time])
    return order[has_replicate[order]]


def _clip_to_neighbors(log_counts: np.ndarray, neighborhoods: list[_Neighborhood]) -> np.ndarray:
    """Return `log_counts`, (library, gene), clipped to the range of each library's neighbors."""
    clipped_log_counts = np.empty_like(log_counts)
    for targets, members in neighborhoods:
        # Only the members' minimum and maximum can lie outside the range of the other members.
        lowest, second_lowest = np.full((2, log_counts.shape[1]), np.inf)
        highest, second_highest = -lowest, -second_lowest
        for member in members:
            row = log_counts[member]
            second_lowest = np.minimum(second_lowest, np.maximum(lowest, row))
            second_highest = np.maximum(second_highest, np.minimum(highest, row))
            lowest, highest = np.minimum(lowest, row), np.maximum(highest, row)
        rows = log_counts[targets]
        rows = np.where(rows == lowest, second_lowest, np.minimum(rows, second_highest))
        clipped_log_counts[targets] = rows
    return clipped_log_counts


def _estimate_dispersion(log_counts: np.ndarray, neighborhoods: list[_Neighborhood]) -> np.ndarray:
    """Return each gene's variance of `log_counts`, (library, gene), around the neighbors' mean."""
    sum_of_squares = np.zeros(log_counts.shape[1], log_counts.dtype)
    for targets, members in neighborhoods:
        residuals = log_counts[targets] - log_counts[members].mean(axis=0)
        sum_of_squares += (residuals**2).sum(axis=0) / (1 - 1 / len(members))
    return sum_of_squares / len(log_counts)


def _find_neighborhoods(design: Design) -> list[_Neighborhood]:
    """Return a neighborhood for each cell of the design. Its members are the cell's libraries.

    With too few replicates, they are the libraries of all conditions at equal or adjacent times.
    """
    time_ranks = np.unique(design.time, return_inverse=True)[1]
    neighborhoods = []
    for cell in np.unique(design.cell_indices):
        targets = members = np.flatnonzero(design.cell_indices == cell)
        if len(targets) <= _MIN_NEIGHBORS:
            distances = abs(time_ranks - time_ranks[targets[0]])
            # A single neighbor would not show which of the two counts is the outlier.
            max_distance = np.sort(distances)[: _MIN_NEIGHBORS + 1].max(initial=1)
            members = np.flatnonzero(distances <= max_distance)
        neighborhoods.append(_Neighborhood(targets, members))
    return neighborhoods


def _add_scaled_neighbors(
    design: Design, neighborhoods: list[_Neighborhood]
) -> list[_Neighborhood]:
    """Add to each library's neighbors those of its condition at times that time scaling reaches."""
    times = np.unique(design.time)
    max_time_shifts = MAX_DIFFERENCE_STEPS * TimeScaling(design).time_shift_per_step
    extended_neighborhoods = []
    for targets, members in neighborhoods:
        is_scaled = max_time_shifts[targets] != 0
        if not is_scaled.all():
            extended_neighborhoods.append(_Neighborhood(targets[~is_scaled], members))
        for library in targets[is_scaled]:
            time = design.time[library]
            max_shift = max_time_shifts[library]
            first_rank, last_rank = np.searchsorted(times, [time - max_shift, time + max_shift])
            bracketing_times = times[max(first_rank - 1, 0) : last_rank + 1]
            is_reachable = np.isin(design.time, bracketing_times) & (design.time != time)
            is_same_condition = design.membership @ design.membership[library] > 0
            added_indices = np.flatnonzero(is_reachable & is_same_condition)
            extended_members = np.union1d(members, added_indices)
            extended_neighborhoods.append(_Neighborhood(np.array([library]), extended_members))
    return extended_neighborhoods
