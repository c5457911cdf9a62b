"""The panels of one gene in one tissue: counts and curves, the method's panel, and time scaling."""

import math
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tsde.report.axes import DisplayTimeAxis
from tsde.report.figures.count_axis import set_count_axis
from tsde.report.figures.style import (
    HIGHLIGHT_STYLE,
    MARKERS,
    get_line_style,
    set_time_axis,
    wrap_label,
)
from tsde.report.figures.time_scaling import draw_step_posterior
from tsde.report.formatting import describe_denominator, format_label
from tsde.report.palette import BASELINE_COLOR, FOREGROUND_COLOR, GUIDE_STYLE, LineStyle
from tsde.report.responses import Response, format_response, has_timing
from tsde.report.views import get_view
from tsde.stats.posterior.interpolation import subdivide_knots
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.comparisons import Comparison
from tsde.summary.curves import (
    compute_curve_bands,
    compute_fold_change_bands,
    compute_ranks,
    compute_replicate_means,
    compute_scaled_times,
)
from tsde.summary.formatting import format_count
from tsde.summary.tissue_results import TissueResults

MAX_ANNOTATED_CONTRASTS = 4
"""The limit on a title's pair tests, on its responses per test, and on onset and peak bars."""

_MAX_REPLICATE_MARKERS = 6
_CURVE_STEPS_PER_GAP = 12
_POINT_STYLE: LineStyle = {"linestyle": "", "markersize": 4.8, "mec": "white", "mew": 0.4}
_TIMING_STYLES: dict[str, LineStyle] = {
    "onset": {"marker": ">", "markersize": 4, "linewidth": 0.9, "mfc": "white"},
    "peak": {"marker": "D", "markersize": 3.2, "linewidth": 0.9},
}


class _ComparisonResult(NamedTuple):
    comparison: Comparison
    row: dict[Any, Any]
    """The gene's row of the comparison's results table."""
    responses: list[Response]
    """Empty unless the gene is a hit."""


class GenePanels:
    """Draws one gene in one tissue. A `draw_` method that returns a dict returns legend entries."""

    def __init__(
        self, results: AnalysisResults, tissue: TissueResults, gene_index: int, row_index: int
    ) -> None:
        self.results = results
        self.tissue = tissue
        self.view = get_view(results)
        self.gene_index = gene_index
        self.gene_indices = np.array([gene_index])
        self.result_row = results.table.iloc[row_index].to_dict()
        self.counts = tissue.read_normalized_counts(self.gene_indices)[0]
        self.curve_times = subdivide_knots(tissue.knots, _CURVE_STEPS_PER_GAP)
        self.time_axis = DisplayTimeAxis(tissue.knots, results.time_unit)
        self.comparison_results = list(self._iterate_comparison_results())
        # The response from a pair's test replaces that from the overall test, which comes first.
        self.response_by_contrast = {
            response["condition"]: response
            for result in self.comparison_results
            for response in result.responses
        }
        # Indexing the conditions of all tissues gives a condition the same style in each.
        self.condition_styles = [
            get_line_style(results.conditions.index(name)) for name in tissue.design.conditions
        ]

    def draw_panels(self, panel_axes: list[Axes], *, is_log_scale: bool) -> dict[str, LineStyle]:
        """Draw on two `panel_axes`, or on three if the analysis has time scaling."""
        count_axes, lower_axes = panel_axes[:2]
        conditions = self.tissue.design.conditions
        legend_entries = dict(zip(conditions, self.condition_styles, strict=True))
        self._draw_curves(count_axes)
        legend_entries |= self._draw_counts(count_axes)
        set_count_axis(count_axes, self.counts, is_log_scale=is_log_scale)
        legend_entries |= self.view.draw_lower_panel(lower_axes, self)
        if len(panel_axes) > 2:
            self._draw_time_shifts(count_axes)
            probabilities = self.tissue["step_posterior"][..., self.gene_index]
            draw_step_posterior(
                panel_axes[2], self.results, self.tissue, probabilities, self._replicate_markers
            )
        width_chars = 34 if self.tissue.name else 44
        set_time_axis(count_axes, self.time_axis, has_label=False, width_chars=width_chars)
        set_time_axis(lower_axes, self.time_axis, has_label=True, width_chars=width_chars)
        lower_axes.set_xlim(count_axes.get_xlim())
        count_axes.set_title("\n".join(self._iterate_title_lines()), fontsize=7.5)
        return legend_entries

    def draw_fold_changes(self, axes: Axes) -> dict[str, LineStyle]:
        """Draw each contrast's log2 fold change with its band, onset and peak."""
        bands = compute_fold_change_bands(self.tissue, self.gene_indices, self.curve_times)[0]
        contrast_styles = {
            contrast: get_line_style(self.results.line_names.index(contrast))
            for contrast in self.tissue.contrast_conditions
        }
        for style, band in zip(contrast_styles.values(), bands, strict=True):
            _draw_band(axes, self.curve_times, band, style)
        threshold = math.log2(self.results.table.attrs["fold_change"])
        axes.axhline(0, color=FOREGROUND_COLOR, linewidth=0.6)
        for y in -threshold, threshold:
            axes.axhline(y, **GUIDE_STYLE)
        denominator = describe_denominator(self.tissue, partial(format_label, max_length=16))
        axes.set_ylabel(f"log₂ fold change\n{denominator}".replace(", or as", ",\nor as"))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        return contrast_styles | self._draw_timing(axes, contrast_styles)

    def draw_ranks(self, axes: Axes) -> None:
        """Draw the ranks over time of each condition's replicate means."""
        means = compute_replicate_means(self.tissue, self.counts[None])
        self._draw_knot_lines(axes, compute_ranks(means)[0], marker="o", markersize=3)
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.set_ylabel("Rank of the\nreplicate mean")

    def _iterate_comparison_results(self) -> Iterator[_ComparisonResult]:
        """Yield the gene's result in each comparison that was tested in the tissue."""
        for results in self.results.split_by_comparison():
            if tissue := results.tissues.get(self.tissue.name):
                rows = results.get_row_indices(tissue)
                rows = rows[results.gene_indices[rows] == self.gene_index]
                row = results.table.iloc[rows[0]].to_dict()
                is_hit = row["significant"]
                responses = self.view.list_responses(results, tissue, rows) if is_hit else []
                yield _ComparisonResult(results.comparison, row, responses)

    def _iterate_title_lines(self) -> Iterator[str]:
        if self.tissue.name:
            yield format_label(self.tissue.name)
        width_chars = 36 if self.tissue.name else 60
        has_pair_tests = self.results.has_pair_tests
        max_comparisons = 1 + MAX_ANNOTATED_CONTRASTS
        for comparison, row, responses in self.comparison_results[:max_comparisons]:
            prefix = f"{comparison.description}: " if has_pair_tests else ""
            yield wrap_label(prefix + self.view.format_evidence(row), width_chars)
            for response in responses[:MAX_ANNOTATED_CONTRASTS]:
                contrast = response["condition"]
                if response is self.response_by_contrast[contrast]:
                    name = contrast
                    if has_pair_tests:
                        name = self.tissue.format_contrast_name(contrast)
                    text = format_response(response, self.time_axis.unit)
                    yield wrap_label(f"{name}: {text}", width_chars)
        omitted_count = len(self.comparison_results) - max_comparisons
        if omitted_count > 0:
            yield f"and {format_count(omitted_count, 'more comparison')}"

    def _draw_curves(self, axes: Axes) -> None:
        """Draw the posterior curves or, if the gene has no draws, the replicate means."""
        if self.tissue.has_draws and self.tissue.is_tested[self.gene_index]:
            log2_bands = compute_curve_bands(self.tissue, self.gene_indices, self.curve_times)[0]
            for style, band in zip(self.condition_styles, 2.0**log2_bands, strict=True):
                _draw_band(axes, self.curve_times, band, style)
        else:
            self._draw_knot_lines(axes, compute_replicate_means(self.tissue, self.counts[None])[0])

    def _draw_knot_lines(self, axes: Axes, values: np.ndarray, **extra_style: Any) -> None:
        """Draw the `(condition, knot)` `values` as lines that skip NaN."""
        for style, line in zip(self.condition_styles, values, strict=True):
            has_value = ~np.isnan(line)
            axes.plot(self.tissue.knots[has_value], line[has_value], **style, **extra_style)

    def _draw_counts(self, axes: Axes) -> dict[str, LineStyle]:
        """Draw a point for each library, and highlight the gene's outlier if it has one."""
        design = self.tissue.design
        if self._replicate_markers:
            markers = self.tissue.libraries["replicate"].map(self._replicate_markers).to_numpy()
        else:
            markers = np.array(list(MARKERS))[design.membership.argmax(axis=1) % len(MARKERS)]
        points = pd.DataFrame({"color": self._library_colors, "marker": markers})
        for (color, marker), indices in points.groupby(["color", "marker"]).indices.items():
            style = _POINT_STYLE | {"color": color, "marker": marker}
            axes.plot(design.time[indices], self.counts[indices], **style)
        legend_entries = {
            f"replicate {label}": _POINT_STYLE | {"color": BASELINE_COLOR, "marker": marker}
            for label, marker in self._replicate_markers.items()
        }
        outlier_sample = self.result_row.get("outlier")
        if pd.notna(outlier_sample):
            is_outlier = (self.tissue.libraries["sample"] == outlier_sample).to_numpy()
            axes.plot(design.time[is_outlier], self.counts[is_outlier], **HIGHLIGHT_STYLE)
            legend_entries["excluded outlier"] = HIGHLIGHT_STYLE
        return legend_entries

    def _draw_time_shifts(self, axes: Axes) -> None:
        """Draw an arrow from each library's sampled time to its scaled time."""
        scaled_times = compute_scaled_times(self.tissue, self.gene_indices)[0]
        for i in np.flatnonzero(~np.isnan(scaled_times)):
            start = self.tissue.design.time[i], self.counts[i]
            end = scaled_times[i], self.counts[i]
            style = {"color": self._library_colors[i], "linewidth": 0.7, "shrinkB": 0}
            axes.annotate("", end, start, arrowprops={"arrowstyle": "->", **style})
            axes.update_datalim([end])

    def _draw_timing(
        self, axes: Axes, contrast_styles: dict[str, LineStyle]
    ) -> dict[str, LineStyle]:
        """Draw each response's onset and peak as intervals, stacked below the curves."""
        responses = list(filter(has_timing, self.response_by_contrast.values()))
        legend_entries = {}
        bottom, top = axes.get_ylim()
        for response in responses[:MAX_ANNOTATED_CONTRASTS]:
            color = contrast_styles[response["condition"]]["color"]
            for event, style in _TIMING_STYLES.items():
                bottom -= 0.07 * (top - bottom)
                times = [response[f"{event}_low"], response[event], response[f"{event}_high"]]
                axes.plot(times, [bottom] * 3, color=color, markevery=[1], **style)
                legend_entries[f"{event}, 95%"] = style | {"color": FOREGROUND_COLOR}
        if responses:
            bottom -= 0.06 * (top - bottom)
        axes.set_ylim(bottom, top)
        return legend_entries

    @cached_property
    def _library_colors(self) -> np.ndarray:
        design = self.tissue.design
        condition_colors = np.array([style["color"] for style in self.condition_styles])
        library_colors = condition_colors[design.membership.argmax(axis=1)]
        return np.where(design.shared_baseline_mask, BASELINE_COLOR, library_colors)

    @cached_property
    def _replicate_markers(self) -> dict[str, str]:
        """The marker of each replicate label, or nothing if markers show the condition."""
        if "replicate" not in self.tissue.libraries or not self.view.has_replicate_effects:
            return {}
        labels = sorted(set(self.tissue.libraries["replicate"]))
        if not 1 < len(labels) <= _MAX_REPLICATE_MARKERS:
            return {}
        return dict(zip(labels, MARKERS, strict=False))


def _draw_band(axes: Axes, times: np.ndarray, band: np.ndarray, style: LineStyle) -> None:
    """Draw a line and its interval. The columns of `band` begin with mean, low and high."""
    axes.fill_between(times, band[:, 1], band[:, 2], color=style["color"], alpha=0.16, linewidth=0)
    axes.plot(times, band[:, 0], **style)
