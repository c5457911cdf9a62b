"""Orthogonal subspaces of the libraries, ordered by how much a real effect contributes to each."""

import math
from typing import NamedTuple

import numpy as np

from tsde.stats.design import Design
from tsde.stats.dynb.model.knots import select_knots
from tsde.stats.weights import build_interpolation_weights

_RANK_TOLERANCE = 1e-8
_MIN_SMOOTH_DIMENSIONS = 3
_KNOTS_PER_SMOOTH_DIMENSION = 2.5


class Subspaces(NamedTuple):
    """Orthonormal bases, (library, dimension), which together span the residuals of M0."""

    smooth: np.ndarray
    """Tested effects that are low-degree polynomials in the rank of time."""
    rough: np.ndarray
    """The other tested effects."""
    within: np.ndarray
    """Differences between replicates, to which no tested effect contributes."""

    @property
    def tested(self) -> np.ndarray:
        return np.hstack([self.smooth, self.rough])

    @property
    def residual(self) -> np.ndarray:
        return np.hstack(self)

    @property
    def is_replicated(self) -> bool:
        """Whether replicates give at least as many degrees of freedom as the tested effects use."""
        return self.within.shape[1] >= max(self.tested.shape[1], 2)


def build_subspaces(design: Design) -> Subspaces:
    knot_weights = build_interpolation_weights(design.time, select_knots(design)).T
    library_count, knot_count = knot_weights.shape
    smooth_count = max(_MIN_SMOOTH_DIMENSIONS, math.ceil(knot_count / _KNOTS_PER_SMOOTH_DIMENSION))
    polynomials = np.polynomial.legendre.legvander(np.linspace(-1, 1, knot_count), smooth_count - 1)

    def build_condition_curves(curve_basis: np.ndarray) -> np.ndarray:
        return (design.membership[:, :, None] * curve_basis[:, None]).reshape(library_count, -1)

    shared_curves = np.ones((library_count, 1)) if design.is_single_condition else knot_weights
    bases = [np.empty((library_count, 0))]
    for columns in (
        np.hstack([shared_curves, design.covariates]),
        build_condition_curves(knot_weights @ polynomials),
        build_condition_curves(knot_weights),
    ):
        bases.append(_orthonormalize(columns, np.hstack(bases)))
    spanned = np.hstack(bases)
    complete_basis = np.linalg.qr(spanned, mode="complete")[0]
    return Subspaces(bases[2], bases[3], complete_basis[:, spanned.shape[1] :])


def _orthonormalize(columns: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the part of `columns` that is orthogonal to `basis`."""
    residuals = columns - basis @ (basis.T @ columns)
    vectors, singular_values, _ = np.linalg.svd(residuals, full_matrices=False)
    return vectors[:, singular_values > _RANK_TOLERANCE]
