"""Test whether model terms explain expression across genes, beyond a base model.

Each gene's residuals are scaled to unit length. The statistic is the mean over genes of the terms'
partial R-squared. Its null distribution is that of a random subspace of the same dimension, which
has a closed-form mean and variance and allows for any correlation between genes.
"""

from dataclasses import dataclass

import numpy as np

from tsde.stats.design import Design
from tsde.stats.weights import build_interpolation_weights

_MAX_GENES = 1500
_MIN_GENES = 10
_MIN_RESIDUAL_DIMENSION = 3
_RANK_TOLERANCE = 1e-9
_MAX_THRESHOLD_FRACTION = 0.9
"""A z-score threshold is capped at this fraction of the maximum, which is low in a small study."""
_RELATIVE_PSEUDOCOUNT = 0.05
"""A fraction of each gene's mean, so that it suits both counts and TPM."""
_MIN_LIBRARIES_PER_KNOT = 3
_MAX_KNOTS = 12


@dataclass(frozen=True)
class Association:
    """The result of testing terms against a `ResidualModel`."""

    explained_fraction: float = 0.0
    """The fraction of the residual variance: the mean adjusted partial R-squared over genes."""
    z_score: float = 0.0
    max_z_score: float = 0.0
    """The z-score of a perfect association, or 0 if the terms cannot be tested."""

    @property
    def is_testable(self) -> bool:
        return self.max_z_score > 0

    def exceeds_thresholds(self, min_z_score: float, min_explained_fraction: float) -> bool:
        """Return whether the z-score and the explained fraction both meet their thresholds."""
        min_z_score = min(min_z_score, _MAX_THRESHOLD_FRACTION * self.max_z_score)
        return self.z_score > min_z_score and self.explained_fraction >= min_explained_fraction


class ResidualModel:
    """The residuals of `log_expression` (gene, unit) after regression on `base` (unit, term)."""

    def __init__(self, log_expression: np.ndarray, base: np.ndarray) -> None:
        self._basis = _compute_orthonormal_basis(base)
        self._dimension = len(base) - self._basis.shape[1]
        self.residuals = self._remove_base_projection(log_expression.T).T
        norms = np.linalg.norm(self.residuals, axis=1)
        is_variable = norms > _RANK_TOLERANCE
        self._unit_residuals = self.residuals[is_variable] / norms[is_variable, None]
        # Both Gram matrices have the same Frobenius norm, so compute the smaller one.
        wide_matrix = min(self._unit_residuals, self._unit_residuals.T, key=len)
        self._squared_gram_norm = np.square(wide_matrix @ wide_matrix.T).sum()

    def _remove_base_projection(self, terms: np.ndarray) -> np.ndarray:
        """Return the part of `terms` (unit, term) that the base model does not span."""
        return terms - self._basis @ (self._basis.T @ terms)

    def test_terms(self, terms: np.ndarray) -> Association:
        """Return the association of the residuals with `terms` (unit, term)."""
        basis = _compute_orthonormal_basis(self._remove_base_projection(terms))
        rank = basis.shape[1]
        dimension = self._dimension
        gene_count = len(self._unit_residuals)
        if gene_count < _MIN_GENES or dimension < _MIN_RESIDUAL_DIMENSION:
            return Association()
        if not 0 < rank < dimension:
            return Association()
        null_mean = rank / dimension
        excess = np.square(self._unit_residuals @ basis).sum() / gene_count - null_mean
        anisotropy = max(dimension * self._squared_gram_norm / gene_count**2 - 1, _RANK_TOLERANCE)
        max_z_score = np.sqrt((dimension + 2) * (dimension - 1) / 2)
        null_sd = np.sqrt(null_mean * (1 - null_mean) * anisotropy) / max_z_score
        return Association(excess / (1 - null_mean), excess / null_sd, max_z_score)


def compute_log_expression(values: np.ndarray) -> np.ndarray:
    """Return normalized natural logs (gene, library) of the most expressed genes in `values`."""
    values = values[~np.isnan(values).any(axis=1)]
    values = values[2 * np.count_nonzero(values, axis=1) > values.shape[1]]
    if not len(values):
        return values
    means = values.mean(axis=1)
    gene_count = np.clip(len(values) * 3 // 4, _MIN_GENES, _MAX_GENES)
    values = values[np.argsort(-means, kind="stable")[:gene_count]]
    relative = values / values.mean(axis=1, keepdims=True)
    depth = np.median(relative, axis=0)
    return np.log(relative / np.where(depth > 0, depth, 1) + _RELATIVE_PSEUDOCOUNT)


def build_indicators(codes: np.ndarray) -> np.ndarray:
    """Return a 0/1 matrix (unit, level). A negative code belongs to no level."""
    return (codes[:, None] == np.unique(codes[codes >= 0])).astype(float)


def build_mean_terms(design: Design) -> np.ndarray:
    """Return terms (library, term) for the mean of each condition at each time.

    Without replicates, separate means would leave no residuals, so the curves are piecewise linear.
    """
    if design.is_replicated:
        return build_indicators(design.cell_indices)
    times = np.unique(design.time)
    knot_count = len(design.time) // (_MIN_LIBRARIES_PER_KNOT * len(design.conditions))
    knot_count = np.clip(knot_count, 2, min(len(times), _MAX_KNOTS))
    knots = times[np.linspace(0, len(times) - 1, knot_count).round().astype(int)]
    knot_weights = build_interpolation_weights(design.time, knots).T
    terms = design.membership[:, :, None] * knot_weights[:, None, :]
    return terms.reshape(len(design.time), -1)


def measure_confounding(design: Design, terms: np.ndarray) -> float:
    """Return the adjusted fraction of the variance of `terms` that the tested effect explains."""
    if design.is_single_condition or not design.is_replicated:
        null_terms = np.ones((len(terms), 1))
    else:
        null_terms = build_indicators(np.unique(design.time, return_inverse=True)[1])
    null_mean_square = _compute_residual_mean_square(terms, null_terms)
    full_mean_square = _compute_residual_mean_square(terms, build_mean_terms(design))
    return float(1 - full_mean_square / max(null_mean_square, _RANK_TOLERANCE))


def _compute_residual_mean_square(terms: np.ndarray, base: np.ndarray) -> float:
    """Return the residual sum of squares of `terms` on `base`, per degree of freedom."""
    basis = _compute_orthonormal_basis(base)
    sum_of_squares = np.square(terms - basis @ (basis.T @ terms)).sum()
    return sum_of_squares / max(len(terms) - basis.shape[1], 1)


def _compute_orthonormal_basis(matrix: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the column space of `matrix`, whose entries are of order 1."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix.T @ matrix)
    is_nonzero = eigenvalues > _RANK_TOLERANCE * len(matrix)
    return matrix @ (eigenvectors[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero]))
