"""The hypotheses that DyNB tests, each as a nuisance term and a tested term."""

from dataclasses import dataclass

import numpy as np

from tsde.formatting import format_pair_name
from tsde.stats.covariance import (
    Constant,
    Divergence,
    InitialStep,
    KernelComponent,
    SquaredExponential,
    WhiteNoise,
)
from tsde.stats.design import ConditionPair, Design

ON_OFF_SD = 4.0
"""In natural log units. It covers the rare gene that goes from zero to thousands of reads."""

SHARED_COMPONENTS = (
    KernelComponent(ON_OFF_SD, WhiteNoise()),
    *(
        KernelComponent(sd, kernel)
        for sd in (0.05, 0.2, 0.6, 1.8)
        for kernel in (SquaredExponential(0.3), WhiteNoise())
    ),
)
STAGGERED_SHARED_COMPONENTS = (
    *SHARED_COMPONENTS[:3],
    *(
        KernelComponent(sd, kernel)
        for sd in (0.2, 0.6, 1.8)
        for kernel in (
            SquaredExponential(0.3),
            SquaredExponential(0.12),
            SquaredExponential(0.5, "time"),
            SquaredExponential(0.25, "time"),
            SquaredExponential(0.12, "time"),
            WhiteNoise(),
        )
    ),
)
"""A finer grid for conditions that are sampled at different times, where any misfit of the shared
curve would be attributed to the difference."""

_NOISE_LIKE_COMPONENT = KernelComponent(0.25, WhiteNoise())
"""Excluded: it is confounded with the dispersion, and would assign some null genes to M1."""
_SERIES_LIKE_COMPONENT = KernelComponent(0.25, SquaredExponential(0.2))
"""Excluded from dense designs without replicates: it fits the correlated noise of one culture."""
DIFFERENCE_COMPONENTS = (
    KernelComponent(ON_OFF_SD, WhiteNoise()),
    KernelComponent(2 * ON_OFF_SD, Constant()),
    KernelComponent(0.6, Divergence()),
    KernelComponent(1.6, Divergence()),
    *(
        KernelComponent(sd, kernel)
        for sd in (0.25, 0.6, 1.6)
        for kernel in (Constant(), SquaredExponential(0.6), SquaredExponential(0.2), WhiteNoise())
        if KernelComponent(sd, kernel) != _NOISE_LIKE_COMPONENT
    ),
)
CHANGE_COMPONENTS = tuple(
    KernelComponent(sd, InitialStep() if kernel == Constant() else kernel)
    for sd, kernel in DIFFERENCE_COMPONENTS
    if sd <= ON_OFF_SD and kernel != Divergence()
)
"""For one condition's change since the first time."""
FLAT_COMPONENT = KernelComponent(0.0, Constant())

SHORT_LENGTH_SCALES = (0.1, 0.05)
"""For dense designs without replicates. There, `WhiteNoise` is confounded with the dispersion, so
only a smooth kernel can identify a rhythm or a brief pulse."""
_SHORT_TESTED_SDS = (0.6, 1.6)
_SHORT_SHARED_SDS = (0.2, 0.6, 1.8)


@dataclass(frozen=True, eq=False)
class TermSpec:
    """A term of the model: an independent curve for each contrast of the conditions."""

    contrasts: np.ndarray
    """(condition, contrast): the weight of each curve in each condition's log mean."""
    components: tuple[KernelComponent, ...]
    """The curves' possible priors. Stored draws index them, so their order must not change."""


@dataclass(frozen=True)
class Hypothesis:
    """M0 has the nuisance curve, and M1 adds the tested term. Each has its own prior and FDR."""

    name: str
    """The suffix of its columns in the results table; unused for the main hypothesis."""
    conditions: tuple[str, ...]
    """Only their libraries are fitted. Fold changes are relative to the first."""
    tested_term: TermSpec
    nuisance_components: tuple[KernelComponent, ...]
    """The possible priors of the curve that all its conditions share."""


def build_main_hypothesis(design: Design) -> Hypothesis:
    """Return "any difference between the conditions" or, with one, "any change over time"."""
    if design.is_single_condition:
        components = _add_short_components(CHANGE_COMPONENTS, _SHORT_TESTED_SDS, design)
        change = TermSpec(np.ones((1, 1)), components)
        return Hypothesis("any_change", design.conditions, change, (FLAT_COMPONENT,))
    return _build_difference_hypothesis("any_difference", design)


def build_pair_hypothesis(design: Design, pair: ConditionPair) -> Hypothesis:
    """Return "any difference between the two conditions", as if the study had no others.

    In the whole study's model, a third condition with a large difference would widen the prior of
    every pair's difference, and so lower its Bayes factor.
    """
    _, pair_design = design.select_conditions(pair[::-1])
    return _build_difference_hypothesis(format_pair_name(pair), pair_design)


def list_secondary_hypotheses(design: Design) -> list[Hypothesis]:
    """Return those that are tested besides the main one. They get no posterior draws."""
    return [build_pair_hypothesis(design, pair) for pair in design.pairs]


def build_helmert_contrasts(condition_count: int) -> np.ndarray:
    """Return contrasts, (condition, contrast), that give any pair's difference unit variance.

    The prior is exchangeable in the conditions, so the evidence does not depend on the reference.
    """
    contrasts = np.triu(np.ones((condition_count, condition_count - 1)))
    contrasts[1:] -= np.diag(np.arange(1, condition_count))
    return -contrasts / np.sqrt(2 * (contrasts**2).sum(axis=0))


def _build_difference_hypothesis(name: str, design: Design) -> Hypothesis:
    components = _add_short_components(DIFFERENCE_COMPONENTS, _SHORT_TESTED_SDS, design)
    if design.has_dense_single_series:
        components = tuple(c for c in components if c != _SERIES_LIKE_COMPONENT)
    difference = TermSpec(build_helmert_contrasts(len(design.conditions)), components)
    if design.has_staggered_times and not design.has_scattered_times:
        return Hypothesis(name, design.conditions, difference, STAGGERED_SHARED_COMPONENTS)
    nuisance_components = _add_short_components(SHARED_COMPONENTS, _SHORT_SHARED_SDS, design)
    return Hypothesis(name, design.conditions, difference, nuisance_components)


def _add_short_components(
    components: tuple[KernelComponent, ...], sds: tuple[float, ...], design: Design
) -> tuple[KernelComponent, ...]:
    """Return `components` with the short length scales that `design` needs and can resolve.

    The last component stays last, because the grid search starts from it.
    """
    if design.is_replicated or not design.has_dense_times:
        return components
    time_spacing = 1 / (len(np.unique(design.time)) - 1)
    short_components = (
        KernelComponent(sd, SquaredExponential(length_scale))
        for sd in sds
        for length_scale in SHORT_LENGTH_SCALES
        if length_scale >= time_spacing
    )
    return (*components[:-1], *short_components, components[-1])
