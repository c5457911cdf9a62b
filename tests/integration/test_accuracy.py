"""DyNB's accuracy with default settings, on simulations and on the public data sets."""

import numpy as np
import pandas as pd
import pytest

import tsde
from tests.support.metrics import (
    TH17_MARKERS,
    compute_average_precision,
    compute_band_coverage,
    split_donors,
)

MAX_FDP = 0.075
"""The tolerated false discovery proportion at q <= 0.05."""


def fit_and_get_table(study, **options):
    return tsde.results(tsde.dynb(study, draws=0, **options)).set_index("gene")


@pytest.mark.parametrize(
    ("options", "min_true_calls"),
    [
        ({}, 1150),
        ({"donor_sd": 0.3}, 850),
        ({"delay": 24}, 950),
        ({"replicates": 2}, 800),
        ({"replicates": 1, "times": range(8)}, 350),
    ],
)
def test_power_and_fdp_on_simulations(options, min_true_calls):
    study = tsde.simulate(genes=20_000, seed=7, **options)
    table = fit_and_get_table(study)
    is_true_call = study["differs"].to_series()[table.index[table["qvalue"] <= 0.05]]
    assert is_true_call.sum() >= min_true_calls
    assert 1 - is_true_call.mean() <= MAX_FDP


@pytest.mark.parametrize("donor_sd", [0, 0.15, 0.4])
def test_global_null_gives_at_most_five_calls(donor_sd):
    table = fit_and_get_table(tsde.simulate(genes=10_000, differing=0, donor_sd=donor_sd, seed=8))
    assert (table["qvalue"] <= 0.05).sum() <= 5


def test_bands_have_nominal_coverage_and_chains_converge():
    study = tsde.simulate(genes=2000, seed=9)
    fit = tsde.dynb(study)
    curve_coverage, ratio_coverage = compute_band_coverage(study, fit)
    assert 0.92 <= curve_coverage <= 0.98
    assert 0.92 <= ratio_coverage <= 0.98
    assert ((fit["rhat"] <= 1.05) & (fit["ess"] >= 100)).mean() >= 0.99


def test_shape_bayes_factor_separates_offsets_from_transients():
    study = tsde.simulate(genes=4000, differing=0.3, seed=10)
    hits = fit_and_get_table(study).join(study["kind"].to_series()).query("log10_bf > 3")
    shape_call_rate = (hits["log10_bf_shape"] > 1).groupby(hits["kind"]).mean()
    assert shape_call_rate["offset"] < 0.05
    assert shape_call_rate["transient"] > 0.9


def test_batch_adjustment_improves_average_precision():
    study = tsde.simulate(genes=3000, seed=11)
    rng = np.random.default_rng(0)
    batch_probability = np.where(study["condition"] == "treated", 0.75, 0.25)
    batch_mask = rng.random(study.sizes["sample"]) < batch_probability
    study["counts"] = (study["counts"] * rng.lognormal(0, 0.7, (3000, 1)) ** batch_mask).round()
    labeled_study = study.assign_coords(batch=("sample", batch_mask.astype(str)))
    truth = study["differs"].to_series()
    unadjusted_table = fit_and_get_table(study, factors=0, library_weights="none")
    unadjusted = compute_average_precision(unadjusted_table["log10_bf"], truth)
    adjusted = compute_average_precision(fit_and_get_table(labeled_study)["log10_bf"], truth)
    assert adjusted > max(0.75, unadjusted + 0.05)


@pytest.mark.parametrize(
    ("dataset", "min_precision", "min_true_calls"),
    [("spies-4tp", 0.947, 1045), ("spies-8tp", 0.974, 1125), ("spies-12tp", 0.895, 950)],
)
def test_precision_power_and_fdp_on_spies_datasets(
    data_directory, read_public_study, dataset, min_precision, min_true_calls
):
    truth_table = pd.read_csv(data_directory / dataset / "truth.tsv", sep="\t", index_col=0)
    truth = truth_table["differs"] > 0
    table = fit_and_get_table(read_public_study(dataset))
    is_true_call = truth[table.index[table["qvalue"] <= 0.05]]
    assert compute_average_precision(table["log10_bf"], truth) >= min_precision
    assert is_true_call.sum() >= min_true_calls
    assert 1 - is_true_call.mean() <= MAX_FDP


def test_th17_reproduces_published_markers(read_public_study, tmp_path):
    fit = tsde.dynb(read_public_study("th17"), out=tmp_path)
    table = tsde.results(fit).set_index("gene")
    is_significant = table["significant"]
    hit_symbols = {symbol for symbol, gene_id in TH17_MARKERS.items() if is_significant[gene_id]}
    assert hit_symbols - {"ISG20", "RAB13", "TIAM1"} == {"IL17A", "IL17F", "RORC"}
    assert 500 <= is_significant.sum() <= 1300
    assert fit.sizes["library"] == 27
    assert (table["status"] == "not_converged").mean() < 0.01
    stored_bytes = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
    assert stored_bytes / table["rhat"].count() <= 10_000


@pytest.mark.parametrize("arm", ["ctr", "act"])
def test_donor_splits_within_one_arm_have_low_call_rate(read_public_study, arm):
    study = read_public_study("tcell-activation")
    call_rates = []
    for second_donor in "D2", "D3", "D4":
        null_study = split_donors(study, arm, ("D1", second_donor))
        is_expressed = null_study["counts"].mean("sample").to_series() > 2
        is_significant = fit_and_get_table(null_study)["significant"].reindex(is_expressed.index)
        call_rates.append(is_significant[is_expressed].mean())
    assert np.mean(call_rates) <= 0.0035
