"""Simulate time courses with a known ground truth. The curves are not drawn from DyNB's prior."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

CurveFunction = Callable[[np.ndarray], np.ndarray]
"""Maps times, scaled so that the last is 1, to natural-log values (gene, time)."""

CURVE_FAMILIES = ("flat", "linear", "sigmoid", "impulse", "wave")
DIFFERENCE_KINDS = ("offset", "sustained", "transient", "ramp", "lag")
NO_DIFFERENCE = "none"

_FAMILY_PROBABILITIES = (0.3, 0.15, 0.2, 0.2, 0.15)
_FAMILY_INDEX_BY_KIND = np.array(
    [CURVE_FAMILIES.index(name) for name in ("flat", "sigmoid", "impulse", "linear", "flat")]
)
"""The curve family of the difference, for each of `DIFFERENCE_KINDS`."""
_MIN_EFFECT_SIZE = 0.4
"""A natural log: about 1.5-fold."""


@dataclass(frozen=True)
class Simulation:
    """Simulated counts and their ground truth."""

    counts: np.ndarray
    """(gene, sample)."""
    log2_mean: np.ndarray
    """(gene, sample): the condition's curve, without depth, donor effects and delay."""
    family: np.ndarray
    """(gene,): the name of the family of the curve that the conditions share."""
    kind: np.ndarray
    """(gene,): the name of the kind of difference, or `NO_DIFFERENCE`."""


def simulate_counts(
    rng: np.random.Generator,
    *,
    gene_count: int,
    is_treated: np.ndarray,
    time: np.ndarray,
    donor: np.ndarray,
    differing_fraction: float,
    donor_sd: float,
    delay: float,
    log_nuisance: np.ndarray | float = 0,
) -> Simulation:
    """Simulate negative binomial counts, with one series per donor and condition.

    `is_treated`, `time` and the `donor` indices are (sample,). Donor 0 is `delay` time units behind
    at the last time. `log_nuisance` is added to the natural-log means of the counts, and not to
    the true curves.
    """
    gene_shape = (gene_count, 1)
    family_indices = rng.choice(len(CURVE_FAMILIES), gene_count, p=_FAMILY_PROBABILITIES)
    is_differing = rng.permutation(gene_count) < round(differing_fraction * gene_count)
    kind_indices = rng.integers(len(DIFFERENCE_KINDS), size=gene_count)
    is_lagged = is_differing & (kind_indices == DIFFERENCE_KINDS.index("lag"))
    family_indices[is_lagged] = CURVE_FAMILIES.index("impulse")  # A flat curve cannot lag.

    baseline = np.clip(rng.normal(4.5, 2.0, gene_shape), -1, 12)
    lagged_amplitude = _draw_effect_sizes(rng, gene_count)
    amplitude = np.where(is_lagged[:, None], lagged_amplitude, rng.normal(0, 0.9, gene_shape))
    shared_curves = _draw_curves(rng, family_indices)
    difference_curves = _draw_curves(rng, _FAMILY_INDEX_BY_KIND[kind_indices])
    has_effect = is_differing & ~is_lagged
    effect_size = np.where(has_effect[:, None], _draw_effect_sizes(rng, gene_count), 0)
    lag = np.where(is_lagged[:, None], rng.uniform(0.2, 0.35, gene_shape), 0)

    def compute_log_mean(scaled_time: np.ndarray) -> np.ndarray:
        shared = amplitude * shared_curves(scaled_time - lag * is_treated)
        return baseline + shared + effect_size * is_treated * difference_curves(scaled_time)

    scaled_time = (time - time.min()) / np.ptp(time)
    delayed_time = scaled_time * np.where(donor == 0, 1 - delay / np.ptp(time), 1)
    log_depth = rng.normal(0, 0.25, len(time)) + log_nuisance
    mean = np.exp(
        compute_log_mean(delayed_time)
        + log_depth
        + _draw_donor_effects(rng, gene_count, is_treated, scaled_time, donor, donor_sd)
    )
    dispersion_trend = 0.02 + 0.6 * np.exp(-baseline / 2)
    dispersion = dispersion_trend * rng.lognormal(0, 0.5, gene_shape)
    return Simulation(
        counts=rng.poisson(mean * rng.gamma(1 / dispersion, dispersion, mean.shape)),
        log2_mean=compute_log_mean(scaled_time) / np.log(2),
        family=np.array(CURVE_FAMILIES)[family_indices],
        kind=np.where(is_differing, np.array(DIFFERENCE_KINDS)[kind_indices], NO_DIFFERENCE),
    )


def _draw_effect_sizes(rng: np.random.Generator, gene_count: int) -> np.ndarray:
    """Return natural-log fold changes (gene, 1) of either sign, with a gamma-distributed tail."""
    signs = rng.choice([-1, 1], (gene_count, 1))
    return signs * (_MIN_EFFECT_SIZE + rng.gamma(2, 0.45, (gene_count, 1)))


def _draw_curves(rng: np.random.Generator, family_indices: np.ndarray) -> CurveFunction:
    """Return curves of amplitude 1 with random centers and widths, for `family_indices` (gene,)."""
    center = rng.uniform(0.15, 0.65, (len(family_indices), 1))
    width = rng.uniform(0.1, 0.25, (len(family_indices), 1))

    def evaluate_curves(scaled_time: np.ndarray) -> np.ndarray:
        phase = (scaled_time - center) / width
        values_by_family = [  # In the order of CURVE_FAMILIES.
            np.ones_like(phase),
            np.broadcast_to(scaled_time, phase.shape),
            1 / (1 + np.exp(-3 * phase)),
            np.exp(-phase * phase / 2),
            np.sin(phase),
        ]
        return np.choose(family_indices[:, None], values_by_family)

    return evaluate_curves


def _draw_donor_effects(
    rng: np.random.Generator,
    gene_count: int,
    is_treated: np.ndarray,
    scaled_time: np.ndarray,
    donor: np.ndarray,
    median_sd: float,
) -> np.ndarray:
    """Return natural logs (gene, sample): an offset per donor, and offset and slope per series."""
    donor_count = donor.max() + 1
    series = 2 * donor + is_treated
    donor_offset = rng.normal(size=(gene_count, donor_count))[:, donor]
    series_offset, series_slope = rng.normal(size=(2, gene_count, 2 * donor_count))[:, :, series]
    sd = median_sd * np.minimum(rng.lognormal(0, 0.6, (gene_count, 1)), 6)
    return sd * (donor_offset + 0.6 * series_offset + 0.8 * series_slope * (scaled_time - 0.5))
