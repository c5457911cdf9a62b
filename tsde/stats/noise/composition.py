"""Correct size factors for composition: many genes that move in one direction.

The median of ratios follows those genes. The unchanged genes still form the mode of the genes'
differences between conditions, so the correction is that mode.
"""

import numpy as np

from tsde.stats.noise.subspaces import Subspaces

_MIN_GENE_COUNT = 30
_ITERATION_COUNT = 30
_NULL_QUANTILE = 0.3
"""This fraction of genes, those nearest to the mode, sets the width of the mean-shift kernel."""
_MIN_SHIFT = 0.04
"""In natural logs. A smaller correction changes no call, and is not applied."""
_MIN_Z_SCORE = 4.0


def estimate_composition_shift(log_counts: np.ndarray, subspaces: Subspaces) -> np.ndarray:
    """Return the (library,) natural logs to add to the log size factors; 0 without a clear shift.

    `log_counts` is (gene, library), normalized.
    """
    no_shift = np.zeros(log_counts.shape[1])
    basis = subspaces.tested
    if len(log_counts) < _MIN_GENE_COUNT:
        return no_shift
    effects = log_counts @ basis
    mode = np.median(effects, axis=0)
    for _ in range(_ITERATION_COUNT):
        squared_distances = ((effects - mode) ** 2).sum(axis=1)
        bandwidth = np.quantile(squared_distances, _NULL_QUANTILE) + 1e-12
        weights = 1 / (1 + (squared_distances / (2 * bandwidth)) ** 4)
        weights /= weights.sum()
        mode = weights @ effects
    shift = basis @ mode
    standard_errors = np.sqrt(weights**2 @ ((effects - mode) @ basis.T) ** 2)
    is_clear = (abs(shift) > _MIN_SHIFT) & (abs(shift) > _MIN_Z_SCORE * standard_errors)
    return shift if is_clear.any() else no_shift
