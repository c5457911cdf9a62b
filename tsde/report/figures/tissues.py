"""The figure of a screen: effect sizes by gene and tissue, below each tissue's hit count."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tsde.errors import InputError
from tsde.report.figures.style import DIVERGING_COLORMAP, add_legend, apply_style, create_figure
from tsde.report.formatting import format_label
from tsde.report.palette import FOREGROUND_COLOR, MUTED_COLOR, LineStyle
from tsde.report.views import get_view
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.screen import tissue_summary

_DEFAULT_GENE_COUNT = 36
_MAX_GENES = 300
_HIT_STYLE: LineStyle = {
    "linestyle": "",
    "marker": "o",
    "markersize": 3.2,
    "markerfacecolor": FOREGROUND_COLOR,
    "markeredgecolor": "white",
    "markeredgewidth": 0.5,
}


@apply_style
def build_tissues_figure(
    results: AnalysisResults, gene_indices: np.ndarray | None = None
) -> Figure:
    """Plot the genes `gene_indices` in all tissues; by default, each tissue's top-ranked genes."""
    if not results.is_screen:
        raise InputError("this study has one tissue. Genes by tissue need a `tissue` column.")
    if gene_indices is None:
        gene_indices = _select_top_genes(results)
    elif not 0 < len(gene_indices) <= _MAX_GENES:
        raise InputError(
            f"genes must name 1 to {_MAX_GENES} genes, got {len(gene_indices)}. "
            "Omit it to plot each tissue's top genes."
        )
    view = get_view(results)
    tissue_names = list(results.tissues)
    row_indices = np.empty((len(results.gene_lookup.ids), len(tissue_names)), int)
    for i, tissue in enumerate(results.tissues.values()):
        tissue_rows = results.get_row_indices(tissue)
        row_indices[results.gene_indices[tissue_rows], i] = tissue_rows
    row_indices = row_indices[gene_indices]
    effect_sizes = results.table[view.effect_column].to_numpy()[row_indices]
    hit_mask = results.table["significant"].to_numpy()[row_indices]

    heatmap_height = max(0.135 * len(gene_indices), 0.6)
    figure = create_figure(3.4 + max(0.145 * len(tissue_names), 1.4), 2.6 + heatmap_height)
    bar_axes, heatmap_axes = figure.subplots(2, sharex=True, height_ratios=[0.9, heatmap_height])
    _draw_hit_counts(bar_axes, tissue_summary(results.table).set_index("tissue").loc[tissue_names])

    scale = view.build_effect_scale(effect_sizes, results.comparison)
    colormap = DIVERGING_COLORMAP.reversed() if scale.is_reversed else DIVERGING_COLORMAP
    image = heatmap_axes.imshow(
        effect_sizes, colormap, vmin=-scale.limit, vmax=scale.limit, aspect="auto"
    )
    hit_y, hit_x = np.nonzero(hit_mask)
    heatmap_axes.plot(hit_x, hit_y, **_HIT_STYLE)
    tissue_labels = [format_label(name, 20) for name in tissue_names]
    gene_names = results.gene_lookup.display_names[gene_indices]
    heatmap_axes.set_xticks(range(len(tissue_names)), tissue_labels, rotation=90)
    heatmap_axes.set_yticks(range(len(gene_names)), [format_label(name, 24) for name in gene_names])
    heatmap_axes.tick_params(length=0)
    heatmap_axes.spines[:].set_visible(False)
    shrink = min(1, 2.5 / heatmap_height)
    figure.colorbar(image, label=scale.label, extend=scale.extend, shrink=shrink)
    figure.suptitle(f"Genes by tissue\n{format_label(results.comparison.description)}")
    bar_style = {"linewidth": 6, "solid_capstyle": "butt"}
    legend_entries = [
        ("in one tissue", bar_style | {"color": FOREGROUND_COLOR}),
        ("in several", bar_style | {"color": MUTED_COLOR}),
        ("significant", _HIT_STYLE),
    ]
    add_legend(figure, legend_entries)
    return figure


def _draw_hit_counts(axes: Axes, summary: pd.DataFrame) -> None:
    """Draw stacked bars of the shared and specific hits in each tissue's row of `summary`."""
    x = range(len(summary))
    axes.bar(x, summary["shared"], color=MUTED_COLOR)
    axes.bar(x, summary["specific"], bottom=summary["shared"], color=FOREGROUND_COLOR)
    axes.set(ylabel="Hits", ylim=(0, 1.05 * max(summary["hits"].max(), 1)))
    axes.locator_params(axis="y", integer=True, nbins=3)
    axes.yaxis.set_major_formatter("{x:,.0f}")


def _select_top_genes(results: AnalysisResults) -> np.ndarray:
    """Return gene indices taken round-robin from the tissues' rankings, grouped by that tissue."""
    rankings = [
        results.gene_indices[results.get_row_indices(tissue)[:_DEFAULT_GENE_COUNT]]
        for tissue in results.tissues.values()
    ]
    tissue_count = len(rankings)
    interleaved = pd.Series(np.ravel(rankings, order="F")).drop_duplicates()
    top_genes = interleaved[: max(_DEFAULT_GENE_COUNT, tissue_count)]
    source_tissue_indices = top_genes.index % tissue_count
    return top_genes.to_numpy()[np.argsort(source_tissue_indices, kind="stable")]
