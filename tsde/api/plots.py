"""Figures and the report. matplotlib and Bokeh are slow to load, so they are imported on first use.

Each function takes what `dynb` or `jtk` returned, or its output directory. If that has both
analyses, `analysis` selects one. `thresholds` are `bf`, `fold_change` and `fdr`, as for `results`.
`comparison` is `A_vs_B` for a tested pair's own figures and hits; the default is the main test.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from tsde.blas_threads import limit_blas_threads
from tsde.summary.opening import CURVE_ANALYSIS_NAME, Fit, open_analyses, open_results
from tsde.summary.sample_qc import build_sample_qc_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@limit_blas_threads()
def plot_gene(
    fit: Fit,
    gene: str,
    *,
    tissue: str | None = None,
    log: bool = True,
    comparison: str | None = None,
    analysis: str | None = None,
    **thresholds: float,
) -> "Figure":
    """Plot a gene's counts, curves and fold change; for JTK, its counts and the order of its times.

    Args:
        gene: Its id or symbol.
        tissue: In a screen, that tissue alone. By default the gene's best eight.
        log: Whether counts are on a logarithmic axis.
        comparison: That comparison alone. By default all.
    """
    from tsde.report.figures.gene import build_gene_figure

    results = open_results(fit, analysis, **thresholds)
    results = results if comparison is None else results.select_comparison(comparison)
    return build_gene_figure(
        results, results.gene_lookup.find_indices(str(gene))[0], tissue, is_log_scale=log
    )


@limit_blas_threads()
def plot_evidence(
    fit: Fit,
    *,
    tissue: str | None = None,
    comparison: str | None = None,
    analysis: str | None = None,
    **thresholds: float,
) -> "Figure":
    """Plot every gene's Bayes factor against its fold change; for JTK, its p-value against tau."""
    from tsde.report.figures.evidence import build_evidence_figure

    return build_evidence_figure(
        open_results(fit, analysis, **thresholds).select_comparison(comparison), tissue
    )


@limit_blas_threads()
def plot_heatmap(
    fit: Fit,
    *,
    tissue: str | None = None,
    clusters: int | None = None,
    comparison: str | None = None,
    analysis: str | None = None,
    **thresholds: float,
) -> "Figure":
    """Plot the hits' differences over time, cluster by cluster. Without hits, the best genes'."""
    from tsde.report.figures.hits import build_heatmap_figure

    results = open_results(fit, analysis, **thresholds).select_comparison(comparison)
    return build_heatmap_figure(results, results.select_tissue(tissue), clusters)


@limit_blas_threads()
def plot_clusters(
    fit: Fit,
    *,
    tissue: str | None = None,
    clusters: int | None = None,
    comparison: str | None = None,
    analysis: str | None = None,
    **thresholds: float,
) -> "Figure":
    """Plot the typical difference of each cluster of hits."""
    from tsde.report.figures.hits import build_clusters_figure

    results = open_results(fit, analysis, **thresholds).select_comparison(comparison)
    return build_clusters_figure(results, results.select_tissue(tissue), clusters)


@limit_blas_threads()
def plot_time_differences(
    fit: Fit, *, tissue: str | None = None, comparison: str | None = None, **thresholds: float
) -> "Figure":
    """Plot, with time scaling, how far each replicate is ahead or behind, over the hits."""
    from tsde.report.figures.time_scaling import build_time_differences_figure

    results = open_results(fit, CURVE_ANALYSIS_NAME, **thresholds).select_comparison(comparison)
    return build_time_differences_figure(results, results.select_tissue(tissue))


@limit_blas_threads()
def plot_tissues(
    fit: Fit,
    genes: str | Iterable[str] | None = None,
    *,
    comparison: str | None = None,
    analysis: str | None = None,
    **thresholds: float,
) -> "Figure":
    """Plot a screen's genes by tissue, and each tissue's hits. By default the best genes."""
    from tsde.report.figures.tissues import build_tissues_figure

    results = open_results(fit, analysis, **thresholds).select_comparison(comparison)
    return build_tissues_figure(
        results, None if genes is None else results.gene_lookup.find_indices(genes)
    )


@limit_blas_threads()
def plot_samples(fit: Fit, *, tissue: str | None = None, analysis: str | None = None) -> "Figure":
    """Plot the libraries' depth and principal components, and DyNB's dispersions."""
    from tsde.report.figures.diagnostics import build_samples_figure

    results = open_results(fit, analysis)
    tissue_results = results.select_tissue(tissue)
    return build_samples_figure(results, tissue_results, build_sample_qc_table(tissue_results))


@limit_blas_threads()
def report_html(
    fit: Fit, *, clusters: int | None = None, analysis: str | None = None, **thresholds: float
) -> str:
    """Return the report: one page that needs no other file and no network.

    Of a directory with both methods it shows both methods' calls, unless `analysis` picks one.
    """
    from tsde.report.page.build import render_page

    return render_page(open_analyses(fit, analysis, **thresholds), clusters)
