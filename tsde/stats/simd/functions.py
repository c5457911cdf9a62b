"""Vectorized elementary functions on lanes, to float32 accuracy. Those of libm are scalar."""

import math

from tsde.stats.simd.compiler import jit_inline
from tsde.stats.simd.lanes import (
    Lanes,
    bitcast_to_float,
    bitcast_to_uint,
    convert_signed_to_float,
    splat,
    sqrt,
    where,
)

_MANTISSA_BITS = 23
_SIGN_AND_EXPONENT_MASK = 0xFF800000
_SQRT_HALF_BITS = 0x3F3504F3
"""The float32 bit pattern of sqrt(1/2)."""
_LOG_2 = math.log(2)
_LOG_2_HIGH = 0.693359375
"""The leading bits of log 2, whose small multiples are exact (Cody-Waite range reduction)."""
_ROUNDING_OFFSET = 1.5 * 2**_MANTISSA_BITS
"""Adding it to a float32 leaves the nearest integer in the low bits of the mantissa."""
_EXPONENT_FIELD_SCALE = 2.0**-_MANTISSA_BITS


@jit_inline
def maximum(value: Lanes, floor: Lanes) -> Lanes:
    """Return the larger argument per lane, or `value` if either is NaN."""
    return where(value < floor, floor, value)


@jit_inline
def clip(value: Lanes, low: float, high: float) -> Lanes:
    """Limit `value` to [low, high]. NaN propagates."""
    return where(value > high, high, where(value < low, low, value))


@jit_inline
def exp(x: Lanes) -> Lanes:
    """Return the exponential of `x` clipped to [-80, 80], as 2^power exp(r)."""
    x = clip(x, -80.0, 80.0)
    offset_power = x * (1 / _LOG_2) + _ROUNDING_OFFSET
    power = offset_power - _ROUNDING_OFFSET
    r = x - power * _LOG_2_HIGH - power * (_LOG_2 - _LOG_2_HIGH)
    high_order_terms = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))
    exp_r = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * high_order_terms)))
    exponent_bits = bitcast_to_uint(offset_power) << _MANTISSA_BITS
    return bitcast_to_float(bitcast_to_uint(exp_r) + exponent_bits)


@jit_inline
def _decompose_float(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return (fraction, power): x = (1 + fraction) 2^power, sqrt(1/2) <= 1 + fraction < sqrt(2)."""
    exponent_bits = (bitcast_to_uint(x) - _SQRT_HALF_BITS) & _SIGN_AND_EXPONENT_MASK
    fraction = bitcast_to_float(bitcast_to_uint(x) - exponent_bits) - 1
    # x - x is 0, or NaN if x is not finite, so that the logarithm of such an x is NaN.
    power = convert_signed_to_float(exponent_bits) * _EXPONENT_FIELD_SCALE + (x - x)
    return fraction, power


@jit_inline
def _compute_log_from_parts(fraction: Lanes, power: Lanes) -> Lanes:
    """Return log((1 + fraction) 2^power), by the series of 2 atanh(s) in z = s^2."""
    s = fraction / (2 + fraction)
    z = s * s
    return s * (2 + z * (2 / 3 + z * (2 / 5 + z * (2 / 7 + z * (2 / 9))))) + power * _LOG_2


@jit_inline
def log(x: Lanes) -> Lanes:
    """Return the natural logarithm of a positive `x`, or NaN if `x` is not finite."""
    fraction, power = _decompose_float(x)
    return _compute_log_from_parts(fraction, power)


@jit_inline
def log1p(x: Lanes) -> Lanes:
    """Return log(1 + x), accurately for `x` near 0."""
    fraction, power = _decompose_float(1 + x)
    return _compute_log_from_parts(where(power == 0, x, fraction), power)


@jit_inline
def log_gamma_remainder(x: Lanes) -> Lanes:
    """Return lgamma(x) - (x log x - x) - log(2 pi) / 2, which stays small where lgamma is large.

    Stirling's series is evaluated at x + 2 and shifted to x by the gamma function's recurrence.
    """
    inverse = 1 / (x + 2)
    inverse_square = inverse * inverse
    series = inverse * (1 / 12 - inverse_square * (1 / 360 - inverse_square * (1 / 1260)))
    return (x + 1) * log1p(2 / x) - 2 + log(sqrt(x + 2) / (x + 1)) + series


@jit_inline
def sin_cos(angle: Lanes) -> tuple[Lanes, Lanes]:
    """Return the sine and cosine of `angle` in [-pi/2, pi/2], by their Taylor series."""
    square = angle * angle
    sine = splat(1.0)
    cosine = splat(1.0)
    for degree in range(12, 0, -2):
        sine = 1 - sine * square * (1 / (degree * (degree + 1)))
        cosine = 1 - cosine * square * (1 / (degree * (degree - 1)))
    return sine * angle, cosine
