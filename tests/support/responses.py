"""Simulated responses with known timing and labels, for tests and benchmarks.

`tsde.simulate` uses sigmoids, Gaussians and sines. `simulate_stimulus_study` uses different curves:
its genes are constant until a stimulus, and then saturate, pulse or oscillate.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

import tsde

STRONG_LOG10_BF = 2
STRONG_LOG2FC = 1.5

_LABEL_BY_KIND = {
    "offset": "constant offset",
    "sustained": "sustained",
    "ramp": "sustained",
    "transient": "transient",
    "lag": "delayed",
}


class SimulatedStudy(NamedTuple):
    study: xr.Dataset
    compute_log2_mean: Callable[[np.ndarray], np.ndarray]
    """Maps times to the true curves (gene, condition, time), with the reference first."""
    label: np.ndarray
    """(gene,): the true label, or "" for a gene that does not differ."""
    lag: np.ndarray
    """(gene,): the true lag in time units, or NaN."""


def simulate_builtin_study(times, **options):
    """Return `tsde.simulate(times=times, **options)` with its true curves, labels and lags."""
    study = tsde.simulate(times=times, **options)
    # The curves are drawn before anything that depends on the samples, so the seed fixes them.
    dense_times = np.linspace(times[0], times[-1], 241)
    dense_study = tsde.simulate(times=dense_times, **options | {"replicates": 1})
    curves = dense_study["true_log2_mean"].to_numpy().reshape(-1, 2, len(dense_times))
    label = np.array([_LABEL_BY_KIND.get(kind, "") for kind in study["kind"].to_numpy()])
    shift_errors = [
        abs(curves[:, 1, shift:] - curves[:, 0, :-shift]).mean(axis=1) for shift in range(1, 100)
    ]
    lag = (1 + np.argmin(shift_errors, axis=0)) * (dense_times[1] - dense_times[0])

    def compute_log2_mean(times):
        unit_vectors = np.eye(len(dense_times))
        return curves @ np.array([np.interp(times, dense_times, unit) for unit in unit_vectors])

    return SimulatedStudy(
        study, compute_log2_mean, label, np.where(label == "delayed", lag, np.nan)
    )


def simulate_stimulus_study(
    times, *, other_times=None, genes=3000, differing=0.2, replicates=3, seed=0
):
    """Simulate responses whose time constants are quantiles of `times`, as in a planned study.

    `other_times` are the treated condition's, if they differ. The remaining keywords are those of
    `tsde.simulate`.
    """
    rng = np.random.default_rng(seed)
    times = np.asarray(times, float)
    gene_shape = (genes, 1)

    def draw_times(min_quantile, max_quantile):
        return np.quantile(times, rng.uniform(min_quantile, max_quantile, gene_shape))

    def draw_effect_sizes():
        return rng.choice([-1, 1], gene_shape) * rng.uniform(1, 4, gene_shape)

    def build_hill_curve(half_time, exponent):
        return lambda time: time**exponent / (time**exponent + half_time**exponent)

    def build_pulse_curve(peak_time, exponent):
        return lambda time: (time / peak_time * np.exp(1 - time / peak_time)) ** exponent

    def draw_curve_choice(first_curve, second_curve):
        is_first = rng.random(gene_shape) < 0.5
        return lambda time: np.where(is_first, first_curve(time), second_curve(time))

    labels = ["constant offset", "transient", "sustained", "delayed", "advanced", "other"]
    label = np.where(rng.random(genes) < differing, rng.choice(labels, genes), "")
    is_shifted = np.isin(label, ["delayed", "advanced"])[:, None]
    baseline = rng.normal(7.5, 2, gene_shape)
    effect_size = draw_effect_sizes()
    amplitude = np.where(is_shifted, 1.3 * draw_effect_sizes(), rng.normal(0, 1, gene_shape))
    shared_curve = draw_curve_choice(
        build_hill_curve(draw_times(0.2, 0.45), 3), build_pulse_curve(draw_times(0.25, 0.5), 2)
    )
    absolute_lag = draw_times(0.2, 0.4) * is_shifted
    condition_delays = np.where((label == "advanced")[:, None], [1, 0], [0, 1]) * absolute_lag
    period = rng.uniform(0.9, 1.1, gene_shape)

    def evaluate_oscillation(time):
        scaled_rank = np.interp(time, times, np.linspace(0, 1, len(times)))
        return np.sin(2 * np.pi * scaled_rank / period)

    difference_curves = {
        "constant offset": np.ones_like,
        "transient": build_pulse_curve(draw_times(0.2, 0.5), rng.uniform(2, 4, gene_shape)),
        "sustained": build_hill_curve(draw_times(0.2, 0.8), rng.uniform(1, 5, gene_shape)),
        "other": evaluate_oscillation,
    }

    def compute_log2_mean(time):
        control, treated = (
            baseline + amplitude * shared_curve((time - condition_delays[:, [i]]).clip(0))
            for i in (0, 1)
        )
        for name, difference_curve in difference_curves.items():
            treated += (label == name)[:, None] * effect_size * difference_curve(time)
        return np.stack([control, treated], axis=1)

    times_by_condition = {
        "control": times,
        "treated": times if other_times is None else other_times,
    }
    rows = [
        (condition, time, replicate)
        for condition, condition_times in times_by_condition.items()
        for time in condition_times
        for replicate in range(replicates)
    ]
    sheet = pd.DataFrame(rows, columns=["condition", "time", "replicate"])
    sheet.insert(0, "sample", [f"s{index}" for index in sheet.index])
    condition_indices = (sheet["condition"] == "treated").to_numpy(int)
    mean = 2 ** compute_log2_mean(sheet["time"].to_numpy(float))[:, condition_indices, sheet.index]
    mean *= rng.lognormal(0, 0.08, (genes, 2, replicates))[:, condition_indices, sheet["replicate"]]
    dispersion = rng.lognormal(np.log(0.04), 0.6, gene_shape)
    counts = rng.poisson(mean * rng.gamma(1 / dispersion, dispersion, mean.shape))
    gene_ids = [f"g{index}" for index in range(genes)]
    study = tsde.read(pd.DataFrame(counts, gene_ids, sheet["sample"]), sheet)
    lag = np.where(is_shifted[:, 0], condition_delays @ [-1, 1], np.nan)
    return SimulatedStudy(study, compute_log2_mean, label, lag)


def score_responses(simulation, fit):
    """Return the interval coverage, label accuracy and interval widths of `fit`'s true hits."""
    gene_ids = pd.Index(simulation.study["gene"].to_numpy())
    all_hits = tsde.hits(fit)
    hits = all_hits[simulation.label[gene_ids.get_indexer(all_hits["gene"])] != ""]
    gene_indices = gene_ids.get_indexer(hits["gene"])
    true_label = simulation.label[gene_indices]
    true_lag = simulation.lag[gene_indices]

    # Only the knots that both conditions span have a fold change.
    knots = tsde.fold_changes(fit, hits["gene"].iloc[0]).dropna()["time"].to_numpy()
    times = np.interp(np.linspace(0, len(knots) - 1, 2001), range(len(knots)), knots)
    true_log2fc = np.diff(simulation.compute_log2_mean(times)[gene_indices], axis=1)[:, 0]
    magnitude = abs(true_log2fc.round(9))
    true_onset = times[(magnitude >= magnitude.max(axis=1, keepdims=True) / 2).argmax(axis=1)]
    true_peak = times[magnitude.argmax(axis=1)]

    midpoints = (knots[1:] + knots[:-1]) / 2
    midpoint_log2fc = np.diff(simulation.compute_log2_mean(midpoints)[gene_indices], axis=1).ravel()
    midpoint_table = tsde.fold_changes(fit, hits["gene"], midpoints)
    is_strong = (hits["log10_bf"] > STRONG_LOG10_BF) & (abs(hits["max_log2fc"]) > STRONG_LOG2FC)
    is_correct = hits["label"] == true_label
    has_peak = true_label != "constant offset"

    def is_covered(table, name, truth):
        return (table[f"{name}_low"] - 1e-6 <= truth) & (truth <= table[f"{name}_high"] + 1e-6)

    def compute_median_width(name):
        relative_widths = (hits[f"{name}_high"] - hits[f"{name}_low"]) / (knots[-1] - knots[0])
        return relative_widths[has_peak].median()

    return {
        "hits": len(hits),
        "strong": is_strong.sum(),
        "onset": is_covered(hits, "onset", true_onset)[has_peak].mean(),
        "peak": is_covered(hits, "peak", true_peak)[has_peak].mean(),
        "lag": is_covered(hits, "lag", true_lag)[is_correct & ~np.isnan(true_lag)].mean(),
        "band": is_covered(midpoint_table, "log2fc", midpoint_log2fc).mean(),
        "label, strong": is_correct[is_strong].mean(),
        "label, all": is_correct.mean(),
        "label, worst kind": is_correct[is_strong].groupby(true_label[is_strong]).mean().min(),
        "onset width": compute_median_width("onset"),
        "peak width": compute_median_width("peak"),
    }


def swap_samples(study, first_sample, second_sample):
    """Return a copy of `study` in which the two samples' counts are exchanged."""
    samples = [first_sample, second_sample]
    swapped = study.copy(deep=True)
    swapped["counts"].loc[:, samples] = study["counts"].loc[:, samples[::-1]].to_numpy()
    return swapped
