"""Size factors, false discovery rates, log-sum-exp, designs and outliers."""

import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq
from scipy.special import logsumexp
from scipy.stats import false_discovery_control

from tsde import InputError
from tsde.stats import fdr, normalize
from tsde.stats.design import NO_GROUP, infer_design
from tsde.stats.dynb.model.outliers import NO_OUTLIER, find_outliers
from tsde.stats.weights import log_sum_exp

DESEQ2_SCRIPT = """
counts <- as.matrix(read.table(file("stdin")))
samples <- data.frame(row.names = colnames(counts))
study <- suppressMessages(DESeq2::DESeqDataSetFromMatrix(counts, samples, ~1))
cat(format(DESeq2::sizeFactors(DESeq2::estimateSizeFactors(study, type = "%s")), digits = 15))
"""


def simulate_counts(seed, log_mean):
    rng = np.random.default_rng(seed)
    return rng.poisson(rng.lognormal(log_mean, 1, (400, 1)) * rng.lognormal(0, 0.5, 12))


def estimate_factors_in_blocks(counts, block_count=1):
    return normalize.estimate_size_factors(lambda: np.array_split(counts, block_count))


@pytest.mark.parametrize(("estimator", "log_mean"), [("ratio", 3), ("poscounts", -0.5)])
def test_size_factors_agree_with_deseq2(estimator, log_mean):
    probe_command = ["Rscript", "-e", "quit(status = !nzchar(system.file(package = 'DESeq2')))"]
    if not shutil.which("Rscript") or subprocess.run(probe_command).returncode:
        pytest.skip("needs R with DESeq2")
    counts = simulate_counts(0, log_mean)
    text = "\n".join(" ".join(map(str, row)) for row in counts) + "\n"
    output = subprocess.check_output(
        ["Rscript", "-e", DESEQ2_SCRIPT % estimator], input=text, text=True
    )
    assert_allclose(estimate_factors_in_blocks(counts), np.array(output.split(), float), rtol=1e-10)


@given(st.integers(0, 1000), st.sampled_from([-0.5, 3]), st.integers(1, 9))
def test_size_factors_are_invariant_to_gene_order_and_block_count(seed, log_mean, block_count):
    counts = simulate_counts(seed, log_mean)
    assert_allclose(
        estimate_factors_in_blocks(counts[::-1], block_count),
        estimate_factors_in_blocks(counts),
        rtol=1e-12,
    )


def test_size_factors_are_unchanged_when_computed_in_several_passes(monkeypatch):
    counts = simulate_counts(0, 5) + 1
    logs = np.log(counts)
    monkeypatch.setattr(normalize, "_MAX_RATIOS_PER_PASS", 2000)
    assert_allclose(
        estimate_factors_in_blocks(counts, 3),
        np.exp(np.median(logs - logs.mean(1)[:, None], axis=0)),
    )


def test_size_factors_are_none_for_too_few_genes():
    assert estimate_factors_in_blocks(simulate_counts(0, 5)[:3]) is None


def test_exact_bayes_factors_recover_the_null_fraction_and_the_fdr():
    rng = np.random.default_rng(0)
    is_differing = rng.random(100_000) < 0.2
    z_scores = rng.normal(0, np.where(is_differing, 3, 1))
    log10_bf = np.log10(np.exp(z_scores**2 / 2 * (1 - 1 / 9)) / 3)
    null_fraction = fdr.estimate_null_fraction(log10_bf)
    assert null_fraction == pytest.approx(0.8, abs=0.01)
    is_called = fdr.compute_q_values(fdr.compute_local_fdr(log10_bf, null_fraction)) <= 0.05
    assert 1 - is_differing[is_called].mean() == pytest.approx(0.05, abs=0.008)


@given(st.lists(st.floats(-500, 500), min_size=1, max_size=50))
def test_q_values_decrease_with_evidence_and_are_at_most_the_local_fdr(values):
    log10_bf = np.sort(values)
    lfdr = fdr.compute_local_fdr(log10_bf, fdr.estimate_null_fraction(log10_bf))
    q_values = fdr.compute_q_values(lfdr)
    assert (np.diff(q_values) <= 1e-12).all()
    assert ((q_values >= 0) & (q_values <= lfdr + 1e-12)).all()


@pytest.mark.parametrize("differing_count", [20, 500, 1000])
def test_null_fraction_matches_scipy_brentq(differing_count):
    log10_bf = np.random.default_rng(0).normal(-1, 0.5, 1000)
    log10_bf[:differing_count] += 4
    bayes_factors = 10**log10_bf

    def compute_log_posterior_slope(null_fraction):
        marginal = null_fraction + (1 - null_fraction) * bayes_factors
        return ((1 - bayes_factors) / marginal).sum() + fdr._NULL_PSEUDOCOUNT / null_fraction

    expected = brentq(compute_log_posterior_slope, 1e-9, 1)
    with_untested_genes = np.r_[np.nan, log10_bf, np.nan]
    assert fdr.estimate_null_fraction(with_untested_genes) == pytest.approx(expected, abs=1e-10)


def test_null_fraction_is_one_if_the_log_posterior_has_no_interior_maximum():
    assert fdr.estimate_null_fraction(np.full(100, -1.0)) == 1


@given(st.integers(0, 1000), st.integers(1, 30))
def test_benjamini_hochberg_matches_scipy_and_skips_nan(seed, test_count):
    rng = np.random.default_rng(seed)
    p_values = (rng.random((4, test_count)) ** 3).round(2)  # Rounding makes ties and zeros.
    expected = false_discovery_control(p_values, axis=-1)
    assert_allclose(fdr.adjust_benjamini_hochberg(p_values), expected, rtol=1e-12)

    p_values[rng.random(p_values.shape) < 0.3] = np.nan
    expected = np.full_like(p_values, np.nan)
    for family_index, is_tested in enumerate(~np.isnan(p_values)):
        if is_tested.any():
            tested_p_values = p_values[family_index, is_tested]
            expected[family_index, is_tested] = false_discovery_control(tested_p_values)
    assert_allclose(fdr.adjust_benjamini_hochberg(p_values), expected, rtol=1e-12)


@pytest.mark.parametrize("offset", [-2000, 0, 2000])
@pytest.mark.parametrize("sd", [0.1, 5, 100])
def test_log_sum_exp_matches_scipy(offset, sd):
    log_weights = np.random.default_rng(0).normal(offset, sd, (20, 3, 5))
    log_weights[0, 0] = -np.inf
    assert_allclose(log_sum_exp(log_weights), logsumexp(log_weights, axis=0), rtol=0, atol=1e-10)


CONDITION = np.repeat(["ko", "wt"], 9)
TIME = np.tile(np.repeat([0, 1, 2], 3), 2)
REPLICATE = np.tile([1, 2, 3], 6)


@pytest.mark.parametrize(
    ("individual", "series_count", "subject_count"),
    [
        (REPLICATE, 6, 3),
        (REPLICATE + 3 * (CONDITION == "wt"), 6, 0),  # Unpaired.
        (REPLICATE + 3 * TIME, 0, 9),  # Paired, without repeated measures.
        (np.arange(18), 0, 0),
        (np.ones(18), 0, 0),
        (None, 0, 0),
    ],
)
def test_random_effects_are_inferred_from_individual_labels(
    individual, series_count, subject_count
):
    design = infer_design(CONDITION, TIME, individual=individual)
    assert len(set(design.series_indices) - {NO_GROUP}) == series_count
    assert len(set(design.subject_indices) - {NO_GROUP}) == subject_count


def test_reference_defaults_to_the_control():
    assert infer_design(CONDITION, TIME).conditions == ("wt", "ko")
    assert infer_design(CONDITION, TIME, reference="ko").conditions == ("ko", "wt")


def test_separately_labeled_baseline_is_shared_by_all_conditions():
    design = infer_design(np.where(TIME == 0, "start", CONDITION), TIME)
    assert design.conditions == ("wt", "ko")
    assert_array_equal(design.shared_baseline_mask, TIME == 0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"condition": np.full(18, "wt"), "covariates": {"day": TIME}}, "'day' is confounded"),
        ({"time": np.zeros(18)}, "at least two times"),
        ({"condition": np.r_[CONDITION[:-1], ["w"]]}, "'w' has 1 sample"),
        ({"reference": "het"}, "'het' is not a condition"),
        ({"covariates": {"lane": CONDITION}}, "'lane' is confounded"),
        ({"covariates": {"lane": CONDITION}, "time": TIME + (CONDITION == "ko") / 2}, "confounded"),
        ({"time": TIME + (CONDITION == "ko") * 5}, "do not overlap"),
    ],
)
def test_untestable_designs_are_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        infer_design(**{"condition": CONDITION, "time": TIME} | overrides)


def test_outliers_are_counts_that_deviate_from_all_replicates():
    counts = np.tile([95.0, 100, 110], (5, 6))
    counts[1, 4] = 3000
    counts[2, 4] = 0
    counts[3, 3:6] = 3000, 2500, 3300  # A peak in all replicates.
    counts[4, 1::3] *= 30  # A donor effect at all times.
    outlier_indices = find_outliers(counts, np.ones_like(counts), infer_design(CONDITION, TIME))
    assert outlier_indices.tolist() == [NO_OUTLIER, 4, 4, NO_OUTLIER, NO_OUTLIER]
