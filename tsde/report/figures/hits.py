"""Figures of a tissue's hits, clustered by difference profile: a heat map and cluster medians."""

import math
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tsde.errors import InputError
from tsde.report.axes import DisplayTimeAxis, format_tick
from tsde.report.figures.style import (
    DIVERGING_COLORMAP,
    add_legend,
    apply_style,
    create_figure,
    get_line_style,
    set_time_axis,
)
from tsde.report.formatting import describe_denominator, format_label, get_contrast_names
from tsde.report.palette import FOREGROUND_COLOR, LineStyle
from tsde.report.views import get_view
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.formatting import format_count
from tsde.summary.hits import cluster_hits, compute_difference_profiles
from tsde.summary.tissue_results import TissueResults

_FALLBACK_GENE_COUNT = 30
"""The number of top-ranked genes in the heat map of a tissue without hits."""
_MAX_LABELED_GENES = 60
_MAX_HEATMAP_ROWS = 1500
"""More rows would be thinner than a pixel."""
_MAX_CLUSTER_LABELS = 45
_MAX_TIME_TICKS = 8
_COLOR_LIMIT_QUANTILE = 0.9
_MAX_PANEL_COLUMNS = 4


@apply_style
def build_heatmap_figure(
    results: AnalysisResults, tissue: TissueResults, cluster_count: int | None = None
) -> Figure:
    """Plot the difference profiles of the hits of `tissue` by cluster, one panel per contrast."""
    gene_indices = results.gene_indices[results.get_hit_row_indices(tissue)]
    cluster_ids = cluster_hits(results, tissue, cluster_count)
    title = format_count(len(gene_indices), "hit")
    if not len(gene_indices):
        gene_indices = results.gene_indices[results.get_row_indices(tissue)[:_FALLBACK_GENE_COUNT]]
        cluster_ids = np.ones(len(gene_indices), int)
        title = f"No hits: top {format_count(len(gene_indices), 'gene')}"
    profiles = compute_difference_profiles(tissue, gene_indices)
    order = np.lexsort([-np.nansum(profiles**2, axis=(1, 2)), cluster_ids])
    order = order[:: 1 + len(order) // _MAX_HEATMAP_ROWS]
    gene_indices = gene_indices[order]
    cluster_ids = cluster_ids[order]
    profiles = profiles[order]

    gene_count = len(gene_indices)
    contrast_count = len(tissue.contrast_conditions)
    has_gene_labels = gene_count <= _MAX_LABELED_GENES
    width = 2.2 + min(1.5 + 0.1 * len(tissue.knots), 3) * contrast_count**0.85
    height = max(1.3 + 0.125 * gene_count, 2.4) if has_gene_labels else 5.2
    figure = create_figure(width, height)
    panels = figure.subplots(1, contrast_count, sharey=True, squeeze=False)[0]
    max_differences = abs(np.nan_to_num(profiles)).max(axis=(1, 2))
    limit = float(np.quantile(max_differences, _COLOR_LIMIT_QUANTILE)) or 1
    cluster_starts = np.flatnonzero(np.diff(cluster_ids, prepend=0))
    for i, (axes, contrast) in enumerate(zip(panels, tissue.contrast_conditions, strict=True)):
        image = axes.imshow(
            profiles[:, i], DIVERGING_COLORMAP, vmin=-limit, vmax=limit, aspect="auto"
        )
        image.set_interpolation("nearest")
        for start in cluster_starts[1:]:
            axes.axhline(start - 0.5, color=FOREGROUND_COLOR, linewidth=0.5)
        _set_knot_ticks(axes, tissue.knots, results.time_unit)
        names = [format_label(name, 18) for name in get_contrast_names(tissue, contrast)]
        axes.set_title(" against ".join(names), loc="center")
        axes.tick_params(axis="y", length=0)
        axes.spines[:].set_visible(False)

    if has_gene_labels:
        gene_names = results.gene_lookup.display_names[gene_indices]
        panels[0].set_yticks(range(gene_count), [format_label(name, 24) for name in gene_names])
    if len(cluster_starts) > 1 or not has_gene_labels:
        cluster_axes = panels[-1].secondary_yaxis("right") if has_gene_labels else panels[0]
        centers = (cluster_starts + np.r_[cluster_starts[1:], gene_count] - 1) / 2
        min_spacing = 0 if has_gene_labels else gene_count / _MAX_CLUSTER_LABELS
        is_labeled = np.diff(centers, prepend=-gene_count) > min_spacing
        cluster_labels = map(str, cluster_ids[cluster_starts][is_labeled])
        cluster_axes.set_yticks(centers[is_labeled], cluster_labels)
        cluster_axes.tick_params(axis="y", length=0)
        cluster_axes.set_ylabel("Cluster")
        cluster_axes.spines[:].set_visible(False)
    label = get_view(results).difference_label
    figure.colorbar(image, ax=panels, label=label, extend="both", shrink=0.6, aspect=25)
    figure.suptitle(_format_title(title, results, tissue))
    return figure


@apply_style
def build_clusters_figure(
    results: AnalysisResults, tissue: TissueResults, cluster_count: int | None = None
) -> Figure:
    """Plot the median difference profile of each cluster of the hits of `tissue`."""
    gene_indices = results.gene_indices[results.get_hit_row_indices(tissue)]
    if not len(gene_indices):
        raise InputError(
            "there are no hits to cluster. Relax the thresholds, or plot the heat map."
        )
    cluster_ids = cluster_hits(results, tissue, cluster_count)
    profiles = compute_difference_profiles(tissue, gene_indices)
    panel_count = cluster_ids.max()
    row_count = math.ceil(panel_count / _MAX_PANEL_COLUMNS)
    column_count = math.ceil(panel_count / row_count)
    figure = create_figure(max(0.6 + 1.6 * column_count, 3.5), 1 + 1.35 * row_count)
    time_axis = DisplayTimeAxis(tissue.knots, results.time_unit)
    contrast_styles = {
        contrast: get_line_style(results.line_names.index(contrast))
        for contrast in tissue.contrast_conditions
    }
    for cluster_id in range(1, panel_count + 1):
        axes = figure.add_subplot(row_count, column_count, cluster_id)
        cluster_profiles = profiles[cluster_ids == cluster_id]
        for i, style in enumerate(contrast_styles.values()):
            _draw_quantiles(axes, tissue.knots, cluster_profiles[:, i], style)
        axes.axhline(0, color=FOREGROUND_COLOR, linewidth=0.6)
        axes.locator_params(axis="y", nbins=4)
        axes.set_title(f"{cluster_id}: {format_count(len(cluster_profiles), 'gene')}")
        is_last_in_column = cluster_id > panel_count - column_count
        set_time_axis(axes, time_axis, has_label=is_last_in_column, width_chars=17)
    denominator = describe_denominator(tissue, partial(format_label, max_length=18))
    figure.supylabel(f"{get_view(results).difference_label}\n{denominator}", ma="center")
    figure.suptitle(_format_title("Clusters of hits", results, tissue))
    legend_entries = [(f"{name}, median", style) for name, style in contrast_styles.items()]
    legend_entries.append(("80% of genes", {"color": "#DDDDDD", "linewidth": 6}))
    add_legend(figure, legend_entries)
    return figure


def _draw_quantiles(axes: Axes, knots: np.ndarray, profiles: np.ndarray, style: LineStyle) -> None:
    """Draw the median and the central 80% of the `(gene, knot)` `profiles`."""
    has_value = ~np.isnan(profiles).all(axis=0)
    low, median, high = np.quantile(np.nan_to_num(profiles), [0.1, 0.5, 0.9], axis=0)[:, has_value]
    axes.fill_between(knots[has_value], low, high, color=style["color"], alpha=0.16, linewidth=0)
    axes.plot(knots[has_value], median, **style)


def _set_knot_ticks(axes: Axes, knots: np.ndarray, time_unit: str | None) -> None:
    """Label the heat map's columns, which are equally wide whatever the spacing of `knots`."""
    tick_indices = np.arange(0, len(knots), math.ceil(len(knots) / _MAX_TIME_TICKS))
    labels = [format_tick(time) for time in knots[tick_indices]]
    axes.set_xticks(tick_indices, labels, rotation=90 if max(map(len, labels)) > 4 else 0)
    axes.set_xlabel(f"Time ({format_label(time_unit)})" if time_unit else "Time")


def _format_title(title: str, results: AnalysisResults, tissue: TissueResults) -> str:
    """Append to `title` the tissue, in a screen, and the comparison, if there are several."""
    if tissue.name:
        title += f" in {format_label(tissue.name)}"
    if results.has_pair_tests:
        title += f"\n{format_label(results.comparison.description)}"
    return title
