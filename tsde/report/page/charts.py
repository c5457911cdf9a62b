"""The compressed data from which `report.js` draws the chart of each listed row.

A row's detail level is the approximate number of times on its curves. Top-ranked rows get fine
curves with bands, the next get coarse ones, and the rest get replicate means (level 0). Rows are
compressed in blocks, and the page decompresses a block when it first shows one of its rows.
"""

import base64
import gzip
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np

from tsde.report.axes import DisplayTimeAxis
from tsde.report.formatting import describe_denominator
from tsde.report.views import get_view
from tsde.report.views.base import add_missing_bounds
from tsde.stats.posterior.interpolation import (
    CurveDraws,
    compute_mean_and_interval,
    subdivide_knots,
)
from tsde.stats.time_scaling import TimeScaling
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.curves import compute_replicate_means, compute_scaled_times, mask_uncovered_times
from tsde.summary.tissue_results import TissueResults

UNLISTED = -1
MEANS_ONLY = 0
MAX_LISTED_ROWS = 70_000
MAX_VALUES_BY_LEVEL = {MEANS_ONLY: 2_400_000, 12: 1_800_000, 40: 400_000}
"""These budgets limit a page to about 15 MB."""

_RESOLUTION = 0.01
"""Values are encoded as int16 multiples of this."""
_MISSING_CODE = -(2**15)
_MAX_CODE = 2**15 - 1
_ROWS_PER_BLOCK = 500
_DRAWS_PER_BAND = 160
_CHAIN_COUNT = 2
_AXIS_WIDTH_CHARS = 44


def compress_to_base64(content: bytes) -> str:
    """Return `content` gzipped reproducibly and encoded in base64."""
    return base64.b64encode(gzip.compress(content, 3, mtime=0)).decode()


def assign_detail_levels(results: AnalysisResults) -> np.ndarray:
    """Return the detail level, or `UNLISTED`, of each row of `results.table`.

    Each level's budget goes first to the hits of any comparison, and then by rank.
    """
    is_hit = np.zeros(len(results.table), bool)
    for comparison_results in results.split_by_comparison():
        is_hit[comparison_results.full_row_indices] |= comparison_results.table[
            "significant"
        ].to_numpy()
    candidate_rows = np.argsort(~is_hit, kind="stable")[:MAX_LISTED_ROWS]
    listed_rows = _select_rows_within_budget(results, candidate_rows, MEANS_ONLY)

    detail_levels = np.full(len(results.table), UNLISTED)
    detail_levels[listed_rows] = MEANS_ONLY
    for level in sorted(MAX_VALUES_BY_LEVEL.keys() - {MEANS_ONLY}, reverse=True):
        candidate_rows = listed_rows[detail_levels[listed_rows] == MEANS_ONLY]
        detail_levels[_select_rows_within_budget(results, candidate_rows, level)] = level
    return detail_levels


def _select_rows_within_budget(
    results: AnalysisResults, candidate_rows: np.ndarray, level: int
) -> np.ndarray:
    """Return the longest prefix of `candidate_rows` that fits the budget of `level`.

    A row without draws has an infinite cost at the levels with curves.
    """
    value_counts = np.full(len(results.table), np.inf)
    for tissue in results.tissues.values():
        line_count = len(tissue.is_sampled) + len(tissue.contrast_conditions)
        rows = results.get_row_indices(tissue)
        if level == MEANS_ONLY:
            value_counts[rows] = len(tissue.libraries) + 2 * line_count * len(tissue.knots)
        elif tissue.has_draws:
            tested_rows = rows[tissue.is_tested[results.gene_indices[rows]]]
            value_counts[tested_rows] = 3 * line_count * len(_compute_curve_times(tissue, level))
    return candidate_rows[value_counts[candidate_rows].cumsum() <= MAX_VALUES_BY_LEVEL[level]]


@dataclass
class ChartData:
    layouts: list[dict[str, Any]]
    """For each tissue and detail level: the axes, libraries and lines that its rows share."""
    blocks: list[tuple[int, str]]
    """For each block: an index into `layouts`, and the compressed values of its rows."""
    row_locations: np.ndarray
    """`(row of the results table, 2)`: an index into `blocks`, and the row within that block."""

    @classmethod
    def from_results(cls, results: AnalysisResults, detail_levels: np.ndarray) -> Self:
        chart_data = cls([], [], np.zeros((len(detail_levels), 2), int))
        for tissue, level in product(results.tissues.values(), MAX_VALUES_BY_LEVEL):
            rows = results.get_row_indices(tissue)
            rows = rows[detail_levels[rows] == level]
            if len(rows):
                curve_times = None if level == MEANS_ONLY else _compute_curve_times(tissue, level)
                chart_data._add_rows(results, tissue, rows, curve_times)
        return chart_data

    def _add_rows(
        self,
        results: AnalysisResults,
        tissue: TissueResults,
        row_indices: np.ndarray,
        curve_times: np.ndarray | None,
    ) -> None:
        """Append a layout and its blocks: curves at `curve_times`, or means if that is None."""
        time_axis = DisplayTimeAxis(tissue.knots, results.time_unit)
        gene_indices = results.gene_indices[row_indices]
        values = _compute_row_values(results, tissue, gene_indices, time_axis, curve_times)
        codes = np.rint(values / _RESOLUTION).clip(-_MAX_CODE, _MAX_CODE)
        codes = np.nan_to_num(codes, nan=_MISSING_CODE).astype("<i2")
        block_offsets, rows_in_block = divmod(np.arange(len(row_indices)), _ROWS_PER_BLOCK)
        self.row_locations[row_indices] = np.c_[len(self.blocks) + block_offsets, rows_in_block]
        for start in range(0, len(codes), _ROWS_PER_BLOCK):
            block = codes[start : start + _ROWS_PER_BLOCK]
            self.blocks.append((len(self.layouts), compress_to_base64(block.tobytes())))
        layout = _build_layout(results, tissue, time_axis, curve_times)
        self.layouts.append(layout | {"valuesPerRow": values.shape[1]})


def _compute_curve_times(tissue: TissueResults, level: int) -> np.ndarray:
    """Return about `level` times, which include all knots."""
    steps_per_gap = max(round(level / (len(tissue.knots) - 1)), 1)
    return subdivide_knots(tissue.knots, steps_per_gap)


def _compute_row_values(
    results: AnalysisResults,
    tissue: TissueResults,
    gene_indices: np.ndarray,
    time_axis: DisplayTimeAxis,
    curve_times: np.ndarray | None,
) -> np.ndarray:
    """Return `(gene, value)`, in the order in which `report.js` consumes a row.

    A row has log2(count + 1) of each library; with time scaling, each library's shift; the upper
    panel's lines; and the lower panel's lines. A line has (estimate, low, high) at each time.
    """
    counts = tissue.read_normalized_counts(gene_indices)
    segments = [np.log2(counts + 1)]
    if TimeScaling(tissue.design):
        scaled_positions = time_axis.compute_positions(compute_scaled_times(tissue, gene_indices))
        shifts = scaled_positions - time_axis.compute_positions(tissue.design.time)
        segments.append(shifts / _compute_shift_unit(time_axis))
    if curve_times is None:
        means = compute_replicate_means(tissue, counts)
        upper_lines = add_missing_bounds(means)
        lower_lines = get_view(results).compute_chart_lines(tissue, gene_indices, means)
    else:
        upper_lines, lower_lines = _compute_bands(tissue, gene_indices, curve_times)
    segments.append(np.log2(upper_lines + 1).reshape(len(gene_indices), -1))
    segments.append(lower_lines.reshape(len(gene_indices), -1))
    return np.hstack(segments)


def _compute_bands(
    tissue: TissueResults, gene_indices: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return bands of counts and of log2 fold changes, from thinned posterior draws.

    Their shapes are `(gene, condition, time, 3)` and `(gene, contrast, time, 3)`.
    """
    condition_count = len(tissue.is_sampled)
    contrasts = tissue.contrast_conditions.values()

    def summarize_block(draws: np.ndarray) -> np.ndarray:
        curves = CurveDraws.from_draws(tissue.knots, draws)
        differences = curves.compute_differences(contrasts)
        curve_bands = compute_mean_and_interval(curves.evaluate_curves(times))
        difference_bands = compute_mean_and_interval(differences.evaluate_curves(times))
        return np.hstack([curve_bands, difference_bands])

    draw_count = _CHAIN_COUNT * tissue.record.settings["draws"]
    thinning = max(draw_count // _DRAWS_PER_BAND, 1)
    bands = tissue.summarize_draws(gene_indices, summarize_block, thinning)
    line_conditions = [*([i] for i in range(condition_count)), *contrasts]
    bands = mask_uncovered_times(bands, tissue, line_conditions, times)
    return 2.0 ** bands[:, :condition_count], bands[:, condition_count:]


def _compute_shift_unit(time_axis: DisplayTimeAxis) -> float:
    """Return the unit in which time shifts are encoded: a tenth of the axis length."""
    return float(np.ptp(time_axis.compute_positions(time_axis.knots))) / 10


def _build_layout(
    results: AnalysisResults,
    tissue: TissueResults,
    time_axis: DisplayTimeAxis,
    curve_times: np.ndarray | None,
) -> dict[str, Any]:
    """Return an element of `ChartData.layouts`. Line indices refer to `results.line_names`."""
    view = get_view(results)
    design = tissue.design
    upper_line_indices = [results.conditions.index(name) for name in design.conditions]
    sample_line_indices = np.array(upper_line_indices)[design.membership.argmax(axis=1)]
    sample_line_indices[design.shared_baseline_mask] = -1
    ticks = time_axis.select_ticks(_AXIS_WIDTH_CHARS)
    tick_positions = time_axis.compute_positions(np.array(list(ticks))).tolist()
    line_times = tissue.knots if curve_times is None else curve_times
    return {
        "resolution": _RESOLUTION,
        "sampleNames": tissue.libraries["sample"].tolist(),
        "sampleLineIndices": sample_line_indices.tolist(),
        "sampleTimes": design.time.tolist(),
        "samplePositions": time_axis.compute_positions(design.time).tolist(),
        "shiftUnit": _compute_shift_unit(time_axis) if TimeScaling(design) else None,
        "linePositions": time_axis.compute_positions(line_times).tolist(),
        "ticks": list(zip(tick_positions, ticks.values(), strict=True)),
        "timeLabel": time_axis.label,
        "upperLineIndices": upper_line_indices,
        "lowerLineIndices": view.get_chart_line_indices(results, tissue, upper_line_indices),
        "lowerUnit": view.get_chart_divisor(tissue),
        "comparisons": [
            _describe_panels(comparison_results, tissue.name, has_curves=curve_times is not None)
            for comparison_results in results.split_by_comparison()
        ],
    }


def _describe_panels(
    results: AnalysisResults, tissue_name: str, *, has_curves: bool
) -> dict[str, Any] | None:
    """Return the visible lines and the caption for one comparison, or None if it is untested."""
    if tissue_name not in results.tissues:
        return None
    view = get_view(results)
    tissue = results.tissues[tissue_name]
    conditions = tissue.design.conditions
    if results.comparison.is_overall:
        visible_conditions = list(conditions)
        direction = describe_denominator(tissue)
    else:
        indices = {i for contrast in tissue.contrast_conditions.values() for i in contrast}
        visible_conditions = [conditions[i] for i in sorted(indices)]
        direction = results.comparison.ratio_description
    upper_line_indices = [results.conditions.index(name) for name in visible_conditions]
    upper_description = "curves with 95% bands" if has_curves else "replicate means"
    caption = f"Above: {upper_description}. Below: {view.describe_chart_lines(direction)}."
    if TimeScaling(tissue.design):
        caption += " Horizontal segments end at each sample's scaled time."
    return {
        "upperLineIndices": upper_line_indices,
        "lowerLineIndices": view.get_chart_line_indices(results, tissue, upper_line_indices),
        "caption": caption,
    }
