"""A quadratic surrogate of each library's log likelihood, at any dispersion.

Its slope and curvature are those of the log likelihood, averaged over the posterior of the
library's linear predictor. Unlike an expansion at the mode, this allows for the skew at low counts.
"""

from typing import NamedTuple

from tsde.stats.dynb.model.density import (
    COUNT_ROW,
    LOG_OFFSET_ROW,
    compute_curvature_and_slope,
    compute_linear_predictor,
    compute_mean_count,
    fill_update_sites,
)
from tsde.stats.dynb.model.system import NewtonSystem
from tsde.stats.simd.compiler import jit_function
from tsde.stats.simd.functions import maximum
from tsde.stats.simd.lanes import LaneArray, Lanes, allocate_lanes, splat, sqrt

_ZERO_COUNT_CURVATURE_REDUCTION = 0.25
"""The fraction of curvature removed at a count of zero, whose likelihood is flat on one side."""


class LikelihoodSurrogate(NamedTuple):
    """The two quadrature points over which each library's slope and curvature are averaged."""

    predictor_means: LaneArray
    """(library,): the estimated posterior mean of the linear predictor."""
    mean_counts: LaneArray
    """(2, library): the mean count at one posterior sd below and above `predictor_means`."""
    deviation_sums: LaneArray
    """(2, library): the sum and sum of squares of the pilot draws minus `predictor_means`."""


def allocate_surrogate(library_count: int) -> LikelihoodSurrogate:
    return LikelihoodSurrogate(
        predictor_means=allocate_lanes(library_count),
        mean_counts=allocate_lanes(2, library_count),
        deviation_sums=allocate_lanes(2, library_count),
    )


@jit_function
def initialize_surrogate(
    system: NewtonSystem, data: LaneArray, coefficients: LaneArray, surrogate: LikelihoodSurrogate
) -> None:
    """Set `surrogate` to the second-order expansion at `coefficients`."""
    for i in range(data.shape[1]):
        predictor = compute_linear_predictor(system, data, i, coefficients)
        _set_quadrature_points(data, i, predictor, splat(0.0), surrogate)


@jit_function
def accumulate_pilot_draw(
    system: NewtonSystem, data: LaneArray, coefficients: LaneArray, surrogate: LikelihoodSurrogate
) -> None:
    """Add the linear predictors at `coefficients` to `surrogate.deviation_sums`."""
    for i in range(data.shape[1]):
        predictor = compute_linear_predictor(system, data, i, coefficients)
        deviation = predictor - surrogate.predictor_means[i]
        surrogate.deviation_sums[0, i] += deviation
        surrogate.deviation_sums[1, i] += deviation * deviation


@jit_function
def fit_surrogate_to_pilot(
    data: LaneArray, draw_count: int, surrogate: LikelihoodSurrogate
) -> None:
    """Set the quadrature points from the mean and sd of the `draw_count` accumulated draws."""
    for i in range(data.shape[1]):
        mean_deviation = surrogate.deviation_sums[0, i] / draw_count
        variance = surrogate.deviation_sums[1, i] / draw_count - mean_deviation * mean_deviation
        sd = sqrt(maximum(variance, 0.0))
        predictor_mean = surrogate.predictor_means[i] + mean_deviation
        _set_quadrature_points(data, i, predictor_mean, sd, surrogate)


@jit_function
def _set_quadrature_points(
    data: LaneArray, library: int, predictor_mean: Lanes, sd: Lanes, surrogate: LikelihoodSurrogate
) -> None:
    """Set the points of `library` to `predictor_mean` -/+ `sd`, and reset its deviation sums."""
    surrogate.predictor_means[library] = predictor_mean
    for side in range(2):
        sign = 2 * side - 1
        log_ratio = predictor_mean + sign * sd + data[LOG_OFFSET_ROW, library]
        count = data[COUNT_ROW, library]
        surrogate.mean_counts[side, library] = compute_mean_count(count, log_ratio)
        surrogate.deviation_sums[side, library] = splat(0.0)


@jit_function
def fill_surrogate_sites(
    system: NewtonSystem,
    surrogate: LikelihoodSurrogate,
    data: LaneArray,
    size: Lanes,
    sites: LaneArray,
) -> None:
    """Fill `sites` with each quadratic's curvature, and its slope at coefficients of zero."""
    library_count = data.shape[1]
    for i in range(library_count):
        count = data[COUNT_ROW, i]
        lower_curvature, lower_slope = compute_curvature_and_slope(
            count, surrogate.mean_counts[0, i], size
        )
        upper_curvature, upper_slope = compute_curvature_and_slope(
            count, surrogate.mean_counts[1, i], size
        )
        retained_fraction = 1 - _ZERO_COUNT_CURVATURE_REDUCTION / (1 + count)
        curvature = 0.5 * (lower_curvature + upper_curvature) * retained_fraction
        sites[i] = curvature
        mean_slope = 0.5 * (lower_slope + upper_slope)
        sites[library_count + i] = mean_slope + curvature * surrogate.predictor_means[i]
    fill_update_sites(system.row_updates, data, sites)
