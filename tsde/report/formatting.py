"""Text of labels and captions, for the figures and the page."""

import math
from collections.abc import Callable

from tsde.formatting import format_time
from tsde.summary.tissue_results import TissueResults

_MAX_LABEL_LENGTH = 40


def format_label(name: object, max_length: int = _MAX_LABEL_LENGTH) -> str:
    """Return `name` on one line, truncated to `max_length`, with mathtext's `$` escaped."""
    text = " ".join(str(name).split())
    if len(text) > max_length:
        text = text[: max_length - 1] + "…"
    return text.replace("$", r"\$")


def describe_denominator(tissue: TissueResults, format_name: Callable[[str], str] = str) -> str:
    """Return "against DENOMINATOR", for a label that covers all contrasts of `tissue`."""
    text = f"against {format_name(_format_first_denominator(tissue))}"
    denominators = {conditions[0] for conditions in tissue.contrast_conditions.values()}
    return f"{text}, or as named" if len(denominators) > 1 else text


def get_contrast_names(tissue: TissueResults, contrast: str) -> tuple[str, str]:
    """Return the names of the numerator and the denominator of `contrast`."""
    names = [tissue.design.conditions[i] for i in tissue.contrast_conditions[contrast]]
    if tissue.design.is_single_condition:
        return names[-1], _format_first_denominator(tissue)
    return names[-1], names[0]


def format_interval(estimate: float, low: float, high: float, unit: str | None) -> str:
    """Return "ESTIMATE UNIT [LOW, HIGH]", rounded to the leading digit of (high - low) / 3."""
    if high > low:
        decimals = max(0, -math.floor(math.log10((high - low) / 3)))
        estimate, low, high = (round(value, decimals) for value in (estimate, low, high))
    unit_suffix = f" {unit}" if unit else ""
    return f"{format_time(estimate)}{unit_suffix} [{format_time(low)}, {format_time(high)}]"


def _format_first_denominator(tissue: TissueResults) -> str:
    """Return the denominator of the first contrast: a condition, or the first time."""
    if tissue.design.is_single_condition:
        return f"time {format_time(tissue.knots[0])}"
    condition_indices = next(iter(tissue.contrast_conditions.values()))
    return tissue.design.conditions[condition_indices[0]]
