"""Screen for the library that contributes most of a gene's evidence for a difference.

Leaving out each library in turn would multiply the cost of the fit. The screen computes the same
quantity in closed form, for ridge regressions of the log counts that approximate M0 and M1. Their
penalties are fixed, so all genes share one factorization.
"""

import numpy as np

from tsde.stats.design import NO_GROUP, Design
from tsde.stats.dynb.model.knots import select_knots
from tsde.stats.weights import build_interpolation_weights

NO_LIBRARY = -1

_MIN_EVIDENCE_FRACTION = 0.6
"""The fraction of a gene's extra sum of squares that a candidate library must account for."""
_PSEUDOCOUNT = 1.0

# Prior standard deviations, relative to the residual standard deviation.
_INTERCEPT_SD = 100.0
_TREND_SD = 5.0
_PULSE_SD = 3.0
_SERIES_SD = 0.5
_COVARIATE_SD = 3.0


class InfluenceScreen:
    """Finds the library whose removal most reduces the extra sum of squares of M1 over M0."""

    def __init__(self, design: Design) -> None:
        self._null_precision, self._alternative_precision = map(
            _compute_precision, _build_bases(design)
        )

    def find_candidates(self, counts: np.ndarray, exposure: np.ndarray) -> np.ndarray:
        """Return each gene's candidate library index, or `NO_LIBRARY`.

        Inputs are (gene, library). An exposure of 0 marks a gene's masked count, of which it has at
        most one.
        """
        is_masked = exposure == 0
        log_counts = np.log(counts / np.where(is_masked, 1, exposure) + _PSEUDOCOUNT)
        log_counts -= log_counts.mean(axis=1, keepdims=True)
        null_total, null_reductions = _decompose_residuals(
            log_counts, is_masked, self._null_precision
        )
        alternative_total, alternative_reductions = _decompose_residuals(
            log_counts, is_masked, self._alternative_precision
        )
        reductions = np.where(is_masked, -np.inf, null_reductions - alternative_reductions)
        min_reduction = _MIN_EVIDENCE_FRACTION * (null_total - alternative_total)
        is_dominant = reductions.max(axis=1) > min_reduction
        return np.where(is_dominant, reductions.argmax(axis=1), NO_LIBRARY)


def _build_bases(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """Return the (library, coefficient) bases of M0 and M1, for standard normal coefficients."""
    pulses = build_interpolation_weights(design.time, select_knots(design)).T
    random_walk = np.cumsum(pulses[:, ::-1], axis=1) / np.sqrt(pulses.shape[1])
    intercept = np.ones((len(design.time), 1))
    curve = np.hstack([_TREND_SD * intercept, _TREND_SD * random_walk, _PULSE_SD * pulses])
    nuisance = [
        _INTERCEPT_SD * intercept,
        _SERIES_SD * _build_indicators(design.series_indices),
        _COVARIATE_SD * _build_indicators(design.subject_indices),
        _COVARIATE_SD * design.covariates,
    ]
    if design.is_single_condition:
        return np.hstack(nuisance), np.hstack([*nuisance, curve])
    differences = [weights[:, None] * curve for weights in design.membership.T]
    return np.hstack([*nuisance, curve]), np.hstack([*nuisance, curve, *differences])


def _build_indicators(group_indices: np.ndarray) -> np.ndarray:
    """Return (library, group): whether each library is in each group."""
    return group_indices[:, None] == np.setdiff1d(group_indices, [NO_GROUP])


def _compute_precision(basis: np.ndarray) -> np.ndarray:
    """Return the inverse of I + `basis` `basis`.T, (library, library), by the Woodbury identity."""
    coefficient_precision = basis.T @ basis + np.eye(basis.shape[1])
    return np.eye(len(basis)) - basis @ np.linalg.solve(coefficient_precision, basis.T)


def _decompose_residuals(
    log_counts: np.ndarray, is_masked: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the penalized residual sum of squares, and its reduction without each library.

    The sum is (gene,). The reductions, `log_counts` and `is_masked` are (gene, library).
    """
    residuals = log_counts @ precision
    diagonal = np.tile(precision.diagonal(), (len(log_counts), 1))
    # Marginalizing a masked count is a rank-one update of the precision.
    gene_indices, library_indices = np.nonzero(is_masked)
    precision_rows = precision[library_indices]
    slopes = precision_rows / precision.diagonal()[library_indices, None]
    residuals[gene_indices] -= slopes * residuals[gene_indices, library_indices, None]
    diagonal[gene_indices] -= slopes * precision_rows
    return (residuals * log_counts).sum(axis=1), residuals**2 / np.where(is_masked, 1, diagonal)
