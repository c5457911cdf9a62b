"""Assemble the report page from its sections, embedded data and scripts."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from tsde.report.page import explorer
from tsde.report.page.charts import UNLISTED, ChartData, assign_detail_levels, compress_to_base64
from tsde.report.page.gene_table import (
    FILTER_LABELS,
    build_column_specs,
    build_comparison_columns,
    build_shared_columns,
    serialize_columns,
)
from tsde.report.page.methods_paragraph import build_methods_paragraph
from tsde.report.page.sections import Sections
from tsde.report.palette import BASELINE_COLOR, COLORS
from tsde.report.templates import TEMPLATES
from tsde.report.views import get_view
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.comparisons import Comparison, extract_comparison
from tsde.summary.formatting import describe_comparisons, format_significance_rule


def render_page(analyses: Sequence[AnalysisResults], cluster_count: int | None) -> str:
    """Render the report of the first of `analyses`, with the q-values and calls of the second."""
    results = analyses[0]
    view = get_view(results)
    secondary_analysis = analyses[1] if len(analyses) > 1 else None
    secondary_title = get_view(secondary_analysis).title if secondary_analysis else ""

    detail_levels = assign_detail_levels(results)
    listed_rows = np.flatnonzero(detail_levels != UNLISTED)
    shared_columns = build_shared_columns(results, listed_rows)
    comparison_tables = []
    for comparison_results in results.split_by_comparison():
        secondary_table = _find_comparison_table(secondary_analysis, comparison_results.comparison)
        comparison_tables.append(
            build_comparison_columns(
                comparison_results, listed_rows, cluster_count, secondary_table
            )
        )
    all_columns = pd.concat([shared_columns, *comparison_tables], ignore_index=True)
    column_specs = build_column_specs(results, all_columns, secondary_title)

    chart_data = ChartData.from_results(results, detail_levels)
    block_indices, rows_in_block = chart_data.row_locations[listed_rows].T
    shared_columns = shared_columns.assign(block_index=block_indices, row_in_block=rows_in_block)
    script_data = {
        "table": explorer.build_gene_table(column_specs),
        "chart": explorer.build_gene_chart(view.build_chart_axis(results.table)),
        "lineNames": results.line_names,
        "colors": COLORS,
        "baselineColor": BASELINE_COLOR,
        "hasAllRows": len(listed_rows) == len(results.table),
        "sharedColumns": compress_to_base64(serialize_columns(shared_columns)),
        "comparisons": [
            {
                "name": comparison.description,
                "note": view.describe_comparison(comparison),
                "columns": compress_to_base64(serialize_columns(table)),
            }
            for comparison, table in zip(results.comparisons, comparison_tables, strict=True)
        ],
        "layouts": chart_data.layouts,
        "blocks": chart_data.blocks,
    }
    return TEMPLATES.get_template("report.html").render(
        title=_get_page_title(results),
        results=results,
        sections=Sections(results, comparison_tables[0], cluster_count),
        analyses=[
            _summarize_analysis(analysis, is_primary=analysis is results) for analysis in analyses
        ],
        listed_row_count=len(listed_rows),
        curve_row_count=int((detail_levels > 0).sum()),
        has_secondary_calls=["secondary_significant" in table for table in comparison_tables],
        filter_labels={name: label for name, label in FILTER_LABELS.items() if name in all_columns},
        table_width_px=explorer.compute_table_width(column_specs),
        script_data=script_data,
        bokeh_scripts=explorer.read_bokeh_scripts(),
        versions={name: version(name) for name in ("tsde", "bokeh", "matplotlib")},
    )


def _find_comparison_table(
    analysis: AnalysisResults | None, comparison: Comparison
) -> pd.DataFrame | None:
    """Return the results table of `comparison` in `analysis`, or None if it was not tested."""
    if analysis is None:
        return None
    for candidate in analysis.comparisons:
        if candidate.name == comparison.name:
            return extract_comparison(analysis.table, candidate, analysis.method.table_layout)
    return None


def _get_page_title(results: AnalysisResults) -> str:
    """Return the name of the output directory, if there is one."""
    address = results.study.store.address
    directory_name = PurePath(address).parent.name if isinstance(address, str) else ""
    return directory_name or "Time courses"


def _summarize_analysis(analysis: AnalysisResults, *, is_primary: bool) -> dict[str, Any]:
    """Return the template's values for one analysis."""
    view = get_view(analysis)
    table = analysis.table
    return {
        "name": analysis.name,
        "title": view.title,
        "hit_count": int(table["significant"].sum()),
        "tested_count": int(table["qvalue"].count()),
        "significance_rule": format_significance_rule(analysis),
        "comparison_lines": list(describe_comparisons(analysis)),
        "error_rate_paragraph": view.describe_error_rate(table),
        "methods_paragraph": build_methods_paragraph(analysis, view, is_primary=is_primary),
        "citation": view.citation,
        "settings": analysis.record.settings,
        "versions": analysis.record.versions,
        "input_hash": analysis.record.input_hash,
    }
