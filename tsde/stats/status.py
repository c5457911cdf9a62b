"""The status codes of a gene's fit."""

from enum import IntEnum


class GeneStatus(IntEnum):
    """The outcome of a gene's fit. The values are stored: add new ones, but never change one."""

    PENDING = 0
    OK = 1
    ALL_ZERO = 2
    NOT_CONVERGED = 3
    """Tested, but the MCMC chains did not converge, so the draws are unreliable."""
    OUTLIER_ONLY = 4
    """All counts are zero except for one outlier."""
    FAILED = 5
    TOO_FEW_TIMES = 6
    """Missing values leave fewer than two times to compare."""


STATUS_LABELS = (
    "pending",
    "ok",
    "all_zero",
    "not_converged",
    "outlier_only",
    "failed",
    "too_few_times",
)
"""By status code: the text in tables and in the stored `flag_meanings`."""

TESTED_STATUSES = (GeneStatus.OK, GeneStatus.NOT_CONVERGED)
