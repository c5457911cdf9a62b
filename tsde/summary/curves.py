"""Curves and fold changes with their 95% bands, at any times within the experiment."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tsde.errors import InputError, format_name_list
from tsde.formatting import format_time
from tsde.stats.posterior.interpolation import CurveDraws, compute_mean_and_interval
from tsde.stats.time_scaling import TIME_DIFFERENCE_STEPS, TimeScaling
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.tissue_results import TissueResults

CURVE_COLUMNS = ("log2_mean", "log2_mean_low", "log2_mean_high")
FOLD_CHANGE_COLUMNS = ("log2fc", "log2fc_low", "log2fc_high", "p_up", "p_down")

type GeneNames = str | Iterable[str] | None
"""Ids or symbols. None selects all genes."""

_GENES_PER_NORMAL_BLOCK = 64
"""Without draws, this many genes at a time get draws from a normal approximation."""
_MIN_SHOWN_SHIFT_FRACTION = 0.015
"""The smallest time shift that is drawn, as a fraction of the experiment's duration."""


def compute_curve_bands(
    tissue: TissueResults, gene_indices: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Return (gene, condition, time, CURVE_COLUMNS); NaN outside a condition's sampled range."""

    def summarize_block(draws: np.ndarray) -> np.ndarray:
        curves = CurveDraws.from_draws(tissue.knots, draws)
        return compute_mean_and_interval(curves.evaluate_curves(times))

    bands = tissue.summarize_draws(gene_indices, summarize_block)
    conditions = [[index] for index in range(len(tissue.is_sampled))]
    return mask_uncovered_times(bands, tissue, conditions, times)


def compute_fold_change_bands(
    tissue: TissueResults, gene_indices: np.ndarray, times: np.ndarray, fold_change: float = 1
) -> np.ndarray:
    """Return (gene, contrast, time, FOLD_CHANGE_COLUMNS); NaN outside either condition's range."""
    log2_threshold = math.log2(fold_change)
    contrasts = tissue.contrast_conditions.values()

    def summarize_differences(differences: CurveDraws) -> np.ndarray:
        log2fc = differences.evaluate_curves(times)
        p_up = (log2fc > log2_threshold).mean(axis=-1, dtype="f4", keepdims=True)
        p_down = (log2fc < -log2_threshold).mean(axis=-1, dtype="f4", keepdims=True)
        return np.concatenate([compute_mean_and_interval(log2fc), p_up, p_down], axis=-1)

    def summarize_block(draws: np.ndarray) -> np.ndarray:
        curves = CurveDraws.from_draws(tissue.knots, draws)
        return summarize_differences(curves.compute_differences(contrasts))

    if tissue.has_draws:
        bands = tissue.summarize_draws(gene_indices, summarize_block)
    else:
        means = np.moveaxis(tissue.log2fc[..., gene_indices], -1, 0)
        sds = np.moveaxis(tissue.log2fc_sd[..., gene_indices], -1, 0)
        block_count = 1 + len(gene_indices) // _GENES_PER_NORMAL_BLOCK
        bands = np.vstack(
            [
                summarize_differences(CurveDraws.from_moments(tissue.knots, means[rows], sds[rows]))
                for rows in np.array_split(np.arange(len(gene_indices)), block_count)
            ]
        )
        bands[~tissue.is_tested[gene_indices]] = np.nan
    return mask_uncovered_times(bands, tissue, contrasts, times)


def compute_replicate_means(tissue: TissueResults, counts: np.ndarray) -> np.ndarray:
    """Return the (gene, condition, knot) means of (gene, library) counts, ignoring NaN."""
    design = tissue.design
    is_observed = ~np.isnan(counts)
    nearest_knots = abs(design.time[:, None] - tissue.knots).argmin(axis=1)
    knot_indicators = np.eye(len(tissue.knots))[nearest_knots]
    cell_indicators = (design.membership > 0)[..., None] * knot_indicators[:, None]
    totals = np.tensordot(np.where(is_observed, counts, 0), cell_indicators, 1)
    replicate_counts = np.tensordot(is_observed, cell_indicators, 1)
    return totals / np.where(replicate_counts > 0, replicate_counts, np.nan)


def compute_ranks(values: np.ndarray) -> np.ndarray:
    """Rank along the last axis. Ties get their mean rank, and NaN stays NaN."""
    rows = pd.DataFrame(values.reshape(-1, values.shape[-1]))
    return rows.rank(axis="columns").to_numpy().reshape(values.shape)


def compute_scaled_times(tissue: TissueResults, gene_indices: np.ndarray) -> np.ndarray:
    """Return the (gene, library) times after time scaling; NaN where the shift is negligible."""
    design = tissue.design
    mean_steps = (TIME_DIFFERENCE_STEPS @ tissue["step_posterior"][..., gene_indices])[
        design.series_indices
    ].T
    shifts = TimeScaling(design).time_shift_per_step * mean_steps
    min_shift = _MIN_SHOWN_SHIFT_FRACTION * np.ptp(design.time)
    is_shifted = (abs(mean_steps) >= 1) & (abs(shifts) > min_shift)
    return np.where(is_shifted, design.time + shifts, np.nan)


def mask_uncovered_times(
    bands: np.ndarray, tissue: TissueResults, conditions: Iterable[list[int]], times: np.ndarray
) -> np.ndarray:
    """Set (gene, line, time, ...) `bands` to NaN outside the range of each line's `conditions`."""
    bands[:, ~np.array([tissue.is_covered(indices, times) for indices in conditions])] = np.nan
    return bands


def build_curve_table(
    results: AnalysisResults, genes: GeneNames, times: ArrayLike | None, tissue: str | None
) -> pd.DataFrame:
    return _build_long_table(results, genes, times, tissue, CURVE_COLUMNS, compute_curve_bands)


def build_fold_change_table(
    results: AnalysisResults, genes: GeneNames, times: ArrayLike | None, tissue: str | None
) -> pd.DataFrame:
    compute_bands = partial(compute_fold_change_bands, fold_change=results.thresholds.fold_change)
    return _build_long_table(results, genes, times, tissue, FOLD_CHANGE_COLUMNS, compute_bands)


def _build_long_table(
    results: AnalysisResults,
    gene_names: GeneNames,
    times: ArrayLike | None,
    tissue_name: str | None,
    value_columns: Sequence[str],
    compute_bands: Callable[[TissueResults, np.ndarray, np.ndarray], np.ndarray],
) -> pd.DataFrame:
    """Return a row for each gene, tissue, condition and time; by default, at the knots."""
    tissues = results.select_tissues(tissue_name)
    lookup = results.gene_lookup
    if gene_names is None:
        gene_indices = np.arange(len(lookup.ids))
    else:
        gene_indices = lookup.find_indices(gene_names)
    requested_times = None if times is None else _validate_times(times, tissues)
    is_by_contrast = value_columns == FOLD_CHANGE_COLUMNS
    tables = []
    for tissue in tissues:
        tissue_times = tissue.knots if requested_times is None else requested_times
        bands = compute_bands(tissue, gene_indices, tissue_times)
        gene_codes, line_codes, time_codes = np.indices(bands.shape[:3]).reshape(3, -1)
        line_names = list(
            tissue.contrast_conditions if is_by_contrast else tissue.design.conditions
        )
        columns = results.build_label_columns(tissue, gene_indices[gene_codes])
        columns["condition"] = np.array(line_names, object)[line_codes]
        columns["time"] = tissue_times[time_codes]
        values = bands.reshape(-1, len(value_columns)).T.astype(float)
        columns |= dict(zip(value_columns, values, strict=True))
        if is_by_contrast:
            comparisons = pd.array(list(map(tissue.format_contrast_name, line_names)), "str")
            columns["comparison"] = comparisons.take(line_codes)
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def _validate_times(times: ArrayLike, tissues: Sequence[TissueResults]) -> np.ndarray:
    first_time = min(tissue.knots[0] for tissue in tissues)
    last_time = max(tissue.knots[-1] for tissue in tissues)
    hint = f"Give numbers from {format_time(first_time)} to {format_time(last_time)}."
    try:
        values = np.array(times, float).ravel()
    except TypeError, ValueError:
        raise InputError(f"the times are not plain numbers. {hint}") from None
    if not len(values):
        raise InputError(f"no times were given. {hint}")
    is_inside = (first_time <= values) & (values <= last_time)
    if not is_inside.all():
        outside = format_name_list(map(format_time, values[~is_inside]))
        raise InputError(f"cannot extrapolate to times outside the experiment: {outside}. {hint}")
    return values
