"""The mean-dispersion polynomial that all genes share (section 2.4 of the paper)."""

import numpy as np

from tsde.errors import InputError
from tsde.stats.design import Design

# Pseudo-genes with a typical dispersion regularize the fit in a study with few genes.
_PSEUDO_GENE_MEANS = np.geomspace(10, 1e4, 30)
_PSEUDO_GENE_DISPERSION = 0.05


def validate_replicates(design: Design) -> None:
    """Raise InputError unless `design` has a cell (condition and time) with several libraries."""
    if np.bincount(design.cell_indices).max() < 2:
        raise InputError(
            "the published method estimates variances from replicates, and this study has none. "
            "Omit --method published."
        )


def fit_dispersion(design: Design, counts: np.ndarray, size_factors: np.ndarray) -> np.ndarray:
    """Return the log dispersion as a quadratic polynomial in the log mean, lowest power first.

    It is fitted to the variance between replicates in `counts` (gene, library) that exceeds the
    Poisson variance. Logs are natural.
    """
    normalized_counts = counts / size_factors
    poisson_variances = normalized_counts / size_factors
    replicated_cells = np.flatnonzero(np.bincount(design.cell_indices) > 1)
    cell_masks = [design.cell_indices == cell for cell in replicated_cells]
    cell_excess_variances = [
        normalized_counts[:, mask].var(axis=1, ddof=1) - poisson_variances[:, mask].mean(axis=1)
        for mask in cell_masks
    ]
    gene_excess_variances = np.mean(cell_excess_variances, axis=0)
    is_overdispersed = gene_excess_variances > 0
    means = np.r_[normalized_counts.mean(axis=1)[is_overdispersed], _PSEUDO_GENE_MEANS]
    excess_variances = np.r_[
        gene_excess_variances[is_overdispersed], _PSEUDO_GENE_DISPERSION * _PSEUDO_GENE_MEANS**2
    ]
    return np.polynomial.polynomial.polyfit(np.log(means), np.log(excess_variances / means**2), 2)
