"""Time scaling through the public API, against simulated time differences."""

import numpy as np
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal

import tsde
from tests.support.metrics import (
    TH17_MARKERS,
    build_screen,
    compute_average_precision,
    compute_sigmoid_rise,
    count_true_and_false_calls,
    select_dynamic_genes,
    simulate_delayed_rise,
)
from tsde import InputError, StoreError

SCALING_OPTIONS = {"time_scaling": True, "anchor_replicate": 2, "draws": 0}
HOURS = 0, 12, 24, 48, 72


def get_gene_table(fit):
    return tsde.results(fit).set_index("gene")


def get_replicate_time_differences(fit, replicate):
    return tsde.time_differences(fit).query(f"replicate == '{replicate}'").set_index("gene")


def simulate_null_study(replicate_count, slow_series, *, times=HOURS, gene_count=600):
    """Return null genes with one Gaussian peak each. `slow_series` run at 2/3 of the speed."""
    study = tsde.simulate(genes=gene_count, times=times, replicates=replicate_count)[["counts"]]
    is_slow = (study["condition"] + study["replicate"]).isin(slow_series)
    scaled_time = (study["time"] * np.where(is_slow, 2 / 3, 1)).to_numpy() / max(times)
    rng = np.random.default_rng(0)
    peak_time = rng.uniform(0.2, 0.9, (gene_count, 1))
    amplitude = rng.normal(0, 1.5, (gene_count, 1))
    mean = 300 * np.exp(amplitude * np.exp(-(((scaled_time - peak_time) / 0.3) ** 2)))
    study["counts"][:] = rng.poisson(mean * rng.gamma(50, 1 / 50, mean.shape))
    return study


@pytest.fixture(scope="module")
def delayed_study():
    """A study in which replicate 1 is delayed by 24 h."""
    return tsde.simulate(genes=3000, times=HOURS, delay=24, differing=0.2, seed=11)


@pytest.fixture(scope="module")
def delayed_fit(delayed_study):
    return tsde.dynb(delayed_study, **SCALING_OPTIONS)


@pytest.mark.parametrize("options", [{}, {"method": "published", "iterations": 20_000}])
def test_delay_of_paper_simulation_is_recovered_within_one_step(options):
    fit = tsde.dynb(simulate_delayed_rise(flat_count=108), **SCALING_OPTIONS, **options)
    for replicate, expected, tolerance in (1, -24, 4), (3, 0, 6):
        table = get_replicate_time_differences(fit, replicate)
        rising_table = table.query("condition == 'treated'")[:20]
        assert rising_table["time_difference"].median() == pytest.approx(expected, abs=tolerance)
    assert get_gene_table(fit)["significant"].sort_index()[:20].all()


def test_posterior_is_at_delay_for_dynamic_genes_and_at_prior_for_flat_genes(
    delayed_study, delayed_fit
):
    table = get_replicate_time_differences(delayed_fit, 1).loc[select_dynamic_genes(delayed_study)]
    assert (table["time_difference"] + 24).abs().median() < 6
    is_covered = (table["time_difference_low"] <= -24) & (table["time_difference_high"] >= -24)
    assert is_covered.mean() > 0.9

    is_flat = (delayed_study["family"] == "flat") & ~delayed_study["differs"]
    flat_posterior = delayed_fit["step_posterior"].isel(gene=is_flat)
    step_prior = delayed_fit["step_prior"]
    total_variation = abs(flat_posterior - step_prior).sum("step") / 2
    assert float(total_variation.median("gene").max()) < 0.1
    assert float(abs(flat_posterior.mean("gene") - step_prior).max()) < 0.02
    assert (step_prior.to_numpy() == step_prior.to_numpy()[:, ::-1]).all()
    anchor_table = get_replicate_time_differences(delayed_fit, 2)
    assert (anchor_table["time_difference"].dropna() == 0).all()


def test_replicate_summary_identifies_delayed_replicate(delayed_fit):
    summary = tsde.replicate_summary(delayed_fit)
    assert summary["time_difference"].tolist() == pytest.approx([-24, 0, 0] * 2, abs=3)
    assert summary["anchor"].tolist() == [False, True, False] * 2
    assert (summary["delayed"][[0, 3]] > 0.9).all()
    assert summary.filter(like="hits_at_").sum(axis=1).tolist() == pytest.approx([1] * 6, abs=0.01)


def test_time_scaling_increases_power_if_a_replicate_is_delayed(delayed_study, delayed_fit):
    truth = delayed_study["differs"].to_series()
    unscaled_fit = tsde.dynb(delayed_study, draws=0, factors=0, library_weights="none")
    unscaled_table = get_gene_table(unscaled_fit)
    scaled_table = get_gene_table(delayed_fit)
    unscaled_true_count, _ = count_true_and_false_calls(unscaled_table["qvalue"], truth)
    true_count, false_count = count_true_and_false_calls(scaled_table["qvalue"], truth)
    assert true_count > 1.08 * unscaled_true_count
    assert false_count <= 0.06 * (true_count + false_count)
    unscaled_precision = compute_average_precision(unscaled_table["log10_bf"], truth)
    assert compute_average_precision(scaled_table["log10_bf"], truth) > unscaled_precision + 0.01


def test_time_scaling_keeps_power_if_no_replicate_is_delayed():
    study = tsde.simulate(genes=3000, times=HOURS, differing=0.2, seed=12)

    def count_calls(**options):
        qvalues = get_gene_table(tsde.dynb(study, **options))["qvalue"]
        return count_true_and_false_calls(qvalues, study["differs"].to_series())

    unscaled_true_count, unscaled_false_count = count_calls(draws=0)
    true_count, false_count = count_calls(**SCALING_OPTIONS)
    assert true_count > 0.97 * unscaled_true_count
    assert false_count <= unscaled_false_count + 5


def test_delay_between_conditions_is_significant():
    study = simulate_delayed_rise()
    hours = study["time"] * np.where(study["condition"] == "treated", 48 / 72, 1)
    hours = hours * np.where(study["replicate"] == "1", 60 / 72, 1)
    mean = np.tile(compute_sigmoid_rise(hours.to_numpy()), (20, 1))
    rng = np.random.default_rng(0)
    study["counts"][:20] = rng.poisson(mean * rng.gamma(30, 1 / 30, mean.shape))
    is_significant = get_gene_table(tsde.dynb(study, **SCALING_OPTIONS))["significant"].sort_index()
    assert is_significant[:20].all()
    assert is_significant[20:].sum() <= 1


def test_informative_prior_applies_delay_to_flat_genes(delayed_study):
    study = delayed_study.isel(gene=slice(512))
    fit = tsde.dynb(study, time_prior="informative", **SCALING_OPTIONS)
    time_differences = get_replicate_time_differences(fit, 1)["time_difference"]
    assert time_differences.quantile([0.05, 0.95]).between(-28, -18).all()


def test_delay_is_recovered_with_eight_replicates_and_default_anchor():
    study = tsde.simulate(genes=500, times=HOURS, replicates=8, delay=24, seed=3)
    fit = tsde.dynb(study, time_scaling=True, draws=40)
    assert fit.attrs["anchor"] != "1"
    expected = ([-24] + [0] * 7) * 2
    assert tsde.replicate_summary(fit)["time_difference"].tolist() == pytest.approx(expected, abs=4)
    dynamic_gene_ids = select_dynamic_genes(study)
    draws = fit["posterior/time_difference"].sel(series="treated 1", gene=dynamic_gene_ids)
    assert float(draws.mean(["chain", "draw"]).median()) == pytest.approx(-24, abs=4)
    assert (tsde.results(fit)["status"] == "not_converged").mean() < 0.02


def test_delayed_anchor_gives_positive_time_differences():
    study = tsde.simulate(genes=384, times=HOURS, replicates=5, delay=16, seed=3)
    summary = tsde.replicate_summary(tsde.dynb(study, **SCALING_OPTIONS | {"anchor_replicate": 1}))
    time_differences = summary["time_difference"][~summary["anchor"]]
    # The true value is 20.6 h, but no anchor sample constrains the curve after 72 h.
    assert time_differences.between(8, 25).all()


@pytest.mark.parametrize("replicate_count", [2, 3])
@pytest.mark.parametrize("slow_replicate", ["1", "2"])
def test_default_anchor_avoids_replicate_that_is_slow_in_one_condition(
    replicate_count, slow_replicate
):
    study = simulate_null_study(replicate_count, [f"treated{slow_replicate}"])
    # The slow replicate is then the only complete one.
    is_dropped = study["sample"].str.contains("control_t12") & (
        study["replicate"] != slow_replicate
    )
    fit = tsde.dynb(study.isel(sample=~is_dropped), time_scaling=True, draws=0)
    assert fit.attrs["anchor"] != slow_replicate
    assert get_gene_table(fit)["significant"].sum() <= 2


@pytest.mark.parametrize(
    ("slow_series", "expects_warning"), [(["treated2"], True), (["control1", "treated1"], False)]
)
def test_anchor_that_is_slow_in_one_condition_logs_warning(slow_series, expects_warning, caplog):
    tsde.dynb(simulate_null_study(3, slow_series), **SCALING_OPTIONS)
    assert ("'treated' run faster than those of 'control'" in caplog.text) == expects_warning


@pytest.mark.parametrize("times", [(0, 2, 6, 24), (0, 1, 4, 24, 72)])
def test_delay_within_long_sampling_gap_keeps_its_sign(times, caplog):
    study = simulate_null_study(3, ["control1", "treated1"], times=times, gene_count=192)
    summary = tsde.replicate_summary(tsde.dynb(study, **SCALING_OPTIONS))
    relative_differences = summary["time_difference"] / max(times)
    # The tolerance is half the delay.
    assert relative_differences.tolist() == pytest.approx([-1 / 3, 0, 0] * 2, abs=1 / 6)
    assert "longest gap" in caplog.text


def test_delayed_count_on_steep_rise_is_not_an_outlier():
    study = simulate_delayed_rise(lambda hours: 5 + 2000 / (1 + np.exp((40 - hours) / 2)))
    assert get_gene_table(tsde.dynb(study, draws=0))["outlier"].count() > 10
    assert get_gene_table(tsde.dynb(study, **SCALING_OPTIONS))["outlier"].count() == 0


@pytest.mark.parametrize("method_options", [{}, {"method": "published", "iterations": 400}])
def test_results_are_independent_of_gene_order_chunks_and_workers(
    small_study, tmp_path, method_options
):
    options = method_options | SCALING_OPTIONS | {"draws": 20}
    study = small_study.isel(gene=slice(150))  # three chunks of up to 70 genes
    expected_fit = tsde.dynb(study, out=tmp_path, **options)
    reversed_study = study.isel(gene=slice(None, None, -1))
    reversed_fit = tsde.dynb(reversed_study, chunk_size=70, workers=2, **options)
    assert_frame_equal(tsde.results(reversed_fit), tsde.results(expected_fit), check_exact=True)
    assert_frame_equal(tsde.time_differences(reversed_fit), tsde.time_differences(tmp_path))

    stored_tree = xr.open_datatree(tmp_path / "study.zarr", engine="zarr")
    stored_draws = stored_tree["dynb/posterior/time_difference"]
    assert stored_draws.dims == ("chain", "draw", "series", "gene")
    reordered_draws = reversed_fit["posterior/time_difference"].to_numpy()[..., ::-1]
    assert stored_draws.equals(stored_draws.copy(data=reordered_draws))

    unscaled_options = options | {"time_scaling": False, "anchor_replicate": None}
    with pytest.raises(StoreError, match="time_scaling symmetric, not unset"):
        tsde.dynb(study, out=tmp_path, **unscaled_options)


def test_time_differences_are_estimated_per_tissue():
    studies = {
        tissue: tsde.simulate(genes=320, times=HOURS, delay=delay)
        for tissue, delay in (("a", 0), ("b", 20))
    }
    studies["c"] = studies["a"][["counts"]].isel(sample=studies["a"]["replicate"] != "2") + 1
    fit = tsde.dynb(build_screen(studies), **SCALING_OPTIONS)
    summary = tsde.replicate_summary(fit).query("replicate == '1'")
    assert summary["tissue"].tolist() == list("aabb")
    assert summary["time_difference"].tolist() == pytest.approx([0, 0, -20, -20], abs=4)
    assert "anchor '2' is not a replicate" in fit.attrs["skipped"]["c"]


def test_missing_step_posterior_chunk_raises_store_error(small_study, tmp_path):
    tsde.dynb(small_study.isel(gene=slice(60)), out=tmp_path, chunk_size=20, **SCALING_OPTIONS)
    (tmp_path / "study.zarr/dynb/step_posterior/c/0/0/1").unlink()
    with pytest.raises(StoreError, match="damaged"):
        tsde.time_differences(tmp_path)


@pytest.mark.parametrize(
    ("modify_study", "options", "message"),
    [
        (
            lambda study: study.drop_vars("replicate"),
            {},
            "followed through time, and this study has none",
        ),
        (lambda study: study.assign_coords(replicate=study["sample"]), {}, "this study has none"),
        (lambda study: study.isel(sample=study["replicate"] == "2"), {}, "this study has none"),
        (
            lambda study: study.isel(
                sample=(study["replicate"] != "2") | (study["condition"] == "control")
            ),
            {},
            "'2' is not followed through time in 'treated'.*Choose '1', '3'",
        ),
        (
            lambda study: study,
            {"anchor_replicate": "r2"},
            "'r2' is not a replicate. Choose '1', '2', '3'",
        ),
        (
            lambda study: study.assign_coords(replicate=study["condition"] + study["replicate"]),
            {"anchor_replicate": None},
            "needs an anchor replicate in every condition",
        ),
        (lambda study: study, {"time_scaling": False}, "need --time-scaling"),
        (lambda study: study, {"time_prior": "flat"}, "got 'flat'"),
    ],
)
def test_unsupported_design_or_option_raises_before_writing(
    small_study, tmp_path, modify_study, options, message
):
    with pytest.raises(InputError, match=message):
        tsde.dynb(modify_study(small_study), out=tmp_path / "run", **SCALING_OPTIONS | options)
    assert not (tmp_path / "run").exists()


def test_subjects_nested_in_conditions_are_anchored_by_replicate_label(small_study):
    study = small_study.isel(gene=slice(64))
    nested_study = study.assign_coords(subject=study["condition"] + study["replicate"])
    summary = tsde.replicate_summary(tsde.dynb(nested_study, **SCALING_OPTIONS))
    assert summary["replicate"].tolist() == list("123123")


def test_th17_delay_and_markers_are_recovered(read_public_study):
    fit = tsde.dynb(read_public_study("th17"), **SCALING_OPTIONS)
    assert (tsde.replicate_summary(fit).query("replicate == '1'")["time_difference"] < -4).all()
    th17_table = get_replicate_time_differences(fit, 1).query("condition == 'Th17'")
    assert th17_table.loc[TH17_MARKERS["IL17A"], "time_difference"] == pytest.approx(-24, abs=8)
    log10_bf = get_gene_table(fit)["log10_bf"]
    assert all(log10_bf[TH17_MARKERS[symbol]] > 1 for symbol in ("IL17A", "RAB13", "TIAM1"))
