"""Interpolate posterior draws from the knots to any time between them.

Each draw is a monotone cubic Hermite spline (PCHIP). A gap between knots has no data, so each draw
also gets a parabolic bump there, whose random height scales with the local increment and curvature.
Without the bumps, intervals would be narrowest between the knots. Arrays end in (time, draw).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np

# The standard deviation of a bump at the midpoint of its gap, per unit of each quantity.
_BUMP_SD_PER_INCREMENT = 0.12
_BUMP_SD_PER_CURVATURE = 0.14

_SYNTHETIC_DRAW_COUNT = 420


@dataclass(frozen=True)
class CurveDraws:
    """Posterior draws of curves, as spline coefficients."""

    knots: np.ndarray
    """(knot,): increasing times."""
    coefficients: np.ndarray
    """(..., coefficient, draw): the knots' values, then their slopes, then the gaps' bumps."""

    @classmethod
    def from_draws(cls, knots: np.ndarray, values: np.ndarray) -> CurveDraws:
        """Interpolate `values` (..., knot, draw), in float32."""
        values = np.ascontiguousarray(values, np.float32)
        gaps = np.diff(knots).astype(np.float32)[:, None]
        increments = np.diff(values, axis=-2)
        secants = increments / gaps
        slopes = _compute_slopes(gaps, secants)
        bumps = _compute_bumps(gaps, increments, secants)
        return cls(knots, np.concatenate([values, slopes, bumps], axis=-2))

    @classmethod
    def from_moments(cls, knots: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> CurveDraws:
        """Interpolate independent normal draws with `mean` and `sd` (..., knot).

        This approximates the posterior of an analysis without MCMC draws.
        """
        # `_compute_bumps` uses fewer than 3 rows per knot, so the last rows are independent of it.
        noise = _build_stratified_normals(4 * len(knots), _SYNTHETIC_DRAW_COUNT)[-len(knots) :]
        return cls.from_draws(knots, mean[..., None] + sd[..., None] * noise)

    @property
    def knot_values(self) -> np.ndarray:
        """(..., knot, draw)."""
        return self.coefficients[..., : len(self.knots), :]

    def evaluate_curves(self, times: np.ndarray) -> np.ndarray:
        """Return the values (..., time, draw) at `times`."""
        return _build_basis(self.knots, times) @ self.coefficients

    def compute_differences(self, contrasts: Iterable[Sequence[int]]) -> CurveDraws:
        """Return the curves of `contrasts`, which replace the condition axis (axis -3).

        A contrast with two condition indices is the second curve minus the first. A contrast with
        one index is that curve minus its value at the first knot.
        """
        condition_indices = np.array(list(contrasts))
        tested = self.coefficients[..., condition_indices[:, -1], :, :]
        if condition_indices.shape[1] > 1:
            reference = self.coefficients[..., condition_indices[:, 0], :, :]
            return CurveDraws(self.knots, tested - reference)
        is_knot_value = np.arange(tested.shape[-2])[:, None] < len(self.knots)
        return CurveDraws(self.knots, tested - is_knot_value * tested[..., :1, :])


def subdivide_knots(knots: np.ndarray, steps_per_gap: int) -> np.ndarray:
    """Return times that include `knots` and divide each gap into `steps_per_gap` equal steps."""
    fractional_indices = np.arange((len(knots) - 1) * steps_per_gap + 1) / steps_per_gap
    return np.interp(fractional_indices, np.arange(len(knots)), knots)


def compute_span_mask(is_sampled: np.ndarray) -> np.ndarray:
    """Return a mask (..., knot) of the knots from the first to the last one in `is_sampled`."""
    is_from_first = np.logical_or.accumulate(is_sampled, axis=-1)
    is_until_last = np.logical_or.accumulate(is_sampled[..., ::-1], axis=-1)[..., ::-1]
    return is_from_first & is_until_last


def compute_mean_and_interval(draws: np.ndarray) -> np.ndarray:
    """Return (..., 3): the mean and the bounds of the 95% interval of `draws` (..., draw)."""
    summary = compute_median_and_interval(draws)
    summary[..., 0] = draws.mean(axis=-1)
    return summary


def compute_median_and_interval(draws: np.ndarray, tail_probability: float = 0.025) -> np.ndarray:
    """Return (..., 3): the median and the equal-tailed interval of `draws` (..., draw)."""
    sorted_draws = np.sort(draws, axis=-1)  # Several times faster than np.quantile.
    draw_count = draws.shape[-1]
    low_index = max(round(tail_probability * draw_count - 0.5), 0)
    return sorted_draws[..., [draw_count // 2, low_index, draw_count - 1 - low_index]]


@cache
def _build_stratified_normals(row_count: int, draw_count: int) -> np.ndarray:
    """Return (row, draw): fixed permutations of the normal quantiles, which all genes share."""
    quantiles = [NormalDist().inv_cdf((i + 0.5) / draw_count) for i in range(draw_count)]
    rows = np.tile(np.array(quantiles, np.float32), (row_count, 1))
    return np.random.default_rng(0).permuted(rows, axis=1)


def _compute_slopes(gaps: np.ndarray, secants: np.ndarray) -> np.ndarray:
    """Return the Fritsch-Butland slopes (..., knot, draw) for `secants` (..., gap, draw).

    An interior slope is a weighted harmonic mean of the adjacent secants, or 0 if their signs
    differ. `gaps` (gap, 1) holds the widths.
    """
    # Not SciPy's PchipInterpolator, which rejects a batch with NaN and is slow to import.
    if len(gaps) == 1:
        return secants.repeat(2, axis=-2)
    left_secants, right_secants = secants[..., :-1, :], secants[..., 1:, :]
    weight = (gaps[:-1] + 2 * gaps[1:]) / (3 * (gaps[:-1] + gaps[1:]))
    denominator = weight * right_secants + (1 - weight) * left_secants
    denominator[denominator == 0] = 1
    interior_slopes = np.maximum(left_secants * right_secants, 0) / denominator

    def compute_end_slope(end_index: int, inner_index: int) -> np.ndarray:
        """Return the three-point estimate of the slope, clipped to preserve monotonicity."""
        end_secant, inner_secant = secants[..., [end_index], :], secants[..., [inner_index], :]
        gap_fraction = gaps[end_index] / (gaps[end_index] + gaps[inner_index])
        slope = end_secant + (end_secant - inner_secant) * gap_fraction
        return np.clip(slope, np.minimum(3 * end_secant, 0), np.maximum(3 * end_secant, 0))

    slopes = [compute_end_slope(0, 1), interior_slopes, compute_end_slope(-1, -2)]
    return np.concatenate(slopes, axis=-2)


def _compute_bumps(gaps: np.ndarray, increments: np.ndarray, secants: np.ndarray) -> np.ndarray:
    """Return the bump heights (..., gap, draw), from `increments` and `secants` of that shape.

    They are linear in the knot values, so a curve that two conditions share cancels in their
    difference.
    """
    noise = _build_stratified_normals(3 * len(gaps), increments.shape[-1])
    increment_noise, left_noise, right_noise = noise.reshape(3, len(gaps), -1)
    bumps = increments * (_BUMP_SD_PER_INCREMENT * increment_noise)
    # At each interior knot: the change of slope times the harmonic mean of the adjacent gaps.
    curvature_scale = _BUMP_SD_PER_CURVATURE * 2 / (1 / gaps[:-1] + 1 / gaps[1:])
    curvature_sd = np.diff(secants, axis=-2) * curvature_scale
    bumps[..., 1:, :] += curvature_sd * left_noise[1:]
    bumps[..., :-1, :] += curvature_sd * right_noise[:-1]
    return bumps


def _build_basis(knots: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return (time, coefficient): the cubic Hermite basis, and the bump 4 u (1 - u).

    u is the position of a time within its gap, from 0 to 1.
    """
    knot_count = len(knots)
    rows = np.arange(len(times))
    gap_index = np.clip(np.searchsorted(knots, times, side="right") - 1, 0, knot_count - 2)
    width = np.diff(knots)[gap_index]
    u = (times - knots[gap_index]) / width
    basis = np.zeros((len(times), 3 * knot_count - 1), np.float32)
    basis[rows, gap_index] = (1 + 2 * u) * (1 - u) ** 2
    basis[rows, gap_index + 1] = (3 - 2 * u) * u**2
    basis[rows, knot_count + gap_index] = width * u * (1 - u) ** 2
    basis[rows, knot_count + gap_index + 1] = -width * u**2 * (1 - u)
    basis[rows, 2 * knot_count + gap_index] = 4 * u * (1 - u)
    return basis
