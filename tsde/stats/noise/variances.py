"""Variance components of the covariance between libraries, for a typical gene's log counts."""

from dataclasses import dataclass, replace

import numpy as np

from tsde.stats.covariance import squared_exponential
from tsde.stats.design import NO_GROUP, Design
from tsde.stats.noise.subspaces import Subspaces

_SERIES_LENGTH_SCALE = 0.5
_INITIAL_LIBRARY_FRACTION = 0.5
_INITIAL_GROUP_FRACTION = 0.2
_UPDATE_DAMPING = 1e-3
"""Leaves a variance unchanged if the residuals hold no information about it."""


@dataclass(frozen=True)
class VarianceComponents:
    """In squared natural logs. Matrices are (library, library)."""

    library_variances: np.ndarray
    """(library,), beyond the Poisson variance."""
    poisson_variances: np.ndarray
    """(library,)"""
    group_kernels: np.ndarray
    """(group, library, library): the covariance structure of series and subject effects."""
    group_variances: np.ndarray
    cell_kernel: np.ndarray
    """Rough tested effects. They are no noise, but must not be taken for library variances."""
    cell_variance: float

    @classmethod
    def from_design(
        cls, design: Design, subspaces: Subspaces, variance: float
    ) -> VarianceComponents:
        """Return starting values, given a rough estimate of the total `variance`."""
        library_count = len(design.time)
        kernels = np.reshape(_build_group_kernels(design), (-1, library_count, library_count))
        group_variance = _INITIAL_GROUP_FRACTION * variance
        return cls(
            library_variances=np.full(library_count, _INITIAL_LIBRARY_FRACTION * variance),
            poisson_variances=np.zeros(library_count),
            group_kernels=kernels,
            group_variances=np.full(len(kernels), group_variance),
            cell_kernel=subspaces.rough @ subspaces.rough.T,
            cell_variance=group_variance if subspaces.is_replicated else 0.0,
        )

    def compute_covariance(self) -> np.ndarray:
        """Return the covariance of the noise, without the cell effects."""
        group_covariance = np.tensordot(self.group_variances, self.group_kernels, 1)
        return np.diag(self.library_variances + self.poisson_variances) + group_covariance

    def update_variances(
        self, sample_covariance: np.ndarray, factors: np.ndarray, basis: np.ndarray
    ) -> VarianceComponents:
        """Take one fixed-point step of REML on the subspace `basis`, with `factors` held fixed."""
        covariance = self.compute_covariance() + factors @ factors.T
        covariance += self.cell_variance * self.cell_kernel
        precision = basis @ np.linalg.solve(basis.T @ covariance @ basis, basis.T)
        weighted_scatter = precision @ sample_covariance @ precision
        damping = _UPDATE_DAMPING * np.diag(precision).mean()

        def compute_ratio(kernels: np.ndarray) -> np.ndarray:
            observed = np.tensordot(kernels, weighted_scatter, 2)
            return (observed + damping) / (np.tensordot(kernels, precision, 2) + damping)

        library_ratios = (np.diag(weighted_scatter) + damping) / (np.diag(precision) + damping)
        return replace(
            self,
            library_variances=self.library_variances * library_ratios,
            group_variances=self.group_variances * compute_ratio(self.group_kernels),
            cell_variance=self.cell_variance * float(compute_ratio(self.cell_kernel)),
        )


def _build_group_kernels(design: Design) -> list[np.ndarray]:
    if design.has_one_series_per_condition:  # their effects are confounded with the tested ones
        return []
    kernels = []
    if (design.series_indices != NO_GROUP).any():
        is_same_series = _build_group_mask(design.series_indices)
        ranks = np.unique(design.time, return_inverse=True)[1]
        smoothness = squared_exponential(ranks / ranks.max(), _SERIES_LENGTH_SCALE)
        kernels += [is_same_series, is_same_series * smoothness]
    if (design.subject_indices != NO_GROUP).any():
        kernels.append(_build_group_mask(design.subject_indices))
    return kernels


def _build_group_mask(group_indices: np.ndarray) -> np.ndarray:
    return ((group_indices[:, None] == group_indices) & (group_indices != NO_GROUP)).astype(float)
