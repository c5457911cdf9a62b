"""The prior over a gene's hyperparameters, which depends on its log mean count."""

from dataclasses import dataclass, field

import numpy as np

from tsde.stats.covariance import KernelComponent
from tsde.stats.dynb.model.grid import LOG_DISPERSION_NODES, HyperparameterGrid
from tsde.stats.hypotheses import ON_OFF_SD
from tsde.stats.time_scaling import TIME_DIFFERENCE_STEPS
from tsde.stats.weights import build_interpolation_weights, normalize_weights

# The default prior's parameters. Both standard deviations have half-Cauchy weights.
_SERIES_SD_SCALE = 0.12
_SUBJECT_SD_SCALE = 0.3
_ZERO_SERIES_SD_MULTIPLIER = 4
_ON_OFF_RELATIVE_WEIGHT = 0.3
# The log dispersion's weights are (1 + (z / width)^2)^-exponent, with z its standardized value.
_TYPICAL_DISPERSION = 0.05
_LOG_DISPERSION_SCALE = 1.3
_DISPERSION_KERNEL_WIDTH = 2.5
_DISPERSION_KERNEL_EXPONENT = 4


@dataclass(frozen=True)
class Prior:
    """Prior probabilities of the components of `grid`, the dispersion and the time differences."""

    grid: HyperparameterGrid
    log_mean_knots: np.ndarray
    """(knot,): the log mean counts between which the tables below are interpolated."""
    effects_weights: np.ndarray
    """(knot, component)"""
    shared_weights: np.ndarray
    """(model, knot, component), M0 then M1: genes that vary over time are more likely to differ."""
    difference_weights: np.ndarray
    """(component,), under M1."""
    dispersion_weights: np.ndarray
    """(knot, dispersion node)"""
    step_weights: np.ndarray = field(
        default_factory=lambda: np.empty((0, len(TIME_DIFFERENCE_STEPS)))
    )
    """(series, step) of the time differences. Empty without time scaling."""

    def compute_weights(
        self, log_mean_count: np.ndarray, *, is_alternative: bool
    ) -> list[np.ndarray]:
        """Return the weights of the effects, shared curve, difference and dispersion, in order.

        Each is (component, gene), at `log_mean_count`, (gene,). Under M0 the difference has one.
        """
        knot_weights = build_interpolation_weights(log_mean_count, self.log_mean_knots)
        knot_weights = knot_weights.astype(np.float32)
        # einsum, because a matrix product's rounding can depend on a gene's index in its chunk.
        effects, shared, dispersion = (
            np.einsum("lv,lg->vg", table.astype(np.float32), knot_weights, order="C")
            for table in (
                self.effects_weights,
                self.shared_weights[int(is_alternative)],
                self.dispersion_weights,
            )
        )
        difference = self.difference_weights if is_alternative else np.ones(1)
        difference = np.repeat(difference.astype(np.float32)[:, None], len(log_mean_count), axis=1)
        return [effects, shared, difference, dispersion]


def build_default_prior(grid: HyperparameterGrid) -> Prior:
    """Return a weakly informative prior over `grid`, which suffices for a study of one gene."""
    series_sd, _, subject_sd, noise_scale = np.array(grid.effects_components).T
    series_weights = _compute_cauchy_kernel(series_sd / _SERIES_SD_SCALE)
    subject_weights = _compute_cauchy_kernel(subject_sd / _SUBJECT_SD_SCALE)
    effects_weights = series_weights * subject_weights * _compute_cauchy_kernel(noise_scale / 2)
    effects_weights *= np.where(series_sd == 0, _ZERO_SERIES_SD_MULTIPLIER, 1)

    z_scores = (LOG_DISPERSION_NODES - np.log(_TYPICAL_DISPERSION)) / _LOG_DISPERSION_SCALE
    dispersion_kernel = _compute_cauchy_kernel(z_scores / _DISPERSION_KERNEL_WIDTH)
    return Prior(
        grid,
        log_mean_knots=np.zeros(1),
        effects_weights=normalize_weights(effects_weights)[None],
        shared_weights=np.tile(_compute_default_weights(grid.shared_components), (2, 1, 1)),
        difference_weights=_compute_default_weights(grid.difference_components),
        dispersion_weights=normalize_weights(dispersion_kernel**_DISPERSION_KERNEL_EXPONENT)[None],
    )


def _compute_default_weights(components: tuple[KernelComponent, ...]) -> np.ndarray:
    """Return probabilities that are uniform, except for lower ones on the on/off components."""
    sds = np.array([component.sd for component in components])
    return normalize_weights(np.where(sds < ON_OFF_SD, 1.0, _ON_OFF_RELATIVE_WEIGHT))


def _compute_cauchy_kernel(x: np.ndarray) -> np.ndarray:
    """Return the unnormalized standard Cauchy density at `x`."""
    return 1 / (1 + x**2)
