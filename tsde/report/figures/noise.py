"""The figure of library weights and hidden factors."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tsde.formatting import format_time
from tsde.report.figures.style import (
    DIVERGING_COLORMAP,
    add_legend,
    apply_style,
    create_figure,
    get_line_style,
)
from tsde.report.formatting import format_label
from tsde.report.palette import BASELINE_COLOR, FOREGROUND_COLOR
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.noise import TissueNoise

_WEIGHT_PANEL_INCHES = 0.8
_FACTOR_ROW_INCHES = 0.22
_MIN_FACTOR_PANEL_INCHES = 0.7
_MARGIN_INCHES = 1.0
_MAX_TIME_TICKS = 14


@apply_style
def build_noise_figure(results: AnalysisResults, noise: TissueNoise) -> Figure:
    """Plot each library's weight above its factor scores, by condition and time."""
    design = noise.tissue.design
    line_indices = np.array([results.conditions.index(name) for name in design.conditions])
    # The shared baseline gets the index -1.
    line_indices = np.where(
        design.shared_baseline_mask, -1, line_indices[design.membership.argmax(1)]
    )
    order = np.lexsort([design.time, line_indices])
    line_indices, times = line_indices[order], design.time[order]

    heights = [_WEIGHT_PANEL_INCHES]
    if noise.factor_count:
        heights.append(max(_FACTOR_ROW_INCHES * noise.factor_count, _MIN_FACTOR_PANEL_INCHES))
    figure = create_figure(9, sum(heights) + _MARGIN_INCHES)
    panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]

    legend_entries = []
    for index in np.unique(line_indices).tolist():
        color = BASELINE_COLOR if index < 0 else get_line_style(index)["color"]
        positions = np.flatnonzero(line_indices == index)
        bar_width = 0.8 if len(order) < 100 else 1
        panels[0].bar(positions, noise.weights[order][positions], bar_width, color=color)
        name = "shared baseline" if index < 0 else results.conditions[index]
        legend_entries.append((name, {"linestyle": "", "marker": "s", "color": color}))
    panels[0].set(ylabel="Weight", ylim=(0, 1.05), xlim=(-0.5, len(order) - 0.5))

    if noise.factor_count:
        scores = noise.factors[order].T / math.log(2)
        limit = abs(scores).max()
        image = panels[1].imshow(
            scores,
            DIVERGING_COLORMAP,
            aspect="auto",
            interpolation="nearest",
            vmin=-limit,
            vmax=limit,
        )
        labels = [
            f"Factor {index + 1}{' (confounded)' if noise.is_confounded(index) else ''}"
            for index in range(noise.factor_count)
        ]
        panels[1].set_yticks(range(noise.factor_count), labels)
        for boundary in np.flatnonzero(np.diff(line_indices)):
            panels[1].axvline(boundary + 0.5, color=FOREGROUND_COLOR, linewidth=0.8)
        colorbar_axes = panels[1].inset_axes((1.012, 0, 0.012, 1))
        figure.colorbar(image, colorbar_axes, ticks=MaxNLocator(3), label="Score (log₂)")

    cell_starts = np.flatnonzero(np.r_[True, (np.diff(times) != 0) | (np.diff(line_indices) != 0)])
    cell_centers = (cell_starts + np.r_[cell_starts[1:], len(order)] - 1) / 2
    stride = math.ceil(len(cell_starts) / _MAX_TIME_TICKS)
    panels[-1].set_xticks(cell_centers[::stride], map(format_time, times[cell_starts[::stride]]))
    panels[-1].set_xlabel("Libraries, by condition and time")
    if noise.tissue.name:
        figure.suptitle(format_label(noise.tissue.name))
    add_legend(figure, legend_entries)
    return figure
