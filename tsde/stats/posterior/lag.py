"""Test whether one condition's curve is the reference's shifted in time, and estimate the lag.

The two curves' posterior means at their sampled times are the data for two models: one Gaussian
process observed with a lag, or one observed without a lag plus an independent difference. Each
model is a mixture over fixed kernels. In units of a gene's noise, all genes share the kernels'
eigenvectors, so a gene costs only matrix products.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from tsde.stats.covariance import squared_exponential
from tsde.stats.weights import find_quantile_index, log_sum_exp, softmax

MAX_LAG_FRACTION = 0.5
"""Of the experiment's duration."""
MIN_LAG_TIMES = 4
"""With fewer sampled times in a condition, a shift fits nearly any two curves."""

_LAG_PRIOR_PROBABILITY = 0.1
_SHIFT_ERROR_FRACTION = 0.05
"""A real delay is not an exact shift. The error's SD is this fraction of the curves' SD."""
_MIN_NOISE_VARIANCE = 1e-6
_LAG_BIN_COUNT = 24
"""For each sign of the lag."""
_LAG_GRID_POINTS = 201
# Lag bins blend quantiles of the sampled times with uniform spacing.
_QUANTILE_SPACING_WEIGHT, _UNIFORM_SPACING_WEIGHT = 0.7, 0.3
_LENGTH_SCALES = (0.07, 0.11, 0.17, 0.27, 0.45, 0.8)
_DIFFERENCE_LENGTH_SCALES = (0.1, 0.2, 0.4, 0.8, np.inf)
_DIFFERENCE_AMPLITUDES = (0.1, 0.3, 1.0, 3.0, 30.0)
"""Relative to the amplitude of the shared curve."""
_SIGNAL_TO_NOISE_RATIOS = np.geomspace(1, 100, 9)
_INTERCEPT_VARIANCE = 4.0
_OFFSET_TO_NOISE_RATIO = 1.0
"""Series effects make each curve's offset about as uncertain as its individual values."""


class LagPosterior(NamedTuple):
    """The posterior of each gene's lag. A positive lag is a delay relative to the reference."""

    delay_probability: np.ndarray
    """(gene,)."""
    advance_probability: np.ndarray
    """(gene,)."""
    lag_summary: np.ndarray
    """(3, gene): the mean and 95% interval in time units, given the more probable sign."""

    @classmethod
    def from_no_lag(cls, gene_count: int) -> LagPosterior:
        """Return a posterior in which no gene has a lag."""
        return cls(np.zeros(gene_count), np.zeros(gene_count), np.zeros((3, gene_count)))


class _KernelSpectra(NamedTuple):
    """The eigendecompositions of whitened kernels."""

    projections: np.ndarray
    """(kernel, component, point): whitens the data and projects it onto the eigenvectors."""
    precision: np.ndarray
    """(kernel, signal-to-noise ratio, component)."""

    @classmethod
    def from_kernels(cls, kernels: list[np.ndarray], whitening: np.ndarray) -> _KernelSpectra:
        """Decompose `kernels`. `whitening` is the noise covariance's inverse Cholesky factor."""
        eigenvalues, eigenvectors = np.linalg.eigh(whitening @ np.array(kernels) @ whitening.T)
        precision = 1 / (1 + _SIGNAL_TO_NOISE_RATIOS[:, None] ** 2 * eigenvalues[:, None].clip(0))
        return cls((eigenvectors.mT @ whitening).astype(np.float32), precision.astype(np.float32))

    def compute_log_evidence(self, values: np.ndarray) -> np.ndarray:
        """Return the log evidence (kernel, gene) of `values` (point, gene), up to a constant."""
        quadratic_form = self.precision @ (self.projections @ values) ** 2
        log_density = (np.log(self.precision).sum(axis=2, keepdims=True) - quadratic_form) / 2
        return log_sum_exp(log_density.swapaxes(0, 1))


class LagEstimator:
    """Estimates lags for one pair of conditions, whose sampled times may differ.

    The point axis holds `reference_times`, then `tested_times`.
    """

    def __init__(self, reference_times: Sequence[float], tested_times: Sequence[float]) -> None:
        self._times = np.r_[reference_times, tested_times]
        self._is_tested = np.arange(len(self._times)) >= len(reference_times)
        self._knots = np.unique(self._times)
        self._lag_edges = _compute_lag_edges(self._knots)
        self._lag_centers = (self._lag_edges[1:] + self._lag_edges[:-1]) / 2

        is_same_condition = self._is_tested[:, None] == self._is_tested
        noise_covariance = np.eye(len(self._times)) + _OFFSET_TO_NOISE_RATIO**2 * is_same_condition
        whitening = np.linalg.inv(np.linalg.cholesky(noise_covariance))
        lags = np.r_[self._lag_centers, -self._lag_centers]
        lagged_kernels = [kernel for lag in lags for kernel in self._iterate_lagged_kernels(lag)]
        unlagged_kernels = list(self._iterate_unlagged_kernels())
        self._lagged_spectra = _KernelSpectra.from_kernels(lagged_kernels, whitening)
        self._unlagged_spectra = _KernelSpectra.from_kernels(unlagged_kernels, whitening)

    def estimate_lags(self, draws: np.ndarray) -> LagPosterior:
        """Return the posterior of the lag, from `draws` (gene, point, draw) of the two curves."""
        draws = draws - draws.mean(axis=1, keepdims=True)
        mean = draws.mean(axis=2)
        shift_variance = _SHIFT_ERROR_FRACTION**2 * mean.var(axis=1)
        noise_sd = np.sqrt(draws.var(axis=2).mean(axis=1) + shift_variance + _MIN_NOISE_VARIANCE)
        values = mean.T / noise_sd

        unlagged_log_evidence = _log_mean_exp(self._unlagged_spectra.compute_log_evidence(values))
        # From (sign, lag bin, kernel, gene) to (lag bin, sign, gene). Sign 0 is a delay.
        log_evidence = self._lagged_spectra.compute_log_evidence(values)
        log_evidence = log_evidence.reshape(2, _LAG_BIN_COUNT, -1, len(draws))
        log_evidence = _log_mean_exp(log_evidence.transpose(2, 1, 0, 3))
        log_evidence[:, 0] -= self._compute_initial_penalty(values, self._is_tested)
        log_evidence[:, 1] -= self._compute_initial_penalty(values, ~self._is_tested)
        bin_probabilities, sign_log_evidence = softmax(log_evidence - np.log(_LAG_BIN_COUNT))

        sign_prior = _LAG_PRIOR_PROBABILITY / 2
        log_prior = np.log([sign_prior, sign_prior, 1 - _LAG_PRIOR_PROBABILITY])
        log_joint = np.vstack([sign_log_evidence, unlagged_log_evidence]) + log_prior[:, None]
        delay_probability, advance_probability, _ = softmax(log_joint)[0]

        is_delay = delay_probability >= advance_probability
        probabilities = np.where(is_delay, bin_probabilities[:, 0], bin_probabilities[:, 1])
        low = self._lag_edges[find_quantile_index(probabilities, np.array(0.025))]
        high = self._lag_edges[find_quantile_index(probabilities, np.array(0.975)) + 1]
        mean_lag = (self._lag_centers @ probabilities).clip(low, high)
        lag_summary = np.where(is_delay, [mean_lag, low, high], [-mean_lag, -high, -low])
        return LagPosterior(delay_probability, advance_probability, lag_summary)

    def _compute_initial_penalty(self, values: np.ndarray, is_late: np.ndarray) -> np.ndarray:
        """Return a log-likelihood penalty (lag bin, gene) on the start of the late curve.

        Its points before the lag have no counterpart, so a shift could explain any values there.
        Their distance from the early curve's range is penalized. `is_late` is (point,).
        """
        early_values, late_values = values[~is_late], values[is_late]
        excess = late_values - late_values.clip(early_values.min(axis=0), early_values.max(axis=0))
        is_before_lag = self._times[is_late] - self._knots[0] < self._lag_centers[:, None]
        return is_before_lag @ excess**2 / 2

    def _iterate_lagged_kernels(self, lag: float) -> Iterator[np.ndarray]:
        """Yield the covariances (point, point) of one curve that is observed with `lag`."""
        is_late = self._is_tested if lag > 0 else ~self._is_tested
        shifted_times = self._times - abs(lag) * is_late
        for positions, length_scale in product(self._scale_times(shifted_times), _LENGTH_SCALES):
            yield _INTERCEPT_VARIANCE + squared_exponential(positions, length_scale)

    def _iterate_unlagged_kernels(self) -> Iterator[np.ndarray]:
        """Yield the covariances (point, point) of one curve plus a difference in one condition."""
        for positions, shared_scale, difference_scale, amplitude, has_difference in product(
            self._scale_times(self._times),
            _LENGTH_SCALES,
            _DIFFERENCE_LENGTH_SCALES,
            _DIFFERENCE_AMPLITUDES,
            (self._is_tested, ~self._is_tested),
        ):
            shared = squared_exponential(positions, shared_scale)
            difference = amplitude**2 * squared_exponential(positions, difference_scale)
            difference *= np.outer(has_difference, has_difference)
            yield _INTERCEPT_VARIANCE + (shared + difference) / max(1, amplitude**2)

    def _scale_times(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `times` on two axes of length 1: linear, and by rank among the knots.

        The rank axis suits a response that starts at the first time and then slows.
        """
        scaled_ranks = np.interp(times, self._knots, np.linspace(0, 1, len(self._knots)))
        return times / np.ptp(self._knots), scaled_ranks


def _compute_lag_edges(knots: np.ndarray) -> np.ndarray:
    """Return the edges (lag bin + 1,) of the bins of the absolute lag, in time units.

    Dense early `knots` resolve short lags, so the bins are narrower where the knots are.
    """
    grid = np.interp(np.linspace(0, 1, _LAG_GRID_POINTS), np.linspace(0, 1, len(knots)), knots)
    lags = grid - grid[0]
    lags = lags[lags <= MAX_LAG_FRACTION * np.ptp(grid)]
    fractions = np.linspace(0, 1, _LAG_BIN_COUNT + 1)
    quantile_edges = np.quantile(lags, fractions) * _QUANTILE_SPACING_WEIGHT
    return quantile_edges + _UNIFORM_SPACING_WEIGHT * fractions * lags[-1]


def _log_mean_exp(log_values: np.ndarray) -> np.ndarray:
    return log_sum_exp(log_values) - np.log(len(log_values))
