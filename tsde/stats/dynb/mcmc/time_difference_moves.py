"""The chain's two transitions of the time differences: a Gibbs draw and a group shift."""

from typing import NamedTuple

import numpy as np

from tsde.stats.dynb.evidence.laplace import set_prior_precision
from tsde.stats.dynb.mcmc.chain_state import (
    COEFFICIENTS,
    LOG_REMAINDER,
    LOG_SCALE,
    WHITENED,
    ChainState,
    evaluate_remainder,
    factorize_surrogate,
)
from tsde.stats.dynb.mcmc.surrogate import LikelihoodSurrogate
from tsde.stats.dynb.mcmc.transitions import accept_or_reject_candidate
from tsde.stats.dynb.model.density import (
    COUNT_ROW,
    LOG_OFFSET_ROW,
    STEP_ROW,
    compute_relative_log_likelihood,
    compute_size_parameter,
    compute_update_weight,
    get_gradient_slice,
)
from tsde.stats.dynb.model.system import DISPERSION_INDEX, NewtonSystem
from tsde.stats.simd.compiler import jit_function
from tsde.stats.simd.discrete import find_quantile_index, look_up_log_probability, softmax
from tsde.stats.simd.functions import clip
from tsde.stats.simd.lanes import LaneArray, allocate_lanes, splat, where
from tsde.stats.simd.linalg import copy_vector, copy_where, multiply_row, multiply_upper
from tsde.stats.simd.random import draw_uniform
from tsde.stats.time_scaling import MAX_DIFFERENCE_STEPS, TimeScaling

_MIN_PRIOR_PROBABILITY = 1e-30


class TimeDifferenceContext(NamedTuple):
    """The inputs of both transitions. Without time scaling, all arrays are empty."""

    log_prior: np.ndarray
    """(series, step)"""
    group_masks: np.ndarray
    """(group, series): the non-anchor series of each condition, and last those of all."""
    step_weights: LaneArray
    """(series, step): scratch memory."""


def build_time_difference_context(
    time_scaling: TimeScaling, step_prior: np.ndarray
) -> TimeDifferenceContext:
    condition_masks = time_scaling.build_group_masks(by_condition=True)
    pooled_mask = time_scaling.build_group_masks(by_condition=False)
    return TimeDifferenceContext(
        log_prior=np.log(np.maximum(step_prior, _MIN_PRIOR_PROBABILITY), dtype=np.float32),
        group_masks=np.vstack([condition_masks, pooled_mask]),
        step_weights=allocate_lanes(*step_prior.shape),
    )


@jit_function
def draw_time_differences(
    system: NewtonSystem,
    context: TimeDifferenceContext,
    surrogate: LikelihoodSurrogate,
    state: ChainState,
    stream: LaneArray,
) -> None:
    """Draw every series' step by Gibbs sampling. Given the coefficients, they are independent."""
    updates = system.row_updates
    data = state.data
    step_weights = context.step_weights  # logs, until softmax normalizes them
    series_count, step_count = step_weights.shape
    coefficients = state.position[COEFFICIENTS]
    size = compute_size_parameter(state.hyperparameters[DISPERSION_INDEX])
    for series in range(series_count):
        for step_index in range(step_count):
            step_weights[series, step_index] = splat(context.log_prior[series, step_index])

    predictor_changes = state.workspace.sites  # used as scratch memory
    for i in range(data.shape[1]):
        update_indices = range(updates.library_bounds[i], updates.library_bounds[i + 1])
        if len(update_indices) == 0:
            continue
        base_log_ratio = (
            multiply_row(system.design_matrix, i, coefficients) + data[LOG_OFFSET_ROW, i]
        )
        for update in update_indices:
            predictor_changes[update] = multiply_row(updates.row_changes, update, coefficients)
        for step_index in range(step_count):
            log_ratio = base_log_ratio
            for update in update_indices:
                update_weight = compute_update_weight(
                    updates, update, splat(step_index - MAX_DIFFERENCE_STEPS)
                )
                log_ratio += update_weight * predictor_changes[update]
            log_likelihood, _ = compute_relative_log_likelihood(data[COUNT_ROW, i], log_ratio, size)
            step_weights[updates.series_indices[i], step_index] += log_likelihood

    for series in range(series_count):
        softmax(step_weights[series])
        step = (
            find_quantile_index(step_weights[series], draw_uniform(stream)) - MAX_DIFFERENCE_STEPS
        )
        is_free = context.group_masks[-1, series]
        data[STEP_ROW, series] = step if is_free else splat(0.0)

    # The whitening transform depends on the steps, so whiten the unchanged coefficients again.
    set_prior_precision(system, state.workspace, state.hyperparameters)
    state.log_weight_terms[LOG_SCALE] = factorize_surrogate(system, surrogate, data, state)
    whitened = state.position[WHITENED]
    factor = state.workspace.matrices[0]
    copy_vector(coefficients, whitened)
    multiply_upper(system.layout, factor, whitened)
    for j, scaled_mean in enumerate(factor[get_gradient_slice(system.layout)]):
        whitened[j] -= scaled_mean
    state.log_weight_terms[LOG_REMAINDER] = evaluate_remainder(
        system, state.workspace, data, size, state.position
    )


@jit_function
def shift_series_group(
    system: NewtonSystem,
    context: TimeDifferenceContext,
    group: int,
    surrogate: LikelihoodSurrogate,
    state: ChainState,
    candidate: ChainState,
    stream: LaneArray,
) -> None:
    """Run a Metropolis-Hastings move that adds one shift to the steps of all series in `group`.

    The whitened coefficients stay fixed, so the curve moves with the series. Gibbs draws mix
    slowly in this direction.
    """
    for row in range(len(state.data)):
        copy_vector(state.data[row], candidate.data[row])
    copy_vector(state.hyperparameters, candidate.hyperparameters)
    copy_vector(state.position[WHITENED], candidate.position[WHITENED])
    copy_vector(state.workspace.precision, candidate.workspace.precision)

    # The shift has a random sign, and is 1, 2 or 3 steps with probabilities 0.5, 0.3 and 0.2.
    signed_uniform = 2 * draw_uniform(stream) - 1
    sign = where(signed_uniform < 0, -1.0, 1.0)
    quantile = abs(signed_uniform)
    shift = sign * where(quantile < 0.5, 1.0, where(quantile < 0.8, 2.0, 3.0))
    log_prior_ratio = splat(0.0)
    for series in range(len(context.log_prior)):
        if context.group_masks[group, series]:
            step_index = state.data[STEP_ROW, series] + MAX_DIFFERENCE_STEPS
            shifted_index = step_index + shift
            shifted_log_prior = look_up_log_probability(context.log_prior[series], shifted_index)
            current_log_prior = look_up_log_probability(context.log_prior[series], step_index)
            log_prior_ratio += shifted_log_prior - current_log_prior
            candidate.data[STEP_ROW, series] = clip(
                shifted_index - MAX_DIFFERENCE_STEPS, -MAX_DIFFERENCE_STEPS, MAX_DIFFERENCE_STEPS
            )
    is_accepted = accept_or_reject_candidate(
        system, surrogate, candidate.data, log_prior_ratio, state, candidate, stream
    )
    copy_where(is_accepted, candidate.data[STEP_ROW], state.data[STEP_ROW])
