"""DyNB on extreme genes and studies, its invariances, and its isolation of numerical failures."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal

import tsde
from tsde.stats.dynb import fit
from tsde.stats.dynb.evidence.bayes_factors import EvidenceIntegrator
from tsde.stats.dynb.mcmc import sampler
from tsde.stats.dynb.model.density import LOG_OFFSET_ROW
from tsde.stats.dynb.model.gene_blocks import build_gene_blocks
from tsde.stats.simd.lanes import pack_blocks, unpack_blocks, view_as_ndarray


def compute_gene_table(study, **options):
    """Run DyNB on `study`, and return its results table, indexed and sorted by gene id."""
    return tsde.results(tsde.dynb(study, **options)).set_index("gene").sort_index()


@pytest.fixture(scope="module")
def edge_case_table(small_study):
    """The results table of `small_study`, with extreme genes appended."""
    rng = np.random.default_rng(0)
    counts = small_study["counts"]
    sample_count = counts.sizes["sample"]
    relative_depth = counts.median("gene").to_numpy() / counts.median().item()
    is_treated = (small_study["condition"] == "treated").to_numpy()
    is_spike = np.arange(sample_count) == 16
    time = small_study["time"].to_numpy()

    def draw_counts(mean):
        return rng.poisson(mean * relative_depth * rng.gamma(100, 0.01, sample_count))

    gene_counts = {
        "zero": np.zeros(sample_count, int),
        "one read": is_spike.astype(int),
        "on": draw_counts(200 * is_treated),
        "off": draw_counts(200 * ~is_treated),
    }
    for mean in 20, 500, 5000:
        gene_counts[f"on at the end {mean}"] = draw_counts(mean * is_treated * (time == 24))
    for mean in 20, 5000, 1e8:
        gene_counts[f"on after the start {mean}"] = draw_counts(mean * is_treated * (time > 0))
    for mean in 20, 5000, 1e8:
        gene_counts[f"both on {mean}"] = draw_counts(mean * (time > 0))
    gene_counts["huge"] = draw_counts(1e8)
    gene_counts["huge and doubled twice"] = draw_counts(1e8 * 4.0**is_treated)
    gene_counts["only a spike"] = is_spike * 50_000
    for mean in 3, 100, 1e4:
        for fold_change in 4, 10, 1e3:
            gene_counts[f"spike {mean} x {fold_change}"] = draw_counts(mean * fold_change**is_spike)

    extra_counts = xr.DataArray(
        list(gene_counts.values()), {"gene": list(gene_counts)}, ("gene", "sample")
    )
    extra_counts = extra_counts.assign_coords(small_study["sample"].coords)
    study = xr.concat([counts, extra_counts], "gene").to_dataset(name="counts")
    return compute_gene_table(study)


def test_genes_without_usable_counts_are_reported_with_status(edge_case_table):
    untested_rows = edge_case_table.loc[["zero", "only a spike"]]
    assert untested_rows["status"].tolist() == ["all_zero", "outlier_only"]
    assert untested_rows[["log10_bf", "qvalue", "max_log2fc"]].isna().all(axis=None)
    assert not untested_rows["significant"].any()
    assert abs(edge_case_table.loc["one read", "log10_bf"]) < 0.5


def test_on_off_genes_are_significant_with_correct_sign(edge_case_table):
    assert edge_case_table.loc[["on", "off"], "significant"].all()
    assert edge_case_table.loc["on", "max_log2fc"] > 5
    assert edge_case_table.loc["off", "max_log2fc"] < -5


def test_induction_from_zero_is_detected_only_if_condition_specific(edge_case_table):
    log10_bf = edge_case_table["log10_bf"]
    assert (log10_bf[log10_bf.index.str.startswith("on ")] > 2).all()
    assert (log10_bf[log10_bf.index.str.startswith("both on")] < 1).all()


def test_counts_of_1e8_are_fitted_accurately(edge_case_table):
    assert edge_case_table.loc["huge", "log10_bf"] < 0
    fourfold_row = edge_case_table.loc["huge and doubled twice"]
    assert fourfold_row["significant"]
    assert fourfold_row["status"] == "ok"
    assert fourfold_row["max_log2fc"] == pytest.approx(2, abs=0.4)


def test_single_outlier_does_not_produce_a_hit(edge_case_table):
    spike_rows = edge_case_table[edge_case_table.index.str.startswith("spike")]
    assert (spike_rows["log10_bf"] < 1).all()
    assert edge_case_table.loc["spike 100 x 1000.0", "outlier"] == "treated_t4_r2"


@pytest.mark.parametrize(("fold_change", "is_significant"), [(1, False), (8, True)])
def test_single_gene_study_recovers_fold_change(small_tables, fold_change, is_significant):
    _, sheet = small_tables
    mean_counts = np.where(sheet["condition"] == "treated", 80 * fold_change, 80)
    counts = np.random.default_rng(0).poisson(mean_counts)
    study = tsde.read(pd.DataFrame([counts], ["only"], sheet["sample"]), sheet)
    (row,) = tsde.results(tsde.dynb(study, normalize="none")).itertuples()
    assert (row.status, row.significant) == ("ok", is_significant)
    assert row.max_log2fc == pytest.approx(np.log2(fold_change), abs=0.4)


def test_results_are_invariant_to_gene_order_chunk_size_and_workers():
    study = tsde.simulate(genes=5000, times=(0, 1, 2), seed=3)
    shuffled_study = study.isel(gene=np.random.default_rng(0).permutation(5000))
    serial_fit = tsde.dynb(study, draws=20, workers=1)
    parallel_fit = tsde.dynb(shuffled_study, draws=20, workers=2, chunk_size=333)
    assert_frame_equal(tsde.results(serial_fit), tsde.results(parallel_fit), check_exact=True)
    xr.testing.assert_equal(
        serial_fit["posterior"].to_dataset().sortby("gene"),
        parallel_fit["posterior"].to_dataset().sortby("gene"),
    )


def test_seed_changes_only_the_draws(small_study):
    fits = [tsde.dynb(small_study, **options) for options in ({}, {"seed": 1}, {"draws": 0})]
    expected_table, *tables = (
        tsde.results(result).drop(columns=["rhat", "ess", "status"]) for result in fits
    )
    for table in tables:
        assert_frame_equal(expected_table, table, check_exact=True)
    assert (fits[0]["posterior/log2_mean"] != fits[1]["posterior/log2_mean"]).mean() > 0.9


def test_swapping_the_reference_only_negates_fold_changes(small_study):
    table = compute_gene_table(small_study, draws=0, reference="control")
    swapped_table = compute_gene_table(small_study, draws=0, reference="treated")
    assert (table["log10_bf"] - swapped_table["log10_bf"]).abs().max() < 0.05
    assert (table["max_log2fc"] + swapped_table["max_log2fc"]).abs().max() < 0.05


def test_shared_baseline_representations_give_equal_results(small_tables):
    counts, sheet = small_tables
    is_baseline = sheet["time"] == 0
    control_ids = sheet["sample"][is_baseline & (sheet["condition"] == "control")]
    treated_ids = sheet["sample"][is_baseline & (sheet["condition"] == "treated")]
    counts[list(treated_ids)] = counts[list(control_ids)].to_numpy()
    baseline_label_sheet = sheet.drop(treated_ids.index).assign(
        condition=sheet["condition"].mask(is_baseline, "baseline")
    )
    repeated_id_sheet = sheet.replace(dict(zip(treated_ids, control_ids, strict=True)))
    expected_table, *tables = (
        tsde.results(tsde.dynb(tsde.read(counts, sample_sheet), draws=0))
        for sample_sheet in (sheet, baseline_label_sheet, repeated_id_sheet)
    )
    for table in tables:
        assert_frame_equal(expected_table, table)
    assert (expected_table["max_log2fc_time"].dropna() > 0).all()


def test_max_log2fc_condition_identifies_the_differing_condition_of_three():
    study = tsde.simulate(genes=500, replicates=4, differing=0, seed=4)
    is_third = (study["condition"] == "treated") & study["replicate"].isin(["3", "4"])
    study = study.assign_coords(condition=study["condition"].where(~is_third, "third"))
    study["counts"][:20] = study["counts"][:20] * (1 + 7 * is_third)
    hits = tsde.results(tsde.dynb(study, draws=0)).query("significant")
    assert 17 <= len(hits) <= 21
    assert (hits["max_log2fc_condition"] == "third").sum() >= 17


def test_unconverged_chains_are_flagged(small_study, monkeypatch):
    monkeypatch.setattr(sampler, "MIN_ESS", 10_000)
    table = tsde.results(tsde.dynb(small_study.isel(gene=slice(20)), draws=20))
    assert set(table["status"]) == {"not_converged"}


def test_nan_in_one_lane_leaves_remaining_bayes_factors_unchanged(small_study, monkeypatch):
    compute_hyperposterior = EvidenceIntegrator.compute_coarse_hyperposterior

    def corrupt_first_lane(self, gene_blocks):
        view_as_ndarray(gene_blocks.data)[0, LOG_OFFSET_ROW, :, 0] = np.nan
        return compute_hyperposterior(self, gene_blocks)

    expected_table = compute_gene_table(small_study, draws=10)
    monkeypatch.setattr(EvidenceIntegrator, "compute_coarse_hyperposterior", corrupt_first_lane)
    table = compute_gene_table(small_study, draws=10)
    has_failed = table["status"] == "failed"
    assert has_failed.sum() == 1
    unaffected_ids = table.index[~has_failed]
    assert table["log10_bf"][unaffected_ids].equals(expected_table["log10_bf"][unaffected_ids])


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf])
@pytest.mark.parametrize("time_scaling", [False, True])
def test_nonfinite_gene_is_excluded_from_prior_and_marked_failed(
    small_study, tmp_path, monkeypatch, invalid_value, time_scaling
):
    options = {"draws": 10, "time_scaling": time_scaling}
    expected_table = compute_gene_table(small_study, **options)
    corrupted_id = expected_table["mean_count"].idxmax()
    corrupted_max_count = small_study["counts"].sel(gene=corrupted_id).to_numpy().max()

    def build_corrupted_blocks(counts, exposure):
        gene_blocks = build_gene_blocks(counts, exposure)
        data = unpack_blocks(gene_blocks.data).copy()
        data[..., counts.max(axis=1) == corrupted_max_count] = invalid_value
        return replace(gene_blocks, data=pack_blocks(data))

    monkeypatch.setattr(fit, "build_gene_blocks", build_corrupted_blocks)
    table = compute_gene_table(small_study, out=tmp_path, **options)
    assert list(table.index[table["status"] == "failed"]) == [corrupted_id]
    assert np.isnan(table.loc[corrupted_id, "qvalue"])
    assert tsde.attach(tmp_path).status().failed_genes == 1
    # The remaining Bayes factors change slightly, because the prior has one training gene fewer.
    log10_bf_change = (table["log10_bf"] - expected_table["log10_bf"]).abs()
    assert log10_bf_change.count() == expected_table["log10_bf"].count() - 1
    assert log10_bf_change.median() < 0.05
