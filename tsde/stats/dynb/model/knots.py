"""Select the times at which DyNB's curves have free values."""

import numpy as np

from tsde.stats.design import Design

MAX_KNOTS = 32
SCATTERED_KNOT_COUNT = 8
"""Small enough that every knot has nearby samples of all conditions."""

_MIN_SHARED_LIBRARIES = 4
_MIN_RATIO_TO_MEDIAN = 4


def select_knots(design: Design) -> np.ndarray:
    """Return the sorted knot times: all sampled times, up to a limit.

    Above the limit, return the times that conditions share, and a subset evenly spaced in rank.
    """
    times = np.unique(design.time)
    knot_count = SCATTERED_KNOT_COUNT if design.has_scattered_times else MAX_KNOTS
    if len(times) <= knot_count:
        return times
    even_ranks = np.linspace(0, len(times) - 1, knot_count).round().astype(int)
    required_ranks = np.union1d(_find_shared_ranks(design), even_ranks[[0, -1]])
    distance = abs(even_ranks[:, None] - required_ranks).min(axis=1)
    farthest_first = np.argsort(-distance, kind="stable")[: MAX_KNOTS - len(required_ranks)]
    min_distance = (len(times) - 1) / (knot_count - 1) / 2
    filler_ranks = even_ranks[farthest_first[distance[farthest_first] >= min_distance]]
    return times[np.union1d(required_ranks, filler_ranks)]


def _find_shared_ranks(design: Design) -> np.ndarray:
    """Return the ranks of the times that many libraries, of several conditions, share."""
    _, ranks, library_counts = np.unique(design.time, return_inverse=True, return_counts=True)
    is_sampled = np.zeros((len(library_counts), len(design.conditions)), bool)
    np.logical_or.at(is_sampled, ranks, design.membership > 0)
    threshold = min(len(ranks) / MAX_KNOTS, _MIN_RATIO_TO_MEDIAN * np.median(library_counts))
    is_shared = library_counts >= max(threshold, _MIN_SHARED_LIBRARIES)
    is_shared &= is_sampled.sum(axis=1) >= min(len(design.conditions), 2)
    shared_ranks = np.flatnonzero(is_shared)
    largest_first = np.argsort(-library_counts[shared_ranks], kind="stable")
    return shared_ranks[largest_first[: MAX_KNOTS - 2]]
