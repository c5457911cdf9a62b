"""Covariance kernels of Gaussian processes over time. Each has at most unit variance."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np

_STEP_VARIANCE_FRACTION = 0.85
_POST_STEP_VARIANCE_FRACTION = 0.15
_POST_STEP_LENGTH_SCALE = 0.2
_DIVERGENCE_LENGTH_SCALE = 0.45
_DIVERGENCE_INITIAL_VARIANCE = 0.12
"""Not 0, so that the data, and not only the prior, determine the fold change at the first time."""


class TimeAxis(NamedTuple):
    """The positions of a curve's knots. Each field is (knot,)."""

    time: np.ndarray
    """In the study's time unit."""
    scaled_time: np.ndarray
    """0 at the first sampled time and 1 at the last."""
    scaled_rank: np.ndarray
    """The rank of the knot, scaled likewise. It suits designs whose times are log-spaced."""

    def select_knots(self, selection: np.ndarray | slice) -> TimeAxis:
        return TimeAxis(*(positions[selection] for positions in self))


class CovarianceKernel(Protocol):
    def compute_covariance(self, axis: TimeAxis) -> np.ndarray:
        """Return the (knot, knot) covariance matrix."""


class KernelComponent(NamedTuple):
    """A Gaussian process: one value of a discrete hyperparameter."""

    sd: float
    """In natural log units."""
    kernel: CovarianceKernel


@dataclass(frozen=True)
class Constant:
    """An offset that does not change over time."""

    def compute_covariance(self, axis: TimeAxis) -> np.ndarray:
        return np.ones((len(axis.time), len(axis.time)))


@dataclass(frozen=True)
class WhiteNoise:
    """An independent value at each knot."""

    def compute_covariance(self, axis: TimeAxis) -> np.ndarray:
        return np.eye(len(axis.time))


@dataclass(frozen=True)
class SquaredExponential:
    """A smooth curve. `length_scale` is a fraction of the experiment, in rank or in time."""

    length_scale: float
    scale: Literal["rank", "time"] = "rank"

    def compute_covariance(self, axis: TimeAxis) -> np.ndarray:
        positions = axis.scaled_rank if self.scale == "rank" else axis.scaled_time
        return squared_exponential(positions, self.length_scale)


@dataclass(frozen=True)
class Divergence:
    """A smooth curve that is near 0 at the first sampled time. Its variance then rises toward 1."""

    def compute_covariance(self, axis: TimeAxis) -> np.ndarray:
        covariance = squared_exponential(np.r_[0, axis.scaled_rank], _DIVERGENCE_LENGTH_SCALE)
        explained_covariance = np.outer(covariance[0, 1:], covariance[0, 1:])
        return covariance[1:, 1:] - (1 - _DIVERGENCE_INITIAL_VARIANCE) * explained_covariance


@dataclass(frozen=True)
class InitialStep:
    """A step after the first knot, plus a smooth curve with a smaller variance."""

    def compute_covariance(self, axis: TimeAxis) -> np.ndarray:
        is_first = axis.time == axis.time[0]
        step_covariance = is_first[:, None] == is_first
        smooth_covariance = squared_exponential(axis.scaled_rank, _POST_STEP_LENGTH_SCALE)
        return (
            _STEP_VARIANCE_FRACTION * step_covariance
            + _POST_STEP_VARIANCE_FRACTION * smooth_covariance
        )


def squared_exponential(positions: np.ndarray, length_scale: float) -> np.ndarray:
    """Return exp(-d^2 / (2 length_scale^2)) for the distances d between (point,) `positions`."""
    return np.exp(-0.5 * ((positions[:, None] - positions) / length_scale) ** 2)
