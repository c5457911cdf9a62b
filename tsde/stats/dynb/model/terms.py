"""The design matrices and prior covariances of the latent model's terms.

A curve is piecewise linear between knots. In the offset basis, its coefficients are its value at
the first knot and every later knot's offset from that value. This keeps a nearly constant curve
well conditioned in float32.

`knot_weights`, (library, knot), interpolates a curve at the libraries' times.
`refinement`, (fine knot, knot), interpolates a curve at the knots and at any added midpoints.
"""

from dataclasses import dataclass

import numpy as np

from tsde.stats.covariance import Constant, KernelComponent, TimeAxis
from tsde.stats.design import NO_GROUP, Design
from tsde.stats.dynb.model.grid import HyperparameterGrid, SeriesVariation, select_series_variation

_INTERCEPT_SD = 10.0
_COVARIATE_SD = 1.0

# Both make covariances invertible: smooth kernels are singular, and some variances are 0.
_RELATIVE_JITTER = 1e-3
_MIN_VARIANCE = 1e-5


@dataclass(frozen=True)
class Term:
    """A group of coefficients whose prior covariance is selected by one hyperparameter."""

    design_matrix: np.ndarray
    """(library, coefficient)"""
    covariance: np.ndarray
    """(component, coefficient, coefficient), or (component, coefficient) if it is diagonal."""
    coupling: np.ndarray | None = None
    """(coefficient, next term's coefficient). If set, `covariance` is the covariance of
    `coefficients + coupling @ next_coefficients`."""


def build_offset_basis(knot_count: int) -> np.ndarray:
    """Return the matrix, (knot, coefficient), from a first value and offsets to knot values."""
    basis = np.eye(knot_count)
    basis[:, :1] = 1
    return basis


def compute_curve_covariances(
    components: tuple[KernelComponent, ...], axis: TimeAxis, refinement: np.ndarray
) -> np.ndarray:
    """Return a curve's prior covariances in the offset basis, (component, fine knot, fine knot).

    At a midpoint, the curve deviates from the interpolated value with its full variance.
    """
    identity = np.eye(len(refinement))
    is_midpoint = (refinement < 1).all(axis=1)
    midpoint_variance = np.diag(is_midpoint)
    inverse_basis = np.linalg.inv(build_offset_basis(len(refinement)))
    covariances = np.empty((len(components), *identity.shape))
    for i, (sd, kernel) in enumerate(components):
        jitter = 0 if kernel == Constant() else _RELATIVE_JITTER
        correlation = kernel.compute_covariance(axis) + jitter * np.eye(len(axis.time))
        knot_covariance = sd**2 * (refinement @ correlation @ refinement.T + midpoint_variance)
        covariances[i] = (
            inverse_basis @ knot_covariance @ inverse_basis.T + _MIN_VARIANCE * identity
        )
    return covariances


def build_shared_term(
    design: Design,
    grid: HyperparameterGrid,
    fine_knot_weights: np.ndarray,
    axis: TimeAxis,
    refinement: np.ndarray,
) -> Term:
    """Return the term of the intercept, the curve that all conditions share, and the covariates."""
    fine_knot_count = len(refinement)
    covariate_count = design.covariates.shape[1]
    curve_columns = fine_knot_weights @ build_offset_basis(fine_knot_count)
    design_matrix = np.hstack([curve_columns, design.covariates])

    curve_covariance = compute_curve_covariances(grid.shared_components, axis, refinement)
    covariance = np.pad(curve_covariance, [(0, 0), (0, covariate_count), (0, covariate_count)])
    fixed_effect_sds = np.r_[
        _INTERCEPT_SD, np.zeros(fine_knot_count - 1), np.full(covariate_count, _COVARIATE_SD)
    ]
    return Term(design_matrix, covariance + np.diag(fixed_effect_sds**2))


def build_effects_term(
    design: Design, grid: HyperparameterGrid, knot_weights: np.ndarray, axis: TimeAxis
) -> Term:
    """Return the term of the series and subject effects.

    Each subject's column follows those of its series, which keeps the Cholesky factor sparse.
    """
    series_sd, varying_fraction, subject_sd, noise_scale = np.array(grid.effects_components).T
    constant_variance = series_sd**2 * (1 - varying_fraction)
    varying_variance = series_sd**2 * varying_fraction
    varying_basis = knot_weights @ _build_series_basis(axis, select_series_variation(design))
    columns = []
    variances = []
    library_indices = np.arange(len(design.time))

    def add_library_noise(library_mask: np.ndarray) -> None:
        if design.extra_library_sds is not None:
            for library in np.flatnonzero(library_mask & (design.extra_library_sds > 0)):
                columns.append(library_indices == library)
                variances.append((noise_scale * design.extra_library_sds[library]) ** 2)

    for subject in np.unique(design.subject_indices):
        subject_mask = design.subject_indices == subject
        add_library_noise(subject_mask & (design.series_indices == NO_GROUP))
        for series in np.setdiff1d(design.series_indices[subject_mask], [NO_GROUP]):
            series_mask = design.series_indices == series
            add_library_noise(series_mask)
            columns.append(series_mask)
            variances.append(constant_variance)
            for basis_column in varying_basis.T:
                columns.append(basis_column * series_mask)
                variances.append(varying_variance)
        if subject != NO_GROUP:
            columns.append(subject_mask)
            variances.append(subject_sd**2)
    if design.hidden_factors is not None:
        for scores in design.hidden_factors.T:
            magnitude = abs(scores).max()
            columns.append(scores / magnitude)
            variances.append((noise_scale * magnitude) ** 2)
    return Term(
        design_matrix=np.reshape(columns, (-1, len(design.time))).T.astype(float),
        covariance=np.reshape(variances, (-1, len(grid.effects_components))).T + _MIN_VARIANCE,
    )


def _build_series_basis(axis: TimeAxis, variation: SeriesVariation) -> np.ndarray:
    """Return the centered series kernel's leading eigenvectors, (knot, eigenvector).

    They are scaled so that their total variance, averaged over the knots, is 1.
    """
    knot_count = len(axis.time)
    centering = np.eye(knot_count) - 1 / knot_count
    kernel = centering @ variation.kernel.compute_covariance(axis) @ centering
    eigenvalues, eigenvectors = np.linalg.eigh(kernel)
    leading_slice = slice(-min(variation.eigenvector_count, knot_count - 1), None)
    leading_eigenvalues = eigenvalues[leading_slice]
    scales = np.sqrt(knot_count * leading_eigenvalues / leading_eigenvalues.sum())
    return eigenvectors[:, leading_slice] * scales
