"""Accuracy and behavior on each experimental design, against ground truth."""

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import tsde
from tests.support.designs import DESIGN_CASES, DesignCase, build_crossed_sheet, simulate_design
from tests.support.metrics import build_screen, count_true_and_false_calls
from tsde import InputError


def fit_and_get_table(study, **options):
    return tsde.results(tsde.dynb(study, draws=0, **options)).set_index("gene")


@pytest.mark.parametrize("name", DESIGN_CASES)
def test_fdp_and_power(name):
    case = DESIGN_CASES[name]
    simulation = simulate_design(case, 1500, seed=1, differing_fraction=0.3)
    table = fit_and_get_table(simulation.read_study(), **case.dynb_options)
    true_count, false_count = count_true_and_false_calls(table["qvalue"], simulation.truth)
    assert false_count <= 0.075 * (true_count + false_count)
    assert true_count >= 0.3 * simulation.truth.sum()


@pytest.mark.parametrize(
    "name", ["one condition", "one condition, no replicates", "times of each condition's own"]
)
def test_global_null_gives_at_most_two_calls(name):
    simulation = simulate_design(DESIGN_CASES[name], 2000, seed=2, differing_fraction=0)
    table = fit_and_get_table(simulation.read_study())
    assert (table["qvalue"] <= 0.05).sum() <= 2


def test_single_condition_fold_change_is_relative_to_first_time_and_matches_draws():
    simulation = simulate_design(DESIGN_CASES["one condition"], 200, seed=3)
    simulation.counts.iloc[0] = np.where(simulation.sheet["time"] == 0, 100, 1600)
    fit = tsde.dynb(simulation.read_study(), normalize="none")
    row = tsde.results(fit).set_index("gene").loc["gene0"]
    assert row["significant"]
    assert row["max_log2fc"] == pytest.approx(4, abs=0.4)
    curve = fit["posterior"]["log2_mean"].sel(gene="gene0").mean(["chain", "draw"]).squeeze()
    assert curve.to_numpy() == pytest.approx(np.log2([100, 1600, 1600, 1600, 1600]), abs=0.4)
    with pytest.raises(InputError, match="two"):
        tsde.jtk(simulation.read_study())
    with pytest.raises(InputError, match="two"):
        tsde.dynb(simulation.read_study(), time_scaling=True)


def test_fly_immune_and_clock_genes_are_significant(read_public_study):
    marker_ids = ["FBgn0012042", "FBgn0034407", "FBgn0010388", "FBgn0003068", "FBgn0014396"]
    assert fit_and_get_table(read_public_study("fly-immune")).loc[marker_ids, "significant"].all()


@pytest.fixture(scope="module")
def three_conditions():
    """A SimulatedStudy of the conditions control, a and b."""
    return simulate_design(DESIGN_CASES["three conditions"], 1000, seed=4, differing_fraction=0.3)


def test_pairwise_test_detects_genes_of_its_conditions(three_conditions):
    table = fit_and_get_table(three_conditions.read_study(), pairs="all")
    affected_by_pair = {"a_vs_control": ["a"], "b_vs_control": ["b"], "b_vs_a": ["a", "b"]}
    for pair, conditions in affected_by_pair.items():
        truth = three_conditions.affected_condition.isin(conditions)
        true_count, false_count = count_true_and_false_calls(table[f"qvalue_{pair}"], truth)
        assert true_count > 0.4 * truth.sum()
        assert false_count <= 0.1 * (true_count + false_count)


@pytest.mark.parametrize(("run_method", "column"), [(tsde.dynb, "log10_bf"), (tsde.jtk, "pvalue")])
def test_pairwise_test_matches_two_condition_study(three_conditions, run_method, column):
    study = three_conditions.read_study().isel(gene=slice(300))
    options = {"normalize": "none"}
    if run_method is tsde.dynb:
        options["draws"] = 0
    table = tsde.results(run_method(study, pairs=[("a", "b"), "a:control"], **options))
    pair_study = study.isel(sample=study["condition"] != "control")
    expected = tsde.results(run_method(pair_study, reference="b", **options)).set_index("gene")
    table = table.set_index("gene").loc[expected.index]
    # Not exact, because the two priors are trained on different genes.
    errors = abs(table[f"{column}_a_vs_b"] - expected[column])
    assert errors.median() < 0.02
    assert (errors < 0.5 + 0.02 * abs(expected[column])).all()
    if run_method is tsde.dynb:
        assert np.nanmedian(abs(table["max_log2fc_a_vs_b"] - expected["max_log2fc"])) < 0.01


def test_unknown_pair_error_lists_conditions(three_conditions):
    with pytest.raises(InputError, match=r"'a:c' is not a pair.*'control', 'a', 'b'"):
        tsde.dynb(three_conditions.read_study(), pairs="a:c")


@pytest.mark.parametrize("normalization", ["size_factors", "spike_ins", "offsets"])
def test_user_normalization_preserves_global_fold_change(normalization):
    case = DesignCase(lambda _: build_crossed_sheet(), normalization=normalization)
    simulation = simulate_design(case, 300, seed=6, differing_fraction=0)
    is_endogenous = simulation.counts.index.str.startswith("gene")
    is_treated = (simulation.sheet["condition"] == "treated").to_numpy()
    simulation.counts.loc[is_endogenous, is_treated] *= 4
    table = fit_and_get_table(simulation.read_study())
    assert table["max_log2fc"].median() == pytest.approx(2, abs=0.3)


def test_jtk_divides_counts_by_offsets():
    simulation = simulate_design(DESIGN_CASES["offsets"], 50, seed=7)
    noise = np.random.default_rng(0).normal(size=simulation.log_offsets.shape)
    log_offsets = simulation.log_offsets + noise
    normalized_study = tsde.read(simulation.counts / np.exp(log_offsets), simulation.sheet)
    expected = tsde.jtk(normalized_study, normalize="none")
    fit = tsde.jtk(tsde.read(simulation.counts, simulation.sheet, offsets=log_offsets))
    assert fit["tau"].to_numpy() == pytest.approx(expected["tau"].to_numpy(), nan_ok=True)


def test_chains_converge_with_hundreds_of_samples():
    study = tsde.simulate(genes=128, times=(0, 3, 6, 9), replicates=40, seed=8)
    assert (tsde.results(tsde.dynb(study))["status"] == "ok").mean() >= 0.98


def test_pair_columns_do_not_collide_with_overall_columns(three_conditions):
    study = three_conditions.read_study().isel(gene=slice(200))
    # "low" and "high" are also the suffixes of the interval columns.
    conditions = study["condition"].to_series().replace({"a": "low", "b": "high"}).to_numpy()
    study = study.assign_coords(condition=("sample", conditions))
    table = fit_and_get_table(study).dropna(subset="max_log2fc")
    assert table["max_log2fc"].between(table["max_log2fc_low"], table["max_log2fc_high"]).all()
    default_columns = set(tsde.results(tsde.jtk(study, pairs=())))
    added_columns = set(tsde.results(tsde.jtk(study, pairs="low:high"))) - default_columns
    assert added_columns == {f"{name}_low_vs_high" for name in ("tau", "p_tau", "pvalue", "qvalue")}


def test_time_scaling_accepts_pair_with_only_anchor_replicates(three_conditions):
    study = three_conditions.read_study().isel(gene=slice(40))
    study = study.isel(sample=(study["replicate"] == "1") | (study["condition"] == "b"))
    assert fit_and_get_table(study, time_scaling=True)["log10_bf_a_vs_control"].notna().any()


def test_tissue_without_shared_baseline_is_tested():
    study = simulate_design(DESIGN_CASES["a baseline under its own label"], 40, seed=9).read_study()
    screen = build_screen({"x": study, "y": study.isel(sample=study["time"] > 0)})
    table = fit_and_get_table(screen)
    assert set(table["tissue"]) == {"x", "y"}
    assert table.filter(like="_vs_").columns.empty
    table = fit_and_get_table(screen.isel(sample=screen["condition"] != "control"))
    assert set(table["tissue"]) == {"x", "y"}


def test_covariate_accepts_decimal_commas_and_rejects_unique_labels():
    simulation = simulate_design(DESIGN_CASES["a slope"], 100, seed=10)
    rin_text = simulation.sheet["rin"].astype(str)

    def fit_with_rin(rin):
        study = tsde.read(simulation.counts, simulation.sheet.assign(rin=rin))
        return fit_and_get_table(study, covariates="rin")

    assert_frame_equal(fit_with_rin(rin_text.str.replace(".", ",")), fit_with_rin(rin_text))
    with pytest.raises(InputError, match="'rin' has 30 labels"):
        fit_with_rin(simulation.sheet["sample"] + " RIN")
