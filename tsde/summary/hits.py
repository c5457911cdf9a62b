"""The table of hits: each one's direction, timing, response shape and cluster."""

import logging
import math
from typing import Any

import numpy as np
import pandas as pd

from tsde.errors import InputError
from tsde.formatting import TIME_COLUMNS
from tsde.stats.posterior.clustering import cluster_shapes
from tsde.stats.posterior.response_shapes import RESPONSE_LABELS
from tsde.stats.posterior.response_summary import RESPONSE_COLUMNS, ResponseSummarizer
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.curves import compute_replicate_means
from tsde.summary.tissue_results import NO_DRAWS_MESSAGE, TissueResults

_MAX_REQUESTED_CLUSTERS = 100
_DIGITS_PER_INTERVAL = 5
"""Estimated times keep this many digits after the leading digit of the shortest knot gap."""
_PSEUDOCOUNT_DIVISOR = 1000
"""A gene's largest mean, divided by this, is added before taking logs."""

logger = logging.getLogger(__name__)


def build_hit_table(results: AnalysisResults, cluster_count: int | None = None) -> pd.DataFrame:
    """Return the hits of each comparison in turn, best first, with that comparison's values."""
    if results.has_variable("log2fc") and not results.has_draws:
        logger.warning("There is no label, onset, peak or lag: %s", NO_DRAWS_MESSAGE)
    tables = [
        _tabulate_hits(selection, cluster_count) for selection in results.split_by_comparison()
    ]
    table = pd.concat(tables, ignore_index=True)
    if not results.comparison.is_overall:
        table = table.drop(columns="contrast")  # it would repeat `comparison`
    table.attrs = results.table.attrs | {
        "main_comparison": results.comparison.name,
        "name_column": get_name_column(results),
    }
    return table


def get_name_column(results: AnalysisResults) -> str:
    """Return the column that names files and gene sets.

    `condition` omits the reference, which is ambiguous if some pair has another control.
    """
    has_other_control = any(
        0 not in condition_indices
        for tissue in results.full_results.tissues.values()
        for condition_indices in tissue.contrast_conditions.values()
    )
    return "comparison" if has_other_control else "condition"


def build_response_table(
    results: AnalysisResults, tissue: TissueResults, rows: np.ndarray
) -> pd.DataFrame:
    """Return the direction and timing of the results table's `rows`, which are its index.

    Each row gets its largest contrast and, if pairs have no tests of their own, every other
    contrast that passes the fold change threshold.
    """
    gene_indices = results.gene_indices[rows]
    largest_log2fc = get_largest_fold_changes(results, tissue, rows)
    is_listed = _is_largest_contrast(results, tissue, rows)
    if not results.has_pair_tests:
        is_listed |= abs(largest_log2fc) > math.log2(results.thresholds.fold_change)
    tables = []
    for index, (contrast, condition_indices) in enumerate(tissue.contrast_conditions.items()):
        row_mask = is_listed[index]
        log2fc = largest_log2fc[index, row_mask]
        direction = np.where(log2fc > 0, "up", "down")
        columns = {"condition": contrast, "direction": direction, "max_log2fc": log2fc}
        if tissue.has_draws:
            columns |= _compute_timing_columns(tissue, gene_indices[row_mask], condition_indices)
        tables.append(pd.DataFrame(columns, rows[row_mask]))
    return pd.concat(tables)


def get_largest_fold_changes(
    results: AnalysisResults, tissue: TissueResults, rows: np.ndarray
) -> np.ndarray:
    """Return (contrast, row) log2 ratios. The table takes precedence: a pair has its own fit."""
    curve_log2fc = take_at_largest_fold_change(tissue, tissue.log2fc)[:, results.gene_indices[rows]]
    table_log2fc = results.table["max_log2fc"].to_numpy()[rows]
    return np.where(_is_largest_contrast(results, tissue, rows), table_log2fc, curve_log2fc)


def take_at_largest_fold_change(tissue: TissueResults, values: np.ndarray) -> np.ndarray:
    """Reduce (contrast, knot, gene) `values` to (contrast, gene), at the largest |log2fc|."""
    magnitudes = np.where(tissue.peak_search_mask[..., None], abs(tissue.log2fc), -1)
    return np.take_along_axis(values, magnitudes.argmax(axis=1, keepdims=True), axis=1)[:, 0]


def cluster_hits(
    results: AnalysisResults, tissue: TissueResults, cluster_count: int | None = None
) -> np.ndarray:
    """Return the cluster number of each of the tissue's hits."""
    if cluster_count is not None and not 1 <= cluster_count <= _MAX_REQUESTED_CLUSTERS:
        raise InputError(
            f"clusters must be 1 to {_MAX_REQUESTED_CLUSTERS}, got {cluster_count}. Without it, "
            "tsde chooses their number."
        )
    gene_indices = results.gene_indices[results.get_hit_row_indices(tissue)]
    profiles = np.nan_to_num(compute_difference_profiles(tissue, gene_indices))
    return cluster_shapes(profiles.reshape(len(profiles), profiles[:1].size), cluster_count)


def compute_difference_profiles(tissue: TissueResults, gene_indices: np.ndarray) -> np.ndarray:
    """Return the (gene, contrast, knot) differences between conditions; NaN where unknown.

    They are the log2 fold changes, if stored. A method without them ignores level and amplitude,
    so they are then the differences between the two conditions' standardized log means.
    """
    contrasts = list(tissue.contrast_conditions.values())
    if tissue.has_variable("log2fc"):
        is_covered = [tissue.is_covered(indices, tissue.knots) for indices in contrasts]
        return np.where(is_covered, np.moveaxis(tissue.log2fc[..., gene_indices], -1, 0), np.nan)
    means = compute_replicate_means(tissue, tissue.read_normalized_counts(gene_indices))
    max_means = np.nan_to_num(means).max(axis=(1, 2), keepdims=True)
    pseudocounts = max_means / _PSEUDOCOUNT_DIVISOR + 1e-12
    log_means = np.log(means + pseudocounts)[:, np.array(contrasts)]  # (gene, contrast, 2, knot)
    is_unmatched = np.isnan(log_means).any(axis=2, keepdims=True)
    log_means = np.ma.masked_invalid(np.where(is_unmatched, np.nan, log_means))
    centered = log_means - log_means.mean(axis=3, keepdims=True)
    z_scores = (centered / (log_means.std(axis=3, keepdims=True) + 1e-9)).filled(np.nan)
    return z_scores[:, :, 1] - z_scores[:, :, 0]


def _tabulate_hits(selection: AnalysisResults, cluster_count: int | None) -> pd.DataFrame:
    """Return the hits of one selected comparison."""
    comparison = selection.comparison
    evidence = selection.table[list(selection.method.table_layout.hit_columns)]
    tables = []
    for tissue in selection.tissues.values():
        rows = selection.get_hit_row_indices(tissue)
        labels = selection.build_label_columns(tissue, selection.gene_indices[rows])
        table = pd.DataFrame(labels, rows)
        if tissue.has_variable("log2fc"):
            table = table.join(build_response_table(selection, tissue, rows))
        clusters = pd.Series(cluster_hits(selection, tissue, cluster_count), rows, name="cluster")
        table = table.join(clusters).join(evidence)
        names = {key: tissue.format_contrast_name(key) for key in tissue.contrast_conditions}
        contrasts = pd.array([names[key] for key in table["condition"]], "str")
        tables.append(table.assign(comparison=comparison.name, contrast=contrasts))
    table = pd.concat(tables).sort_index(kind="stable")
    # A condition's name must select only the rows of its own test.
    return table.assign(condition=comparison.condition) if selection.has_pair_tests else table


def _is_largest_contrast(
    results: AnalysisResults, tissue: TissueResults, rows: np.ndarray
) -> np.ndarray:
    """Return a (contrast, row) mask of the contrast that each row's `max_log2fc` belongs to."""
    largest_contrasts = results.table["max_log2fc_condition"].iloc[rows]
    return np.array([largest_contrasts == name for name in tissue.contrast_conditions], bool)


def _compute_timing_columns(
    tissue: TissueResults, gene_indices: np.ndarray, condition_indices: list[int]
) -> dict[str, Any]:
    if tissue.is_covered(condition_indices, tissue.knots).any():
        summarize = ResponseSummarizer(tissue.knots, tissue.is_sampled[condition_indices])
        values = tissue.summarize_draws(
            gene_indices, lambda draws: summarize(draws[:, condition_indices])
        ).T
    else:  # the times of a pair's conditions do not overlap
        values = np.full((len(RESPONSE_COLUMNS), len(gene_indices)), np.nan)
    columns: dict[str, Any] = dict(zip(RESPONSE_COLUMNS, values, strict=True))
    for name in TIME_COLUMNS.intersection(columns):
        columns[name] = _round_estimated_times(columns[name], tissue.knots)
    # A hit of a pair has no draws if the fit of all conditions failed.
    label_codes = np.nan_to_num(columns["label"], nan=-1).astype(int)
    return columns | {"label": pd.array(RESPONSE_LABELS, "str").take(label_codes, allow_fill=True)}


def _round_estimated_times(times: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Round to a small fraction of the shortest sampling interval. A sampled time stays exact."""
    decimals = _DIGITS_PER_INTERVAL - math.floor(math.log10(np.diff(knots).min()))
    return np.where(np.isin(times, knots), times, times.round(decimals))
