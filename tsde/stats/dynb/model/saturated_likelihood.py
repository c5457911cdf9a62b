"""The saturated log likelihood as a Chebyshev series in the log dispersion, accurate to float32.

A chain evaluates it at hundreds of dispersions, and the direct sum costs two logs per library.
"""

import math

from tsde.stats.dynb.model.density import (
    LOG_DISPERSION_LIMITS,
    compute_saturated_log_likelihood,
    compute_size_parameter,
)
from tsde.stats.simd.compiler import jit_function
from tsde.stats.simd.functions import clip
from tsde.stats.simd.lanes import LaneArray, Lanes, splat

CHEBYSHEV_TERM_COUNT = 28
_INTERVAL_CENTER = sum(LOG_DISPERSION_LIMITS) / 2
_INTERVAL_RADIUS = LOG_DISPERSION_LIMITS[1] - _INTERVAL_CENTER


@jit_function
def fit_chebyshev_series(data: LaneArray, coefficients: LaneArray) -> None:
    """Write to `coefficients` the series that interpolates at the Chebyshev nodes, for `data`."""
    term_count = len(coefficients)
    for k in range(term_count):
        coefficients[k] = splat(0.0)
    for node in range(term_count):
        angle = math.pi * (node + 0.5) / term_count
        log_dispersion = splat(_INTERVAL_CENTER + _INTERVAL_RADIUS * math.cos(angle))
        size = compute_size_parameter(log_dispersion)
        log_likelihood = compute_saturated_log_likelihood(data, size)
        for k in range(term_count):
            coefficients[k] += log_likelihood * (2 / term_count * math.cos(k * angle))


@jit_function
def evaluate_chebyshev_series(coefficients: LaneArray, log_dispersion: Lanes) -> Lanes:
    """Return the series' value at `log_dispersion`, mapped to x in [-1, 1].

    Uses Clenshaw's recurrence, b[k] = coefficients[k] + 2 x b[k + 1] - b[k + 2].
    """
    x = clip((log_dispersion - _INTERVAL_CENTER) * (1 / _INTERVAL_RADIUS), -1.0, 1.0)
    b_current = splat(0.0)
    b_previous = splat(0.0)
    for k in range(len(coefficients) - 1, 0, -1):
        b_next = coefficients[k] - b_previous + 2 * x * b_current
        b_previous = b_current
        b_current = b_next
    return 0.5 * coefficients[0] - b_previous + x * b_current
