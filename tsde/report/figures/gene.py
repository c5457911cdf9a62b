"""The figure of one gene: a column of panels for each tissue."""

import math

from matplotlib.figure import Figure

from tsde.report.figures.gene_panels import MAX_ANNOTATED_CONTRASTS, GenePanels
from tsde.report.figures.style import add_legend, apply_style, create_figure
from tsde.report.formatting import format_label
from tsde.report.palette import LineStyle
from tsde.stats.time_scaling import TimeScaling
from tsde.summary.analysis_results import AnalysisResults

_MAX_TISSUES = 8
_MAX_COLUMNS = 4


@apply_style
def build_gene_figure(
    results: AnalysisResults, gene_index: int, tissue_name: str | None, *, is_log_scale: bool = True
) -> Figure:
    """Plot a gene in the tissue `tissue_name` or, if it is None, in its top-ranked tissues.

    `is_log_scale` selects a logarithmic count axis.
    """
    row_by_tissue = {}
    for tissue in results.select_tissues(tissue_name):
        rows = results.get_row_indices(tissue)
        if len(rows):
            row_by_tissue[tissue.name] = rows[results.gene_indices[rows] == gene_index][0]
    top_tissue_names = sorted(row_by_tissue, key=row_by_tissue.__getitem__)[:_MAX_TISSUES]
    tissues = [results.tissues[name] for name in row_by_tissue if name in top_tissue_names]

    column_count = min(len(tissues), _MAX_COLUMNS)
    row_count = math.ceil(len(tissues) / _MAX_COLUMNS)
    panel_heights = [2.2, 1.3]
    if TimeScaling(tissues[0].design):
        panel_heights.append(0.9)
    panel_count = len(panel_heights)
    title_height = 0.3 + 0.25 * min(len(tissues[0].contrast_conditions), MAX_ANNOTATED_CONTRASTS)
    title_height += 0.15 * min(len(results.comparisons) - 1, MAX_ANNOTATED_CONTRASTS)
    figure = create_figure(
        1.6 + 2.6 * column_count**0.95, 0.5 + row_count * (title_height + sum(panel_heights))
    )
    grid = figure.add_gridspec(
        row_count * panel_count, column_count, height_ratios=panel_heights * row_count
    )

    legend_entries: dict[str, LineStyle] = {}
    for i, tissue in enumerate(tissues):
        row, column = divmod(i, column_count)
        panel_axes = [
            figure.add_subplot(grid[row * panel_count + k, column]) for k in range(panel_count)
        ]
        panels = GenePanels(results, tissue, gene_index, row_by_tissue[tissue.name])
        legend_entries |= panels.draw_panels(panel_axes, is_log_scale=is_log_scale)
        if column > 0:
            for axes in panel_axes:
                axes.set_ylabel("")

    display_name = results.gene_lookup.display_names[gene_index]
    gene_id = results.gene_lookup.ids[gene_index]
    title = format_label(display_name)
    if display_name != gene_id:
        title += f" ({format_label(gene_id)})"
    if len(tissues) < len(row_by_tissue):
        title += f", top {len(tissues)} of {len(row_by_tissue)} tissues"
    figure.suptitle(title)
    add_legend(figure, legend_entries.items())
    return figure
