"""The volcano plot: each tested gene's evidence against its effect size."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tsde.report.figures.style import add_legend, apply_style, create_figure
from tsde.report.formatting import format_label
from tsde.report.palette import MUTED_COLOR, LineStyle
from tsde.report.views import get_view
from tsde.report.views.base import PointGroup
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.formatting import format_significance_rule

_MAX_LABELS = 8
_MAX_LABEL_CANDIDATES = 40
_THINNING_GRID_SIZE = 500
_POINT_STYLE: LineStyle = {"linestyle": "", "marker": "o", "markersize": 2.2, "markeredgewidth": 0}

# Dimensions of gene labels, as fractions of the axes.
_LABEL_CHAR_WIDTH = 0.0135
_LABEL_HEIGHT = 0.035
_LABEL_PADDING = 0.01


class _LabelBox(NamedTuple):
    """The extent of a gene label, in axes coordinates."""

    left: float
    right: float
    y: float


@apply_style
def build_evidence_figure(results: AnalysisResults, tissue_name: str | None) -> Figure:
    """Plot the tested genes of the tissue `tissue_name`, or of all tissues if it is None."""
    view = get_view(results)
    tissues = results.select_tissues(tissue_name)
    row_indices = np.sort(np.hstack([results.get_row_indices(tissue) for tissue in tissues]))
    row_indices = row_indices[results.table["qvalue"].notna().to_numpy()[row_indices]]
    table = results.table.iloc[row_indices]
    x, y = view.compute_evidence_coordinates(table)
    hit_mask = table["significant"].to_numpy()
    groups = [PointGroup("not significant", ~hit_mask, MUTED_COLOR), *view.group_hits(x, hit_mask)]

    figure = create_figure(5.2, 4.2)
    axes = figure.subplots()
    legend_entries = []
    for label, mask, color in groups:
        group_x, group_y = x[mask], y[mask]
        indices = _thin_points(group_x, group_y)
        axes.plot(group_x[indices], group_y[indices], color=color, rasterized=True, **_POINT_STYLE)
        legend_style = _POINT_STYLE | {"markersize": 5, "color": color}
        legend_entries.append((f"{label} ({mask.sum():,})", legend_style))
    view.configure_evidence_axes(axes, results)
    axes.set_title(_format_title(results, tissue_name))
    top_gene_indices = results.gene_indices[row_indices[:_MAX_LABEL_CANDIDATES]]
    _label_top_genes(axes, results.gene_lookup.display_names[top_gene_indices], x, y)
    add_legend(figure, legend_entries)
    return figure


def _format_title(results: AnalysisResults, tissue_name: str | None) -> str:
    title = format_significance_rule(results)
    if tissue_name:
        title = f"{format_label(tissue_name)}: {title}"
    elif results.is_screen:
        title = f"All tissues: {title}"
    if results.has_pair_tests:
        title = f"Test of {format_label(results.comparison.description)}\n{title}"
    return title


def _thin_points(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the index of one point per cell of a fine grid. A screen has a million points."""
    if len(x) < 2:
        return np.arange(len(x))
    cell_x, cell_y = (
        (values / (np.ptp(values) or 1) * _THINNING_GRID_SIZE).astype(int)
        for values in (x, np.arcsinh(y / 2))
    )
    return np.unique(cell_x + 1j * cell_y, return_index=True)[1]


def _label_top_genes(axes: Axes, names: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    """Label the first points with `names`, skipping labels that would overlap earlier ones."""
    axes.autoscale_view()
    data_to_axes = axes.transScale + axes.transLimits
    boxes: list[_LabelBox] = []
    for name, point in zip(names, zip(x, y, strict=True), strict=False):
        label = format_label(name, 24)
        axes_x, axes_y = data_to_axes.transform(point)
        width = _LABEL_CHAR_WIDTH * len(label) + _LABEL_PADDING
        # A label extends away from the center, unless it would leave the axes.
        is_right_of_point = axes_x + width < 1 if axes_x > 0.5 else axes_x - width < 0
        left = axes_x if is_right_of_point else axes_x - width
        right = left + width
        has_no_overlap = all(
            abs(axes_y - box.y) > _LABEL_HEIGHT or left > box.right or right < box.left
            for box in boxes
        )
        if has_no_overlap and len(boxes) < _MAX_LABELS:
            boxes.append(_LabelBox(left - _LABEL_PADDING, right + _LABEL_PADDING, axes_y))
            axes.annotate(
                label,
                point,
                (3 if is_right_of_point else -3, 0),
                textcoords="offset points",
                ha="left" if is_right_of_point else "right",
                va="center",
                fontsize=6,
                bbox={"color": "white", "alpha": 0.75, "pad": 0},
            )
