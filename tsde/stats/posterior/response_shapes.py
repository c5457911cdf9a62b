"""The onset, peak time and shape of a difference curve. `curves` is (..., time, draw)."""

import numpy as np

CONSTANT_OFFSET, TRANSIENT, SUSTAINED, DELAYED, ADVANCED, OTHER = range(6)
"""Indices into `RESPONSE_LABELS`."""
RESPONSE_LABELS = ("constant offset", "transient", "sustained", "delayed", "advanced", "other")

ONSET_FRACTION = 0.5
"""A response is active while it is at least this fraction of its peak."""
RETURN_FRACTION = 0.2
"""A response has ended when it falls below this fraction of its peak."""


def compute_onset_and_peak(times: np.ndarray, curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the onset and the peak time of `curves`, each (..., draw) in the unit of `times`.

    The peak is the maximum absolute value. The onset is where the absolute value first reaches
    `ONSET_FRACTION` of it, interpolated linearly.
    """
    magnitude = abs(curves)
    max_magnitude = magnitude.max(axis=-2, keepdims=True)
    threshold = ONSET_FRACTION * max_magnitude
    above_index = (magnitude >= threshold).argmax(axis=-2, keepdims=True)
    below_index = np.maximum(above_index - 1, 0)
    above = np.take_along_axis(magnitude, above_index, axis=-2)
    below = np.take_along_axis(magnitude, below_index, axis=-2)
    step_fraction = (threshold - below) / np.where(above > below, above - below, 1)
    onset = times[below_index] + step_fraction * (times[above_index] - times[below_index])
    return onset[..., 0, :], times[(magnitude == max_magnitude).argmax(axis=-2)]


def classify_shapes(curves: np.ndarray) -> np.ndarray:
    """Return the label indices (..., draw) of `curves`.

    They are never `DELAYED` or `ADVANCED`, since a difference alone cannot show a time shift.
    """
    maximum = curves.max(axis=-2, keepdims=True)
    minimum = curves.min(axis=-2, keepdims=True)
    peak = np.where(maximum >= -minimum, maximum, minimum)
    peak_fraction = curves / np.where(peak == 0, 1, peak)
    is_active = peak_fraction >= ONSET_FRACTION
    has_ended = np.logical_or.accumulate(is_active, axis=-2) & (peak_fraction < RETURN_FRACTION)
    is_recurrent = (np.logical_or.accumulate(has_ended, axis=-2) & is_active).any(axis=-2)
    is_reversed = (peak_fraction <= -ONSET_FRACTION).any(axis=-2)
    is_active_at_start, is_active_at_end = is_active[..., 0, :], is_active[..., -1, :]
    return np.select(
        [is_recurrent | is_reversed, is_active_at_start & is_active_at_end, is_active_at_end],
        [OTHER, CONSTANT_OFFSET, SUSTAINED],
        TRANSIENT,
    )


def compute_label_probabilities(
    curves: np.ndarray, delay_probability: np.ndarray, advance_probability: np.ndarray
) -> np.ndarray:
    """Return the probabilities (label, ...) of the labels, given those (...) of a time shift.

    A linear trend that is shifted in time is also shifted in level, and counts as an offset.
    """
    labels = classify_shapes(curves)
    probabilities = np.stack([(labels == i).mean(axis=-1) for i in range(len(RESPONSE_LABELS))])
    offset_probability = probabilities[CONSTANT_OFFSET].copy()
    probabilities *= 1 - delay_probability - advance_probability
    probabilities[CONSTANT_OFFSET] = offset_probability
    probabilities[DELAYED] = (1 - offset_probability) * delay_probability
    probabilities[ADVANCED] = (1 - offset_probability) * advance_probability
    return probabilities
