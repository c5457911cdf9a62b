"""A whitened eigenbasis for the paper's Gaussian processes, which is stable in float32.

The squared-exponential covariance matrices are nearly singular, so a curve is stored as its
coefficients on the prior's leading eigenvectors, scaled to be standard normal under the prior.
"""

from typing import NamedTuple

import numpy as np

SIGMA_2 = 0.75
"""The squared length scale of the prior."""
THETA_2_RANGE = (0.5, 1.0)
"""The range of the squared length scale of the proposal."""

_MIN_RELATIVE_EIGENVALUE = 1e-8
"""Relative to the largest. Dropped components have under 1e-4 of the leading one's amplitude."""
_POLYNOMIAL_DEGREE = 6
_THETA_2_GRID_SIZE = 41


class Basis(NamedTuple):
    design_matrices: np.ndarray
    """(time, step, coefficient): the basis at each sampled time, under each time difference."""
    unit_coefficients: np.ndarray
    """(coefficient,): the coefficients of the constant curve 1."""
    proposal_polynomials: np.ndarray
    """(row, column, power): the proposal's Cholesky factor, as polynomials in theta_2 - sigma_2."""


def build_basis(positions: np.ndarray) -> Basis:
    """Build the basis at `positions` (time, step), scaled so that the experiment spans [0, 1]."""
    points, point_indices = np.unique(positions.round(9), return_inverse=True)

    def compute_covariance(theta_2: float) -> np.ndarray:
        return np.exp(-((points[:, None] - points) ** 2) / (2 * theta_2))

    eigenvalues, eigenvectors = np.linalg.eigh(compute_covariance(SIGMA_2))
    leading_indices = np.flatnonzero(eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1])[::-1]
    scales = eigenvalues[leading_indices] ** 0.5
    covariance_root = eigenvectors[:, leading_indices] * scales
    whitening = eigenvectors[:, leading_indices] / scales

    theta_2_grid = np.linspace(*THETA_2_RANGE, _THETA_2_GRID_SIZE)
    cholesky_factors = np.linalg.cholesky(
        [whitening.T @ compute_covariance(theta_2) @ whitening for theta_2 in theta_2_grid]
    )
    polynomials = np.polynomial.polynomial.polyfit(
        theta_2_grid - SIGMA_2, cholesky_factors.reshape(_THETA_2_GRID_SIZE, -1), _POLYNOMIAL_DEGREE
    )
    polynomials = polynomials.T.reshape(len(scales), len(scales), -1)
    return Basis(
        design_matrices=np.ascontiguousarray(covariance_root[point_indices], np.float32),
        unit_coefficients=np.ascontiguousarray(whitening.sum(axis=0), np.float32),
        proposal_polynomials=np.ascontiguousarray(polynomials, np.float32),
    )
