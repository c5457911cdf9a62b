"""Plots of the replicates' time differences from the anchor, for one gene or over all hits."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tsde.errors import InputError
from tsde.report.figures.style import add_legend, apply_style, create_figure, get_line_style
from tsde.report.formatting import format_label
from tsde.report.palette import COLORS, FOREGROUND_COLOR, GUIDE_STYLE, LineStyle
from tsde.stats.time_scaling import TimeScaling
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.formatting import format_count
from tsde.summary.tissue_results import TissueResults

_REPLICATE_COLORS = [COLORS[i] for i in (2, 5, 4, 3, 6, 7)]
"""These exclude the colors of the first two conditions."""
_MAX_FILLED_HISTOGRAMS = 3
_MAX_JOINT_HISTOGRAMS = 4
_PRIOR_STYLE: LineStyle = {"color": FOREGROUND_COLOR, "linewidth": 0.9, "linestyle": "--"}


def draw_step_posterior(
    axes: Axes,
    results: AnalysisResults,
    tissue: TissueResults,
    probabilities: np.ndarray,
    replicate_markers: Mapping[str, str],
) -> None:
    """Draw one gene's posterior `probabilities` of the time differences, `(series, step)`."""
    for i in np.flatnonzero(TimeScaling(tissue.design).non_anchor_mask):
        style = get_line_style(results.conditions.index(tissue["series_condition"][i]))
        marker = replicate_markers.get(tissue["series_replicate"][i])
        style.update(linewidth=0.8, marker=marker, markersize=3)
        axes.plot(tissue["step"], probabilities[i], **style)
    axes.axvline(0, **GUIDE_STYLE)
    axes.set(xlabel=_format_step_label(results, tissue), ylabel="Probability", ylim=(0, None))


@apply_style
def build_time_differences_figure(results: AnalysisResults, tissue: TissueResults) -> Figure:
    """Plot each series' mean posterior over the hits or, without hits, over the tested genes.

    With two conditions, a second row has a joint histogram for each replicate that is in both.
    """
    scaling = TimeScaling(tissue.design)
    if not scaling:
        raise InputError(
            "this analysis has no time scaling. Run DyNB with `--time-scaling`, "
            "into a new directory."
        )
    hit_indices = results.gene_indices[results.get_hit_row_indices(tissue)]
    gene_indices = hit_indices if len(hit_indices) else np.flatnonzero(tissue.is_tested)
    steps = tissue["step"]  # the possible time differences, in time units
    posterior = tissue["step_posterior"][..., gene_indices]  # (series, step, gene)
    half_step = np.diff(steps)[0] / 2
    bin_edges = np.r_[steps - half_step, steps[-1] + half_step]
    conditions = tissue.design.conditions
    series_labels = tissue["series_replicate"]
    replicates = sorted(set(series_labels[scaling.non_anchor_mask]))
    replicate_colors = {
        label: _REPLICATE_COLORS[i % len(_REPLICATE_COLORS)] for i, label in enumerate(replicates)
    }
    paired_replicates = []
    if len(conditions) == 2:
        paired_replicates = [label for label in replicates if (series_labels == label).sum() == 2]
        paired_replicates = paired_replicates[:_MAX_JOINT_HISTOGRAMS]

    height = 2.9
    height_ratios = [1.0]
    if paired_replicates:
        height += 2.7
        height_ratios.append(1.15)
    figure = create_figure(max(7, 2.2 * len(conditions)), height)
    grid = figure.add_gridspec(len(height_ratios), 1, height_ratios=height_ratios)
    panels = grid[0].subgridspec(1, len(conditions)).subplots(sharey=True, squeeze=False)[0]
    for condition_index, axes in enumerate(panels):
        is_in_condition = scaling.series_condition_indices == condition_index
        series_indices = np.flatnonzero(scaling.non_anchor_mask & is_in_condition)
        for i in series_indices:
            probabilities = posterior[i].mean(axis=1)
            color = replicate_colors[series_labels[i]]
            axes.stairs(probabilities, bin_edges, color=color, linewidth=1.2)
            if len(series_indices) <= _MAX_FILLED_HISTOGRAMS:
                axes.stairs(probabilities, bin_edges, color=color, fill=True, alpha=0.25)
                axes.plot(steps, tissue["step_prior"][i], **_PRIOR_STYLE | {"color": color})
        axes.set_title(format_label(conditions[condition_index]))
        axes.set_xlabel(_format_step_label(results, tissue))
    panels[0].set_ylabel("Mean posterior probability")

    if paired_replicates:
        panels = grid[1].subgridspec(1, len(paired_replicates)).subplots(squeeze=False)[0]
        for label, axes in zip(paired_replicates, panels, strict=True):
            series_indices = np.flatnonzero(series_labels == label)
            series_indices = series_indices[
                np.argsort(scaling.series_condition_indices[series_indices])
            ]
            mean_x, mean_y = steps @ posterior[series_indices]
            image = axes.hist2d(mean_x, mean_y, bin_edges, cmap="viridis_r", norm="log")[3]
            axes.axline((0, 0), slope=1, **GUIDE_STYLE)
            axes.set(title=f"Replicate {format_label(label)}: mean per gene", aspect=1)
            axes.set_xlabel(f"In {format_label(conditions[0])}")
            axes.set_ylabel(f"In {format_label(conditions[1])}")
            figure.colorbar(image, label="Genes", shrink=0.7, format="{x:,.0f}").minorticks_off()

    gene_noun = "hit" if len(hit_indices) else "tested gene"
    title = f"Time differences in {format_count(len(gene_indices), gene_noun)}"
    if results.is_screen:
        title += f" of {format_label(tissue.name)}"
    if results.has_pair_tests:
        title += f" ({format_label(results.comparison.description)})"
    figure.suptitle(title)
    legend_entries = [
        (f"replicate {label}", {"color": color}) for label, color in replicate_colors.items()
    ]
    add_legend(figure, [*legend_entries, ("prior", _PRIOR_STYLE)])
    return figure


def _format_step_label(results: AnalysisResults, tissue: TissueResults) -> str:
    anchor = format_label(tissue.design.anchor_label, 12)
    unit_suffix = f" ({format_label(results.time_unit)})" if results.time_unit else ""
    return f"← behind replicate {anchor} at the last time{unit_suffix}; ahead →"
