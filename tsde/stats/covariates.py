"""Encode covariates as regression terms, and reject those confounded with the tested effect."""

from collections.abc import Mapping

import numpy as np

from tsde.errors import InputError


def build_covariate_terms(
    covariates: Mapping[str, np.ndarray], membership: np.ndarray, time: np.ndarray
) -> np.ndarray:
    """Return centered terms (library, term), or raise InputError if a covariate is confounded.

    A numeric covariate gives one slope, divided by two standard deviations. Any other gives one
    indicator per level. `membership` is (library, condition); the other arrays are (library,).
    """
    terms = [np.empty((len(time), 0))]
    for name, values in covariates.items():
        if np.issubdtype(values.dtype, np.number):
            term = values[:, None] / (2 * values.std() or 1)
        else:
            term = (values[:, None] == np.unique(values)).astype(float)
        terms.append(term - term.mean(axis=0))
        if effect := _find_confounded_effect(np.hstack(terms), membership, time):
            raise InputError(
                f"the column {name!r} is confounded with the {effect}, so their effects cannot "
                "be separated. Analyze without it: remove or rename it in the sample sheet."
            )
    return np.hstack(terms)


def _find_confounded_effect(
    terms: np.ndarray, membership: np.ndarray, time: np.ndarray
) -> str | None:
    """Return "time" or "condition" if `terms` make that tested effect unidentifiable."""
    intercept = np.ones((len(time), 1))
    if membership.shape[1] == 1:
        return None if _compute_added_rank(time[:, None], np.hstack([intercept, terms])) else "time"
    time_indicators = time[:, None] == np.unique(time)
    # If the conditions share no times, only the intercept model reveals the confounding.
    for base in time_indicators, intercept:
        adjusted_rank = _compute_added_rank(membership, np.hstack([base, terms]))
        if adjusted_rank < _compute_added_rank(membership, base):
            return "condition"
    return None


def _compute_added_rank(terms: np.ndarray, base: np.ndarray) -> int:
    """Return the increase in rank from appending the columns of `terms` to those of `base`."""
    full_rank = np.linalg.matrix_rank(np.hstack([base, terms]))
    return int(full_rank - np.linalg.matrix_rank(base.astype(float)))
