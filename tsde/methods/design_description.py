"""Describe a design in lines of text, for the terminal and the report."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from tsde.formatting import format_time
from tsde.methods.columns.roles import Sheet
from tsde.methods.design_builder import parse_covariate
from tsde.stats.design import NO_GROUP, Design

_MAX_LISTED_TIMES = 12


def describe_design(design: Design) -> Iterator[str]:
    """Yield the sampling times and replicate counts of each condition, and of a shared baseline."""
    for index, name in enumerate(design.conditions):
        role = " (reference)" if index == 0 and not design.is_single_condition else ""
        yield f"{name}{role}: {_describe_sampling(design.time[design.membership[:, index] == 1])}"
    if design.shared_baseline_mask.any():
        sampling = _describe_sampling(design.time[design.shared_baseline_mask])
        yield f"Shared baseline, counted once: {sampling}"
    first_time = design.time.min()
    is_sampled_first = design.membership[design.time == first_time].any(axis=0)
    if first_time <= 0 and is_sampled_first.sum() == 1 and not design.is_single_condition:
        yield (
            f"Only {design.conditions[is_sampled_first.argmax()]} has time "
            f"{format_time(first_time)}. If it is the baseline of all, add --shared-baseline"
        )


def describe_effects(design: Design, sheet: Sheet) -> Iterator[str]:
    """Yield the random effects and the covariates."""
    group_counts = [
        f"{len(set(group_indices) - {NO_GROUP})} {noun}"
        for group_indices, noun in (
            (design.series_indices, "series"),
            (design.subject_indices, "subjects"),
        )
        if (group_indices != NO_GROUP).any()
    ]
    if design.has_one_series_per_condition:
        yield "No replicates: a difference may be one culture's, and not its condition's"
    elif group_counts:
        column = "subject" if "subject" in sheet else "replicate"
        yield f"Random effects, by {column}: {' and '.join(group_counts)}"
    elif design.is_single_condition and len(np.unique(design.time)) == len(design.time):
        yield "No replicates: a change over time may be one culture's, and may not recur"
    if design.covariate_names:
        descriptions = (
            f"{name} ({'levels' if parse_covariate(sheet, name).dtype == object else 'slope'})"
            for name in design.covariate_names
        )
        yield f"Covariates: {', '.join(descriptions)}"


def format_time_list(times: np.ndarray) -> str:
    if len(times) > _MAX_LISTED_TIMES:
        return f"{format_time(times[0])} to {format_time(times[-1])} ({len(times)} times)"
    return ", ".join(map(format_time, times))


def _describe_sampling(library_times: np.ndarray) -> str:
    replicate_counts = Counter(library_times).values()
    min_count, max_count = min(replicate_counts), max(replicate_counts)
    count_range = str(max_count) if min_count == max_count else f"{min_count} to {max_count}"
    noun = "sample" if max_count == 1 else "samples"
    return f"{count_range} {noun} at {format_time_list(np.unique(library_times))}"
