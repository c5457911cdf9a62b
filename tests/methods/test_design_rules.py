"""Reference selection, shared baselines, knot selection and invariance to the sample order."""

import logging

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import tsde
from tests.support.column_studies import (
    build_sheet,
    count_calls,
    fit_dynb_table,
    plan_design,
    simulate_counts,
)
from tsde import InputError, StoreError
from tsde.stats.design import infer_design
from tsde.stats.dynb.model.knots import MAX_KNOTS, select_knots
from tsde.stats.reference import select_reference


@pytest.mark.parametrize(
    "names",
    [
        "uninfected infected",
        "siCtrl siBRD4",
        "sictrl sibrd4",
        "shScr shMYC",
        "sham injured",
        "WT_liver KO_liver",
        "WTliver KOliver",
        "PBS LPS",
        "Veh Drug",
        "NC HFD",
        "healthy disease",
        "BmWt BmKo CrKo CrWt",
        "WT_mock WT_drug KO_mock KO_drug",
        "WT_PBS WT_LPS",
        "wild-type mutant",
        "WildType Mutant",
        "non-treated Treated",
        "no_drug drug",
        "control WT1_KO",
        "untreated ConA",
        "Tet- Tet+",
        "p53+/+ p53+/- p53-/-",
        "0uM 0.5uM",
        "WT LPS_WT KO HFD_KO",
        "healthy COVID_untreated",
        "mock WT dNS1",
        "control mock treated",
        "EtOH Dex",
        "H2O ABA",
        "vector MYC",
        "Untx Tx",
        "Th0 Th17",
        "Mouse Rat",
    ],
)
def test_first_name_is_selected_as_the_reference(names):
    assert select_reference(sorted(names.split())) == names.split()[0]


def test_fold_change_direction_is_logged(caplog):
    sheet = build_sheet(("LPS", "PBS"), replicate=(1, 2))
    counts = simulate_counts(sheet, is_affected=sheet["condition"] == "LPS")
    with caplog.at_level(logging.INFO, "tsde"):
        table = fit_dynb_table(tsde.read(counts, sheet))
    assert "log2FC is LPS over PBS" in caplog.text
    assert table["max_log2fc"].head(60).median() == pytest.approx(2, abs=0.3)


def test_pair_added_on_a_rerun_is_rejected(small_study, tmp_path):
    tsde.dynb(small_study, out=tmp_path, draws=0)
    with pytest.raises(StoreError, match="treated_vs_control"):
        tsde.dynb(tmp_path, draws=0, pairs="treated:control")


def test_pair_without_common_times_is_rejected():
    sheet = build_sheet(("control", "early", "late"), replicate=(1, 2))
    sheet = sheet[sheet["condition"] != np.where(sheet["time"] < 12, "late", "early")]
    with pytest.raises(InputError, match="'late' and of 'early' do not overlap"):
        plan_design(tsde.read(simulate_counts(sheet), sheet), pairs="late:early")


@pytest.fixture(scope="module")
def missing_baseline_study():
    """A study with constant offsets, whose treated condition has no samples at time 0."""
    sheet = build_sheet(replicate=(1, 2, 3)).query("time > 0 or condition == 'control'")
    return tsde.read(simulate_counts(sheet, is_affected=sheet["condition"] == "treated"), sheet)


def test_missing_baseline_is_not_shared_by_default(missing_baseline_study, caplog):
    with caplog.at_level(logging.INFO, "tsde"):
        labels = tsde.hits(tsde.dynb(missing_baseline_study))["label"]
    assert "--shared-baseline" in caplog.text
    assert len(labels) >= 55
    assert (labels == "sustained").sum() <= 3
    assert tsde.results(tsde.jtk(missing_baseline_study))["times"].max() == 3


def test_shared_baseline_option_equals_a_baseline_label(missing_baseline_study):
    labels = missing_baseline_study["condition"].where(missing_baseline_study["time"] > 0, "start")
    expected = fit_dynb_table(missing_baseline_study.assign_coords(condition=labels))
    assert_frame_equal(fit_dynb_table(missing_baseline_study, shared_baseline=True), expected)
    assert tsde.results(tsde.jtk(missing_baseline_study, shared_baseline=True))["times"].max() == 4
    with pytest.raises(InputError, match="opposites"):
        tsde.dynb(missing_baseline_study, shared_baseline=True, own_baseline=True)


def test_duplicate_counts_are_a_shared_baseline_only_at_the_first_times():
    sheet = build_sheet(replicate=(1, 2))
    counts = simulate_counts(sheet)
    counts[["S08", "S09"]] = counts[["S00", "S01"]]
    assert plan_design(tsde.read(counts, sheet)).design.shared_baseline_mask.sum() == 2
    with pytest.raises(InputError, match=r"row 13: .*'S12' has exactly the counts of 'S04'"):
        tsde.read(counts.assign(S12=counts["S04"]), sheet)
    with pytest.raises(InputError, match="'S05' has exactly the counts of 'S04'"):
        tsde.read(counts.assign(S05=counts["S04"]), sheet)
    counts[["S10", "S11"]] = counts[["S02", "S03"]]
    assert plan_design(tsde.read(counts, sheet)).design.shared_baseline_mask.sum() == 4


@pytest.mark.parametrize("analyze", [tsde.dynb, tsde.jtk])
@pytest.mark.parametrize("layout", ["subjects", "no labels", "repeated baseline", "screen"])
def test_results_are_invariant_to_row_order(analyze, layout):
    tissues = {"tissue": ("liver", "lung")} if layout == "screen" else {}
    sheet = build_sheet(("control", "treated", "third"), **tissues, donor=("a", "b", "c"))
    counts = simulate_counts(sheet, [(sheet["donor"], 0.3)]).head(100)
    counts.iloc[70, 0] *= 200
    if layout == "no labels":
        sheet = sheet.drop(columns="donor")
    if layout == "repeated baseline":
        baseline_names = "S0" + (sheet.index % 3).astype(str)
        sheet["sample"] = sheet["sample"].mask(sheet["time"] == 0, baseline_names)
    options = {"draws": 10} if analyze is tsde.dynb else {}
    expected, shuffled = (
        tsde.results(analyze(tsde.read(counts, rows), **options))
        for rows in (sheet, sheet.sample(frac=1, random_state=1).iloc[::-1])
    )
    assert_frame_equal(shuffled, expected, check_exact=True)


def test_rerun_with_shuffled_rows_resumes_the_stored_analysis(tmp_path):
    sheet = build_sheet(replicate=(1, 2, 3))
    counts = simulate_counts(sheet).head(100)
    expected = fit_dynb_table(tsde.read(counts, sheet), out=tmp_path)
    (tmp_path / "study.zarr/dynb/status/c/0").unlink()
    table = fit_dynb_table(tsde.read(counts, sheet.sample(frac=1, random_state=0)), out=tmp_path)
    assert_frame_equal(table, expected, check_exact=True)


def test_times_that_all_subjects_share_are_knots():
    rng = np.random.default_rng(0)
    sheet = build_sheet(times=(0, 7, 14, 28, 100, 101, 102, 103), number=range(6))
    sheet["time"] = sheet["time"].mask(sheet["time"] > 28, rng.integers(35, 365, len(sheet)))
    sheet["subject"] = sheet["condition"] + sheet.pop("number").astype(str)
    is_affected = (sheet["condition"] == "treated") & (sheet["time"] == 14)
    table = fit_dynb_table(tsde.read(simulate_counts(sheet, is_affected=is_affected), sheet))
    assert count_calls(table)[0] >= 55
    assert (table["max_log2fc_time"].head(60) == 14).mean() > 0.9


@given(st.lists(st.integers(0, 300), min_size=4, max_size=200), st.integers(0, 40))
def test_knots_are_sampled_times_that_span_the_study(scattered_times, shared_count):
    time = np.r_[0, 0, 300, 300, scattered_times, np.repeat(np.arange(shared_count) * 7, 6)]
    design = infer_design(np.resize(np.array(["a", "b"], object), len(time)), time)
    knots = select_knots(design)
    assert len(knots) <= MAX_KNOTS
    assert (knots[0], knots[-1]) == (0, 300)
    assert np.isin(knots, time).all()
    assert (np.diff(knots) > 0).all()


@pytest.mark.parametrize("analyze", [tsde.dynb, tsde.jtk])
def test_too_few_genes_require_explicit_normalization(analyze, tmp_path):
    sheet = build_sheet(replicate=(1, 2))
    counts = simulate_counts(sheet).tail(9)
    with pytest.raises(InputError, match=r"fewer than 10 genes.*--size-factors.*--normalize none"):
        analyze(tsde.read(counts, sheet), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    factors = pd.Series(1.0, sheet["sample"])
    assert_frame_equal(
        tsde.results(analyze(tsde.read(counts, sheet, size_factors=factors))),
        tsde.results(analyze(tsde.read(counts, sheet), normalize="none")),
    )
