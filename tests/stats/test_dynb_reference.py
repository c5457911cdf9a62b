"""Compare the compiled DyNB with the dense float64 implementation in tests/reference."""

from dataclasses import replace
from itertools import product

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from tests.reference import dynb as reference
from tsde.stats.covariance import Constant, KernelComponent, SquaredExponential, WhiteNoise
from tsde.stats.design import infer_design
from tsde.stats.dynb.evidence import laplace
from tsde.stats.dynb.evidence.bayes_factors import EvidenceIntegrator
from tsde.stats.dynb.mcmc.chain_loop import DRAW_RESOLUTION
from tsde.stats.dynb.mcmc.sampler import PosteriorSampler
from tsde.stats.dynb.model import density
from tsde.stats.dynb.model.gene_blocks import build_gene_blocks
from tsde.stats.dynb.model.grid import EffectsComponent, HyperparameterGrid, build_full_grid
from tsde.stats.dynb.model.latent_model import build_model
from tsde.stats.dynb.model.prior import build_default_prior
from tsde.stats.dynb.model.saturated_likelihood import (
    CHEBYSHEV_TERM_COUNT,
    evaluate_chebyshev_series,
    fit_chebyshev_series,
)
from tsde.stats.dynb.model.system import (
    DIFFERENCE_TERM,
    DISPERSION_INDEX,
    TERM_COUNT,
    allocate_workspace,
    build_system,
)
from tsde.stats.hypotheses import SHARED_COMPONENTS, build_main_hypothesis
from tsde.stats.simd.lanes import (
    LANE_COUNT,
    allocate_lanes,
    pack_blocks,
    pad_to_blocks,
    splat,
    unpack_blocks,
    view_as_ndarray,
)


def build_test_design(
    conditions,
    times,
    replicate_count,
    *,
    dropped_rows=(),
    has_shared_baseline=False,
    has_batch=False,
):
    """Return a factorial design without the samples at the indices in `dropped_rows`."""
    all_rows = product(conditions, times, range(replicate_count))
    rows = [row for i, row in enumerate(all_rows) if i not in dropped_rows]
    condition, time, individual = map(np.array, zip(*rows, strict=True))
    library = np.where(has_shared_baseline & (time == 0), individual, 100 + np.arange(len(rows)))
    covariates = {"batch": (np.arange(len(rows)) % 3 == 0).astype(str)} if has_batch else None
    return infer_design(
        condition, time, library=library, individual=individual, covariates=covariates
    )


GENE_HASHES = np.arange(LANE_COUNT, dtype=np.uint64)
DESIGNS = {
    "balanced": build_test_design("ab", (0, 3, 6, 9), 3),
    "shared baseline": build_test_design("ab", (0, 1, 4, 24), 2, has_shared_baseline=True),
    "ragged, three conditions, batch": build_test_design(
        "abc", (0, 2, 7), 2, dropped_rows=(3, 10), has_batch=True
    ),
    "no replicates": build_test_design("ab", (0, 1, 2, 4, 8, 16), 1),
    "no replicates, dense": build_test_design("ab", range(12), 1),
    "reference coding": build_test_design("abc", (0, 1), 8, has_batch=True),
}


def simulate_counts(rng, design, mean_counts, *, effect_sd=0.6, dispersion=0.1):
    """Return counts and exposure, (gene, library), with at least one read per gene."""
    gene_count = len(mean_counts)
    exposure = np.tile(rng.lognormal(0, 0.3, len(design.time)), (gene_count, 1))
    time_ranks = np.unique(design.time, return_inverse=True)[1]
    shared_scale, difference_scale = rng.normal(0, [[[0.4]], [[effect_sd]]], (2, gene_count, 1))
    log_mean = (
        np.log(mean_counts)[:, None]
        + shared_scale * np.sin(time_ranks)
        + difference_scale * design.membership[:, 1] * np.sqrt(time_ranks)
    )
    gamma_noise = rng.gamma(1 / dispersion, dispersion, exposure.shape)
    counts = rng.poisson(exposure * np.exp(log_mean) * gamma_noise)
    counts[~counts.any(axis=1), 0] = 1
    return counts.astype(float), exposure


@numba.njit
def compute_laplace_evidences(system, workspace, data, point, coefficients, log_evidences):
    """Write two log evidences at `point`: from Newton's method, and by term-wise integration."""
    laplace.initialize_coefficients(system, workspace, data, point, coefficients)
    log_evidences[0] = laplace.fit_laplace(system, workspace, data, point, coefficients)
    size = density.compute_size_parameter(point[DISPERSION_INDEX])
    log_evidences[0] += density.compute_saturated_log_likelihood(data, size)
    laplace.expand_likelihood(
        system, workspace, data, point[DISPERSION_INDEX], coefficients, splat(0.0)
    )
    for term in range(TERM_COUNT):
        log_evidences[1] = laplace.integrate_term(
            system, workspace, term, point[term], coefficients
        )


@pytest.mark.parametrize("design_name", DESIGNS)
@pytest.mark.parametrize("is_alternative", [False, True])
@given(seed=st.integers(0, 3))
def test_float32_laplace_matches_dense_float64_up_to_1e9_reads(design_name, is_alternative, seed):
    rng = np.random.default_rng(seed)
    design = DESIGNS[design_name]
    mean_counts = np.geomspace(0.1, 1e9, LANE_COUNT)
    counts, exposure = simulate_counts(rng, design, mean_counts, effect_sd=0.2)
    grid = replace(
        build_full_grid(design, build_main_hypothesis(design)),
        shared_components=SHARED_COMPONENTS[3:],
    )
    term_grids = (
        grid.effects_components,
        grid.shared_components,
        grid.difference_components if is_alternative else [None],
    )
    component_indices = np.array(
        [rng.integers(len(term_grid), size=LANE_COUNT) for term_grid in term_grids]
    )
    log_dispersion = rng.uniform(-4, 0.5, LANE_COUNT)

    system = build_system(build_model(design, grid, is_alternative=is_alternative))
    gene_blocks = build_gene_blocks(counts, exposure)
    point = pack_blocks(np.vstack([component_indices, log_dispersion]))[0]
    log_evidences = allocate_lanes(1, 2)
    compute_laplace_evidences(
        system,
        allocate_workspace(system),
        gene_blocks.data[0],
        point,
        allocate_lanes(system.term_bounds[-1]),
        log_evidences[0],
    )

    expected = []
    for i, gene_counts in enumerate(counts):
        components = (
            term_grid[k] for term_grid, k in zip(term_grids, component_indices[:, i], strict=True)
        )
        root = reference.compute_matrix_root(reference.compute_covariance(design, *components))
        offset = gene_blocks.log_mean_count[i] + np.log(exposure[i])
        size = np.exp(-log_dispersion[i])
        _, _, log_evidence = reference.fit_laplace(gene_counts, offset, root[None], size)
        # The compiled functions omit the terms that depend only on the counts.
        omitted_terms = stats.poisson.logpmf(gene_counts, gene_counts).sum()
        expected.append(log_evidence[0] - omitted_terms)
    for actual in unpack_blocks(log_evidences):
        assert_allclose(actual, expected, atol=0.1, rtol=0.002)


@numba.njit
def compute_saturated_log_likelihoods(data, coefficients, log_dispersions, log_likelihoods):
    """Write the Chebyshev approximation to row 0 of `log_likelihoods`, and the sum to row 1."""
    fit_chebyshev_series(data, coefficients)
    for k, log_dispersion in enumerate(log_dispersions):
        size = density.compute_size_parameter(log_dispersion)
        log_likelihoods[0, k] = evaluate_chebyshev_series(coefficients, log_dispersion)
        log_likelihoods[1, k] = density.compute_saturated_log_likelihood(data, size)


@pytest.mark.parametrize("library_count", [4, 200])
def test_chebyshev_series_matches_saturated_log_likelihood(library_count):
    rng = np.random.default_rng(library_count)
    mean_counts = np.geomspace(0.01, 1e9, LANE_COUNT)
    counts = 1 + rng.poisson(mean_counts[:, None], (LANE_COUNT, library_count))
    data = build_gene_blocks(counts, np.ones(counts.shape)).data[0]
    log_dispersions = pack_blocks(rng.uniform(-12, 7, (50, LANE_COUNT)))[0]
    log_likelihoods = allocate_lanes(1, 2, len(log_dispersions))
    compute_saturated_log_likelihoods(
        data, allocate_lanes(CHEBYSHEV_TERM_COUNT), log_dispersions, log_likelihoods[0]
    )
    actual, expected = unpack_blocks(log_likelihoods)
    assert_allclose(actual, expected, atol=2e-5 * library_count, rtol=5e-6)


def build_coarse_prior(design):
    """Return a prior whose grid is small enough for the reference to enumerate quickly."""
    effects = (
        EffectsComponent(0, 0, 0),
        EffectsComponent(0.11, 0.5, 0.25),
        EffectsComponent(0.6, 0.2, 0.6),
    )
    grid = HyperparameterGrid(
        effects_components=effects[:1] if design.has_one_series_per_condition else effects,
        shared_components=(
            KernelComponent(0.2, SquaredExponential(0.3)),
            KernelComponent(0.6, SquaredExponential(0.3)),
            KernelComponent(1.8, WhiteNoise()),
        ),
        difference_components=(
            KernelComponent(0.25, Constant()),
            KernelComponent(1.6, Constant()),
            KernelComponent(0.6, SquaredExponential(0.6)),
            KernelComponent(1.6, WhiteNoise()),
        ),
        contrasts=build_main_hypothesis(design).tested_term.contrasts,
    )
    return build_default_prior(grid)


def build_padded_blocks(counts, exposure):
    gene_indices = pad_to_blocks(np.arange(len(counts)))
    return build_gene_blocks(counts[gene_indices], exposure[gene_indices])


def draw_chains(sampler, gene_blocks):
    """Run `sampler` with no gene's approximation marked as failed."""
    gene_count = len(gene_blocks.log_mean_count)
    gene_hashes = np.arange(gene_count, dtype=np.uint64)
    approximation_failed = np.full(gene_count, False)
    return sampler(gene_blocks, gene_hashes, approximation_failed)


@pytest.mark.parametrize("design_name", DESIGNS)
def test_bayes_factors_match_brute_force_integration(design_name):
    design = DESIGNS[design_name]
    mean_counts = np.array([0.1, 0.3, 1, 1, 3, 10, 30, 1000, 1e8])
    counts, exposure = simulate_counts(np.random.default_rng(5), design, mean_counts)
    prior = build_coarse_prior(design)
    evidence = EvidenceIntegrator(design, prior)(build_padded_blocks(counts, exposure))
    compared_gene_count = 0
    for i in range(len(counts)):
        expected = reference.compute_log10_bayes_factor(design, prior, counts[i], exposure[i])
        if abs(expected) < 3:
            assert evidence.log_bf[i] / np.log(10) == pytest.approx(expected, abs=0.15)
            compared_gene_count += 1
    assert compared_gene_count >= 6


@pytest.mark.parametrize("design_name", ["balanced", "shared baseline"])
def test_chains_and_summaries_match_exact_posterior(design_name):
    design = DESIGNS[design_name]
    mean_counts = np.array([0.3, 2, 20, 5000])
    counts, exposure = simulate_counts(np.random.default_rng(2), design, mean_counts)
    prior = build_coarse_prior(design)
    gene_blocks = build_padded_blocks(counts, exposure)
    chains = draw_chains(PosteriorSampler(design, prior, draw_count=5000, seed=0), gene_blocks)
    evidence = EvidenceIntegrator(design, prior)(gene_blocks)
    is_last_time = design.time == design.time.max()
    last_control_mask, last_treated_mask = is_last_time & (design.membership.T == 1)
    offset_indices = [
        k
        for k, component in enumerate(prior.grid.difference_components)
        if component.kernel == Constant()
    ]

    for i in range(len(counts)):
        exact = reference.integrate_posterior(
            design, prior, counts[i], exposure[i], is_alternative=True, draw_count=600_000
        )
        log_dispersion_draws = chains.log_dispersion[..., i] * DRAW_RESOLUTION
        assert log_dispersion_draws.mean() == pytest.approx(
            exact.weights @ exact.log_dispersion, abs=0.1 * log_dispersion_draws.std()
        )

        offset_probability = exact.weights @ exact.is_offset
        is_offset_draw = np.isin(chains.component[..., DIFFERENCE_TERM, i], offset_indices)
        assert is_offset_draw.mean() == pytest.approx(offset_probability, abs=0.04)
        assert special.expit(-evidence.log_bf_shape[i]) == pytest.approx(
            offset_probability, abs=0.06
        )

        log2fc_draws = np.diff(chains.log2_mean[:, :, :, -1, i] * DRAW_RESOLUTION)
        log2fc_mean = log2fc_draws.mean()
        log2fc_sd = log2fc_draws.std()
        assert evidence.log2fc[0, -1, i] == pytest.approx(log2fc_mean, abs=0.2 * log2fc_sd)
        assert evidence.log2fc_sd[0, -1, i] == pytest.approx(log2fc_sd, rel=0.15)
        # The reference's log means include the random effects, which have mean zero over series.
        log_ratios = exact.log_mean[:, last_treated_mask] - exact.log_mean[:, last_control_mask]
        exact_log2fc = log_ratios.mean(axis=1) / np.log(2)
        assert log2fc_mean == pytest.approx(exact.weights @ exact_log2fc, abs=0.6 * log2fc_sd)


def test_curve_draws_match_exact_quantiles_at_zero_counts():
    design = DESIGNS["no replicates"]  # so that a library's log mean equals the curve's value
    counts = np.array(
        [[0, 0, 0, 0, 0, 0, 0, 1, 9, 30, 22, 40], [0, 1, 0, 0, 2, 0, 0, 0, 0, 1, 0, 0]], float
    )
    exposure = np.ones_like(counts)
    prior = build_coarse_prior(design)
    sampler = PosteriorSampler(design, prior, draw_count=8000, seed=0)
    chains = draw_chains(sampler, build_padded_blocks(counts, exposure))
    for i in range(len(counts)):
        exact = reference.integrate_posterior(
            design, prior, counts[i], exposure[i], is_alternative=True, draw_count=400_000
        )
        quantized_draws = chains.log2_mean[..., i].reshape(-1, counts.shape[1])
        log_mean_draws = quantized_draws * DRAW_RESOLUTION * np.log(2)
        for probability in 0.05, 0.5, 0.95:
            quantiles = np.quantile(log_mean_draws, probability, axis=0)
            exact_cdf = exact.weights @ (exact.log_mean < quantiles)
            tolerance = 0.06 * np.sqrt(probability * (1 - probability))
            assert_allclose(exact_cdf, probability, atol=tolerance)


def test_failed_genes_inherit_no_chain_state_from_previous_block():
    design = DESIGNS["balanced"]
    mean_counts = np.full(2 * LANE_COUNT, 50)
    counts, exposure = simulate_counts(np.random.default_rng(0), design, mean_counts)
    sampler = PosteriorSampler(design, build_coarse_prior(design), draw_count=10, seed=0)
    gene_blocks = build_gene_blocks(counts, exposure)
    view_as_ndarray(gene_blocks.data)[1, density.LOG_OFFSET_ROW] = np.nan
    with np.errstate(all="ignore"):
        chains = draw_chains(sampler, gene_blocks)
    has_converged = sampler.has_converged(chains).reshape(2, LANE_COUNT)
    assert has_converged.any(axis=1).tolist() == [True, False]
    assert not chains.log_dispersion[..., LANE_COUNT:].any()
    assert not chains.component[..., LANE_COUNT:].any()
