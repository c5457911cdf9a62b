"""The HTML representations of a study, a fit and a job in notebooks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tsde.formatting import format_time
from tsde.report.templates import TEMPLATES
from tsde.report.views import get_analysis_title, get_view
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.comparisons import add_contrast_column
from tsde.summary.formatting import describe_comparisons, format_hit_summary

_MAX_TIME_COLUMNS = 16
_MAX_DESIGN_ROWS = 24
_MAX_RESULT_ROWS = 10


def render_study_html(study: xr.Dataset) -> str:
    """Render the number of samples of `study` by tissue, condition and time."""
    group_columns = [name for name in ("tissue", "condition") if name in study.coords]
    sheet = pd.DataFrame({name: study[name].to_numpy() for name in [*group_columns, "time"]})
    if np.unique(sheet["time"]).size <= _MAX_TIME_COLUMNS:
        table = sheet.value_counts().unstack("time", fill_value=0).sort_index().sort_index(axis=1)
        table = table.rename(columns=lambda time: format_time(time) if np.isreal(time) else time)
        caption = "Samples at each time"
    else:
        table = sheet.groupby(group_columns)["time"].agg(samples="size", first="min", last="max")
        if sheet["time"].dtype.kind == "f":
            table[["first", "last"]] = table[["first", "last"]].map(format_time)
        caption = "Samples and their times"
    if time_unit := study.attrs.get("time_unit"):
        caption += f" ({time_unit})"
    if len(table) > _MAX_DESIGN_ROWS:
        caption += f", {_MAX_DESIGN_ROWS} of {len(table)} rows"
    return _render_html(
        "tsde study",
        [f"{study.sizes['gene']:,} genes in {study.sizes['sample']:,} samples.", f"{caption}:"],
        rows=table.reset_index().head(_MAX_DESIGN_ROWS),
        details_html=study._repr_html_(),
    )


def render_fit_html(results: AnalysisResults) -> str:
    """Render the hit counts and the top rows of the results table."""
    view = get_view(results)
    top_rows = results.table.head(_MAX_RESULT_ROWS)
    top_rows = add_contrast_column(top_rows, results.method, results.datasets)
    columns = ["gene", "symbol", "tissue", *view.notebook_columns, "qvalue", "significant"]
    return _render_html(
        f"tsde {view.title} fit",
        [format_hit_summary(results), *describe_comparisons(results)],
        rows=top_rows.filter(columns),
        details_html=results.tree._repr_html_(),
    )


def render_job_html(directory: str, status: Mapping[str, Any]) -> str:
    """Render the progress of the job in `directory`. `status` has the fields of `JobStatus`."""
    title = get_analysis_title(status["analysis"])
    state = status["state"]
    if state == "running":
        state += f", at the stage {status['stage']}"
    lines = [f"In {directory}: {state}."]
    if status["genes"]:
        progress_line = f"{status['genes_done']:,} of {status['genes']:,} genes are done"
        if status["seconds_left"]:
            progress_line += f"; about {status['seconds_left']:,.0f} s are left"
        lines.append(f"{progress_line}.")
    if status["failed_genes"] or status["lost_tasks"]:
        lines.append(
            f"Failed genes: {status['failed_genes']:,}. Retried tasks: {status['lost_tasks']:,}."
        )
    if status["error"]:
        lines.append(status["error"])
    progress = status["genes_done"], status["genes"] or 1
    return _render_html(f"tsde {title} job", lines, progress=progress)


def render_error_html(heading: str, error: Exception) -> str:
    return _render_html(heading, [str(error)])


def _render_html(
    heading: str,
    lines: Sequence[str],
    *,
    rows: pd.DataFrame | None = None,
    progress: tuple[int, int] | None = None,
    details_html: str | None = None,
) -> str:
    """Render `notebook.html`. `progress` is (completed, total); `details_html` is not escaped."""
    return TEMPLATES.get_template("notebook.html").render(
        heading=heading, lines=lines, rows=rows, progress=progress, details_html=details_html
    )
