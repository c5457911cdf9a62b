"""Algorithm 1 of the paper: Metropolis-Hastings for one curve, theta_2 and the time differences."""

import math
from typing import NamedTuple

import numpy as np

from tsde.stats.dynb.model.density import compute_relative_log_likelihood, compute_size_parameter
from tsde.stats.published.basis import SIGMA_2, Basis
from tsde.stats.published.theta_proposal import MAX_THETA_2, compute_mass_in_range, propose_theta_2
from tsde.stats.simd.compiler import jit_entry_point, jit_function, jit_inline
from tsde.stats.simd.discrete import look_up_log_probability, take_element
from tsde.stats.simd.functions import exp, log, log_gamma_remainder, maximum
from tsde.stats.simd.lanes import LaneArray, Lanes, allocate_lanes, splat, where
from tsde.stats.simd.linalg import copy_vector, copy_where, squared_norm
from tsde.stats.simd.random import draw_uniform, fill_normal

# Indices into a gene's constants: m, sqrt(sigma_1), sqrt(theta_1 / sigma_1) and the initial f.
_PRIOR_MEAN, _PRIOR_SD, _PROPOSAL_SD, _INITIAL_LEVEL = range(4)
# Indices into ChainState.scalars.
_THETA_2, _LOG_LIKELIHOOD, _LOG_PRIOR = range(3)
_LOG_2 = math.log(2)


class CurveModel(NamedTuple):
    """The part of the model of one curve that all genes share. Libraries are sorted by time."""

    basis: Basis
    time_bounds: np.ndarray
    """(time + 1,): the first library of each time, then the number of libraries."""
    series_indices: np.ndarray
    """(library,): the row of `step_log_prior`, or -1 for a library without a time difference."""
    log_size_factors: np.ndarray
    """(library,)"""
    dispersion_polynomial: np.ndarray
    """The log dispersion as a polynomial in the log mean, lowest power first."""
    step_log_prior: np.ndarray
    """(series, step)"""


class ChainOutput(NamedTuple):
    """Results from the second half of each chain."""

    log_evidence: LaneArray
    """(block, chain): the harmonic mean estimate, in natural log."""
    log2_curve: LaneArray
    """(block, chain, draw, time)"""
    step_indices: LaneArray
    """(block, chain, draw, series)"""
    visit_counts: LaneArray
    """(block, chain, series, step)"""


class ChainState(NamedTuple):
    coefficients: LaneArray
    step_indices: LaneArray
    """(series,): each series' time difference, as an index on the step axis."""
    proposal_factor: LaneArray
    """The proposal's Cholesky factor at this theta_2, as a packed lower triangle in row order."""
    curve: LaneArray
    """(time,): the mean count at the sampled times."""
    scalars: LaneArray
    """(3,): theta_2, the log likelihood and the log prior."""


def allocate_state(model: CurveModel) -> ChainState:
    time_count, _, coefficient_count = model.basis.design_matrices.shape
    return ChainState(
        coefficients=allocate_lanes(coefficient_count),
        step_indices=allocate_lanes(len(model.step_log_prior)),
        proposal_factor=allocate_lanes(coefficient_count * (coefficient_count + 1) // 2),
        curve=allocate_lanes(time_count),
        scalars=allocate_lanes(3),
    )


@jit_entry_point
def run_chains(
    model: CurveModel,
    iteration_count: int,
    counts: LaneArray,
    constants: LaneArray,
    streams: LaneArray,
    states: tuple[ChainState, ChainState],
    noise: LaneArray,
    step_means: LaneArray,
    out: ChainOutput,
) -> None:
    """Run all chains for `counts` (block, library), and fill the zeroed `out`.

    `constants` and the generator states `streams` have shape (block, 4). `states`, `noise`
    (2, coefficient) and `step_means` (step,) are work arrays.
    """
    state, proposal = states
    _, chain_count, draw_count, _ = out.log2_curve.shape
    burn_in_count = iteration_count // 2
    retained_count = iteration_count - burn_in_count
    for block in range(len(counts)):
        block_constants = constants[block]
        stream = streams[block]
        for chain in range(chain_count):
            _initialize_state(model, counts[block], block_constants, state, step_means)
            # A streaming log-sum-exp of the inverse likelihoods, for their harmonic mean.
            log_scale = splat(-np.inf)
            scaled_sum = splat(0.0)
            draw = 0
            for iteration in range(iteration_count):
                log_ratio = _propose_state(model, block_constants, state, proposal, noise, stream)
                _evaluate_state(model, counts[block], block_constants, proposal, step_means)
                for term in _LOG_LIKELIHOOD, _LOG_PRIOR:
                    log_ratio += proposal.scalars[term] - state.scalars[term]
                is_accepted = log(draw_uniform(stream)) < log_ratio
                for field in range(len(state)):
                    copy_where(is_accepted, proposal[field], state[field])
                if iteration < burn_in_count:
                    continue

                log_term = -state.scalars[_LOG_LIKELIHOOD]
                new_scale = maximum(log_scale, log_term)
                scaled_sum = scaled_sum * exp(log_scale - new_scale) + exp(log_term - new_scale)
                log_scale = new_scale
                _count_visits(state.step_indices, out.visit_counts[block, chain])
                # Thin the retained iterations evenly to draw_count draws.
                if (iteration + 1 - burn_in_count) * draw_count >= (draw + 1) * retained_count:
                    for time in range(len(state.curve)):
                        out.log2_curve[block, chain, draw, time] = log(state.curve[time]) / _LOG_2
                    copy_vector(state.step_indices, out.step_indices[block, chain, draw])
                    draw += 1
            out.log_evidence[block, chain] = -log_scale - log(scaled_sum / retained_count)


@jit_inline
def _count_visits(step_indices: LaneArray, visit_counts: LaneArray) -> None:
    for series in range(len(step_indices)):
        for step in range(visit_counts.shape[1]):
            visit_counts[series, step] += where(step_indices[series] == step, 1.0, 0.0)


@jit_function
def _initialize_state(
    model: CurveModel,
    counts: LaneArray,
    constants: LaneArray,
    state: ChainState,
    step_means: LaneArray,
) -> None:
    """Set `state` to a constant curve, the maximum theta_2 and no time differences."""
    standardized_level = (constants[_INITIAL_LEVEL] - constants[_PRIOR_MEAN]) / constants[_PRIOR_SD]
    for j in range(len(state.coefficients)):
        state.coefficients[j] = standardized_level * model.basis.unit_coefficients[j]
    for series in range(len(state.step_indices)):
        state.step_indices[series] = splat(len(step_means) // 2)
    _set_theta_2(model.basis, splat(MAX_THETA_2), state)
    _evaluate_state(model, counts, constants, state, step_means)


@jit_inline
def _set_theta_2(basis: Basis, theta_2: Lanes, state: ChainState) -> None:
    """Store `theta_2` and the matching `proposal_factor` in `state`."""
    state.scalars[_THETA_2] = theta_2
    entry = 0
    for i in range(len(state.coefficients)):
        for j in range(i + 1):
            polynomial = basis.proposal_polynomials[i, j]
            state.proposal_factor[entry] = _evaluate_polynomial(polynomial, theta_2 - SIGMA_2)
            entry += 1


@jit_inline
def _evaluate_polynomial(coefficients: np.ndarray, x: Lanes) -> Lanes:
    """Evaluate `coefficients`, lowest power first, at `x` by Horner's method."""
    value = splat(coefficients[-1])
    for power in range(len(coefficients) - 2, -1, -1):
        value = value * x + coefficients[power]
    return value


@jit_function
def _propose_state(
    model: CurveModel,
    constants: LaneArray,
    state: ChainState,
    proposal: ChainState,
    noise: LaneArray,
    stream: LaneArray,
) -> Lanes:
    """Draw `proposal` from `state`. Return the log ratio of proposal densities, as published."""
    theta_2 = state.scalars[_THETA_2]
    new_theta_2 = propose_theta_2(theta_2, draw_uniform(stream))
    _set_theta_2(model.basis, new_theta_2, proposal)
    for series in range(len(state.step_indices)):
        uniform = draw_uniform(stream)
        step_change = where(uniform < 1 / 3, -1, where(uniform > 2 / 3, 1, 0))
        proposal.step_indices[series] = state.step_indices[series] + step_change

    # The move is new_factor @ new_noise. Forward substitution gives old_noise, which produces the
    # same move under the old theta_2.
    new_noise, old_noise = noise[0], noise[1]
    new_factor, old_factor = proposal.proposal_factor, state.proposal_factor
    fill_normal(stream, new_noise)
    offset = 0
    normalizer_ratio = compute_mass_in_range(theta_2) / compute_mass_in_range(new_theta_2)
    for i in range(len(new_noise)):
        move = residual = new_factor[offset + i] * new_noise[i]
        for j in range(i):
            move += new_factor[offset + j] * new_noise[j]
            residual += (
                new_factor[offset + j] * new_noise[j] - old_factor[offset + j] * old_noise[j]
            )
        proposal.coefficients[i] = state.coefficients[i] + constants[_PROPOSAL_SD] * move
        old_noise[i] = residual / old_factor[offset + i]
        normalizer_ratio *= old_factor[offset + i] / new_factor[offset + i]
        offset += i + 1
    return log(normalizer_ratio) + 0.5 * (squared_norm(old_noise) - squared_norm(new_noise))


@jit_function
def _evaluate_state(
    model: CurveModel,
    counts: LaneArray,
    constants: LaneArray,
    state: ChainState,
    step_means: LaneArray,
) -> None:
    """Compute the curve, log prior and log likelihood of `state`, up to terms in `counts` alone.

    The log prior is -inf if the curve is not positive or a time difference is out of range.
    """
    log_prior = -0.5 * squared_norm(state.coefficients)
    for series in range(len(state.step_indices)):
        step_index = state.step_indices[series]
        log_prior += look_up_log_probability(model.step_log_prior[series], step_index)

    log_likelihood = splat(0.0)
    for time in range(len(state.curve)):
        _fill_step_means(
            model.basis.design_matrices[time], constants, state.coefficients, step_means
        )
        min_mean = step_means[len(step_means) // 2]  # the middle step is no time difference
        state.curve[time] = min_mean
        for i in range(model.time_bounds[time], model.time_bounds[time + 1]):
            count = counts[i]
            series = model.series_indices[i]
            if series < 0:
                mean = state.curve[time]
            else:
                mean = take_element(step_means, state.step_indices[series])
            min_mean = where(mean < min_mean, mean, min_mean)
            log_mean = log(maximum(mean, 1e-30))
            log_dispersion = _evaluate_polynomial(model.dispersion_polynomial, log_mean)
            size = compute_size_parameter(log_dispersion)
            log_ratio = log_mean + model.log_size_factors[i] - log(where(count > 0, count, 1.0))
            log_likelihood += compute_relative_log_likelihood(count, log_ratio, size)[0]
            log_likelihood += log_gamma_remainder(count + size) - log_gamma_remainder(size)
        log_prior = where(min_mean > 0, log_prior, -np.inf)
    state.scalars[_LOG_LIKELIHOOD] = log_likelihood
    state.scalars[_LOG_PRIOR] = log_prior


@jit_inline
def _fill_step_means(
    design_matrix: np.ndarray, constants: LaneArray, coefficients: LaneArray, step_means: LaneArray
) -> None:
    """Write the curve at one sampled time, under each time difference, to `step_means` (step,)."""
    for step in range(len(step_means)):
        value = splat(0.0)
        for j in range(len(coefficients)):
            value += design_matrix[step, j] * coefficients[j]
        step_means[step] = constants[_PRIOR_MEAN] + constants[_PRIOR_SD] * value
