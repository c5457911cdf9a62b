"""Contrasts: pairs of conditions, restricted to the time points that both have."""

import math
from dataclasses import dataclass

import numpy as np

from tsde.errors import InputError
from tsde.stats.design import ConditionPair, Design

MIN_TIME_COUNT = 2
MAX_TIME_COUNT = 1000


@dataclass(frozen=True)
class Contrast:
    """The libraries of a reference (side 0) and a condition (side 1) at their common times.

    A shared baseline library belongs to both sides.
    """

    label: str
    """The contrast's name in result tables."""
    pair: ConditionPair
    times: np.ndarray
    library_indices: np.ndarray
    """Sorted by side, then by time."""
    time_bounds: np.ndarray
    """(side, time + 1): the start of each time in `library_indices`, then the end of the last."""

    @property
    def replicate_counts(self) -> np.ndarray:
        """The number of libraries, (side, time)."""
        return np.diff(self.time_bounds)

    @property
    def is_replicated(self) -> bool:
        """Whether both sides have enough replicates for the order test."""
        return bool(has_replicates(len(self.times), self.replicate_counts.sum(axis=1)))

    @property
    def min_p_value(self) -> float:
        """The p-value of a perfect reversal: exact for tau, approximate for the order test."""
        log_p = -math.lgamma(len(self.times) + 1)
        if self.is_replicated:
            # The probability that the ranks separate all times, in one specified order.
            log_p = max(
                sum(map(math.lgamma, side_counts + 1)) - math.lgamma(side_counts.sum() + 1)
                for side_counts in self.replicate_counts
            )
        return math.exp(log_p)


def has_replicates(time_counts: np.ndarray | int, sample_counts: np.ndarray) -> np.ndarray:
    """Return whether both sides of `sample_counts` (side, ...) have at least 1.5 samples per time.

    The order test needs that many to estimate the variance within times.
    """
    return (2 * sample_counts >= 3 * time_counts).all(axis=0)


def list_condition_pairs(design: Design) -> list[ConditionPair]:
    """Return all pairs with the reference, which the overall test needs, then requested pairs."""
    reference = design.conditions[0]
    additional_pairs = [pair for pair in design.pairs if reference not in pair]
    return [*design.reference_pairs, *additional_pairs]


def build_contrasts(design: Design) -> list[Contrast]:
    """Return a contrast for each condition pair with at least MIN_TIME_COUNT common times.

    Raise InputError if there is none, or if one has more than MAX_TIME_COUNT.
    """
    if design.is_single_condition:
        raise InputError(
            f"all samples have the condition {design.conditions[0]!r}, and JTK compares two. "
            "`tsde dynb` finds the genes that change over time."
        )
    contrasts = [_build_contrast(design, pair) for pair in list_condition_pairs(design)]
    longest = max(contrasts, key=lambda contrast: len(contrast.times))
    if not MIN_TIME_COUNT <= len(longest.times) <= MAX_TIME_COUNT:
        raise InputError(
            f"{longest.pair[0]!r} and {longest.pair[1]!r} have {len(longest.times):,} time(s) in "
            f"common, and JTK needs between {MIN_TIME_COUNT} and {MAX_TIME_COUNT:,}. Give matching "
            "samples the same time, or match their stages with --stages."
        )
    return [contrast for contrast in contrasts if len(contrast.times) >= MIN_TIME_COUNT]


def _build_contrast(design: Design, pair: ConditionPair) -> Contrast:
    condition_indices = [design.conditions.index(name) for name in pair[::-1]]
    side_masks = design.membership[:, condition_indices].T > 0
    times = np.intersect1d(*(design.time[side_mask] for side_mask in side_masks))
    sides, library_indices = np.nonzero(side_masks & np.isin(design.time, times))
    # A cell is a (side, time) combination.
    cell_indices = sides * len(times) + np.searchsorted(times, design.time[library_indices])
    order = np.argsort(cell_indices, kind="stable")
    cell_edges = np.arange(len(times) + 1) + np.array([[0], [len(times)]])
    time_bounds = np.searchsorted(cell_indices[order], cell_edges)
    label = design.format_contrast_label(pair)
    return Contrast(label, pair, times, library_indices[order], time_bounds)
