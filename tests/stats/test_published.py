"""Compare the published DyNB with the paper's equations in dense float64."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import tsde
from tests.stats.test_dynb_reference import GENE_HASHES, build_test_design
from tsde import InputError, StoreError
from tsde.stats.published.basis import build_basis
from tsde.stats.published.fit import PublishedFitter
from tsde.stats.published.variance import fit_dispersion
from tsde.stats.time_scaling import TIME_DIFFERENCE_STEPS, TimeScaling

DESIGN = replace(build_test_design("ab", (0, 12, 24, 48, 72), 2), series_labels=("0", "1") * 2)
DISPERSION_POLYNOMIAL = np.array([-1.0, -0.5, 0.04])
SIZE_FACTORS = np.linspace(0.7, 1.4, 20)
COUNTS = np.array([3, 1, 4, 2, 9, 3, 25, 12, 41, 22] * 2, float)
FIRST_CONDITION_INDICES = np.arange(10)


def sample_chains(design, iterations, draws):
    """Run the first condition's chains for COUNTS, independently in each lane."""
    prior = TimeScaling(design).build_default_prior()
    fitter = PublishedFitter(
        design, DISPERSION_POLYNOMIAL, prior, iteration_count=iterations, draw_count=draws, seed=0
    )
    return fitter._sample_model(
        np.tile(COUNTS, (len(GENE_HASHES), 1)),
        SIZE_FACTORS,
        GENE_HASHES,
        FIRST_CONDITION_INDICES,
        0,
    )


def compute_log_likelihood(f):
    """Evaluate equations 3 to 8 for the curves `f` (..., library) of the first condition."""
    size = np.exp(-np.polyval(DISPERSION_POLYNOMIAL[::-1], np.log(f)))
    return stats.nbinom.logpmf(
        COUNTS[FIRST_CONDITION_INDICES],
        size,
        size / (size + f * SIZE_FACTORS[FIRST_CONDITION_INDICES]),
    ).sum(axis=-1)


def compute_covariance(x, theta_2):
    return np.exp(-((x[:, None] - x) ** 2) / (2 * theta_2))


def compute_exact_posterior(speed):
    """Return the unnormalized log evidence and mean log2 curve, by sampling from the prior."""
    times = DESIGN.time[FIRST_CONDITION_INDICES]
    # The 10 libraries, with the second replicate at `speed`, and then the 5 sampled times.
    x = np.r_[times * np.tile([1, speed], 5), times[::2]] / 72
    m = 21  # the midrange of COUNTS
    eigenvalues, eigenvectors = np.linalg.eigh(500 * m * compute_covariance(x, 0.75))
    normal_draws = stats.qmc.MultivariateNormalQMC(np.zeros(6), rng=0).random(2**19)
    f = m + normal_draws * np.sqrt(np.maximum(eigenvalues[-6:], 0)) @ eigenvectors[:, -6:].T
    f = f[(f > 0).all(axis=1) & (f[:, 0] < 25)]
    log_weight = compute_log_likelihood(f[:, :10])
    return special.logsumexp(log_weight), special.softmax(log_weight) @ np.log2(f[:, 10:])


def test_chains_sample_the_papers_posterior():
    mean_curve = sample_chains(DESIGN, 20_000, 200).log2_curve.mean(axis=(0, 1, 3))
    assert mean_curve == pytest.approx(compute_exact_posterior(1)[1], abs=0.04)


def test_chains_sample_the_papers_time_difference_posterior():
    design = replace(DESIGN, anchor_label="0")
    log_evidence = [compute_exact_posterior(1 + step / 18)[0] for step in TIME_DIFFERENCE_STEPS]
    expected = special.softmax(log_evidence + np.log(TimeScaling(design).build_default_prior()[1]))
    visit_counts = sample_chains(design, 20_000, 200).visit_counts.sum(axis=(0, 1, 3))
    assert visit_counts / visit_counts.sum() == pytest.approx(expected, abs=0.015)


def test_evidence_is_the_harmonic_mean_of_the_likelihoods():
    output = sample_chains(DESIGN, 400, 200)  # stores all 200 retained iterations
    curves = 2 ** np.moveaxis(output.log2_curve, 2, -1).astype(float)
    log_harmonic_mean = np.log(200) - special.logsumexp(
        -compute_log_likelihood(curves.repeat(2, axis=-1)), axis=1
    )
    omitted_constant = stats.poisson.logpmf(
        COUNTS[FIRST_CONDITION_INDICES], COUNTS[FIRST_CONDITION_INDICES]
    ).sum()
    assert output.log_evidence == pytest.approx(log_harmonic_mean - omitted_constant, abs=0.01)


@pytest.mark.parametrize("theta_2", [0.5, 0.61, 0.75, 1])
@pytest.mark.parametrize("speeds", [[1], 1 + TIME_DIFFERENCE_STEPS / 18])
def test_proposals_have_the_papers_covariance(theta_2, speeds):
    positions = np.outer(np.array([0, 12, 24, 48, 72]) / 72, speeds)
    basis = build_basis(positions)
    factor = np.polynomial.polynomial.polyval(
        theta_2 - 0.75, np.moveaxis(basis.proposal_polynomials, -1, 0)
    )
    covariance_root = basis.design_matrices.reshape(positions.size, -1) @ factor
    assert covariance_root @ covariance_root.T == pytest.approx(
        compute_covariance(positions.ravel(), theta_2), abs=1e-4
    )


def test_dispersion_polynomial_recovers_the_simulated_trend():
    rng = np.random.default_rng(0)
    means = np.geomspace(10, 1e5, 5000)[:, None]
    trend = np.exp(np.polyval(DISPERSION_POLYNOMIAL[::-1], np.log(means)))
    counts = rng.poisson(means * SIZE_FACTORS * rng.gamma(1 / trend, trend, (5000, 20)))
    fitted = np.exp(np.polyval(fit_dispersion(DESIGN, counts, SIZE_FACTORS)[::-1], np.log(means)))
    assert fitted == pytest.approx(trend, rel=0.25)


def test_table_applies_the_papers_thresholds_and_detects_differing_genes(tmp_path):
    study = tsde.simulate(genes=300, times=(0, 12, 24, 48, 72), donor_sd=0, differing=0.3, seed=2)
    study["counts"][0] = 0
    study["counts"][1] = np.where(study["condition"] == "treated", 50, 0)
    fit = tsde.dynb(study, out=tmp_path, method="published", iterations=10_000, draws=30)
    table = tsde.results(fit).set_index("gene").sort_index()
    rule_mask = (table["log10_bf"] > 1) & (table["max_log2fc"].abs() > 1)
    assert table["significant"].equals(rule_mask)
    assert table["status"].iloc[0] == "all_zero"
    assert table["significant"].iloc[1]
    assert study["differs"][rule_mask.to_numpy()].sum() > max(40, 0.7 * rule_mask.sum())
    assert table["log10_bf_spread"].median() > 0.05
    assert (table["status"][1:] == "not_converged").equals(table["rhat"][1:] > 1.1)
    assert fit["posterior/log2_mean"].shape == (2, 30, 2, 5, 300)
    with pytest.raises(StoreError, match="method published, not unset"):
        tsde.dynb(study, out=tmp_path, draws=30)


@pytest.mark.parametrize(
    ("transform_study", "options", "message"),
    [
        (
            lambda study: study.isel(sample=study["replicate"] == "1"),
            {},
            "variances from replicates",
        ),
        (lambda study: study, {"covariates": ["replicate"]}, "has no covariates"),
        (lambda study: study, {"iterations": 100}, "between 320 and"),
        (
            lambda study: study,
            {"method": "default", "iterations": 1000},
            "requires --method published",
        ),
        (lambda study: study, {"method": "paper"}, "got 'paper'"),
    ],
)
def test_unsupported_studies_and_options_raise_input_error(
    small_study, transform_study, options, message
):
    with pytest.raises(InputError, match=message):
        tsde.dynb(transform_study(small_study), **{"method": "published"} | options)
