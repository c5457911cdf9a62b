"""Metropolis-Hastings moves that target the exact posterior of coefficients and hyperparameters.

They act on the whitened coefficients that `chain_state` defines. Most genes need only the first
move, which costs a third as much as the second and third:

1. Independence move: new hyperparameters from the proposal, and new whitened coefficients.
2. Hyperparameter move: new hyperparameters, optionally at fixed whitened coefficients, so that the
   coefficients are rescaled with them.
3. Hamiltonian move of the whitened coefficients. The Gaussian part of the dynamics is an exact
   rotation, and only the small remainder is discretized (split HMC, Shahbaba et al. 2014).
"""

import math

from tsde.stats.dynb.evidence.laplace import set_prior_precision
from tsde.stats.dynb.mcmc.chain_state import (
    COEFFICIENTS,
    LOG_HYPERPARAMETER_WEIGHT,
    LOG_REMAINDER,
    LOG_SCALE,
    REMAINDER_GRADIENT,
    WHITENED,
    ChainState,
    evaluate_remainder,
    factorize_surrogate,
    unwhiten_coefficients,
)
from tsde.stats.dynb.mcmc.proposal import HyperparameterProposal, draw_hyperparameters
from tsde.stats.dynb.mcmc.surrogate import LikelihoodSurrogate
from tsde.stats.dynb.model.density import (
    compute_coefficient_log_prior,
    compute_log_likelihood,
    compute_size_parameter,
)
from tsde.stats.dynb.model.saturated_likelihood import evaluate_chebyshev_series
from tsde.stats.dynb.model.system import DISPERSION_INDEX, NewtonSystem
from tsde.stats.simd.compiler import jit_function
from tsde.stats.simd.functions import log, sin_cos
from tsde.stats.simd.lanes import LaneArray, Lanes, splat, where
from tsde.stats.simd.linalg import copy_vector, copy_where, squared_norm
from tsde.stats.simd.random import draw_uniform, fill_normal

_ANTICORRELATION = 0.25
"""Minus the correlation of the proposed whitened coefficients with the current ones. It offsets
the positive autocorrelation that rejections cause."""
_MAX_QUARTER_PERIODS = 1.1
"""The longest Hamiltonian trajectory, in quarter periods of the Gaussian dynamics."""


@jit_function
def propose_hyperparameters(
    system: NewtonSystem,
    proposal: HyperparameterProposal,
    block: int,
    chebyshev_coefficients: LaneArray,
    candidate: ChainState,
    stream: LaneArray,
) -> None:
    """Draw the hyperparameters of `candidate`, and set its prior precision and their log weight."""
    hyperparameters = candidate.hyperparameters
    log_weight = draw_hyperparameters(proposal, block, stream, hyperparameters)
    log_weight += evaluate_chebyshev_series(
        chebyshev_coefficients, hyperparameters[DISPERSION_INDEX]
    )
    log_weight += set_prior_precision(system, candidate.workspace, hyperparameters)
    candidate.log_weight_terms[LOG_HYPERPARAMETER_WEIGHT] = log_weight


@jit_function
def run_independence_move(
    system: NewtonSystem,
    surrogate: LikelihoodSurrogate,
    state: ChainState,
    candidate: ChainState,
    stream: LaneArray,
) -> None:
    """Accept or reject the hyperparameters of `candidate`, with new whitened coefficients.

    This does not update `state.workspace` or the remainder's gradient.
    """
    size = compute_size_parameter(candidate.hyperparameters[DISPERSION_INDEX])
    workspace = candidate.workspace
    whitened = candidate.position[WHITENED]
    coefficients = candidate.position[COEFFICIENTS]
    log_weight_terms = candidate.log_weight_terms
    log_weight_terms[LOG_SCALE] = factorize_surrogate(system, surrogate, state.data, candidate)
    _propose_whitened(state.position[WHITENED], whitened, stream)
    unwhiten_coefficients(system, workspace, whitened, coefficients)
    log_weight_terms[LOG_REMAINDER] = (
        0.5 * squared_norm(whitened)
        + compute_log_likelihood(system, state.data, size, coefficients)
        + compute_coefficient_log_prior(system.precisions, workspace.precision, coefficients)
    )
    log_acceptance_ratio = splat(0.0)
    for k in range(len(log_weight_terms)):
        log_acceptance_ratio += log_weight_terms[k] - state.log_weight_terms[k]
    is_accepted = log(draw_uniform(stream)) < log_acceptance_ratio
    copy_where(is_accepted, log_weight_terms, state.log_weight_terms)
    copy_where(is_accepted, candidate.hyperparameters, state.hyperparameters)
    copy_where(is_accepted, whitened, state.position[WHITENED])
    copy_where(is_accepted, coefficients, state.position[COEFFICIENTS])


@jit_function
def _propose_whitened(current: LaneArray, proposed: LaneArray, stream: LaneArray) -> None:
    """Fill `proposed` by an AR(1) step from `current` that preserves the standard normal."""
    fill_normal(stream, proposed)
    noise_sd = math.sqrt(1 - _ANTICORRELATION**2)
    for j in range(len(proposed)):
        proposed[j] = noise_sd * proposed[j] - _ANTICORRELATION * current[j]


@jit_function
def run_hyperparameter_move(
    system: NewtonSystem,
    surrogate: LikelihoodSurrogate,
    keep_whitened: bool,
    state: ChainState,
    candidate: ChainState,
    stream: LaneArray,
) -> None:
    """Accept or reject the hyperparameters of `candidate`, updating all of `state`.

    Without `keep_whitened`, the transition is that of `run_independence_move`.
    """
    if keep_whitened:
        copy_vector(state.position[WHITENED], candidate.position[WHITENED])
    else:
        _propose_whitened(state.position[WHITENED], candidate.position[WHITENED], stream)
    candidate_log_weight = candidate.log_weight_terms[LOG_HYPERPARAMETER_WEIGHT]
    current_log_weight = state.log_weight_terms[LOG_HYPERPARAMETER_WEIGHT]
    log_weight_ratio = candidate_log_weight - current_log_weight
    is_accepted = accept_or_reject_candidate(
        system, surrogate, state.data, log_weight_ratio, state, candidate, stream
    )
    state.log_weight_terms[LOG_HYPERPARAMETER_WEIGHT] = where(
        is_accepted, candidate_log_weight, current_log_weight
    )
    copy_where(is_accepted, candidate.hyperparameters, state.hyperparameters)
    copy_where(is_accepted, candidate.workspace.precision, state.workspace.precision)


@jit_function
def accept_or_reject_candidate(
    system: NewtonSystem,
    surrogate: LikelihoodSurrogate,
    data: LaneArray,
    partial_log_ratio: Lanes,
    state: ChainState,
    candidate: ChainState,
    stream: LaneArray,
) -> Lanes:
    """Run the Metropolis-Hastings test of `candidate` on `data`, and return the acceptance mask.

    `partial_log_ratio` is the log acceptance ratio without the log scales and remainders. Accepted
    lanes take the candidate's factor and position; the caller copies the variables it proposed.
    """
    size = compute_size_parameter(candidate.hyperparameters[DISPERSION_INDEX])
    log_scale = factorize_surrogate(system, surrogate, data, candidate)
    remainder = evaluate_remainder(system, candidate.workspace, data, size, candidate.position)
    current_terms = state.log_weight_terms
    log_acceptance_ratio = partial_log_ratio + (
        log_scale + remainder - current_terms[LOG_SCALE] - current_terms[LOG_REMAINDER]
    )
    is_accepted = log(draw_uniform(stream)) < log_acceptance_ratio
    current_terms[LOG_SCALE] = where(is_accepted, log_scale, current_terms[LOG_SCALE])
    copy_where(is_accepted, candidate.workspace.matrices[0], state.workspace.matrices[0])
    _accept_position(is_accepted, remainder, candidate, state)
    return is_accepted


@jit_function
def run_hamiltonian_move(
    system: NewtonSystem,
    leapfrog_step_count: int,
    state: ChainState,
    candidate: ChainState,
    stream: LaneArray,
) -> None:
    """Update the coefficients by split HMC, with `candidate` as scratch memory."""
    size = compute_size_parameter(state.hyperparameters[DISPERSION_INDEX])
    momentum = candidate.workspace.vectors[0]
    whitened = candidate.position[WHITENED]
    gradient = candidate.position[REMAINDER_GRADIENT]
    copy_vector(state.position[WHITENED], whitened)
    copy_vector(state.position[REMAINDER_GRADIENT], gradient)
    fill_normal(stream, momentum)
    remainder = state.log_weight_terms[LOG_REMAINDER]
    initial_log_density = remainder - 0.5 * (squared_norm(whitened) + squared_norm(momentum))

    # After a quarter period, a Gaussian draw is independent of its start. Subtracting uniform ** 6
    # occasionally gives short steps, which let the chain leave regions of high curvature.
    uniform = draw_uniform(stream)
    uniform_squared = uniform * uniform
    quarter_periods = _MAX_QUARTER_PERIODS - uniform_squared * uniform_squared * uniform_squared
    step_size = quarter_periods * (math.pi / 2 / leapfrog_step_count)
    sine, cosine = sin_cos(step_size)
    for _ in range(leapfrog_step_count):
        for j in range(len(whitened)):
            half_step_momentum = momentum[j] + 0.5 * step_size * gradient[j]
            momentum[j] = cosine * half_step_momentum - sine * whitened[j]
            whitened[j] = cosine * whitened[j] + sine * half_step_momentum
        remainder = evaluate_remainder(
            system, state.workspace, state.data, size, candidate.position
        )
        for j in range(len(whitened)):
            momentum[j] += 0.5 * step_size * gradient[j]

    final_log_density = remainder - 0.5 * (squared_norm(whitened) + squared_norm(momentum))
    is_accepted = log(draw_uniform(stream)) < final_log_density - initial_log_density
    _accept_position(is_accepted, remainder, candidate, state)


@jit_function
def _accept_position(
    is_accepted: Lanes, remainder: Lanes, candidate: ChainState, state: ChainState
) -> None:
    """Copy `candidate.position` and its `remainder` into the accepted lanes of `state`."""
    current_remainder = state.log_weight_terms[LOG_REMAINDER]
    state.log_weight_terms[LOG_REMAINDER] = where(is_accepted, remainder, current_remainder)
    for row in range(len(state.position)):
        copy_where(is_accepted, candidate.position[row], state.position[row])
