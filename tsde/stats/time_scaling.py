"""Time scaling: each series has a speed relative to that of the anchor replicate.

A series' sample at time t lies on the curve at t (1 + d / T), with t and the last time T measured
from the first time. The time difference d is an integer number of steps. A negative d is a delay.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tsde.errors import InputError, format_name_list
from tsde.stats.design import NO_GROUP, Design
from tsde.stats.weights import normalize_weights

MAX_DIFFERENCE_STEPS = 8
TIME_DIFFERENCE_STEPS = np.arange(-MAX_DIFFERENCE_STEPS, MAX_DIFFERENCE_STEPS + 1)
"""The possible time differences, in steps."""
STEP_FRACTION = 1 / 18
"""The size of a step, as a fraction of the experiment's duration: 4 h in 72 h."""
MAX_SCALED_SERIES = 100
LONG_GAP_FRACTION = 0.4
"""A gap between sampled times is long if it exceeds this fraction of the duration."""

_DEFAULT_PRIOR_SD_STEPS = 7
_MIN_ANCHOR_TIMES = 2
"""In each condition."""
_MIN_ANCHOR_COMPLETENESS = 0.7
"""An anchor's number of sampled times, relative to that of the most complete replicate."""
_EM_ITERATIONS = 200
_MIN_STEP_LIKELIHOOD = 1e-12
_NO_ANCHOR_HINT = (
    "Add a `replicate` column that gives one label to a culture of typical speed in each condition."
)


@dataclass(frozen=True)
class TimeScaling:
    """The time scaling of `design`. Without an anchor, it is falsy and has no free series."""

    design: Design

    def __bool__(self) -> bool:
        return self.design.anchor_label is not None

    @cached_property
    def non_anchor_mask(self) -> np.ndarray:
        """(series,): whether the series' time difference is estimated. An anchor's is 0."""
        labels = self.design.series_labels if self else ()
        return np.array([label != self.design.anchor_label for label in labels], bool)

    @cached_property
    def series_condition_indices(self) -> np.ndarray:
        """(series,): the condition index of each series."""
        return get_series_conditions(self.design) if self else np.empty(0, int)

    @property
    def time_differences(self) -> np.ndarray:
        """(step,): `TIME_DIFFERENCE_STEPS` in time units."""
        return TIME_DIFFERENCE_STEPS * STEP_FRACTION * np.ptp(self.design.time)

    @cached_property
    def time_shift_per_step(self) -> np.ndarray:
        """(library,): the shift of the library's time per step of its series, in time units."""
        elapsed_time = self.design.time - self.design.time.min()
        is_free = np.isin(self.design.series_indices, np.flatnonzero(self.non_anchor_mask))
        return elapsed_time * STEP_FRACTION * is_free

    def build_group_masks(self, *, by_condition: bool) -> np.ndarray:
        """Return masks (group, series) of the free series: one per condition, or one for all."""
        condition_indices = np.unique(self.series_condition_indices[self.non_anchor_mask])
        masks = self.non_anchor_mask & (self.series_condition_indices == condition_indices[:, None])
        if by_condition or not len(masks):
            return masks
        return masks.any(axis=0, keepdims=True)

    def find_long_gap_midpoints(self) -> np.ndarray:
        """Return the midpoints of the long gaps between sampled times; none without an anchor."""
        if not self:
            return np.empty(0)
        times = np.unique(self.design.time)
        is_long = np.diff(times) > LONG_GAP_FRACTION * np.ptp(times)
        return (times[1:] + times[:-1])[is_long] / 2

    def build_default_prior(self) -> np.ndarray:
        """Return probabilities (series, step): a wide Gaussian, or all mass at 0 for an anchor."""
        gaussian = normalize_weights(
            np.exp(-((TIME_DIFFERENCE_STEPS / _DEFAULT_PRIOR_SD_STEPS) ** 2) / 2)
        )
        return np.where(self.non_anchor_mask[:, None], gaussian, TIME_DIFFERENCE_STEPS == 0)


def get_series_conditions(design: Design) -> np.ndarray:
    """Return the condition index of each series, as (series,)."""
    first_library_indices = np.unique(design.series_indices, return_index=True)[1]
    # NO_GROUP sorts first, and the slice drops it.
    return design.membership[first_library_indices[-len(design.series_labels) :]].argmax(axis=1)


def list_anchor_candidates(design: Design, requested_anchor: str | None) -> list[str]:
    """Return the labels of the replicates that can be the anchor, or only `requested_anchor`.

    Raises InputError if there is none, or if `requested_anchor` cannot be the anchor.
    """
    if design.has_one_series_per_condition or (design.series_indices == NO_GROUP).all():
        raise InputError(
            "time scaling compares replicates that are followed through time, and this study has "
            "none. Give the samples of each culture or subject one `replicate` label, with at "
            "least two labels in a condition, or leave out --time-scaling."
        )
    if len(design.series_labels) > MAX_SCALED_SERIES:
        raise InputError(
            f"time scaling takes up to {MAX_SCALED_SERIES} series, and this study has "
            f"{len(design.series_labels):,}. Leave out --time-scaling."
        )
    time_counts = _count_times_by_replicate(design)
    eligible_totals = {
        label: counts.sum()
        for label, counts in time_counts.items()
        if counts.min() >= _MIN_ANCHOR_TIMES
    }

    if requested_anchor is not None:
        if requested_anchor not in time_counts:
            raise InputError(
                f"the anchor {requested_anchor!r} is not a replicate. Choose "
                f"{format_name_list(time_counts)}."
            )
        if requested_anchor not in eligible_totals:
            is_incomplete = time_counts[requested_anchor] < _MIN_ANCHOR_TIMES
            incomplete_conditions = np.array(design.conditions)[is_incomplete]
            hint = _NO_ANCHOR_HINT
            if eligible_totals:
                hint = f"Choose {format_name_list(eligible_totals)}."
            raise InputError(
                f"the anchor replicate {requested_anchor!r} is not followed through time in "
                f"{format_name_list(incomplete_conditions)}, so a delay between the conditions "
                f"would be confounded with one between replicates. {hint}"
            )
        return [requested_anchor]

    if not eligible_totals:
        raise InputError(
            f"time scaling needs an anchor replicate in every condition. {_NO_ANCHOR_HINT}"
        )
    min_total = _MIN_ANCHOR_COMPLETENESS * max(eligible_totals.values())
    return sorted(label for label, total in eligible_totals.items() if total >= min_total)


def _count_times_by_replicate(design: Design) -> dict[str, np.ndarray]:
    """Map each replicate label to its number of distinct times in each condition (condition,)."""
    series_times = np.c_[design.series_indices, design.time][design.series_indices != NO_GROUP]
    series_time_counts = np.bincount(np.unique(series_times, axis=0)[:, 0].astype(int))
    time_counts = {label: np.zeros(len(design.conditions), int) for label in design.series_labels}
    for label, condition_index, time_count in zip(
        design.series_labels, get_series_conditions(design), series_time_counts, strict=True
    ):
        time_counts[label][condition_index] = time_count
    return time_counts


def select_typical_anchor(
    design: Design, candidates: list[str], normalized_counts: np.ndarray
) -> str:
    """Return the label in `candidates` whose series deviate least from the mean of all series.

    `normalized_counts` is (gene, library). The mean is over all conditions, since an anchor that
    is slow in only one condition would make that condition appear delayed.
    """
    if len(candidates) == 1 or not len(normalized_counts):
        return candidates[0]
    residuals = np.log1p(normalized_counts)
    for time in np.unique(design.time):
        time_mask = design.time == time
        residuals[:, time_mask] -= residuals[:, time_mask].mean(axis=1, keepdims=True)
    labels = np.array(design.series_labels)
    variances = [
        residuals[:, design.series_indices == i].var(axis=1).mean() for i in range(len(labels))
    ]
    # Rounding keeps floating-point error from breaking ties.
    return min(candidates, key=lambda label: round(float(np.dot(variances, labels == label)), 9))


def estimate_step_weights(
    likelihood: np.ndarray, gene_weights: np.ndarray, pseudocounts: np.ndarray
) -> np.ndarray:
    """Return the distribution (series, step) of the time differences over genes, fitted by EM.

    `likelihood` is (series, step, gene), and `gene_weights` is (gene,). `pseudocounts`
    (series, step) is the number of pseudo-genes at each step.
    """
    weights = normalize_weights(pseudocounts, axis=1)
    likelihood = np.maximum(
        normalize_weights(likelihood, axis=1), _MIN_STEP_LIKELIHOOD, dtype=np.float32, order="C"
    )
    gene_weights = gene_weights.astype(np.float32)
    for _ in range(_EM_ITERATIONS):
        marginal = np.einsum("sd,sdg->sg", weights.astype(np.float32), likelihood)
        expected_counts = weights * np.einsum("sdg,sg->sd", likelihood, gene_weights / marginal)
        weights = normalize_weights(expected_counts + pseudocounts, axis=1)
    return weights
