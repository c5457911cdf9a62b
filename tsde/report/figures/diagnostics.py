"""Quality-control figures: library depths, principal components, dispersions and convergence."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator

from tsde.report.figures.style import (
    HIGHLIGHT_STYLE,
    MARKERS,
    add_legend,
    apply_style,
    create_figure,
    get_line_style,
)
from tsde.report.formatting import format_label
from tsde.report.palette import BASELINE_COLOR, FOREGROUND_COLOR, GUIDE_STYLE, MUTED_COLOR, UP_COLOR
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.tissue_results import TissueResults

_MAX_DISPERSION_POINTS = 6000
_MAX_LABELED_SAMPLES = 4
_TREND_BIN_COUNT = 20
_MIN_GENES_PER_TREND_BIN = 10
_RHAT_RANGE = (0.99, 1.1)
_CONVERGENCE_BIN_COUNT = 55
_RHAT_GUIDE = 1.05
_ESS_GUIDE = 100
"""With `_RHAT_GUIDE`, the convergence thresholds at the default number of draws."""


@apply_style
def build_samples_figure(
    results: AnalysisResults, tissue: TissueResults, qc_table: pd.DataFrame
) -> Figure:
    """Plot the depths and principal components in `qc_table`, and any dispersions of `tissue`."""
    has_dispersions = tissue.has_variable("dispersion")
    figure = create_figure(9 if has_dispersions else 6.4, 3.1)
    panels = figure.subplots(1, 3 if has_dispersions else 2)
    depth_axes, pca_axes = panels[:2]

    index_by_condition = {name: i for i, name in enumerate(results.conditions)}
    # The shared baseline gets the index -1.
    condition_indices = qc_table["condition"].map(index_by_condition).fillna(-1).astype(int)
    qc_table = qc_table.assign(condition_index=condition_indices)
    qc_table = qc_table.sort_values(["condition_index", "time"], ignore_index=True)
    time_ranks = qc_table["time"].rank(method="dense") - 1
    bar_width = 0.8 if len(qc_table) < 50 else 1
    legend_entries = []
    for (index, condition), rows in qc_table.groupby(["condition_index", "condition"]):
        color = BASELINE_COLOR if index < 0 else get_line_style(index)["color"]
        marker = MARKERS[index % len(MARKERS)]
        depth_axes.bar(rows.index, rows["depth"], color=color, width=bar_width)
        sizes = 16 + 60 * time_ranks[rows.index] / time_ranks.max()
        pca_axes.scatter(rows["pc1"], rows["pc2"], sizes, color, marker=marker, ec="white", lw=0.4)
        legend_entries.append((condition, {"linestyle": "", "marker": marker, "color": color}))

    depth_axes.set(title="Depth", xlabel="Libraries, by condition and time", xticks=[])
    depth_axes.set_ylabel("Total count")
    depth_axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    pc1_fraction, pc2_fraction = qc_table.attrs["variance"]
    pca_axes.set(xlabel=f"PC 1 ({pc1_fraction:.0%})", ylabel=f"PC 2 ({pc2_fraction:.0%})")
    pca_axes.set_title("Principal components (size: time)")
    pca_axes.margins(0.08)

    flagged_rows = qc_table[qc_table["warning"] != ""]
    if len(flagged_rows):
        pca_axes.plot(flagged_rows["pc1"], flagged_rows["pc2"], **HIGHLIGHT_STYLE)
        legend_entries.append(("flagged", HIGHLIGHT_STYLE))
    if len(flagged_rows) <= _MAX_LABELED_SAMPLES:
        _label_samples(pca_axes, flagged_rows)
    if has_dispersions:
        _draw_dispersions(panels[2], tissue)
    if tissue.name:
        figure.suptitle(format_label(tissue.name))
    add_legend(figure, legend_entries)
    return figure


@apply_style
def build_convergence_figure(table: pd.DataFrame) -> Figure:
    """Plot histograms of the columns `rhat` and `ess` of the results `table`."""
    figure = create_figure(6.4, 2.1)
    rhat_axes, ess_axes = figure.subplots(1, 2)
    rhat = table["rhat"].dropna().astype(float).clip(*_RHAT_RANGE)
    rhat_edges = np.linspace(*_RHAT_RANGE, _CONVERGENCE_BIN_COUNT + 1)
    rhat_axes.hist(rhat, rhat_edges, color=MUTED_COLOR, log=True)
    ess_axes.hist(table["ess"].dropna(), _CONVERGENCE_BIN_COUNT, color=MUTED_COLOR, log=True)
    rhat_axes.set(xlabel="Maximum R-hat per gene (clipped at 1.1)", ylabel="Genes")
    ess_axes.set(xlabel="Minimum effective sample size per gene", xlim=(0, None))
    for axes, threshold in (rhat_axes, _RHAT_GUIDE), (ess_axes, _ESS_GUIDE):
        axes.axvline(threshold, **GUIDE_STYLE | {"color": FOREGROUND_COLOR})
        axes.yaxis.set_major_formatter("{x:,.10g}")
        axes.set_ylim(0.7, max(axes.get_ylim()[1], 12))  # always include the ticks 1 and 10
        axes.minorticks_off()
    return figure


def _label_samples(pca_axes: Axes, qc_rows: pd.DataFrame) -> None:
    """Write each sample's name beside its point, on the side toward the center."""
    for row in qc_rows.to_dict("records"):
        is_in_right_half = row["pc1"] > np.mean(pca_axes.get_xlim())
        pca_axes.annotate(
            format_label(row["sample"], 24),
            (row["pc1"], row["pc2"]),
            xytext=(-8 if is_in_right_half else 8, 0),
            textcoords="offset points",
            ha="right" if is_in_right_half else "left",
            va="center",
        )


def _draw_dispersions(axes: Axes, tissue: TissueResults) -> None:
    """Plot dispersion against mean count for a subsample of tested genes, with binned medians."""
    mean_counts = tissue["mean_count"][tissue.is_tested]
    dispersions = tissue["dispersion"][tissue.is_tested]
    stride = 1 + len(mean_counts) // _MAX_DISPERSION_POINTS
    axes.loglog(
        mean_counts[::stride],
        dispersions[::stride],
        ".",
        color=MUTED_COLOR,
        markersize=2 if len(mean_counts) > 2000 else 4,
        markeredgewidth=0,
        rasterized=True,
    )
    if len(mean_counts):
        gene_table = pd.DataFrame({"mean": mean_counts, "dispersion": dispersions})
        bins = gene_table.groupby(pd.cut(np.log(mean_counts), _TREND_BIN_COUNT), observed=True)
        trend = bins.median()[bins.size() >= _MIN_GENES_PER_TREND_BIN]
        axes.plot(trend["mean"], trend["dispersion"], color=UP_COLOR, linewidth=1.4)
    axes.set(title="Dispersions and median trend", xlabel="Mean normalized count")
    axes.set_ylabel("Dispersion")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(LogLocator(numticks=6))
        axis.set_major_formatter(lambda x, _: f"{x:g}" if x < 1000 else EngFormatter(sep="")(x))
    axes.minorticks_off()
