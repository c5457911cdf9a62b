"""The set of figures that `tsde plot` writes when no gene is named."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from tsde.report.figures.diagnostics import build_samples_figure
from tsde.report.figures.evidence import build_evidence_figure
from tsde.report.figures.hits import build_clusters_figure, build_heatmap_figure
from tsde.report.figures.time_scaling import build_time_differences_figure
from tsde.report.figures.tissues import build_tissues_figure
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.sample_qc import build_sample_qc_table

type FileNameParts = tuple[str | None, ...]
"""A figure's kind, tissue and comparison. Empty parts are omitted from the file name."""


def iterate_overview_figures(
    results: AnalysisResults, tissue_name: str | None, cluster_count: int | None
) -> Iterator[tuple[FileNameParts, Figure]]:
    """Yield each figure that the design allows, for the tissue `tissue_name` or for all."""
    tissues = results.select_tissues(tissue_name)
    for comparison_results in results.split_by_comparison():
        if tissue_name is None or tissue_name in comparison_results.tissues:
            yield from _iterate_comparison_figures(comparison_results, tissue_name, cluster_count)
    for tissue in tissues:
        figure = build_samples_figure(results, tissue, build_sample_qc_table(tissue))
        yield ("samples", tissue.name), figure
        if results.has_variable("step_posterior"):
            figure = build_time_differences_figure(results, tissue)
            yield ("time_differences", tissue.name, get_file_label(results)), figure


def get_file_label(results: AnalysisResults) -> str | None:
    """Return the part of a file name that identifies the comparison, or None for the main one."""
    return (
        None if results.comparison == results.full_results.comparison else results.comparison.name
    )


def _iterate_comparison_figures(
    results: AnalysisResults, tissue_name: str | None, cluster_count: int | None
) -> Iterator[tuple[FileNameParts, Figure]]:
    file_label = get_file_label(results)
    yield ("evidence", tissue_name, file_label), build_evidence_figure(results, tissue_name)
    if results.is_screen and tissue_name is None:
        yield ("tissues", file_label), build_tissues_figure(results)
    for tissue in results.select_tissues(tissue_name):
        figure = build_heatmap_figure(results, tissue, cluster_count)
        yield ("heatmap", tissue.name, file_label), figure
        if len(results.get_hit_row_indices(tissue)):
            figure = build_clusters_figure(results, tissue, cluster_count)
            yield ("clusters", tissue.name, file_label), figure
