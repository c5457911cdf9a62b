"""An initial estimate of each gene's log dispersion, which positions its dispersion nodes."""

import math

from tsde.stats.dynb.evidence.hyperposterior import HyperparameterPosterior
from tsde.stats.dynb.evidence.laplace import (
    expand_likelihood,
    fit_laplace,
    initialize_coefficients,
    integrate_term,
)
from tsde.stats.dynb.model.density import compute_dispersion_log_prior
from tsde.stats.dynb.model.system import (
    DISPERSION_INDEX,
    EFFECTS_TERM,
    TERM_COUNT,
    NewtonSystem,
    Workspace,
)
from tsde.stats.simd.compiler import jit_function
from tsde.stats.simd.discrete import argmax, softmax
from tsde.stats.simd.functions import clip, maximum
from tsde.stats.simd.lanes import LaneArray, Lanes, splat, sqrt

TRIAL_DISPERSION_COUNT = 7

# Spacings are in log dispersion, or in its standard deviations where the name says so.
_FIRST_TRIAL_SPACING = 1.0
_SECOND_TRIAL_SPACING = 0.55
_TRIAL_SPACING_DIVISOR = 3
_MAX_TRIAL_SPACING_IN_SDS = 3.5
_NODE_SPACING_IN_SDS = 1.5
_MAX_NODE_SPACING = 0.75


@jit_function
def estimate_dispersion(
    system: NewtonSystem,
    workspace: Workspace,
    data: LaneArray,
    hyperposterior: HyperparameterPosterior,
    block: int,
    hyperparameters: LaneArray,
    scratch_row: LaneArray,
) -> Lanes:
    """Estimate the log dispersion and effects in `hyperparameters`, and return the node spacing.

    The two are confounded, so they are updated alternately, starting from the widest curves and
    effects. From narrow effects, the dispersion would absorb their variance and stay too high.
    """
    center = hyperposterior.expansion_centers[block, 0]
    log_prior = hyperposterior.log_prior[DISPERSION_INDEX][block]
    effects_log_prior = hyperposterior.log_prior[EFFECTS_TERM][block]
    trial_weights = scratch_row[:TRIAL_DISPERSION_COUNT]
    initialize_coefficients(system, workspace, data, hyperparameters, center)
    fit_laplace(system, workspace, data, hyperparameters, center)
    trial_spacing = _FIRST_TRIAL_SPACING
    _update_dispersion(
        system, workspace, data, log_prior, hyperparameters, center, trial_spacing, trial_weights
    )

    min_sd = math.sqrt(2 / data.shape[1])  # of the log of a sample variance
    trial_spacing = _SECOND_TRIAL_SPACING
    while True:
        expand_likelihood(
            system, workspace, data, hyperparameters[DISPERSION_INDEX], center, splat(0.0)
        )
        for component in range(len(effects_log_prior)):
            hyperparameters[EFFECTS_TERM] = splat(component)
            log_evidence = _integrate_all_terms(system, workspace, hyperparameters, center)
            scratch_row[component] = effects_log_prior[component] + log_evidence
        hyperparameters[EFFECTS_TERM] = argmax(scratch_row[: len(effects_log_prior)])
        posterior_sd = _update_dispersion(
            system,
            workspace,
            data,
            log_prior,
            hyperparameters,
            center,
            trial_spacing,
            trial_weights,
        )
        if trial_spacing < _MAX_TRIAL_SPACING_IN_SDS * min_sd:
            min_node_spacing = min(_NODE_SPACING_IN_SDS * min_sd, _MAX_NODE_SPACING)
            return clip(_NODE_SPACING_IN_SDS * posterior_sd, min_node_spacing, _MAX_NODE_SPACING)
        # With many libraries, the posterior can be too narrow for trial_spacing to resolve.
        trial_spacing /= _TRIAL_SPACING_DIVISOR
        fit_laplace(system, workspace, data, hyperparameters, center)


@jit_function
def _update_dispersion(
    system: NewtonSystem,
    workspace: Workspace,
    data: LaneArray,
    log_prior: LaneArray,
    hyperparameters: LaneArray,
    center: LaneArray,
    trial_spacing: float,
    trial_weights: LaneArray,
) -> Lanes:
    """Set the log dispersion to its posterior mean on a local grid, and return the posterior sd."""
    for k in range(TRIAL_DISPERSION_COUNT):
        offset = k - TRIAL_DISPERSION_COUNT // 2
        log_dispersion = hyperparameters[DISPERSION_INDEX] + trial_spacing * offset
        log_weight = compute_dispersion_log_prior(log_prior, log_dispersion)
        expand_likelihood(system, workspace, data, log_dispersion, center, log_weight)
        trial_weights[k] = _integrate_all_terms(system, workspace, hyperparameters, center)
    softmax(trial_weights)
    mean = splat(0.0)
    second_moment = splat(0.0)
    for k in range(TRIAL_DISPERSION_COUNT):
        offset = k - TRIAL_DISPERSION_COUNT // 2
        mean += trial_weights[k] * offset
        second_moment += trial_weights[k] * offset**2
    hyperparameters[DISPERSION_INDEX] += trial_spacing * mean
    return trial_spacing * sqrt(maximum(second_moment - mean * mean, 0.0))


@jit_function
def _integrate_all_terms(
    system: NewtonSystem, workspace: Workspace, hyperparameters: LaneArray, center: LaneArray
) -> Lanes:
    """Return the log evidence at `hyperparameters`, from the expansion at `center`."""
    log_evidence = splat(0.0)
    for term in range(TERM_COUNT):
        log_evidence = integrate_term(system, workspace, term, hyperparameters[term], center)
    return log_evidence
