"""JTK's per-gene results: Kendall's tau, its p-value, and the p-value of the order test."""

from collections.abc import Mapping, Sequence

import numpy as np

from tsde.stats.jtk.contrast import MIN_TIME_COUNT, Contrast, has_replicates
from tsde.stats.jtk.order import compute_reversal_statistics
from tsde.stats.jtk.order_null import NullDistribution, simulate_order_null, thin_replicate_counts
from tsde.stats.jtk.tau import SeriesSummary, summarize_series
from tsde.stats.jtk.tau_null import compute_p_tau
from tsde.stats.status import GeneStatus

NullsByLayout = Mapping[tuple[int, ...], NullDistribution]
"""A layout is the sorted tuple of one side's replicate counts per time."""


def list_complete_layouts(contrasts: Sequence[Contrast]) -> list[tuple[int, ...]]:
    """Return the layouts whose null distributions all genes without missing values share."""
    layouts = {
        tuple(sorted(side_counts.tolist()))
        for contrast in contrasts
        if contrast.is_replicated
        for side_counts in contrast.replicate_counts
    }
    return sorted(layouts)


def fit_genes(
    counts: np.ndarray,
    size_factors: np.ndarray,
    contrasts: Sequence[Contrast],
    nulls: NullsByLayout,
    seed: int,
) -> dict[str, np.ndarray]:
    """Test each gene of `counts` (gene, library) independently. NaN marks a missing value.

    Layouts absent from `nulls` are simulated. Return "tau", "p_tau", "pvalue" and "times", of
    shape (contrast, gene), and "mean_count" and "status", of shape (gene,).
    """
    counts = np.ascontiguousarray(counts, float)
    contrast_results = []
    for contrast in contrasts:
        series = summarize_series(counts, size_factors, contrast)
        p_tau = compute_p_tau(series, seed)
        p_order = _compute_order_p_values(series, contrast, nulls, seed)
        p_values = np.where(np.isnan(p_order), p_tau, p_order)
        contrast_results.append((series.time_counts, series.tau, p_tau, p_values))
    time_counts, *statistics = map(np.array, zip(*contrast_results, strict=True))

    mean_count = _compute_mean_count(counts, size_factors)
    has_failed = (np.isnan(sum(statistics)) & (time_counts >= MIN_TIME_COUNT)).any(axis=0)
    status = np.select(
        [mean_count == 0, time_counts.max(axis=0) < MIN_TIME_COUNT, has_failed],
        [GeneStatus.ALL_ZERO, GeneStatus.TOO_FEW_TIMES, GeneStatus.FAILED],
        GeneStatus.OK,
    )
    for statistic in statistics:
        statistic[:, status != GeneStatus.OK] = np.nan
    results = dict(zip(("tau", "p_tau", "pvalue"), statistics, strict=True))
    return results | {"times": time_counts, "mean_count": mean_count, "status": status}


def _compute_order_p_values(
    series: SeriesSummary, contrast: Contrast, nulls: NullsByLayout, seed: int
) -> np.ndarray:
    """Return the larger of the two sides' p-values (gene,), or NaN with too few replicates."""
    p_values = np.full(len(series.time_counts), np.nan)
    is_testable = has_replicates(series.time_counts, series.sample_counts)
    is_testable &= series.time_counts >= MIN_TIME_COUNT
    if not (contrast.is_replicated and is_testable.any()):
        return p_values
    statistics = compute_reversal_statistics(series.values, contrast.time_bounds)
    for side, replicate_counts in enumerate(contrast.replicate_counts):
        # Genes with equal (time count, sample count) share a null. Encode the pair as one integer.
        radix = replicate_counts.sum() + 1
        size_codes = series.time_counts * radix + series.sample_counts[side]
        for size_code in np.flatnonzero(np.bincount(size_codes[is_testable])):
            gene_indices = np.flatnonzero(is_testable & (size_codes == size_code))
            time_count, sample_count = divmod(size_code, radix)
            layout = thin_replicate_counts(replicate_counts, time_count, sample_count)
            null = nulls[layout] if layout in nulls else simulate_order_null(layout, seed)
            side_p_values = null.compute_p_values(statistics[side, gene_indices])
            p_values[gene_indices] = np.fmax(p_values[gene_indices], side_p_values)
    return p_values


def _compute_mean_count(counts: np.ndarray, size_factors: np.ndarray) -> np.ndarray:
    """Return sum(counts) / sum(size_factors) (gene,), over each gene's non-missing libraries."""
    mean_count = np.einsum("gl->g", counts) / size_factors.sum()
    incomplete_indices = np.flatnonzero(np.isnan(mean_count))
    factor_sums = np.where(np.isnan(counts[incomplete_indices]), 0, size_factors).sum(axis=1)
    count_sums = np.nansum(counts[incomplete_indices], axis=1)
    mean_count[incomplete_indices] = count_sums / np.where(factor_sums > 0, factor_sums, np.nan)
    return mean_count
