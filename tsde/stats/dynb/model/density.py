"""Compiled functions for the log posterior of a block of genes, with its gradient and Hessian.

`data` is (row, library). `COUNT_ROW` holds the counts. `LOG_OFFSET_ROW` holds the constant that
turns the linear predictor into `log_ratio` = log(mean / pivot), where the pivot is the count, or 1
for a count of 0. With time scaling, `STEP_ROW` starts with each series' time difference, in steps.

Log likelihoods are relative to the saturated model, whose means equal the counts, so their terms
are small and float32 suffices at counts of 10^9. `size` is the negative binomial size parameter,
1 / dispersion. `system.py` defines `sites` and the augmented `matrix`.
"""

import numpy as np

from tsde.stats.dynb.model.grid import (
    DISPERSION_NODE_SPACING,
    DISPERSION_TAIL_SLOPE,
    LOG_DISPERSION_NODES,
)
from tsde.stats.dynb.model.system import SITES_PER_UPDATE, NewtonSystem, PriorPrecisions, RowUpdates
from tsde.stats.simd.compiler import jit_function, jit_inline
from tsde.stats.simd.discrete import take_element, take_row
from tsde.stats.simd.functions import clip, exp, log1p, log_gamma_remainder, maximum
from tsde.stats.simd.lanes import LaneArray, Lanes, is_any_lane_set, splat, where
from tsde.stats.simd.linalg import SkylineLayout, multiply_csr, multiply_row

COUNT_ROW, LOG_OFFSET_ROW, STEP_ROW = range(3)
LOG_DISPERSION_LIMITS = (-10.0, 5.0)
"""The likelihood clips the log dispersion to this interval."""
_MAX_LOG_RATIO = 40.0
_FIRST_DISPERSION_NODE = float(LOG_DISPERSION_NODES[0])


@jit_inline
def compute_size_parameter(log_dispersion: Lanes) -> Lanes:
    """Return 1 / dispersion, with `log_dispersion` clipped to `LOG_DISPERSION_LIMITS`."""
    return exp(-clip(log_dispersion, LOG_DISPERSION_LIMITS[0], LOG_DISPERSION_LIMITS[1]))


@jit_function
def compute_dispersion_log_prior(log_weights: LaneArray, log_dispersion: Lanes) -> Lanes:
    """Return the unnormalized log prior density, by interpolating `log_weights`, (node,)."""
    position = (log_dispersion - _FIRST_DISPERSION_NODE) / DISPERSION_NODE_SPACING
    clipped_position = clip(position, 0.0, len(log_weights) - 1.0)
    tail_distance = abs(position - clipped_position)
    log_density = -tail_distance * (DISPERSION_NODE_SPACING * DISPERSION_TAIL_SLOPE)
    for node in range(len(log_weights)):
        log_density += maximum(1 - abs(clipped_position - node), 0.0) * log_weights[node]
    return log_density


@jit_function
def compute_saturated_log_likelihood(data: LaneArray, size: Lanes) -> Lanes:
    """Return the saturated log likelihood, omitting terms that depend only on the counts."""
    log_likelihood = splat(0.0)
    size_remainder = log_gamma_remainder(size)
    for i in range(data.shape[1]):
        log_likelihood += log_gamma_remainder(data[COUNT_ROW, i] + size) - size_remainder
    return log_likelihood


@jit_inline
def compute_mean_count(count: Lanes, log_ratio: Lanes) -> Lanes:
    """Return the mean of `count` at `log_ratio` = log(mean / pivot)."""
    pivot = where(count > 0, count, 1.0)
    return pivot * exp(clip(log_ratio, -_MAX_LOG_RATIO, _MAX_LOG_RATIO))


@jit_inline
def compute_relative_log_likelihood(
    count: Lanes, log_ratio: Lanes, size: Lanes
) -> tuple[Lanes, Lanes]:
    """Return the log likelihood of `count` minus its saturated value, and the count's mean."""
    mean = compute_mean_count(count, log_ratio)
    clipped_log_ratio = clip(log_ratio, -_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    # Two algebraically equal forms: the mask selects the one without catastrophic cancellation.
    is_large = count > size
    numerator = (mean - count) * where(is_large, -size, 1.0)
    denominator = (count + size) * where(is_large, mean, 1.0)
    linear_term = where(is_large, -size, count) * clipped_log_ratio
    return linear_term - (count + size) * log1p(numerator / denominator), mean


@jit_inline
def compute_curvature_and_slope(count: Lanes, mean: Lanes, size: Lanes) -> tuple[Lanes, Lanes]:
    """Return the log likelihood's negated second derivative, and its first, in log(mean)."""
    reciprocal = 1 / (size + mean)
    curvature = (count + size) * (size * reciprocal) * (mean * reciprocal)
    slope = (count - mean) * (size * reciprocal)
    return curvature, slope


@jit_inline
def compute_linear_predictor(
    system: NewtonSystem, data: LaneArray, library: int, coefficients: LaneArray
) -> Lanes:
    """Return the product of `library`'s design row, after time scaling, and `coefficients`."""
    unscaled_predictor = multiply_row(system.design_matrix, library, coefficients)
    offset = _compute_time_scaling_offset(system.row_updates, library, data, coefficients)
    return unscaled_predictor + offset


@jit_inline
def compute_log_likelihood(
    system: NewtonSystem, data: LaneArray, size: Lanes, coefficients: LaneArray
) -> Lanes:
    """Return the log likelihood of all libraries, minus the saturated log likelihood."""
    log_likelihood = splat(0.0)
    for i in range(data.shape[1]):
        log_ratio = (
            compute_linear_predictor(system, data, i, coefficients) + data[LOG_OFFSET_ROW, i]
        )
        log_likelihood += compute_relative_log_likelihood(data[COUNT_ROW, i], log_ratio, size)[0]
    return log_likelihood


@jit_inline
def compute_log_likelihood_and_sites(
    system: NewtonSystem, data: LaneArray, size: Lanes, coefficients: LaneArray, sites: LaneArray
) -> Lanes:
    """Return the value of `compute_log_likelihood`, and write its derivatives to `sites`."""
    library_count = data.shape[1]
    log_likelihood = splat(0.0)
    for i in range(library_count):
        log_ratio = (
            compute_linear_predictor(system, data, i, coefficients) + data[LOG_OFFSET_ROW, i]
        )
        contribution, mean = compute_relative_log_likelihood(data[COUNT_ROW, i], log_ratio, size)
        log_likelihood += contribution
        curvature, slope = compute_curvature_and_slope(data[COUNT_ROW, i], mean, size)
        sites[i] = curvature
        sites[library_count + i] = slope
    fill_update_sites(system.row_updates, data, sites)
    return log_likelihood


@jit_inline
def compute_update_weight(updates: RowUpdates, update: int, step: Lanes) -> Lanes:
    """Return the interpolation weight of row update `update` at a time difference of `step`."""
    rising = updates.weight_lines[update, 0] * step + updates.weight_lines[update, 1]
    falling = updates.weight_lines[update, 2] * step + updates.weight_lines[update, 3]
    return maximum(where(rising < falling, rising, falling), 0.0)


@jit_inline
def _compute_time_scaling_offset(
    updates: RowUpdates, library: int, data: LaneArray, coefficients: LaneArray
) -> Lanes:
    """Return the change in `library`'s log mean that its series' time difference causes."""
    offset = splat(0.0)
    for update in range(updates.library_bounds[library], updates.library_bounds[library + 1]):
        step = data[STEP_ROW, updates.series_indices[library]]
        weight = compute_update_weight(updates, update, step)
        offset += weight * multiply_row(updates.row_changes, update, coefficients)
    return offset


@jit_function
def fill_update_sites(updates: RowUpdates, data: LaneArray, sites: LaneArray) -> None:
    """Compute the row updates' entries of `sites` from the libraries' entries."""
    if len(updates.weight_lines) == 0:
        return
    library_count = data.shape[1]
    previous_weight = splat(0.0)
    for i in range(library_count):
        for update in range(updates.library_bounds[i], updates.library_bounds[i + 1]):
            step = data[STEP_ROW, updates.series_indices[i]]
            weight = compute_update_weight(updates, update, step)
            weighted_curvature = sites[i] * weight
            update_sites = sites[2 * library_count + SITES_PER_UPDATE * update :]
            update_sites[0] = sites[library_count + i] * weight
            update_sites[1] = weighted_curvature
            update_sites[2] = weighted_curvature * weight
            update_sites[3] = weighted_curvature * previous_weight
            previous_weight = weight


@jit_inline
def assemble_matrix(
    system: NewtonSystem, sites: LaneArray, log_likelihood: Lanes, matrix: LaneArray
) -> None:
    """Overwrite `matrix` with the likelihood's Hessian, gradient and value, without the prior."""
    multiply_csr(system.assembly, sites, matrix)
    matrix[len(matrix) - 1] = -2 * log_likelihood


@jit_inline
def get_max_log_density(matrix: LaneArray) -> Lanes:
    """Return the log density in `matrix`'s last entry, maximized over the eliminated terms."""
    return -0.5 * matrix[len(matrix) - 1]


@jit_inline
def get_gradient_slice(layout: SkylineLayout) -> slice:
    """Return the slice of the augmented matrix's last row, without its diagonal entry."""
    return slice(np.int64(layout.row_offsets[-1]), -1)


@jit_function
def select_term_precision(
    precisions: PriorPrecisions, term: int, component_index: Lanes, precision: LaneArray
) -> Lanes:
    """Write `term`'s prior precision under each lane's component to `precision`, (entry,).

    Return half of its log determinant.
    """
    start = precisions.entry_bounds[term]
    stop = precisions.entry_bounds[term + 1]
    for component in range(precisions.component_counts[term]):
        # Fast path for the grid search, where all lanes have the same component.
        if not is_any_lane_set(~(component_index == component)):
            for entry in range(start, stop):
                precision[entry] = splat(precisions.values[component, entry])
            return splat(precisions.half_log_det[term, component])
    take_row(precisions.values[:, start:stop], component_index, precision[start:stop])
    return take_element(precisions.half_log_det[term], component_index)


@jit_function
def add_prior_gradient(
    precisions: PriorPrecisions,
    start_term: int,
    stop_term: int,
    precision: LaneArray,
    coefficients: LaneArray,
    gradient: LaneArray,
) -> Lanes:
    """Add the log prior's gradient for the terms in [start_term, stop_term) to `gradient`.

    Return those terms' unnormalized log prior.
    """
    log_prior = splat(0.0)
    for entry in range(precisions.entry_bounds[start_term], precisions.entry_bounds[stop_term]):
        i, j = precisions.rows[entry], precisions.columns[entry]
        product = precision[entry] * coefficients[j]
        gradient[i] -= product
        if i == j:
            log_prior -= 0.5 * product * coefficients[i]
        else:
            log_prior -= product * coefficients[i]
            gradient[j] -= precision[entry] * coefficients[i]
    return log_prior


@jit_function
def compute_coefficient_log_prior(
    precisions: PriorPrecisions, precision: LaneArray, coefficients: LaneArray
) -> Lanes:
    """Return the unnormalized log prior of all terms' `coefficients`."""
    log_prior = splat(0.0)
    for entry in range(len(precision)):
        i, j = precisions.rows[entry], precisions.columns[entry]
        product = precision[entry] * coefficients[i] * coefficients[j]
        log_prior -= 0.5 * product if i == j else product
    return log_prior


@jit_inline
def add_precision(
    layout: SkylineLayout,
    precisions: PriorPrecisions,
    start_term: int,
    stop_term: int,
    precision: LaneArray,
    matrix: LaneArray,
) -> None:
    """Add the `precision` of the terms in [start_term, stop_term) to `matrix`'s Hessian block."""
    for entry in range(precisions.entry_bounds[start_term], precisions.entry_bounds[stop_term]):
        row_offset = layout.row_offsets[precisions.rows[entry]]
        matrix[row_offset + precisions.columns[entry]] += precision[entry]


@jit_function
def add_prior(
    layout: SkylineLayout,
    precisions: PriorPrecisions,
    start_term: int,
    stop_term: int,
    precision: LaneArray,
    coefficients: LaneArray,
    matrix: LaneArray,
) -> None:
    """Add the log prior of the terms in [start_term, stop_term) to every block of `matrix`."""
    add_precision(layout, precisions, start_term, stop_term, precision, matrix)
    gradient = matrix[get_gradient_slice(layout)]
    log_prior = add_prior_gradient(
        precisions, start_term, stop_term, precision, coefficients, gradient
    )
    matrix[len(matrix) - 1] -= 2 * log_prior
