"""The sample sheet columns that each hidden factor correlates with."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tsde.methods.columns.roles import Sheet, is_missing_label, parse_numbers
from tsde.stats.associations import compute_categorical_association, compute_linear_association

_SKIPPED_COLUMNS = frozenset({"sample", "library", "tissue", "time"})
"""They name libraries, or are orthogonal to the factors."""
_CATEGORICAL_COLUMNS = frozenset({"condition", "replicate", "subject", "batch"})
_MIN_ADJUSTED_R2 = 0.25
_MAX_PVALUE = 0.01


class EncodedColumn(NamedTuple):
    """Arrays are (sample,), for all samples of the study."""

    name: str
    codes: np.ndarray
    """The index of each label; -1 if it is missing."""
    numbers: np.ndarray | None
    """NaN where missing. None if the column is categorical."""


class ColumnCorrelation(NamedTuple):
    column: str
    adjusted_r2: float


def encode_columns(sheet: Sheet) -> list[EncodedColumn]:
    """Encode the columns of `sheet`, whether or not an analysis uses them."""
    columns = []
    for name, values in sheet.items():
        if name in _SKIPPED_COLUMNS:
            continue
        labels = values.astype(str)
        is_missing = is_missing_label(labels)
        numbers = None if name in _CATEGORICAL_COLUMNS else parse_numbers(labels)
        if numbers is not None and np.isnan(numbers[~is_missing]).any():
            numbers = None
        codes = np.where(is_missing, -1, pd.factorize(labels)[0])
        columns.append(EncodedColumn(name, codes, numbers))
    return columns


def find_correlations(
    scores: np.ndarray, columns: list[EncodedColumn], sample_indices: np.ndarray
) -> list[ColumnCorrelation]:
    """Return the columns that explain one factor's (library,) `scores`, the strongest first.

    Numbers may be labels, such as those of lanes, so a numeric column is tested both ways.
    """
    correlations = []
    for column in columns:
        associations = [compute_categorical_association(scores, column.codes[sample_indices])]
        if column.numbers is not None:
            associations.append(compute_linear_association(scores, column.numbers[sample_indices]))
        adjusted_r2 = max((r2 for r2, pvalue in associations if pvalue <= _MAX_PVALUE), default=0)
        if adjusted_r2 >= _MIN_ADJUSTED_R2:
            correlations.append(ColumnCorrelation(column.name, adjusted_r2))
    return sorted(correlations, key=lambda correlation: -correlation.adjusted_r2)
