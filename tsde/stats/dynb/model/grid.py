"""The discrete values (components) that DyNB's hyperparameters can take.

Standard deviations are in natural log units. A Hypothesis supplies the components of the curves.
"""

import math
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np

from tsde.stats.covariance import Constant, KernelComponent, SquaredExponential
from tsde.stats.design import NO_GROUP, Design
from tsde.stats.hypotheses import Hypothesis


class EffectsComponent(NamedTuple):
    """The standard deviations of a gene's random effects."""

    series_sd: float
    varying_fraction: float
    """The fraction of the series effect's variance that varies over time."""
    subject_sd: float
    noise_scale: float = 0.0
    """Multiplies the design's hidden factors and extra library noise, those of a typical gene."""


class SeriesVariation(NamedTuple):
    """The prior of the part of a series effect that varies over time."""

    kernel: SquaredExponential
    eigenvector_count: int
    """The rank of the approximation to `kernel`."""
    varying_fractions: tuple[float, ...]


PILOT_DIFFERENCE_COMPONENTS = (
    KernelComponent(0.6, Constant()),
    KernelComponent(0.4, SquaredExponential(0.4)),
    KernelComponent(1.2, SquaredExponential(0.2)),
)
"""A small grid that keeps true differences from inflating the pilot fit's noise estimates."""

SERIES_SDS = (0.06, 0.11, 0.2, 0.35, 0.6, 1.2)
MAX_UNREPLICATED_SERIES_SD = 0.6
"""Without replicates, a series is confounded with its condition. Larger effects are then always
attributed to the condition."""
SUBJECT_SDS = (0.0, 0.1, 0.25, 0.6, 1.5)
NOISE_SCALES = (0.0, 0.5, 1.0, 2.0, 4.0, 8.0)

_SLOW_SERIES_VARIATION = SeriesVariation(SquaredExponential(0.6), 2, (0.05, 0.2, 0.5))
"""It has the difference's longest length scale, so that a donor's slow drift is not
attributed to the difference."""
_FAST_SERIES_VARIATION = SeriesVariation(SquaredExponential(0.12), 6, (0.05, 0.5, 0.85))
"""For dense designs without replicates. Consecutive samples of one culture have correlated noise,
which would otherwise be attributed to the difference."""

DISPERSION_NODE_SPACING = 0.5
LOG_DISPERSION_NODES = np.arange(-9.0, 3.25, DISPERSION_NODE_SPACING, dtype=np.float32)
"""The prior's log density is linear between these nodes."""
DISPERSION_TAIL_SLOPE = 1.5
"""Beyond the nodes, the log density decreases by this much per unit of log dispersion."""


@dataclass(frozen=True)
class HyperparameterGrid:
    """The components of each discrete hyperparameter.

    Each tuple ends with its widest component, not counting those for on/off genes.
    """

    effects_components: tuple[EffectsComponent, ...]
    shared_components: tuple[KernelComponent, ...]
    """Of the hypothesis's nuisance curve."""
    difference_components: tuple[KernelComponent, ...]
    """Of its tested term."""
    contrasts: np.ndarray = field(compare=False)
    """(condition, contrast): those of the tested term."""

    @property
    def constant_difference_mask(self) -> np.ndarray:
        """Whether each component of the difference is constant over time."""
        return np.array(
            [component.kernel == Constant() for component in self.difference_components]
        )


def build_full_grid(design: Design, hypothesis: Hypothesis) -> HyperparameterGrid:
    """Return the grid of all components. `design` has only the conditions of `hypothesis`."""
    return HyperparameterGrid(
        effects_components=_list_effects_components(design),
        shared_components=hypothesis.nuisance_components,
        difference_components=hypothesis.tested_term.components,
        contrasts=hypothesis.tested_term.contrasts,
    )


def select_series_variation(design: Design) -> SeriesVariation:
    return _FAST_SERIES_VARIATION if design.has_dense_single_series else _SLOW_SERIES_VARIATION


def _list_effects_components(design: Design) -> tuple[EffectsComponent, ...]:
    """Return the random-effect components that apply to `design`, from narrowest to widest."""
    has_series = (design.series_indices != NO_GROUP).any()
    has_subjects = (design.subject_indices != NO_GROUP).any()
    series_components = [(0.0, 0.0)]
    if has_series:
        series_components += product(SERIES_SDS, select_series_variation(design).varying_fractions)
    subject_sds = SUBJECT_SDS if has_subjects else SUBJECT_SDS[:1]
    max_series_sd = MAX_UNREPLICATED_SERIES_SD if design.has_one_series_per_condition else math.inf
    noise_scales = NOISE_SCALES if design.has_shared_noise else NOISE_SCALES[:1]
    components = [
        EffectsComponent(series_sd, varying_fraction, subject_sd, noise_scale)
        for (series_sd, varying_fraction), subject_sd in product(series_components, subject_sds)
        for noise_scale in noise_scales
        if series_sd <= max_series_sd
    ]
    components.sort(
        key=lambda component: (
            2 * component.series_sd + component.subject_sd + 0.2 * component.noise_scale
        )
    )
    return tuple(components)
