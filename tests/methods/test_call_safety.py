"""Calls when most genes differ, and when the evidence depends on one sample."""

import numpy as np
import pandas as pd
import pytest

import tsde
from tsde.summary.opening import open_results
from tsde.summary.run_summary import summarize_genes

GENE_COUNT = 600
PULSE_GENES = [f"g{index}" for index in range(20)]


def build_sheet(conditions, replicate_count, tissues=("",), time_count=6):
    rows = [
        (f"{tissue}{condition}_{time}_{replicate}", condition, time, tissue)
        for tissue in tissues
        for condition in conditions
        for time in range(time_count)
        for replicate in range(replicate_count)
    ]
    sheet = pd.DataFrame(rows, columns=["sample", "condition", "time", "tissue"])
    return sheet if len(tissues) > 1 else sheet.drop(columns="tissue")


def fit_means(means, sheet, **options):
    """Fit negative binomial counts with `means`, (gene, sample), and a dispersion of 0.02."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(means * rng.gamma(50, 0.02, means.shape))
    genes = [f"g{index}" for index in range(len(means))]
    study = tsde.read(pd.DataFrame(counts, genes, sheet["sample"]), sheet)
    return tsde.dynb(study, draws=0, normalize="none", **options)


def fit_pulses(sheet):
    """Fit a 30-fold pulse at time 3, and a 6-fold rise from time 2, in the last condition."""
    is_treated = (sheet["condition"] == sheet["condition"].max()).to_numpy()
    means = np.full((GENE_COUNT, len(sheet)), 200.0)
    if sheet["condition"].nunique() > 1:
        time = sheet["time"].to_numpy()
        steps = np.random.default_rng(1).normal(0, 0.4, (GENE_COUNT, time.max() + 1))
        means *= np.exp(steps.cumsum(axis=1))[:, time]  # the conditions' shared curve
    means[:20, is_treated & (sheet["time"] == 3)] *= 30
    means[20:40, is_treated & (sheet["time"] >= 2)] *= 6
    return fit_means(means, sheet)


def format_summary(fit):
    return "\n".join(part for part in summarize_genes(open_results(fit)) if isinstance(part, str))


@pytest.mark.parametrize(("conditions", "time_count"), [("a", 12), ("ab", 6), ("abc", 6)])
def test_unreplicated_pulse_is_called_and_its_sample_is_named(conditions, time_count):
    fit = fit_pulses(build_sheet(conditions, 1, time_count=time_count))
    table = tsde.results(fit).set_index("gene")
    assert table.loc[PULSE_GENES, "significant"].mean() >= 0.9
    assert table.loc[PULSE_GENES, "max_log2fc"].median() == pytest.approx(np.log2(30), abs=0.6)
    assert table["outlier"].isna().all()
    assert (table.loc[PULSE_GENES, "single_sample"] == f"{conditions[-1]}_3_0").mean() >= 0.9
    assert table["single_sample"].drop(PULSE_GENES).count() <= 1
    assert "significant because of one sample" in format_summary(fit)
    if len(conditions) > 2:
        assert (table.loc[PULSE_GENES, "single_sample_c_vs_a"] == "c_3_0").mean() >= 0.9
        assert table["single_sample_b_vs_a"].count() <= 1


@pytest.mark.parametrize("replicate_count", [2, 3])
def test_replicated_pulse_does_not_depend_on_one_sample(replicate_count):
    table = tsde.results(fit_pulses(build_sheet("ab", replicate_count))).set_index("gene")
    assert table.loc[PULSE_GENES, "significant"].all()
    assert table.loc[PULSE_GENES, ["outlier", "single_sample"]].isna().all(axis=None)


def test_pulse_in_the_only_sample_of_a_cell_is_named_in_its_tissue():
    sheet = build_sheet("ab", 3, tissues=("liver", "lung"))
    sheet = sheet[~sheet["sample"].isin(["lungb_3_0", "lungb_3_1"])].reset_index(drop=True)
    table = tsde.results(fit_pulses(sheet)).set_index(["tissue", "gene"])
    assert table.loc["liver", "single_sample"].count() == 0
    assert (table.loc["lung"].loc[PULSE_GENES, "single_sample"] == "lungb_3_2").mean() >= 0.9


def test_no_q_value_column_calls_genes_without_evidence():
    sheet = build_sheet("abc", 2, tissues=("liver", "lung"))
    means = 100.0 * 3.0 ** np.tile(sheet["condition"].factorize()[0], (GENE_COUNT, 1))
    means[-60:] = 0.02
    table = tsde.results(fit_means(means, sheet))
    is_expressed = table["mean_count"] > 1
    for column in table.filter(like="qvalue"):
        assert (table.loc[is_expressed, column] <= 0.05).all()
        assert (table.loc[~is_expressed, column] <= 0.05).mean() <= 0.03, column
    assert table["qvalue"].dropna().is_monotonic_increasing


def test_share_of_differing_genes_is_not_reported_without_evidence():
    sheet = build_sheet("ab", 1)
    fit = fit_means(np.full((GENE_COUNT, len(sheet)), 200.0), sheet)
    assert "Too little evidence to estimate the share" in format_summary(fit)
    assert "0.0%" not in format_summary(fit)
    assert "too little evidence to estimate" in tsde.report_html(fit)


def test_t_cell_genes_without_evidence_are_not_called(read_public_study):
    study = read_public_study("tcell-activation").isel(gene=slice(None, None, 10))
    table = tsde.results(tsde.dynb(study, draws=0)).set_index("gene")
    called_genes = table[table["qvalue"] <= 0.1]
    assert called_genes["log10_bf"].min() > 0
    assert study["counts"].sum("sample").to_series()[called_genes.index].min() > 1
    assert (table.loc[table["log10_bf"] > 2, "qvalue"] <= 0.05).all()
