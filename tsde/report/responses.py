"""Text and table columns for responses: the direction, shape and timing of a hit's fold change."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tsde.report.formatting import format_interval
from tsde.stats.posterior.response_shapes import CONSTANT_OFFSET, RESPONSE_LABELS
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.hits import build_response_table

type Response = Mapping[Any, Any]
"""A row of `build_response_table`: one hit in one contrast."""

_MAX_DISPLAYED_PROBABILITY = 0.99
"""An estimate from a finite number of draws is never displayed as 100%."""


def has_timing(response: Response) -> bool:
    """Return whether `response` has an onset and a peak. A constant offset has neither."""
    return pd.notna(response.get("label")) and response["label"] != RESPONSE_LABELS[CONSTANT_OFFSET]


def format_response(response: Response, time_unit: str | None) -> str:
    """Return the direction, shape label and lag of `response`, as far as it has them."""
    if pd.isna(response.get("label")):
        return response["direction"]
    probability = min(response["label_probability"], _MAX_DISPLAYED_PROBABILITY)
    label = f"{response['label']} ({probability:.0%} likely)"
    if pd.isna(response["lag"]):
        return f"{response['direction']}, {label}"
    low, high = sorted([abs(response["lag_low"]), abs(response["lag_high"])])
    return f"{label} by {format_interval(abs(response['lag']), low, high, time_unit)}"


def build_response_columns(results: AnalysisResults, row_indices: np.ndarray) -> pd.DataFrame:
    """Return a row for each hit among the `row_indices` of `results.table`, with that index.

    `label`, `onset` and `peak` are those of the strongest contrast. `response` has a line of text
    for each contrast, the strongest first.
    """
    tissue_tables = []
    for tissue in results.tissues.values():
        hit_rows = np.intersect1d(results.get_hit_row_indices(tissue), row_indices)
        if len(hit_rows):
            table = build_response_table(results, tissue, hit_rows)
            contrast_names = table["condition"].map(tissue.format_contrast_name)
            tissue_tables.append(table.assign(contrast=contrast_names))
    if not tissue_tables:
        return pd.DataFrame()
    responses = pd.concat(tissue_tables)
    is_strongest = responses["condition"] == results.table["max_log2fc_condition"][responses.index]
    responses = responses.iloc[np.argsort(~is_strongest.to_numpy(), kind="stable")]

    lines_by_row: dict[int, list[str]] = {}
    for row_index, response in zip(responses.index, responses.to_dict("records"), strict=True):
        line = _format_response_with_timing(response, results.time_unit)
        lines_by_row.setdefault(row_index, []).append(line)
    strongest = responses[~responses.index.duplicated()].filter(["label", "onset", "peak"])
    if "label" in strongest:
        strongest.loc[strongest["label"] == RESPONSE_LABELS[CONSTANT_OFFSET], ["onset", "peak"]] = (
            np.nan
        )
    return strongest.assign(response=["\n".join(lines_by_row[i]) for i in strongest.index])


def _format_response_with_timing(response: Response, time_unit: str | None) -> str:
    clauses = [f"{response['contrast']}: {format_response(response, time_unit)}"]
    if has_timing(response):
        for event in "onset", "peak":
            interval = format_interval(
                response[event], response[f"{event}_low"], response[f"{event}_high"], time_unit
            )
            clauses.append(f"{event} {interval}".replace(" ", "\N{NO-BREAK SPACE}"))
    return "; ".join(clauses)
