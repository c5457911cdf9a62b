"""Summarize a gene's difference from the reference by its label, onset, peak time and lag."""

from functools import lru_cache

import numpy as np

from tsde.stats.posterior.interpolation import (
    CurveDraws,
    compute_median_and_interval,
    compute_span_mask,
    subdivide_knots,
)
from tsde.stats.posterior.lag import MIN_LAG_TIMES, LagEstimator, LagPosterior
from tsde.stats.posterior.response_shapes import (
    ADVANCED,
    CONSTANT_OFFSET,
    DELAYED,
    compute_label_probabilities,
    compute_onset_and_peak,
)

RESPONSE_COLUMNS = (
    "label",
    "label_probability",
    *(name + suffix for name in ("onset", "peak", "lag") for suffix in ("", "_low", "_high")),
)

_TARGET_TIME_STEPS = 36
"""The approximate number of steps of the grid on which onsets and peaks are located."""
_ONSET_TAIL_PROBABILITY = 0.01
"""The prior smooths a difference, which biases its onset early. A 98% interval therefore has a
coverage of about 95%."""
_get_lag_estimator = lru_cache(maxsize=4)(LagEstimator)
"""Cached, since most contrasts and tissues have the same times."""


class ResponseSummarizer:
    """Summarizes a condition against the reference, or a single condition against its start."""

    def __init__(self, knots: np.ndarray, is_sampled: np.ndarray) -> None:
        """Use the time range that all conditions of `is_sampled` (condition, knot) span."""
        self._knots = knots
        self._is_sampled = is_sampled
        self._span_mask = compute_span_mask(is_sampled).all(axis=0)
        gap_count = max(int(self._span_mask.sum()) - 1, 1)
        steps_per_gap = max(2, round(_TARGET_TIME_STEPS / gap_count))
        self._times = subdivide_knots(knots[self._span_mask], steps_per_gap)
        self._lag_estimator: LagEstimator | None = None
        if len(is_sampled) == 2 and is_sampled.sum(axis=1).min() >= MIN_LAG_TIMES:
            reference_times, tested_times = (tuple(knots[mask]) for mask in is_sampled)
            self._lag_estimator = _get_lag_estimator(reference_times, tested_times)

    def __call__(self, draws: np.ndarray) -> np.ndarray:
        """Return (gene, `RESPONSE_COLUMNS`) for `draws` (gene, condition, knot, draw).

        The label is an index into `RESPONSE_LABELS`.
        """
        contrast = range(draws.shape[1])
        differences = CurveDraws.from_draws(self._knots, draws).compute_differences([contrast])
        curves = differences.evaluate_curves(self._times)[:, 0]
        onset_draws, peak_draws = compute_onset_and_peak(self._times, curves)
        onset = compute_median_and_interval(onset_draws, _ONSET_TAIL_PROBABILITY)
        peak = compute_median_and_interval(peak_draws)

        if self._lag_estimator is None:
            lag_posterior = LagPosterior.from_no_lag(len(draws))
        else:
            lag_posterior = self._lag_estimator.estimate_lags(draws[:, self._is_sampled])
        probabilities = compute_label_probabilities(
            differences.knot_values[:, 0, self._span_mask],
            lag_posterior.delay_probability,
            lag_posterior.advance_probability,
        )
        label = probabilities.argmax(axis=0)
        peak[label == CONSTANT_OFFSET, 1:] = self._times[
            [0, -1]
        ]  # A constant offset peaks at any time.
        is_shifted = (label == DELAYED) | (label == ADVANCED)
        lag = np.where(is_shifted, lag_posterior.lag_summary, np.nan).T
        return np.column_stack([label, probabilities.max(axis=0), onset, peak, lag])
