"""The stored form of DyNB's prior."""

import math
from typing import Any

import msgspec
import numpy as np

from tsde.stats.covariance import (
    Constant,
    CovarianceKernel,
    Divergence,
    InitialStep,
    KernelComponent,
    SquaredExponential,
    WhiteNoise,
)
from tsde.stats.dynb.model.grid import EffectsComponent, HyperparameterGrid
from tsde.stats.dynb.model.prior import Prior
from tsde.stats.hypotheses import Hypothesis
from tsde.stats.time_scaling import TIME_DIFFERENCE_STEPS

_KERNELS_BY_CODE: dict[float, CovarianceKernel] = {
    math.inf: Constant(),
    0.0: WhiteNoise(),
    -1.0: InitialStep(),
    -2.0: Divergence(),
}
"""A kernel without parameters is stored as one of these values instead of a length scale."""


class _GridRecord(msgspec.Struct):
    """Numbers are stored as text, because JSON has no infinity."""

    effects: list[list[str]]
    shared: list[list[str]]
    difference: list[list[str]]


class _PriorRecord(msgspec.Struct, omit_defaults=True):
    grid: _GridRecord
    levels: list[float]
    effects: list[list[float]]
    shared: list[list[list[float]]]
    difference: list[float]
    dispersion: list[list[float]]
    steps: list[list[float]] = []


def encode_prior(prior: Prior) -> dict[str, Any]:
    grid = _GridRecord(
        effects=[_encode_effects(component) for component in prior.grid.effects_components],
        shared=[_encode_component(component) for component in prior.grid.shared_components],
        difference=[_encode_component(component) for component in prior.grid.difference_components],
    )
    record = _PriorRecord(
        grid=grid,
        levels=prior.log_mean_knots.tolist(),
        effects=prior.effects_weights.tolist(),
        shared=prior.shared_weights.tolist(),
        difference=prior.difference_weights.tolist(),
        dispersion=prior.dispersion_weights.tolist(),
        steps=prior.step_weights.tolist(),
    )
    return msgspec.to_builtins(record)


def decode_prior(attribute: Any, hypothesis: Hypothesis) -> Prior:
    record = msgspec.convert(attribute, _PriorRecord)
    grid = HyperparameterGrid(
        effects_components=tuple(map(_decode_effects, record.grid.effects)),
        shared_components=tuple(map(_decode_component, record.grid.shared)),
        difference_components=tuple(map(_decode_component, record.grid.difference)),
        contrasts=hypothesis.tested_term.contrasts,
    )
    return Prior(
        grid=grid,
        log_mean_knots=np.array(record.levels),
        effects_weights=np.array(record.effects),
        shared_weights=np.array(record.shared),
        difference_weights=np.array(record.difference),
        dispersion_weights=np.array(record.dispersion),
        step_weights=np.reshape(record.steps, (-1, len(TIME_DIFFERENCE_STEPS))),
    )


def _encode_effects(component: EffectsComponent) -> list[str]:
    numbers = [component.series_sd, component.varying_fraction, component.subject_sd]
    if component.noise_scale:
        numbers.append(component.noise_scale)
    return list(map(repr, numbers))


def _decode_effects(fields: list[str]) -> EffectsComponent:
    series_sd, varying_fraction, subject_sd, *noise_scale = map(float, fields)
    return EffectsComponent(series_sd, varying_fraction, subject_sd, *noise_scale)


def _encode_component(component: KernelComponent) -> list[str]:
    """Return its sd, its length scale, and 1 if that is in time or 0 if it is in rank."""
    sd, kernel = component
    if isinstance(kernel, SquaredExponential):
        numbers = sd, kernel.length_scale, float(kernel.scale == "time")
    else:
        codes = {kernel: code for code, kernel in _KERNELS_BY_CODE.items()}
        numbers = sd, codes[kernel], 0.0
    return list(map(repr, numbers))


def _decode_component(fields: list[str]) -> KernelComponent:
    sd, length_scale, *scale_flag = map(float, fields)  # the first stores had no flag
    smooth_kernel = SquaredExponential(length_scale, "time" if any(scale_flag) else "rank")
    return KernelComponent(sd, _KERNELS_BY_CODE.get(length_scale, smooth_kernel))
