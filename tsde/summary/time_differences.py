"""The tables of time scaling: each gene's time differences, and each replicate's over all genes."""

import logging
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from tsde.errors import InputError, make_damaged_error
from tsde.methods.table_builder import broadcast_column, build_gene_columns, load_variables
from tsde.stats.status import TESTED_STATUSES
from tsde.stats.time_scaling import TIME_DIFFERENCE_STEPS, estimate_step_weights
from tsde.stats.weights import find_quantile_index
from tsde.store.analysis import AnalysisStore
from tsde.summary.analysis_results import AnalysisResults

_MAX_CONDITION_GAP_STEPS = 2
_DECIMALS = 4
_INPUT_VARIABLES = ("step_posterior", "step_prior", "series_condition", "series_replicate")

logger = logging.getLogger(__name__)


def build_time_difference_table(results: AnalysisResults) -> pd.DataFrame:
    """Return a row for each gene, tissue and series."""
    tables = []
    for tissue, dataset, is_tested in _iterate_tissues(results):
        time_differences = dataset["step"].to_numpy()
        by_series = [
            _summarize_posterior(time_differences, probabilities)
            for probabilities in dataset["step_posterior"].to_numpy()
        ]
        columns = build_gene_columns(dataset) | _build_series_columns(tissue, dataset)
        for name in by_series[0]:
            values = np.column_stack([summary[name] for summary in by_series])
            columns[name] = np.where(is_tested[:, None], values, np.nan)
        shape = len(is_tested), len(by_series)
        rows = {
            name: broadcast_column(values, shape, slice(None)) for name, values in columns.items()
        }
        tables.append(pd.DataFrame(rows, copy=False))
    return pd.concat(tables).sort_values("gene", kind="stable", ignore_index=True)


def build_replicate_table(results: AnalysisResults, results_table: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each tissue and series. `results_table` says which genes are hits."""
    tables = []
    for tissue, dataset, is_tested in _iterate_tissues(results):
        time_differences = dataset["step"].to_numpy()
        step_weights = _estimate_population_weights(dataset, is_tested)
        rows = results_table[results_table["tissue"] == tissue] if tissue else results_table
        hit_ids = rows["gene"][rows["significant"]]
        is_hit = dataset["gene"].to_series().isin(hit_ids).to_numpy()
        hit_total = dataset["step_posterior"].to_numpy()[..., is_hit].sum(axis=2, dtype=float)
        hit_posterior = hit_total / (is_hit.sum() or np.nan)
        statistics = {
            "time_difference": step_weights @ time_differences,
            "delayed": step_weights[:, TIME_DIFFERENCE_STEPS < -1].sum(axis=1),
            "ahead": step_weights[:, TIME_DIFFERENCE_STEPS > 1].sum(axis=1),
            "time_difference_of_hits": hit_posterior @ time_differences,
        }
        for index, time_difference in enumerate(time_differences):
            statistics[f"hits_at_{time_difference:.4g}"] = hit_posterior[:, index]
        columns = _build_series_columns(tissue, dataset)
        columns["anchor"] = dataset["series_replicate"].to_numpy() == dataset.attrs["anchor"]
        columns |= {name: _round_values(values) for name, values in statistics.items()}
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def iterate_anchor_warnings(results: AnalysisResults) -> Iterator[str]:
    """Yield a warning if all non-anchor series are faster in one condition than in another."""
    if not results.has_variable("step_posterior"):
        return
    for tissue, dataset, is_tested in _iterate_tissues(results):
        anchor = dataset.attrs["anchor"]
        is_free = dataset["series_replicate"].to_numpy() != anchor
        mean_steps = pd.Series(
            _estimate_population_weights(dataset, is_tested) @ TIME_DIFFERENCE_STEPS
        )[is_free]
        conditions = dataset["series_condition"].to_numpy()[is_free]
        ranges = mean_steps.groupby(conditions).agg(["min", "max"])
        if ranges["min"].max() - ranges["max"].min() > _MAX_CONDITION_GAP_STEPS:
            prefix = f"{tissue}: " if tissue else ""
            yield (
                f"{prefix}Against the anchor {anchor!r}, the replicates of "
                f"{ranges['min'].idxmax()!r} run faster than those of {ranges['max'].idxmin()!r}. "
                "If the anchor has another time scale in one condition, hits are false: trust "
                "those that another --anchor-replicate also gives."
            )


def log_anchor_warnings(analysis: AnalysisStore) -> None:
    """Log the anchor warnings of a finished `analysis`, if it has time scaling."""
    record = analysis.read_record()
    if record and record.settings.get("time_scaling"):
        for warning in iterate_anchor_warnings(AnalysisResults.from_store(analysis)):
            logger.warning("%s", warning)


def _summarize_posterior(
    time_differences: np.ndarray, probabilities: np.ndarray
) -> dict[str, np.ndarray]:
    """Return (gene,) columns for one series, from its (step, gene) posterior."""
    low_indices = find_quantile_index(probabilities, np.array(0.025))
    high_indices = find_quantile_index(probabilities, np.array(0.975))
    return {
        "time_difference": _round_values(np.einsum("d,dg->g", time_differences, probabilities)),
        "time_difference_low": time_differences[low_indices],
        "time_difference_high": time_differences[high_indices],
        "p_delayed": probabilities[time_differences < 0].sum(axis=0),
        "p_ahead": probabilities[time_differences > 0].sum(axis=0),
    }


def _round_values(values: np.ndarray) -> np.ndarray:
    return values.round(_DECIMALS) + 0.0  # adding 0.0 turns -0.0 into 0.0


def _estimate_population_weights(dataset: xr.Dataset, is_tested: np.ndarray) -> np.ndarray:
    """Return the (series, step) distribution of time differences over the genes.

    It is estimated by EM: a mean of the posteriors would be pulled to the prior by flat genes.
    """
    priors, posteriors = dataset["step_prior"].to_numpy(), dataset["step_posterior"].to_numpy()
    gene_weights = np.ones(is_tested.sum())
    weights = []
    for prior, posterior in zip(priors, posteriors, strict=True):  # by series, to limit memory
        likelihood = posterior[:, is_tested] / np.where(prior > 0, prior, 1)[:, None]
        weights.append(estimate_step_weights(likelihood[None], gene_weights, prior[None]))
    return np.vstack(weights)


def _iterate_tissues(results: AnalysisResults) -> Iterator[tuple[str, xr.Dataset, np.ndarray]]:
    """Yield each tissue's name, its variables of time scaling, and its (gene,) tested mask."""
    if not results.has_variable("step_posterior"):
        raise InputError(
            "this analysis has no time scaling. Run DyNB with --time-scaling, into a new directory."
        )
    datasets = load_variables(
        results.datasets, results.method.variables, _INPUT_VARIABLES, results.name
    )
    for tissue, dataset in datasets.items():
        if tissue not in results.tissues:
            continue
        is_tested = dataset["status"].isin(TESTED_STATUSES).to_numpy()
        if np.isnan(dataset["step_posterior"].to_numpy()).any(axis=(0, 1))[is_tested].any():
            raise make_damaged_error("results of finished genes are missing")
        yield tissue, dataset, is_tested


def _build_series_columns(tissue: str, dataset: xr.Dataset) -> dict[str, np.ndarray]:
    """Return (series,) columns of text that identify each series."""
    columns = {"tissue": np.full(dataset.sizes["series"], tissue, object)} if tissue else {}
    for name in "condition", "replicate":
        columns[name] = dataset[f"series_{name}"].to_numpy().astype(object)
    return columns
