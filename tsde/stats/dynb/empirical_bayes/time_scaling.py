"""Empirical Bayes with time scaling: estimate the time differences' prior together with the rest.

Noise parameters that are estimated without the time differences absorb them, so stochastic EM
alternates between the two. `step_weights`, (series, step), is the prior of the time differences.

A series is one replicate in one condition. Its time difference from the anchor replicate is an
integer number of steps. M0 is the model without a difference between conditions, and M1 has one.
"""

import math
from dataclasses import replace

import numpy as np

from tsde.stats.design import Design
from tsde.stats.dynb.empirical_bayes.em import fit_prior
from tsde.stats.dynb.evidence.time_difference_posterior import STEP_MINUS_SHIFT_INDICES
from tsde.stats.dynb.evidence.time_scaling import StepPosteriorMixture, TimeScalingIntegrator
from tsde.stats.dynb.model.gene_blocks import GeneBlocks
from tsde.stats.dynb.model.grid import HyperparameterGrid
from tsde.stats.dynb.model.prior import Prior
from tsde.stats.time_scaling import (
    MAX_DIFFERENCE_STEPS,
    TIME_DIFFERENCE_STEPS,
    TimeScaling,
    estimate_step_weights,
)
from tsde.stats.weights import log_sum_exp, normalize_weights

_MAX_ROUNDS = 6
_CONVERGENCE_TOLERANCE_STEPS = 0.25
"""EM stops when no series' mean time difference changes by this much in a round."""
_DEFAULT_PRIOR_PSEUDOCOUNT = 2
_DEFAULT_PRIOR_FRACTION = 0.05
"""The wide default prior's weight in the result, which allows gene-specific time differences."""
_ALTERNATIVE_LOG_PRIOR_ODDS = math.log(0.1)
_CANDIDATE_SHIFT_STEPS = (-3, -1, 1, 3)
_MIN_SHIFTED_WEIGHT = 1e-12


def fit_time_scaling_prior(
    design: Design,
    full_grid: HyperparameterGrid,
    gene_blocks: GeneBlocks,
    gene_weights: np.ndarray,
    *,
    symmetric: bool,
) -> Prior:
    """Return the empirical Bayes prior, with its `step_weights`, for a weighted gene sample.

    `gene_weights` is as in `fit_prior`. `symmetric` averages the weights of opposite steps.
    """
    scaling = TimeScaling(design)
    default_step_weights = scaling.build_default_prior()
    step_weights = default_step_weights
    prior = fit_prior(replace(design, anchor_label=None), full_grid, gene_blocks, gene_weights)
    for round_index in range(_MAX_ROUNDS):
        integrator = TimeScalingIntegrator(design, replace(prior, step_weights=step_weights))
        posterior = _compute_model_averaged_posterior(integrator, gene_blocks)

        likelihood = posterior.compute_marginal_likelihood()[..., : len(gene_weights)]
        is_finite = np.isfinite(likelihood.sum(axis=(0, 1)))
        likelihood[..., ~is_finite] = 1
        gene_weights = gene_weights * is_finite
        previous_step_weights = step_weights
        step_weights = estimate_step_weights(
            likelihood, gene_weights, _DEFAULT_PRIOR_PSEUDOCOUNT * default_step_weights
        )
        step_weights, posterior = _select_common_shift(
            step_weights, posterior, scaling.non_anchor_mask, gene_weights
        )

        padded_gene_count = len(gene_blocks.log_mean_count)
        rng = np.random.default_rng(0)
        quantiles = rng.random((padded_gene_count, integrator.quantiles_per_draw)).T
        sampled_steps = posterior.draw_step_indices(quantiles) - MAX_DIFFERENCE_STEPS
        prior = fit_prior(
            design, full_grid, gene_blocks.apply_time_steps(sampled_steps), gene_weights
        )

        max_mean_change = abs((step_weights - previous_step_weights) @ TIME_DIFFERENCE_STEPS).max()
        if round_index > 0 and max_mean_change < _CONVERGENCE_TOLERANCE_STEPS:
            break
    if symmetric:
        step_weights = (step_weights + step_weights[:, ::-1]) / 2
    estimated_part = (1 - _DEFAULT_PRIOR_FRACTION) * step_weights
    return replace(
        prior, step_weights=estimated_part + _DEFAULT_PRIOR_FRACTION * default_step_weights
    )


def _compute_model_averaged_posterior(
    integrator: TimeScalingIntegrator, gene_blocks: GeneBlocks
) -> StepPosteriorMixture:
    """Return the posterior of each gene's time differences, averaged over M0 and M1."""
    null = integrator.compute_step_mixture(gene_blocks, is_alternative=False)
    alternative = integrator.compute_step_mixture(gene_blocks, is_alternative=True)
    log_weights = np.vstack(
        [null.log_weights, alternative.log_weights + _ALTERNATIVE_LOG_PRIOR_ODDS]
    )
    return StepPosteriorMixture(null.components + alternative.components, log_weights)


def _select_common_shift(
    step_weights: np.ndarray,
    posterior: StepPosteriorMixture,
    free_series_mask: np.ndarray,
    gene_weights: np.ndarray,
) -> tuple[np.ndarray, StepPosteriorMixture]:
    """Return `step_weights` and `posterior` after the joint shift that maximizes the evidence.

    If the anchor's speed is atypical, all other series must shift together, which EM does slowly.
    """
    candidates = [step_weights]
    if free_series_mask.sum() > 1:
        for shift in _CANDIDATE_SHIFT_STEPS:
            shifted_weights = step_weights[
                :, STEP_MINUS_SHIFT_INDICES[MAX_DIFFERENCE_STEPS + shift]
            ]
            shifted_weights = normalize_weights(shifted_weights + _MIN_SHIFTED_WEIGHT, axis=1)
            candidates.append(np.where(free_series_mask[:, None], shifted_weights, step_weights))

    def compute_total_log_evidence(fit: tuple[np.ndarray, StepPosteriorMixture]) -> float:
        _, candidate_posterior = fit
        log_evidence = log_sum_exp(candidate_posterior.log_weights)[: len(gene_weights)]
        return float(np.nansum(log_evidence * gene_weights))

    fits = ((candidate, posterior.replace_prior(candidate)) for candidate in candidates)
    return max(fits, key=compute_total_log_evidence)
