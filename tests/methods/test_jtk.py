"""Test JTK's accuracy and supported designs through the public API."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.stats import false_discovery_control

import tsde
from tests.reference import jtk as reference
from tests.support.metrics import IUCHI_REPLICATED_DATASETS, count_true_and_false_calls
from tsde import InputError, StoreError
from tsde.io.study import extract_input_tables


@pytest.fixture(scope="module")
def jtk_study():
    return tsde.simulate(model="jtk", genes=400, times=range(10), differing=0.3, seed=4)


def fit_and_get_table(study, **options):
    fit = tsde.jtk(study, **{"normalize": "none"} | options)
    return tsde.results(fit).set_index("gene").sort_index()


def test_power_and_fdr_on_the_papers_simulated_data(read_public_study):
    call_counts = np.zeros(2, int)
    for name in IUCHI_REPLICATED_DATASETS:
        study = read_public_study(name)
        truth = pd.read_csv(study.attrs["directory"] / "truth.tsv", sep="\t", index_col="gene")
        call_counts += count_true_and_false_calls(
            fit_and_get_table(study)["qvalue"], truth["differs"] > 0
        )
    true_count, false_count = call_counts
    assert true_count >= 420
    assert false_count <= 0.05 * call_counts.sum()


def test_power_and_fdr_on_newly_simulated_data():
    study = tsde.simulate(model="jtk", genes=2000, differing=0.5, seed=9)
    true_count, false_count = count_true_and_false_calls(
        fit_and_get_table(study)["qvalue"], study["differs"].to_series()
    )
    assert true_count > 800
    assert false_count < 0.02 * true_count


def test_table_columns_match_their_definitions(jtk_study):
    fit = tsde.jtk(jtk_study)
    table = tsde.results(fit, fdr=0.2)
    columns = ["gene", "tau", "p_tau", "pvalue", "qvalue", "significant", "status"]
    assert list(table)[:7] == columns
    assert table["pvalue"].is_monotonic_increasing
    assert table["qvalue"].to_numpy() == pytest.approx(false_discovery_control(table["pvalue"]))
    assert table["significant"].tolist() == (table["qvalue"] <= 0.2).tolist()
    means = (
        (jtk_study["counts"] / fit["size_factor"].to_numpy()).groupby(["condition", "time"]).mean()
    )
    for row in table.iloc[::40].itertuples():
        assert row.tau == pytest.approx(
            reference.compute_tau(*means.sel(gene=row.gene).to_numpy()), abs=1e-12
        )


def test_results_are_invariant_to_order_chunk_size_workers_and_scale(jtk_study):
    expected_table = fit_and_get_table(jtk_study)
    reordered_study = jtk_study.isel(
        gene=slice(None, None, -1), sample=np.random.default_rng(0).permutation(60)
    )
    assert_frame_equal(
        fit_and_get_table(reordered_study, chunk_size=37, workers=2),
        expected_table,
        check_exact=True,
    )
    scaled_counts = jtk_study["counts"] * np.where(jtk_study["condition"] == "treated", 0.013, 1)
    scaled_table = fit_and_get_table(jtk_study.assign(counts=scaled_counts))
    assert_frame_equal(
        scaled_table.drop(columns="mean_count"), expected_table.drop(columns="mean_count")
    )


def test_changing_the_seed_changes_at_most_two_calls(jtk_study):
    expected_table = fit_and_get_table(jtk_study)
    reseeded_table = fit_and_get_table(jtk_study, seed=1)
    assert not expected_table["pvalue"].equals(reseeded_table["pvalue"])
    assert (expected_table["significant"] != reseeded_table["significant"]).sum() <= 2


def test_size_factors_remove_a_depth_trend_over_time():
    study = tsde.simulate(genes=3000, differing=0, times=range(8), seed=2)
    trend = 2 ** ((study["time"] / 7 - 0.5) * np.where(study["condition"] == "treated", 4, -4))
    thinned_counts = np.random.default_rng(0).binomial(study["counts"], trend / trend.max())
    study["counts"] = study["counts"].copy(data=thinned_counts)
    assert fit_and_get_table(study)["significant"].sum() > 300
    assert fit_and_get_table(study, normalize="ratios")["significant"].sum() <= 2


def test_missing_values_are_equivalent_to_omitted_samples(jtk_study):
    missing_mask = jtk_study["sample"].isin(["control_t2_r1", "treated_t5_r3"]) | (
        (jtk_study["time"] == 7) & (jtk_study["condition"] == "treated")
    )
    incomplete_table = fit_and_get_table(
        jtk_study.assign(counts=jtk_study["counts"].where(~missing_mask))
    )
    subset_table = fit_and_get_table(jtk_study.isel(sample=~missing_mask))
    assert (incomplete_table["times"] == 9).all()
    assert_frame_equal(
        incomplete_table[["tau", "p_tau", "pvalue"]], subset_table[["tau", "p_tau", "pvalue"]]
    )


def test_calls_and_size_factors_are_robust_to_random_missing_values(jtk_study):
    observed_mask = np.random.default_rng(0).random(jtk_study["counts"].shape) > 0.1
    incomplete_study = jtk_study.assign(counts=jtk_study["counts"].where(observed_mask))
    truth = jtk_study["differs"].to_series()
    complete_true_count, _ = count_true_and_false_calls(
        fit_and_get_table(jtk_study)["qvalue"], truth
    )
    true_count, false_count = count_true_and_false_calls(
        fit_and_get_table(incomplete_study)["qvalue"], truth
    )
    assert true_count > 0.7 * complete_true_count > 30
    assert false_count <= 2
    size_factors = [
        tsde.jtk(study)["size_factor"].to_numpy() for study in (jtk_study, incomplete_study)
    ]
    assert size_factors[1] == pytest.approx(size_factors[0], rel=0.08)


def test_status_and_p_value_of_zero_constant_and_missing_genes(jtk_study):
    counts = jtk_study["counts"].astype(float)
    counts[0], counts[1], counts[2] = 0, 7, np.nan
    counts[3, jtk_study["time"] > 0] = np.nan
    counts[4, jtk_study["condition"] == "treated"] = 0
    table = fit_and_get_table(jtk_study.assign(counts=counts), normalize="ratios")[:5]
    assert table["status"].tolist() == ["all_zero", "ok", "too_few_times", "too_few_times", "ok"]
    assert table["pvalue"].tolist() == pytest.approx([np.nan, 1, np.nan, np.nan, 1], nan_ok=True)
    assert not table["significant"].any()


def test_unmatched_times_are_logged_and_excluded(jtk_study, caplog):
    caplog.set_level("INFO", "tsde")
    ragged_study = jtk_study.isel(
        sample=(jtk_study["time"] < 8) | (jtk_study["condition"] == "control")
    )
    columns = ["tau", "p_tau", "pvalue"]
    assert_frame_equal(
        fit_and_get_table(ragged_study)[columns],
        fit_and_get_table(jtk_study.isel(sample=jtk_study["time"] < 8))[columns],
    )
    assert "at 8 times; only one of them has 8, 9" in caplog.text


def test_disjoint_times_raise_input_error(jtk_study):
    shifted_study = jtk_study.assign_coords(
        time=jtk_study["time"] + 0.5 * (jtk_study["condition"] == "treated")
    )
    with pytest.raises(InputError, match=r"0 time.* in common.*--stages"):
        tsde.jtk(shifted_study)


@pytest.mark.parametrize("unreplicated_conditions", [["control", "treated"], ["treated"]])
def test_p_value_equals_p_tau_without_replicates(jtk_study, unreplicated_conditions):
    table = fit_and_get_table(
        jtk_study.isel(
            sample=(jtk_study["replicate"] == "1")
            | ~jtk_study["condition"].isin(unreplicated_conditions)
        )
    )
    assert (table["pvalue"] == table["p_tau"]).all()


def test_separately_labeled_baseline_is_shared_by_both_conditions(jtk_study):
    baseline_mask = jtk_study["time"] == 0
    study = jtk_study.assign_coords(
        condition=jtk_study["condition"].where(~baseline_mask, "before")
    )
    table = fit_and_get_table(
        study.isel(sample=~baseline_mask | (jtk_study["condition"] == "control"))
    )
    assert (table["times"] == 10).all()
    assert set(table["condition"]) == {"treated"}


def test_multiple_conditions_are_compared_with_the_reference(jtk_study):
    counts, sheet = extract_input_tables(jtk_study)
    third_sheet = sheet[sheet["condition"] == "control"].assign(condition="mirrored")
    third_sheet["time"] = 9 - third_sheet["time"]
    noisy_counts = np.random.default_rng(0).poisson(counts[third_sheet["sample"]])
    third_sheet["sample"] += "m"
    counts = counts.join(pd.DataFrame(noisy_counts, columns=third_sheet["sample"]))
    study = tsde.read(counts, pd.concat([sheet, third_sheet]))
    table = fit_and_get_table(study)
    pair_table = fit_and_get_table(jtk_study)
    for name in "tau", "p_tau", "pvalue":
        assert table[f"{name}_treated"].tolist() == pair_table[name].tolist()
    sorted_p_values = np.sort(table[["pvalue_treated", "pvalue_mirrored"]])
    assert table["pvalue"].to_numpy() == pytest.approx(
        np.minimum(2 * sorted_p_values[:, 0], sorted_p_values[:, 1])
    )
    mirrored_hits = table[table["significant"] & ~jtk_study["differs"].to_series()]
    assert len(mirrored_hits) > 100
    assert (mirrored_hits["condition"] == "mirrored").all()
    assert (mirrored_hits["qvalue_mirrored"] <= 0.05).mean() > 0.9
    assert (mirrored_hits["qvalue_treated"] <= 0.05).sum() <= 3


@pytest.mark.parametrize(
    ("time_count", "replicate_count", "warning"),
    [
        (3, 1, "for any gene to be significant"),
        (6, 1, "12 or more reversals"),
        (2, 2, "for any gene"),
    ],
)
def test_too_few_times_warning_is_logged_before_fitting(
    time_count, replicate_count, warning, caplog
):
    study = tsde.simulate(
        model="jtk", genes=400, times=range(time_count), replicates=replicate_count
    )
    log_snapshots = []
    tsde.jtk(study, progress=lambda *_: log_snapshots.append(caplog.text))
    assert warning in log_snapshots[0]


def test_long_series_logs_no_too_few_times_warning(jtk_study, caplog):
    tsde.jtk(jtk_study)
    assert "Too few times" not in caplog.text


def test_batch_confounded_with_condition_does_not_change_results(jtk_study):
    assert_frame_equal(
        fit_and_get_table(jtk_study.assign_coords(batch=jtk_study["condition"])),
        fit_and_get_table(jtk_study),
    )


def test_both_methods_share_a_store(small_study, tmp_path):
    jtk_table = tsde.results(tsde.jtk(small_study, out=tmp_path))
    assert_frame_equal(tsde.results(tmp_path), jtk_table)
    dynb_table = tsde.results(tsde.dynb(tmp_path, draws=0))
    assert_frame_equal(tsde.results(tmp_path), dynb_table)
    assert_frame_equal(tsde.results(tmp_path, analysis="jtk"), jtk_table)
    with pytest.raises(StoreError, match="seed 0, not 1"):
        tsde.jtk(tmp_path, seed=1)


@pytest.mark.parametrize("variable", ["tau", "p_tau", "pvalue", "times"])
def test_missing_chunk_raises_store_error(jtk_study, tmp_path, variable):
    tsde.jtk(jtk_study, out=tmp_path, chunk_size=100)
    (tmp_path / "study.zarr/jtk" / variable / "c/0/2").unlink()
    with pytest.raises(StoreError, match="damaged"):
        tsde.results(tmp_path)


def test_simulator_follows_the_papers_equations():
    study = tsde.simulate(model="jtk", genes=4000, differing=0.5, noise=0.2, seed=1)
    assert study["differs"].sum() == 2000
    assert (study["kind"] != study["family"]).all()
    mean = 2 ** study["true_log2_mean"]
    log_function_means = mean.isel(
        gene=study["family"] == "log", sample=study["condition"] == "control"
    )
    level = log_function_means.isel(sample=0).to_numpy()
    amplitude = (log_function_means.isel(sample=-1).to_numpy() - level) / np.log(16)
    for parameter in level, amplitude:
        assert parameter.min() == pytest.approx(30, rel=0.01)
        assert (parameter > 60).mean() == pytest.approx(2**-1.5, abs=0.05)
    squared_residuals = ((study["counts"] - mean) ** 2 / (mean + 0.2 * mean**2)).where(mean > 0)
    assert float(squared_residuals.mean()) == pytest.approx(1, abs=0.02)


def simulate_constant_genes_with_depth_trend(means, fold_change):
    study = tsde.simulate(genes=len(means), times=range(12))[["counts"]]
    depth = fold_change ** (
        (study["time"] / 11 - 0.5) * np.where(study["condition"] == "treated", 1, -1)
    )
    study["counts"][:] = np.random.default_rng(0).poisson(np.outer(means, depth))
    return study


@pytest.mark.parametrize("pseudocount", [0, 1])
@pytest.mark.parametrize("means", [[500] * 30 + [0.6] * 2000, [500] * 500 + [0.05] * 1500])
def test_depth_trend_causes_no_calls_with_sparse_counts_or_pseudocounts(means, pseudocount):
    study = simulate_constant_genes_with_depth_trend(means, 3)
    table = fit_and_get_table(study + pseudocount, normalize="ratios")
    assert table["significant"].sum() <= 1


def test_condition_without_common_times_is_skipped_without_affecting_results(jtk_study, caplog):
    counts, sheet = extract_input_tables(jtk_study)
    third_sheet = sheet[:6].assign(
        condition="between", time=sheet["time"] + 0.5, sample=list("abcdef")
    )
    counts[list("abcdef")] = counts.iloc[:, 1:7] + 1
    table = fit_and_get_table(tsde.read(counts, pd.concat([sheet, third_sheet])))
    assert "in common: 'between'" in caplog.text
    assert table["pvalue"].equals(fit_and_get_table(jtk_study)["pvalue"])
