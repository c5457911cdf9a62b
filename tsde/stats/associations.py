"""The association of scores with a numeric or categorical variable: adjusted R² and its F test."""

import math
from typing import NamedTuple

import numpy as np

_MIN_RESIDUAL_DOF = 3


class Association(NamedTuple):
    adjusted_r2: float
    """About 0 for an unrelated variable, whatever its number of levels."""
    pvalue: float


NO_ASSOCIATION = Association(0.0, 1.0)


def compute_linear_association(scores: np.ndarray, numbers: np.ndarray) -> Association:
    """Regress `scores` on `numbers`. Both are (library,); a library with NaN is left out."""
    is_known = ~np.isnan(numbers)
    scores, numbers = scores[is_known], numbers[is_known]
    if len(np.unique(numbers)) < 2:
        return NO_ASSOCIATION
    centered = numbers / abs(numbers).max()  # the squares of large numbers would overflow
    centered -= centered.mean()
    return _test_fit(
        scores, scores.mean() + centered * (centered @ scores) / (centered @ centered), 1
    )


def compute_categorical_association(scores: np.ndarray, codes: np.ndarray) -> Association:
    """Analyze the variance of `scores` by `codes`. Both are (library,); -1 is a missing code."""
    scores = scores[codes >= 0]
    levels, level_indices = np.unique(codes[codes >= 0], return_inverse=True)
    if len(levels) < 2:
        return NO_ASSOCIATION
    level_means = np.bincount(level_indices, scores) / np.bincount(level_indices)
    return _test_fit(scores, level_means[level_indices], len(levels) - 1)


def _test_fit(scores: np.ndarray, fitted: np.ndarray, model_dof: int) -> Association:
    residual_dof = len(scores) - 1 - model_dof
    if residual_dof < _MIN_RESIDUAL_DOF or not np.ptp(scores):
        return NO_ASSOCIATION
    residual_variance = ((scores - fitted) ** 2).sum() / residual_dof
    if not residual_variance:
        return Association(1.0, 0.0)
    f_ratio = ((fitted - scores.mean()) ** 2).sum() / model_dof / residual_variance
    adjusted_r2 = float(1 - residual_variance / scores.var(ddof=1))
    return Association(adjusted_r2, _compute_f_pvalue(f_ratio, model_dof, residual_dof))


def _compute_f_pvalue(f_ratio: float, model_dof: int, residual_dof: int) -> float:
    """Use Paulson's normal approximation, so that a run's summary need not import scipy.special."""
    model_term, residual_term = 2 / (9 * model_dof), 2 / (9 * residual_dof)
    cube_root = math.cbrt(f_ratio)
    numerator = (1 - residual_term) * cube_root - (1 - model_term)
    z_score = numerator / math.sqrt(residual_term * cube_root**2 + model_term)
    return math.erfc(z_score / math.sqrt(2)) / 2
