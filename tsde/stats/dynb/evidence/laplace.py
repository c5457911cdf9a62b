"""The Laplace approximation of the evidence of one gene block, at fixed hyperparameters.

`hyperparameters` holds each term's component index, and then the log dispersion. `fit_laplace`
finds the mode. `expand_likelihood` and `integrate_term` instead reuse a nearby expansion, one term
at a time, so that changing a component recomputes only that term and the later ones.
"""

import numpy as np

from tsde.stats.dynb.model.density import (
    COUNT_ROW,
    LOG_OFFSET_ROW,
    add_precision,
    add_prior,
    add_prior_gradient,
    assemble_matrix,
    compute_log_likelihood_and_sites,
    compute_saturated_log_likelihood,
    compute_size_parameter,
    fill_update_sites,
    get_gradient_slice,
    get_max_log_density,
    select_term_precision,
)
from tsde.stats.dynb.model.system import (
    DIFFERENCE_TERM,
    DISPERSION_INDEX,
    TERM_COUNT,
    NewtonSystem,
    Workspace,
)
from tsde.stats.simd.compiler import jit_function, jit_inline
from tsde.stats.simd.functions import log, maximum
from tsde.stats.simd.lanes import LaneArray, Lanes, is_any_lane_set, splat, where
from tsde.stats.simd.linalg import (
    copy_trailing_submatrix,
    copy_vector,
    eliminate_columns,
    solve_upper,
    squared_norm,
)

_MAX_NEWTON_STEPS = 40
_MAX_STEP_NORM = 3.0
"""The largest change of any coefficient in one Newton step."""
_CONVERGENCE_TOLERANCE = 0.002
"""Newton's method stops when a step's predicted gain in log density is at most this."""
_ROUNDING_TOLERANCE = 0.02
"""A smaller decrease in log density is attributed to rounding, and does not halve the step."""
_MIN_LOG_EVIDENCE = -1e6
_PSEUDOCOUNT = 0.3
_MAX_MISSING_SHIFT = -40
"""A count whose `LOG_OFFSET_ROW` value is at most this has no exposure, and is missing."""


@jit_function
def set_prior_precision(
    system: NewtonSystem, workspace: Workspace, hyperparameters: LaneArray
) -> Lanes:
    """Set `workspace.precision` from `hyperparameters`, and return half its log determinant."""
    half_log_det = splat(0.0)
    for term in range(TERM_COUNT):
        half_log_det += select_term_precision(
            system.precisions, term, hyperparameters[term], workspace.precision
        )
    return half_log_det


@jit_function
def factorize_hessian(
    system: NewtonSystem, workspace: Workspace, log_likelihood: Lanes, coefficients: LaneArray
) -> tuple[Lanes, Lanes]:
    """Assemble the sites and the prior in `workspace.matrices[0]`, and factorize it in place.

    Returns the log posterior at `coefficients`, and minus half the Hessian's log determinant.
    """
    layout = system.layout
    matrix = workspace.matrices[0]
    assemble_matrix(system, workspace.sites, log_likelihood, matrix)
    add_prior(layout, system.precisions, 0, TERM_COUNT, workspace.precision, coefficients, matrix)
    log_posterior = get_max_log_density(matrix)
    log_scale = eliminate_columns(layout, matrix, 0, len(coefficients))
    return log_posterior, log_scale


@jit_function
def initialize_coefficients(
    system: NewtonSystem,
    workspace: Workspace,
    data: LaneArray,
    hyperparameters: LaneArray,
    coefficients: LaneArray,
) -> None:
    """Set `coefficients`, which must be zero on entry, by weighted least squares on log counts."""
    library_count = data.shape[1]
    size = compute_size_parameter(hyperparameters[DISPERSION_INDEX])
    for i in range(library_count):
        count = data[COUNT_ROW, i]
        shift = data[LOG_OFFSET_ROW, i]
        smoothed_count = count + _PSEUDOCOUNT
        is_observed = shift > _MAX_MISSING_SHIFT
        weight = where(is_observed, smoothed_count * size / (smoothed_count + size), 0.0)
        workspace.sites[i] = weight
        response = log(smoothed_count / where(count > 0, count, 1.0)) - shift
        workspace.sites[library_count + i] = weight * response
    fill_update_sites(system.row_updates, data, workspace.sites)
    set_prior_precision(system, workspace, hyperparameters)
    factorize_hessian(system, workspace, splat(0.0), coefficients)
    copy_vector(workspace.matrices[0][get_gradient_slice(system.layout)], coefficients)
    solve_upper(system.layout, workspace.matrices[0], coefficients)


@jit_function
def fit_laplace(
    system: NewtonSystem,
    workspace: Workspace,
    data: LaneArray,
    hyperparameters: LaneArray,
    coefficients: LaneArray,
) -> Lanes:
    """Move `coefficients` to the posterior mode, by Newton's method with step halving.

    Returns the log evidence minus the saturated log likelihood. A converged lane stays unchanged
    while the remaining lanes iterate.
    """
    size = compute_size_parameter(hyperparameters[DISPERSION_INDEX])
    half_log_det = set_prior_precision(system, workspace, hyperparameters)
    factor = workspace.matrices[0]
    newton_step = workspace.vectors[0]
    applied_step = workspace.vectors[1]
    accepted_log_posterior = splat(-np.inf)
    for remaining_steps in range(_MAX_NEWTON_STEPS, -1, -1):
        log_likelihood = compute_log_likelihood_and_sites(
            system, data, size, coefficients, workspace.sites
        )
        log_posterior, log_scale = factorize_hessian(
            system, workspace, log_likelihood, coefficients
        )
        copy_vector(factor[get_gradient_slice(system.layout)], newton_step)
        predicted_gain = 0.5 * squared_norm(newton_step)
        solve_upper(system.layout, factor, newton_step)
        has_overshot = log_posterior < accepted_log_posterior - _ROUNDING_TOLERANCE
        is_unconverged = predicted_gain > _CONVERGENCE_TOLERANCE
        if remaining_steps == 0 or not is_any_lane_set(has_overshot | is_unconverged):
            break
        accepted_log_posterior = where(has_overshot, accepted_log_posterior, log_posterior)
        step_norm = splat(_MAX_STEP_NORM)
        for j in range(len(newton_step)):
            step_norm = maximum(step_norm, abs(newton_step[j]))
        damping = _MAX_STEP_NORM / step_norm
        for j in range(len(newton_step)):
            halved_step = 0.5 * applied_step[j]
            damped_step = where(is_unconverged, damping * newton_step[j], 0.0)
            applied_step[j] = where(has_overshot, halved_step, damped_step)
            coefficients[j] += where(has_overshot, -applied_step[j], applied_step[j])
    for j in range(len(newton_step)):
        coefficients[j] += where(is_unconverged, 0.0, newton_step[j])
    return log_posterior + where(is_unconverged, 0.0, predicted_gain) + log_scale + half_log_det


@jit_function
def expand_likelihood(
    system: NewtonSystem,
    workspace: Workspace,
    data: LaneArray,
    log_dispersion: Lanes,
    center: LaneArray,
    log_weight: Lanes,
) -> None:
    """Expand the log likelihood plus `log_weight` to second order at the coefficients `center`.

    The quadratic is stored in `workspace.matrices[0]`.
    """
    size = compute_size_parameter(log_dispersion)
    log_likelihood = compute_log_likelihood_and_sites(system, data, size, center, workspace.sites)
    log_likelihood += compute_saturated_log_likelihood(data, size) + log_weight
    assemble_matrix(system, workspace.sites, log_likelihood, workspace.matrices[0])


@jit_function
def integrate_term(
    system: NewtonSystem, workspace: Workspace, term: int, component: Lanes, center: LaneArray
) -> Lanes:
    """Integrate `term` out of `workspace.matrices[term]`, into the next matrix.

    `component` selects the term's prior. For the last term, the return value is the log evidence.
    """
    layout = system.layout
    matrix = workspace.matrices[term + 1]
    start, stop = system.term_bounds[term], system.term_bounds[term + 1]
    log_scale = select_term_precision(system.precisions, term, component, workspace.precision)
    copy_trailing_submatrix(layout, workspace.matrices[term], matrix, start)
    add_prior(layout, system.precisions, term, term + 1, workspace.precision, center, matrix)
    log_scale += eliminate_columns(layout, matrix, start, stop)
    matrix[len(matrix) - 1] -= 2 * log_scale
    return _clamp_log_evidence(get_max_log_density(matrix))


@jit_inline
def _clamp_log_evidence(log_evidence: Lanes) -> Lanes:
    """Replace NaN, and values below `_MIN_LOG_EVIDENCE`, with `_MIN_LOG_EVIDENCE`."""
    return where(log_evidence > _MIN_LOG_EVIDENCE, log_evidence, _MIN_LOG_EVIDENCE)


@jit_function
def prepare_difference_priors(
    system: NewtonSystem, workspace: Workspace, center: LaneArray
) -> None:
    """Cache the log prior and its gradient at `center`, for each component of the difference.

    The cache serves all calls of `integrate_difference_components` for that center.
    """
    precisions = system.precisions
    for component, gradient_row in enumerate(workspace.difference_gradient_rows):
        for j in range(system.term_bounds[DIFFERENCE_TERM], len(gradient_row)):
            gradient_row[j] = splat(0.0)
        log_prior = select_term_precision(
            precisions, DIFFERENCE_TERM, splat(component), workspace.precision
        )
        log_prior += add_prior_gradient(
            precisions, DIFFERENCE_TERM, TERM_COUNT, workspace.precision, center, gradient_row
        )
        gradient_row[-1] = -2 * log_prior


@jit_function
def integrate_difference_components(
    system: NewtonSystem, workspace: Workspace, log_evidences: LaneArray
) -> None:
    """Fill `log_evidences` with the result of `integrate_term` for each difference component.

    This is the innermost loop of the grid search. Call `prepare_difference_priors` first.
    """
    layout = system.layout
    precisions = system.precisions
    matrix = workspace.matrices[TERM_COUNT]
    start, stop = system.term_bounds[DIFFERENCE_TERM], system.term_bounds[TERM_COUNT]
    gradient_offset = layout.row_offsets[-1]
    for component, gradient_row in enumerate(workspace.difference_gradient_rows):
        copy_trailing_submatrix(layout, workspace.matrices[DIFFERENCE_TERM], matrix, start)
        precision = precisions.values[component]
        add_precision(layout, precisions, DIFFERENCE_TERM, TERM_COUNT, precision, matrix)
        for j in range(start, len(gradient_row)):
            matrix[gradient_offset + j] += gradient_row[j]
        log_scale = eliminate_columns(layout, matrix, start, stop)
        log_evidences[component] = _clamp_log_evidence(get_max_log_density(matrix) + log_scale)
