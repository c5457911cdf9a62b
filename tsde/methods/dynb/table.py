"""DyNB's results table: Bayes factors, fold changes, and false discovery rates."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from tsde.errors import make_damaged_error
from tsde.formatting import format_time
from tsde.methods.dynb.settings import DynbSettings
from tsde.methods.table_builder import (
    CodedColumn,
    TableLayout,
    TissueDatasets,
    build_sorted_table,
    build_status_column,
    is_screen,
    load_variables,
    stack_by_label,
    stack_tissues,
)
from tsde.settings import Thresholds
from tsde.stats.design import compute_peak_search_mask
from tsde.stats.fdr import (
    MIN_NULL_FRACTION,
    LocalErrors,
    estimate_pooled_errors,
    estimate_stratified_errors,
)
from tsde.stats.status import TESTED_STATUSES
from tsde.store.schema import VariableSpec

NORMAL_95_HALF_WIDTH = 1.959964
"""The half-width of a normal distribution's central 95% interval, in standard deviations."""

TABLE_LAYOUT = TableLayout(
    contrast_column="max_log2fc_condition",
    hit_columns=("log10_bf", "qvalue", "status"),
    summary_formats={
        "log10_bf": ("log10 BF", "{:.1f}".format),
        "max_log2fc": ("max log2FC", "{:+.2f}".format),
        "max_log2fc_time": ("at time", format_time),
        "qvalue": ("q-value", "{:.1e}".format),
    },
    is_ascending_by_sort_key={"qvalue": True, "log10_bf": False},
    untested_pair_status="too_few_counts",
)

_INPUT_NAMES = (
    "log10_bf",
    "log10_bf_shape",
    "log2fc",
    "log2fc_sd",
    "sampled",
    "outlier",
    "library",
)
_COPIED_VARIABLES = ("mean_count", "dispersion", "rhat", "ess", "log10_bf_spread")
"""Each is a column of the table, if the method declares it."""
_PAIR_VARIABLES = ("pair_log10_bf", "pair_log2fc")
_MIN_REPORTED_FRACTION = 0.001

type _ErrorEstimator = Callable[[np.ndarray, np.ndarray], tuple[float, LocalErrors]]


class _Calls(NamedTuple):
    """The outcome of one hypothesis. Arrays are (gene, tissue)."""

    null_fractions: np.ndarray
    """(tissue,)"""
    errors: LocalErrors
    qvalue: np.ndarray
    is_significant: np.ndarray


def build_table(
    datasets: TissueDatasets,
    variables: Sequence[VariableSpec],
    thresholds: Thresholds,
    *,
    is_published: bool,
) -> pd.DataFrame:
    """Build the results table from the per-gene summary variables. No draws are read.

    The published method has no `log10_bf_shape`, and its rule for calls has no FDR.
    """
    attributes = next(iter(datasets.values())).attrs
    schema_version = attributes.get("schema_version", 1)
    estimate_errors = _select_error_estimator(attributes.get("algorithm_version", 1))
    declared_names = {
        spec.name for spec in variables if spec.first_schema_version <= schema_version
    }
    copied_names = [name for name in _COPIED_VARIABLES if name in declared_names]
    has_pairs = all("pair" in dataset.sizes for dataset in datasets.values())
    names = [*_INPUT_NAMES, *copied_names, *(_PAIR_VARIABLES if has_pairs else ())]
    if "single_sample" in declared_names:
        names += ["single_sample", *(["pair_single_sample"] if has_pairs else [])]
    datasets = load_variables(datasets, variables, names, DynbSettings.analysis_name)

    is_tested = np.isin(stack_tissues(datasets, "status"), TESTED_STATUSES)
    log10_bf = np.where(is_tested, stack_tissues(datasets, "log10_bf"), np.nan).astype(float)
    log10_bf_shape = stack_tissues(datasets, "log10_bf_shape")
    by_tissue = [_find_largest_fold_change(dataset) for dataset in datasets.values()]
    fold_change_columns = {
        name: np.where(is_tested, np.stack([columns[name] for columns in by_tissue], 1), np.nan)
        for name in by_tissue[0]
    }
    is_missing = np.isnan(log10_bf + fold_change_columns["max_log2fc_low"])
    if not is_published:
        is_missing |= np.isnan(log10_bf_shape)
    if is_missing[is_tested].any():
        raise make_damaged_error("results of finished genes are missing")

    max_log2fc = fold_change_columns.pop("max_log2fc")
    mean_count = stack_tissues(datasets, "mean_count")
    if np.isnan(mean_count[is_tested]).any():
        raise make_damaged_error("results of finished genes are missing")
    calls = _call_genes(
        log10_bf, max_log2fc, mean_count, estimate_errors, thresholds, applies_fdr=not is_published
    )
    columns = {
        "log10_bf": log10_bf,
        "log10_bf_shape": log10_bf_shape,
        "max_log2fc": max_log2fc,
        "lfdr": calls.errors.lfdr,
        "qvalue": calls.qvalue,
        "significant": calls.is_significant,
        "status": build_status_column(datasets),
        **fold_change_columns,
        **{name: stack_tissues(datasets, name) for name in copied_names},
        "outlier": _build_library_column(datasets, stack_tissues(datasets, "outlier")),
    }
    if "single_sample" in names:
        library_indices = np.where(is_tested, stack_tissues(datasets, "single_sample"), -1)
        columns["single_sample"] = _build_library_column(datasets, library_indices)
    if is_screen(datasets):
        tissue_errors = map(calls.errors.select_column, range(len(datasets)))
        columns["tissue_qvalue"] = np.stack([e.compute_q_values() for e in tissue_errors], axis=1)
        columns["gene_qvalue"] = calls.errors.combine_columns().compute_q_values()[:, None]
    if has_pairs:
        columns |= _build_pair_columns(datasets, estimate_errors, thresholds)
    table = build_sorted_table(datasets, columns, [calls.qvalue, -log10_bf])
    hit_lfdr = calls.errors.lfdr[calls.is_significant]
    table.attrs = {
        "published": is_published,
        "null_share": float(calls.null_fractions.mean()),
        "expected_false_share": float(hit_lfdr.mean()) if len(hit_lfdr) else 0.0,
    }
    return table


def format_differing_fraction(table: pd.DataFrame) -> str | None:
    """Return the estimated percentage of rows that differ, or None if there is no estimate.

    An estimate at the boundary 0 also results from a design without power, so it is not reported.
    """
    fraction = 1 - table.attrs["null_share"]
    if fraction > 1 - MIN_NULL_FRACTION:
        return f"over {1 - MIN_NULL_FRACTION:.0%}"
    if fraction >= _MIN_REPORTED_FRACTION:
        return f"{fraction:.1%}"
    return f"under {_MIN_REPORTED_FRACTION:.1%}" if table["significant"].any() else None


def _select_error_estimator(algorithm_version: int) -> _ErrorEstimator:
    """q-values are not stored, so an analysis is read with the estimator of its own version."""
    return estimate_pooled_errors if algorithm_version == 1 else estimate_stratified_errors


def _call_genes(
    log10_bf: np.ndarray,
    log2fc: np.ndarray,
    mean_count: np.ndarray,
    estimate_errors: _ErrorEstimator,
    thresholds: Thresholds,
    *,
    applies_fdr: bool = True,
) -> _Calls:
    """Estimate local errors within each tissue, and q-values over all tissues together."""
    estimates = map(estimate_errors, log10_bf.T, mean_count.T, strict=True)
    null_fractions, tissue_errors = zip(*estimates, strict=True)
    errors = LocalErrors(*(np.stack(arrays, axis=1) for arrays in zip(*tissue_errors, strict=True)))
    qvalue = errors.compute_q_values()
    min_log10_bf = math.log10(thresholds.bf) if thresholds.bf else -math.inf
    is_significant = (log10_bf > min_log10_bf) & (abs(log2fc) > math.log2(thresholds.fold_change))
    if applies_fdr:
        is_significant &= qvalue <= thresholds.fdr
    return _Calls(np.array(null_fractions), errors, qvalue, is_significant)


def _build_pair_columns(
    datasets: TissueDatasets, estimate_errors: _ErrorEstimator, thresholds: Thresholds
) -> dict[str, np.ndarray | CodedColumn]:
    """Return the columns of each hypothesis besides the main one. Each is its own FDR family."""
    labels = (label for dataset in datasets.values() for label in dataset["pair"].to_numpy())
    names = list(dict.fromkeys(labels))
    log10_bf, log2fc = (stack_by_label(datasets, name, "pair", names) for name in _PAIR_VARIABLES)
    mean_count = stack_tissues(datasets, "mean_count")
    single_samples = None
    if all("pair_single_sample" in dataset for dataset in datasets.values()):
        single_samples = stack_by_label(datasets, "pair_single_sample", "pair", names)
    columns: dict[str, np.ndarray | CodedColumn] = {}
    for index, name in enumerate(names):
        calls = _call_genes(
            log10_bf[..., index], log2fc[..., index], mean_count, estimate_errors, thresholds
        )
        columns |= {
            f"log10_bf_{name}": log10_bf[..., index],
            f"significant_{name}": calls.is_significant,
            f"max_log2fc_{name}": log2fc[..., index],
            f"qvalue_{name}": calls.qvalue,
        }
        if single_samples is not None:
            library_indices = np.nan_to_num(single_samples[..., index], nan=-1).astype(int)
            columns[f"single_sample_{name}"] = _build_library_column(datasets, library_indices)
    return columns


def _build_library_column(datasets: TissueDatasets, library_indices: np.ndarray) -> CodedColumn:
    """Return the names of `library_indices`, (gene, tissue). An index of -1 is a missing value."""
    names = [dataset["library"].to_numpy().astype(object) for dataset in datasets.values()]
    offsets = np.cumsum([0, *map(len, names[:-1])])
    codes = np.where(library_indices < 0, -1, library_indices + offsets)
    return CodedColumn(np.concatenate(names), codes)


def _find_largest_fold_change(dataset: xr.Dataset) -> dict[str, np.ndarray]:
    """Return (gene,) columns for the contrast and time of each gene's largest |log2fc|."""
    is_comparable = compute_peak_search_mask(dataset["sampled"].to_numpy())
    contrast_indices, time_indices = np.nonzero(is_comparable)
    means = dataset["log2fc"].to_numpy()[contrast_indices, time_indices]
    sds = dataset["log2fc_sd"].to_numpy()[contrast_indices, time_indices]
    largest_indices = abs(means).argmax(axis=0)
    mean = np.take_along_axis(means, largest_indices[None], axis=0)[0]
    sd = np.take_along_axis(sds, largest_indices[None], axis=0)[0]
    contrasts = dataset["contrast"].to_numpy().astype(object)
    return {
        "max_log2fc": mean,
        "max_log2fc_low": mean - NORMAL_95_HALF_WIDTH * sd,
        "max_log2fc_high": mean + NORMAL_95_HALF_WIDTH * sd,
        "max_log2fc_time": dataset["time"].to_numpy()[time_indices[largest_indices]],
        "max_log2fc_condition": contrasts[contrast_indices[largest_indices]],
    }
