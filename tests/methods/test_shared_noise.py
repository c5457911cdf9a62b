"""Hidden factors, library weights and composition, against ground truth."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import tsde
from tests.support.column_studies import build_sheet, fit_dynb_table
from tests.support.metrics import count_true_and_false_calls
from tsde.summary.opening import open_results

GENE_COUNT = 700
SHEET = build_sheet(number=(1, 2, 3)).drop(columns="number")
IS_TREATED = (SHEET["condition"] == "treated").to_numpy()
RESPONSE = IS_TREATED * np.minimum(SHEET["time"].to_numpy() / 12, 1)


def simulate_study(*, differing_count=70, up_fraction=0.5, factor=0.0, sds=0.15, sheet=SHEET):
    """Return a study and its truth. `factor` and `sds` are (sample,), in natural logs."""
    rng = np.random.default_rng(0)
    signs = np.where(rng.random((GENE_COUNT, 1)) < up_fraction, 1, -1)
    signs[differing_count:] = 0
    log_means = rng.normal(6, 1, (GENE_COUNT, 1)) + signs * RESPONSE
    log_means += rng.normal(size=(GENE_COUNT, 1)) * factor
    log_means += rng.normal(size=log_means.shape) * sds
    gene_ids = pd.Index([f"g{index:03}" for index in range(GENE_COUNT)])
    counts = pd.DataFrame(rng.poisson(np.exp(log_means)), gene_ids, sheet["sample"])
    return tsde.read(counts, sheet), pd.Series(signs[:, 0] != 0, gene_ids)


def count_calls(study, truth, **options):
    return count_true_and_false_calls(fit_dynb_table(study, **options)["qvalue"], truth)


def get_design(fit):
    return next(iter(open_results(fit).tissues.values())).design


@pytest.fixture(scope="module")
def batch_scores():
    """An unrecorded batch: two of three treated replicates, and none of the controls."""
    return 0.5 * (IS_TREATED & (np.arange(len(SHEET)) % 3 > 0))


def test_clean_data_get_no_correction():
    study, _ = simulate_study()
    fit = tsde.dynb(study, draws=0)
    assert not get_design(fit).has_shared_noise
    assert (fit["library_weight"] == 1).all()
    assert (fit["composition_shift"] == 0).all()
    uncorrected = tsde.dynb(study, draws=0, factors=0, library_weights="none", composition="none")
    assert_frame_equal(tsde.results(fit), tsde.results(uncorrected))


def test_hidden_factor_removes_false_calls_of_an_unrecorded_batch(batch_scores):
    study, truth = simulate_study(factor=batch_scores)
    assert count_calls(study, truth, factors=0, library_weights="none")[1] > 30
    true_count, false_count = count_calls(study, truth)
    assert true_count >= 63
    assert false_count <= 7


def test_estimated_factor_is_the_unrecorded_batch(batch_scores):
    factors = get_design(tsde.dynb(simulate_study(factor=batch_scores)[0], draws=0)).hidden_factors
    assert factors.shape == (len(SHEET), 1)
    centered_scores = batch_scores - pd.Series(batch_scores).groupby(SHEET["time"]).transform(
        "mean"
    )
    assert abs(np.corrcoef(factors[:, 0], centered_scores)[0, 1]) > 0.97


def test_recorded_batch_leaves_no_hidden_factor(batch_scores):
    sheet = SHEET.assign(batch=np.where(batch_scores > 0, "b", "a"))
    study, _ = simulate_study(factor=batch_scores, sheet=sheet)
    assert get_design(tsde.dynb(study, draws=0)).hidden_factors is None


def test_factor_count_can_be_set():
    fit = tsde.dynb(simulate_study()[0], draws=0, factors=3)
    assert get_design(fit).hidden_factors.shape[1] == 3


def test_response_of_most_genes_is_not_a_hidden_factor():
    study, truth = simulate_study(differing_count=450)
    true_count, false_count = count_calls(study, truth)
    assert true_count >= 430
    assert false_count <= 0.075 * true_count


@pytest.mark.parametrize(
    "is_noisy",
    [
        pytest.param(np.arange(len(SHEET)) == 17, id="one library"),
        pytest.param(IS_TREATED, id="one condition"),
        pytest.param((SHEET["time"] == 24).to_numpy(), id="one time"),
    ],
)
def test_weights_are_the_variance_ratios_of_noisy_libraries(is_noisy):
    study, _ = simulate_study(sds=np.where(is_noisy, 0.4, 0.15))
    weights = tsde.dynb(study, draws=0)["library_weight"].to_numpy()
    assert (weights[~is_noisy] == 1).all()
    np.testing.assert_allclose(weights[is_noisy], (0.15 / 0.4) ** 2, rtol=0.4)
    assert (tsde.dynb(study, draws=0, library_weights="none")["library_weight"] == 1).all()


def test_composition_is_corrected_if_many_genes_rise():
    study, truth = simulate_study(differing_count=210, up_fraction=1)
    assert count_calls(study, truth, composition="none", factors=0)[1] > 50
    true_count, false_count = count_calls(study, truth)
    assert true_count >= 200
    assert false_count <= 0.075 * true_count


def test_given_size_factors_are_not_corrected():
    size_factors = np.exp(0.3 * RESPONSE)
    study, _ = simulate_study(sheet=SHEET.assign(size_factor=size_factors))
    fitted_factors = tsde.dynb(study, draws=0)["size_factor"].to_numpy()
    np.testing.assert_allclose(fitted_factors / fitted_factors[0], size_factors)


def test_corrections_do_not_depend_on_order_or_chunk_size(batch_scores, tmp_path):
    sds = np.where(np.arange(len(SHEET)) == 5, 0.4, 0.15)
    study, _ = simulate_study(differing_count=210, up_fraction=1, factor=batch_scores, sds=sds)
    rng = np.random.default_rng(1)
    shuffled = study.isel(gene=rng.permutation(GENE_COUNT), sample=rng.permutation(len(SHEET)))
    stored_table = fit_dynb_table(shuffled, out=tmp_path, chunk_size=128, workers=1)
    assert_frame_equal(stored_table, fit_dynb_table(study), rtol=1e-3, atol=1e-3)
    assert get_design(tmp_path).has_shared_noise


def test_chains_converge_and_cover_the_truth_with_corrections(batch_scores):
    sds = np.where(np.arange(len(SHEET)) == 5, 0.4, 0.15)
    study, truth = simulate_study(factor=batch_scores, sds=sds)
    fit = tsde.dynb(study)
    assert (tsde.results(fit)["status"] == "ok").mean() >= 0.99
    draws = fit["posterior"]["log2_mean"].sel(gene=truth.index[~truth]).astype("float32")
    ratios = draws.sel(condition="treated") - draws.sel(condition="control")
    low, high = ratios.quantile([0.025, 0.975], ["chain", "draw"])
    assert float(((low <= 0) & (high >= 0)).mean()) >= 0.93


def simulate_pattern(sheet, pattern, fraction):
    """Return a study in which a `fraction` of genes has normal loadings on `pattern`."""
    rng = np.random.default_rng(0)
    has_loading = np.arange(GENE_COUNT) < fraction * GENE_COUNT
    loadings = has_loading[:, None] * rng.normal(0, 0.8, (GENE_COUNT, 1))
    log_means = rng.normal(6, 1, (GENE_COUNT, 1)) + loadings * np.asarray(pattern)
    counts = rng.poisson(np.exp(log_means + rng.normal(0, 0.15, log_means.shape)))
    gene_ids = pd.Index([f"g{index:03}" for index in range(GENE_COUNT)])
    study = tsde.read(pd.DataFrame(counts, gene_ids, sheet["sample"]), sheet)
    return study, pd.Series(has_loading, gene_ids)


@pytest.mark.parametrize("fraction", [0.3, 0.6])
@pytest.mark.parametrize(
    ("conditions", "pattern"),
    [
        pytest.param("ab", [0, 1, 0, 0, 0, 0], id="transient"),
        pytest.param("ab", [0, 1, -1, 0, 0.5, 0], id="overshoot"),
        pytest.param("ab", [1, 0, -1, 0], id="one cycle"),
        pytest.param("ab", [1, 0, -1, 0] * 2, id="two cycles"),
        pytest.param("b", [0, 1, -1, 0, 0.5], id="one condition"),
    ],
)
def test_broad_response_is_not_a_confounded_factor(conditions, pattern, fraction):
    sheet = build_sheet(tuple(conditions), range(len(pattern)), number=range(3))
    effect = np.take(pattern, sheet["time"]) * (sheet["condition"] == "b")
    study, truth = simulate_pattern(sheet.drop(columns="number"), effect, fraction)
    true_count, false_count = count_calls(study, truth)
    assert true_count >= 0.4 * truth.sum()
    assert false_count <= 0.1 * true_count


def test_batches_of_whole_groups_give_few_calls():
    sheet = build_sheet(("a", "b"), range(6), number=range(3)).drop(columns="number")
    batch_effects = np.repeat(np.random.default_rng(2).normal(0, 0.4, 12), 3)
    study, truth = simulate_pattern(sheet, batch_effects, 0.4)
    assert sum(count_calls(study, truth, factors=0)) > 100
    assert sum(count_calls(study, truth)) <= 5


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_conditions_with_alternating_times_get_factors(batch_scores):
    sheet = SHEET.assign(time=SHEET["time"] + 3 * IS_TREATED)
    study, _ = simulate_study(factor=batch_scores, sheet=sheet)
    assert get_design(tsde.dynb(study, draws=0)).hidden_factors.shape[1] == 1
