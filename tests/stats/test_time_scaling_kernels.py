"""The evidence and chains with time scaling, against enumeration of all time differences."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from tests.reference import dynb as reference
from tests.stats.test_dynb_reference import (
    GENE_HASHES,
    build_coarse_prior,
    build_padded_blocks,
    build_test_design,
    compute_laplace_evidences,
    simulate_counts,
)
from tsde.stats.dynb.evidence.bayes_factors import EvidenceIntegrator
from tsde.stats.dynb.evidence.time_scaling import TimeScalingIntegrator
from tsde.stats.dynb.mcmc.sampler import PosteriorSampler
from tsde.stats.dynb.model.gene_blocks import build_gene_blocks
from tsde.stats.dynb.model.grid import build_full_grid
from tsde.stats.dynb.model.latent_model import build_model
from tsde.stats.dynb.model.system import allocate_workspace, build_system
from tsde.stats.hypotheses import DIFFERENCE_COMPONENTS, SHARED_COMPONENTS, build_main_hypothesis
from tsde.stats.simd.lanes import (
    LANE_COUNT,
    allocate_lanes,
    pack_blocks,
    pad_to_blocks,
    unpack_blocks,
)
from tsde.stats.time_scaling import (
    MAX_DIFFERENCE_STEPS,
    TIME_DIFFERENCE_STEPS,
    TimeScaling,
    estimate_step_weights,
)


def build_anchored_design(conditions, times, replicate_count, **options):
    """Return a test design whose anchor is replicate "0"."""
    design = build_test_design(conditions, times, replicate_count, **options)
    series_labels = tuple(map(str, range(replicate_count))) * len(conditions)
    return replace(design, series_labels=series_labels, anchor_label="0")


DESIGNS = {
    "two replicates": build_anchored_design("ab", (0, 12, 24, 48, 72), 2, has_shared_baseline=True),
    "three replicates": build_anchored_design("ab", (0, 3, 6, 9), 3),
    "ragged, three conditions, batch": build_anchored_design(
        "abc", (1, 2, 4, 7), 2, dropped_rows=(3, 13), has_batch=True
    ),
}


@pytest.mark.parametrize("design_name", DESIGNS)
@pytest.mark.parametrize("is_alternative", [False, True])
@given(seed=st.integers(0, 2))
def test_laplace_at_random_time_differences_matches_dense_float64(
    design_name, is_alternative, seed
):
    rng = np.random.default_rng(seed)
    design = DESIGNS[design_name]
    mean_counts = np.geomspace(0.1, 1e6, LANE_COUNT)
    counts, exposure = simulate_counts(rng, design, mean_counts, effect_sd=0.2)
    grid = replace(
        build_full_grid(design, build_main_hypothesis(design)),
        shared_components=SHARED_COMPONENTS[3:],
    )
    term_grids = (
        grid.effects_components,
        grid.shared_components,
        DIFFERENCE_COMPONENTS if is_alternative else [None],
    )
    component_indices = np.array(
        [rng.integers(len(term_grid), size=LANE_COUNT) for term_grid in term_grids]
    )
    log_dispersion = rng.uniform(-4, 0.5, LANE_COUNT)
    steps = rng.choice(TIME_DIFFERENCE_STEPS, (len(design.series_labels), LANE_COUNT))
    steps[~TimeScaling(design).non_anchor_mask] = 0

    system = build_system(build_model(design, grid, is_alternative=is_alternative))
    gene_blocks = build_gene_blocks(counts, exposure).apply_time_steps(steps)
    hyperparameters = pack_blocks(np.vstack([component_indices, log_dispersion]))[0]
    coefficients = allocate_lanes(system.term_bounds[-1])
    log_evidences = allocate_lanes(1, 2)
    workspace = allocate_workspace(system)
    compute_laplace_evidences(
        system, workspace, gene_blocks.data[0], hyperparameters, coefficients, log_evidences[0]
    )

    expected = []
    for gene_index, gene_counts in enumerate(counts):
        components = (
            term_grid[k]
            for term_grid, k in zip(term_grids, component_indices[:, gene_index], strict=True)
        )
        library_steps = steps[design.series_indices, gene_index]
        covariance = reference.compute_covariance(design, *components, library_steps)
        covariance_root = reference.compute_matrix_root(covariance)
        offset = gene_blocks.log_mean_count[gene_index] + np.log(exposure[gene_index])
        size = np.exp(-log_dispersion[gene_index])
        log_evidence = reference.fit_laplace(gene_counts, offset, covariance_root[None], size)[2][0]
        # The compiled functions omit the terms that depend only on the counts.
        omitted_constant = stats.poisson.logpmf(gene_counts, gene_counts).sum()
        expected.append(log_evidence - omitted_constant)
    for actual in unpack_blocks(log_evidences):
        assert_allclose(actual, expected, atol=0.1, rtol=0.002)


def simulate_delayed_sine_waves(design):
    """Return the counts and exposure of 12 genes in which replicate 1 is delayed by 5 steps."""
    rng = np.random.default_rng(1)
    is_delayed = np.array(design.series_labels)[design.series_indices] == "1"
    scaled_time = design.time / design.time.max() * np.where(is_delayed, 13 / 18, 1)
    gene_parameters = np.array(list(product((3, 300), (0, 1, 2.5), (0, 0.7))))
    base_mean, amplitude, effect = gene_parameters.T[..., None]
    log_fold_change = effect * scaled_time * design.membership[:, 1]
    mean = base_mean * np.exp(amplitude * np.sin(4 * scaled_time) + log_fold_change)
    counts = rng.poisson(mean * rng.gamma(20, 1 / 20, mean.shape)).astype(float)
    return counts, np.ones_like(counts)


@pytest.mark.parametrize("design_name", ["two replicates", "three replicates"])
def test_evidence_step_posterior_and_chains_match_enumeration(design_name):
    design = DESIGNS[design_name]
    time_scaling = TimeScaling(design)
    free_series_mask = time_scaling.non_anchor_mask
    # With four free series, restrict the prior so that enumeration stays feasible.
    allowed_steps = TIME_DIFFERENCE_STEPS if free_series_mask.sum() == 2 else np.arange(-6, 1)
    is_allowed = np.isin(TIME_DIFFERENCE_STEPS, allowed_steps)
    step_prior = time_scaling.build_default_prior() * np.where(is_allowed, 1, 1e-9)
    step_prior /= step_prior.sum(axis=1, keepdims=True)
    prior = replace(build_coarse_prior(design), step_weights=step_prior)
    counts, exposure = simulate_delayed_sine_waves(design)

    gene_blocks = build_padded_blocks(counts, exposure)
    evidence, step_posterior = TimeScalingIntegrator(design, prior)(gene_blocks)
    initial_blocks = gene_blocks.apply_time_steps(
        TIME_DIFFERENCE_STEPS[step_posterior.argmax(axis=1)]
    )
    sampler = PosteriorSampler(design, prior, draw_count=3000, seed=0)
    chains = sampler(initial_blocks, GENE_HASHES, approximation_failed=np.full(LANE_COUNT, False))

    series_steps = [allowed_steps if is_free else [0] for is_free in free_series_mask]
    step_grid = np.array(list(product(*series_steps))).T  # (series, point)
    point_count = step_grid.shape[1]
    log_prior = np.log(
        np.take_along_axis(step_prior, step_grid + MAX_DIFFERENCE_STEPS, axis=1)
    ).sum(axis=0)
    padded_steps = step_grid[:, pad_to_blocks(np.arange(point_count))]
    integrator = EvidenceIntegrator(design, prior)
    for gene_index in range(len(counts)):
        repeated_gene = gene_blocks.select_genes(np.full(padded_steps.shape[1], gene_index))
        point_evidence = integrator(repeated_gene.apply_time_steps(padded_steps))
        null_log_joint = log_prior + point_evidence.null_log_evidence[:point_count]
        alternative_log_joint = null_log_joint + point_evidence.log_bf[:point_count]
        exact_log_bf = special.logsumexp(alternative_log_joint) - special.logsumexp(null_log_joint)
        assert evidence.log_bf[gene_index] == pytest.approx(exact_log_bf, abs=0.15 * np.log(10))

        weights = special.softmax(alternative_log_joint)
        exact_mean = step_grid @ weights
        exact_sd = np.sqrt(np.diag(np.cov(step_grid, aweights=weights, ddof=0)))
        step_draws = chains.time_difference[..., gene_index]
        assert (abs(step_draws.mean(axis=(0, 1)) - exact_mean) <= 0.15 * exact_sd + 0.05).all()
        assert (abs(step_draws.std(axis=(0, 1)) - exact_sd) <= 0.15 * exact_sd + 0.05).all()
        approximate_mean = step_posterior[..., gene_index] @ TIME_DIFFERENCE_STEPS
        assert (abs(approximate_mean - exact_mean) <= np.maximum(0.6 * exact_sd, 1)).all()
        exact_log2fc = point_evidence.log2fc[0, -1, :point_count] @ weights
        assert evidence.log2fc[0, -1, gene_index] == pytest.approx(
            exact_log2fc, abs=0.4 * evidence.log2fc_sd[0, -1, gene_index]
        )


def test_em_deconvolves_step_distribution_from_noisy_genes():
    rng = np.random.default_rng(0)
    observed_steps = rng.choice([-6, 0], 5000, p=[0.7, 0.3]) + rng.normal(0, 2, 5000)
    likelihood = stats.norm.pdf(TIME_DIFFERENCE_STEPS[:, None], observed_steps, 2)[None]
    (weights,) = estimate_step_weights(
        likelihood, np.ones(5000), np.full((1, len(TIME_DIFFERENCE_STEPS)), 0.01)
    )
    assert weights[abs(TIME_DIFFERENCE_STEPS + 6) <= 1].sum() == pytest.approx(0.7, abs=0.05)
    assert weights[abs(TIME_DIFFERENCE_STEPS) <= 1].sum() == pytest.approx(0.3, abs=0.05)
