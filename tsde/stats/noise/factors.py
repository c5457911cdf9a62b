"""Find hidden factors: directions among the libraries in which genes vary more than the noise.

Factors are (library, factor), in natural logs for a typical gene.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tsde.stats.noise.subspaces import Subspaces

_MAX_ESTIMATED_FACTORS = 10

_MIN_EIGENVALUE_RATIO = 1.35
"""To the largest eigenvalue that sampling error alone would give (Marchenko-Pastur)."""
_MIN_EXCESS_EIGENVALUE = 1e-3
_MAX_TESTED_RATIO = 12.0
"""Of a factor's mean square along the tested effects to that between replicates. Beyond it, the
factor is the response itself, whose strength differs between replicates."""
_MIN_PREVALENCE = 1.6
"""Of the median gene's squared loading to that expected from noise. Effects in up to about a fifth
of the genes stay below it, however large they are."""
_TAIL_QUANTILE = 0.95
_MAX_DENSE_TAIL_RATIO = 21.0
"""Of that quantile of the squared loadings to their median. Normal loadings have 8.4."""
_SCALE_PRIOR_DOF = 4.0


class PrevalentFactors(NamedTuple):
    """Factors among the tested effects that the median gene loads on."""

    factors: np.ndarray
    is_dense: np.ndarray
    """(factor,): whether all genes load on it, about in proportion to their noise."""


@dataclass(frozen=True)
class FactorSearch:
    """Matrices are (library, library)."""

    subspaces: Subspaces
    sample_covariance: np.ndarray
    residuals: np.ndarray
    """(gene, library): those of M0, from which `sample_covariance` was computed."""

    def find_factors(
        self, noise_covariance: np.ndarray, factor_count: int | None
    ) -> tuple[np.ndarray, PrevalentFactors]:
        """Return the factors that are certainly noise, and those that could be a response.

        With a `factor_count`, all factors are of the first kind.
        """
        subspaces = self.subspaces
        no_factors = np.empty((len(noise_covariance), 0))
        if subspaces.is_replicated:
            factors = self._find_replicate_factors(noise_covariance, factor_count)
        elif factor_count is None:
            factors = no_factors
        else:
            factors, _, _ = self._decompose(noise_covariance, subspaces.residual, factor_count)
        if factor_count is not None:
            return factors, PrevalentFactors(no_factors, np.empty(0, bool))
        return factors, self._find_prevalent_factors(noise_covariance + factors @ factors.T)

    def _find_replicate_factors(
        self, noise_covariance: np.ndarray, factor_count: int | None
    ) -> np.ndarray:
        """Return the factors in which replicates differ: `factor_count`, or all that are clear.

        Tested effects do not correlate with such a factor's loadings across genes. So the
        regression on those loadings recovers the factor's part along the tested effects.
        """
        within, tested = self.subspaces.within, self.subspaces.tested
        factors, _, _ = self._decompose(noise_covariance, within, factor_count)
        within_squares = ((within.T @ factors) ** 2).mean(axis=0)
        tested_squares = ((tested.T @ factors) ** 2).sum(axis=0) / max(tested.shape[1], 1)
        is_response = tested_squares > _MAX_TESTED_RATIO * within_squares
        return np.where(is_response, within @ (within.T @ factors), factors)

    def _find_prevalent_factors(self, noise_covariance: np.ndarray) -> PrevalentFactors:
        basis = self.subspaces.tested if self.subspaces.is_replicated else self.subspaces.residual
        factors, filters, other_filters = self._decompose(noise_covariance, basis, None)
        if not factors.size:
            return PrevalentFactors(factors, np.empty(0, bool))
        if self.subspaces.is_replicated:
            other_filters = build_whitening(noise_covariance, self.subspaces.within)
        noise_squares = (self.residuals @ other_filters) ** 2
        gene_scales = _SCALE_PRIOR_DOF + noise_squares.sum(axis=1, keepdims=True)
        loading_squares = (self.residuals @ filters) ** 2 / gene_scales
        medians, tails = np.quantile(loading_squares, [0.5, _TAIL_QUANTILE], axis=0)
        is_prevalent = medians > _MIN_PREVALENCE * np.median(noise_squares / gene_scales)
        is_dense = tails < _MAX_DENSE_TAIL_RATIO * medians
        return PrevalentFactors(factors[:, is_prevalent], is_dense[is_prevalent])

    def _decompose(
        self, noise_covariance: np.ndarray, basis: np.ndarray, factor_count: int | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return factors found in `basis`, the filters of their loadings, and the other filters."""
        whitening = build_whitening(noise_covariance, basis)
        eigenvalues, eigenvectors = np.linalg.eigh(whitening.T @ self.sample_covariance @ whitening)
        eigenvalues = eigenvalues[::-1]
        filters = whitening @ eigenvectors[:, ::-1]
        dimension = basis.shape[1]
        if factor_count is None:
            noise_edge = (1 + math.sqrt(dimension / len(self.residuals))) ** 2
            clear_count = np.count_nonzero(eigenvalues > _MIN_EIGENVALUE_RATIO * noise_edge)
            factor_count = min(int(clear_count), _MAX_ESTIMATED_FACTORS)
        factor_count = min(factor_count, 2 * dimension // 3)
        excess = np.maximum(eigenvalues[:factor_count] - 1, _MIN_EXCESS_EIGENVALUE)
        cross_covariance = (self.sample_covariance - noise_covariance) @ filters[:, :factor_count]
        residual_basis = self.subspaces.residual
        factors = residual_basis @ (residual_basis.T @ cross_covariance) / np.sqrt(excess)
        return factors, filters[:, :factor_count], filters[:, factor_count:]


def build_whitening(covariance: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return (library, dimension) filters within `basis`, whose outputs are white noise."""
    return np.linalg.solve(np.linalg.cholesky(basis.T @ covariance @ basis), basis.T).T
