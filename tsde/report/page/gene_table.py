"""The columns of the page's gene table: their values, display formats and JSON encoding."""

import json
import math

import numpy as np
import pandas as pd

from tsde.formatting import TIME_COLUMNS
from tsde.report.views import get_view
from tsde.report.views.base import ColumnSpec
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.comparisons import add_contrast_column
from tsde.summary.hits import cluster_hits

FILTER_LABELS = {
    "tissue": "All tissues",
    "condition": "All contrasts",
    "direction": "All directions",
    "label": "All labels",
    "cluster": "All clusters",
}
"""The columns that have a filter menu, with the label of the option that clears it."""

_CALL_COLUMNS = ("qvalue", "significant", "status", "outlier", "single_sample")
_MAX_MEASURED_CHARS = 22
_NARROW_CHAR_PX = 6.3
_WIDE_CHAR_PX = 7.8
"""Of capitals and digits."""
_MAX_JSON_NUMBER = 1e300
"""JSON has no infinity."""


def build_shared_columns(results: AnalysisResults, row_indices: np.ndarray) -> pd.DataFrame:
    """Return the columns that all comparisons share, for `row_indices` of `results.table`."""
    gene_indices = results.gene_indices[row_indices]
    lookup = results.gene_lookup
    columns = results.table.iloc[row_indices].filter(["tissue", "mean_count"])
    columns = columns.assign(name=lookup.display_names[gene_indices], id=lookup.ids[gene_indices])
    columns["id"] = columns["id"].where(columns["id"] != columns["name"])
    if lookup.orthologs is not None:
        columns["ortholog"] = lookup.orthologs[gene_indices]
    return columns


def build_comparison_columns(
    results: AnalysisResults,
    listed_rows: np.ndarray,
    cluster_count: int | None,
    secondary_table: pd.DataFrame | None,
) -> pd.DataFrame:
    """Return the selected comparison's columns for `listed_rows`, in its rank order.

    `listed_rows` indexes `results.full_results.table`, and the column `shared_row` indexes
    `listed_rows`. `secondary_table` is the secondary analysis's table of the same comparison.
    """
    view = get_view(results)
    row_indices = np.flatnonzero(np.isin(results.full_row_indices, listed_rows))
    table = results.table.iloc[row_indices]
    columns = table.filter([*view.table_columns, *_CALL_COLUMNS])
    columns["shared_row"] = np.searchsorted(listed_rows, results.full_row_indices[row_indices])
    if table["significant"].any():
        tissues = results.tissues.values()
        cluster_ids = [cluster_hits(results, tissue, cluster_count) for tissue in tissues]
        hit_rows = [results.get_hit_row_indices(tissue) for tissue in tissues]
        columns["cluster"] = pd.Series(np.hstack(cluster_ids), np.hstack(hit_rows))
    columns = columns.join(view.build_derived_columns(results, row_indices))
    if results.full_results.comparison.is_overall:
        table = add_contrast_column(table, results.method, results.datasets)
        columns["condition"] = table["contrast"]
    if secondary_table is not None:
        keys = [name for name in ("gene", "tissue") if name in table]
        secondary_calls = secondary_table[[*keys, "qvalue", "significant"]]
        secondary_calls = table[keys].merge(secondary_calls, how="left", on=keys)
        secondary_calls.index = table.index
        columns["secondary_qvalue"] = secondary_calls["qvalue"]
        columns["secondary_significant"] = secondary_calls["significant"].eq(True)
    return columns


def build_column_specs(
    results: AnalysisResults, columns: pd.DataFrame, secondary_title: str
) -> dict[str, ColumnSpec]:
    """Return the specs of the displayed `columns`, in order. Text columns fit their values."""
    time_format, time_width_px = _choose_time_format(results)
    candidate_specs = {
        "name": ColumnSpec("Gene", 70),
        "tissue": ColumnSpec("Tissue", 60),
        **get_view(results).table_columns,
        "qvalue": ColumnSpec("q", 68, "p"),
        "condition": ColumnSpec("Largest in", 84),
        "label": ColumnSpec("Label", 60),
        "onset": ColumnSpec("Onset", max(54, time_width_px), time_format),
        "peak": ColumnSpec("Peak", max(54, time_width_px), time_format),
        "cluster": ColumnSpec("Cluster", 62, "0"),
        "secondary_qvalue": ColumnSpec(f"{secondary_title} q", 68, "p"),
        "mean_count": ColumnSpec("Mean", 66, "0,0"),
    }
    specs = {name: spec for name, spec in candidate_specs.items() if name in columns}
    for name, spec in specs.items():
        if spec.number_format is None:
            width_px = max(spec.min_width_px, _estimate_text_width(columns[name]))
            specs[name] = spec._replace(min_width_px=width_px)
    return specs


def serialize_columns(columns: pd.DataFrame) -> bytes:
    """Return `columns` as a JSON object of arrays."""
    members = (
        f"{json.dumps(name)}:{_serialize_column(column)}" for name, column in columns.items()
    )
    return ("{" + ",".join(members) + "}").encode()


def _serialize_column(column: pd.Series) -> str:
    """Return a JSON array. Floats other than times keep the 4 digits that the page can display."""
    if column.dtype.kind != "f":
        return column.to_json(orient="values")
    values = tuple(column.astype(float).clip(-_MAX_JSON_NUMBER, _MAX_JSON_NUMBER).tolist())
    value_format = "%.15g" if column.name in TIME_COLUMNS else "%.4g"
    text = ",".join([value_format] * len(values)) % values
    return f"[{text.replace('nan', 'null')}]"


def _choose_time_format(results: AnalysisResults) -> tuple[str, int]:
    """Return a number format that resolves a tenth of the median knot gap, and its pixel width."""
    tissues = results.tissues.values()
    median_gap = min(np.median(np.diff(tissue.knots)) for tissue in tissues)
    decimals = max(1 - math.floor(math.log10(median_gap)), 0)
    fraction_format = "." + "0" * decimals if decimals else ""
    integer_chars = max(len(f"{tissue.knots[i]:.0f}") for tissue in tissues for i in (0, -1))
    return f"0{fraction_format}", round(12 + _WIDE_CHAR_PX * (integer_chars + len(fraction_format)))


def _estimate_text_width(column: pd.Series) -> int:
    """Return the width, in pixels, of a cell with the longest text in `column`."""
    text = max(column.dropna().unique().tolist(), key=len, default="")[:_MAX_MEASURED_CHARS]
    widths = (_NARROW_CHAR_PX if char.islower() or char == " " else _WIDE_CHAR_PX for char in text)
    return round(18 + sum(widths))
