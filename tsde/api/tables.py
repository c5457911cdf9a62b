"""Tables of a stored analysis: results, curves, hits, and input for enrichment tools."""

from collections.abc import Iterable

import pandas as pd
from numpy.typing import ArrayLike

from tsde.blas_threads import limit_blas_threads
from tsde.summary.curves import build_curve_table, build_fold_change_table
from tsde.summary.enrichment import build_gene_sets, build_ranking_table
from tsde.summary.hits import build_hit_table
from tsde.summary.opening import CURVE_ANALYSIS_NAME, Fit, open_results
from tsde.summary.time_differences import build_replicate_table, build_time_difference_table


@limit_blas_threads()
def results(
    fit: Fit,
    *,
    bf: float | None = None,
    fold_change: float | None = None,
    fdr: float | None = None,
    analysis: str | None = None,
) -> pd.DataFrame:
    """Return the table of genes, best first, computed from the store without a refit.

    A threshold that is not given is the one stored with the analysis; or else 10 for `bf`, 2 for
    `fold_change` and 0.05 for `fdr`. This function stores nothing.

    Args:
        fit: What `dynb` or `jtk` returned, or its output directory.
        bf: For DyNB, a significant gene has a Bayes factor above this.
        fold_change: For DyNB, it also has a fold change above this, up or down, at a sampled time.
        fdr: A significant gene has a q-value no higher than this.
        analysis: "dynb" or "jtk". Of a directory that holds both, DyNB's is the default.

    Returns:
        A row per gene and tissue. Its `attrs` hold the thresholds and the `skipped` tissues;
        for DyNB also the `null_share` of all genes, and the `expected_false_share` of the
        significant ones.
    """
    return open_results(fit, analysis, bf=bf, fold_change=fold_change, fdr=fdr).table


@limit_blas_threads()
def time_differences(fit: Fit) -> pd.DataFrame:
    """Return each replicate's lead over the anchor at the last time, by gene and condition.

    Args:
        fit: What `dynb` returned with `time_scaling`, or its output directory.

    Returns:
        The posterior mean `time_difference`, which is negative for a delay; its 95% interval; and
        the probabilities `p_delayed` and `p_ahead`.
    """
    return build_time_difference_table(open_results(fit, CURVE_ANALYSIS_NAME))


@limit_blas_threads()
def replicate_summary(fit: Fit, table: pd.DataFrame | None = None) -> pd.DataFrame:
    """Return which replicate is delayed, in which condition and by how much, over all genes.

    Args:
        fit: What `dynb` returned with `time_scaling`, or its output directory.
        table: What `results` returned for it, if not under the analysis's default thresholds.

    Returns:
        The mean `time_difference` over all genes, and the fractions of genes `delayed` and `ahead`.
        Then the significant genes' mean posterior, as in the paper's figure 5.
    """
    analysis = open_results(fit, CURVE_ANALYSIS_NAME)
    return build_replicate_table(analysis, analysis.table if table is None else table)


@limit_blas_threads()
def curves(
    fit: Fit,
    genes: str | Iterable[str] | None = None,
    times: ArrayLike | None = None,
    *,
    tissue: str | None = None,
) -> pd.DataFrame:
    """Return each condition's expected log2 normalized count, with its 95% band.

    Args:
        fit: What `dynb` returned, or its output directory.
        genes: Ids or symbols. By default all.
        times: Any times within the experiment. By default the sampled ones.
        tissue: In a screen, that tissue alone.

    Returns:
        A row for each gene, condition and time: `log2_mean`, `log2_mean_low`, `log2_mean_high`.
    """
    return build_curve_table(open_results(fit, CURVE_ANALYSIS_NAME), genes, times, tissue)


@limit_blas_threads()
def fold_changes(
    fit: Fit,
    genes: str | Iterable[str] | None = None,
    times: ArrayLike | None = None,
    *,
    fold_change: float | None = None,
    tissue: str | None = None,
) -> pd.DataFrame:
    """Return the log2 ratio of each condition to the reference, and of each pair, with 95% bands.

    Args:
        fit: What `dynb` returned, or its output directory.
        genes: Ids or symbols. By default all.
        times: Any times within the experiment. By default the sampled ones.
        fold_change: The threshold of `p_up` and `p_down`. By default as for `results`.
        tissue: In a screen, that tissue alone.

    Returns:
        A row for each gene, condition and time: `log2fc`, `log2fc_low`, `log2fc_high`, and the
        probabilities `p_up` and `p_down` of passing the threshold. All assume that it differs.
        `comparison` is `A_vs_B` for the ratio of A over B.
    """
    analysis = open_results(fit, CURVE_ANALYSIS_NAME, fold_change=fold_change)
    return build_fold_change_table(analysis, genes, times, tissue)


@limit_blas_threads()
def hits(
    fit: Fit, *, clusters: int | None = None, analysis: str | None = None, **thresholds: float
) -> pd.DataFrame:
    """Return the significant genes, best first: with their direction, timing and shape.

    Args:
        fit: What `dynb` or `jtk` returned, or its output directory.
        clusters: The number of clusters in each tissue. By default it is estimated, up to 12.
        analysis: "dynb" or "jtk". JTK's hits get a cluster, but no direction or timing.
        thresholds: `bf`, `fold_change` and `fdr`, as for `results`.

    Returns:
        A row for each hit of each `comparison`, with that comparison's evidence: `direction`,
        `label`, `cluster`, and `onset`, `peak` and `lag` with their 95% intervals.
    """
    return build_hit_table(open_results(fit, analysis, **thresholds), clusters)


@limit_blas_threads()
def ranked_genes(fit: Fit, *, analysis: str | None = None) -> pd.DataFrame:
    """Return every tested gene with a score for each tested pair, as GSEA and fgsea take them.

    Args:
        fit: What `dynb` or `jtk` returned, or its output directory.
        analysis: "dynb" or "jtk".

    Returns:
        `condition`, `name` (the symbol, or else the id), `score` and `comparison`. DyNB's score is
        the largest log fold change over its standard deviation. JTK's is -log10 p.
    """
    return build_ranking_table(open_results(fit, analysis))


def gene_sets(table: pd.DataFrame) -> dict[str, list[str]]:
    """Return named sets of hits: all together, and by comparison, direction, label and cluster.

    Args:
        table: What `hits` returned, or some of its rows.
    """
    return build_gene_sets(table)
