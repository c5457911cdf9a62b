"""Classify a column of gene annotation by its values, for files without usable headers."""

import pandas as pd

_CATEGORY_PATTERN = (
    r"(?i:chr(omosome)?[_.]?(\d+|[IVX]+|[YZWUMC]|MT|Un)[LRAB]?(_.*)?)"
    r"|(?i:(un)?(scaffold|contig|supercontig)[_.]?\d+)|N[CTW]_\d+(\.\d+)?"
    r"|\d\d?[LRAB]?|[IVX]+|[YM]|MT|Mt|Pt|[+.-]"
    r"|protein_coding|\w*pseudogene|(lnc|linc|nc|mi|sn|sno|r|t|m|misc_)RNA"
)
_MAX_ROWS_PER_NAME = 30
_SUBSAMPLE_ROW_COUNT = 2000


def drop_empty_cells(column: pd.Series) -> pd.Series:
    """Return the cells of `column` that are neither "" nor "NA"."""
    return column[~column.isin(["", "NA"])]


def compute_mean_rows_per_value(column: pd.Series) -> float:
    """Return the mean number of rows per distinct nonempty value of `column`."""
    cells = drop_empty_cells(column)
    return len(cells) / max(cells.nunique(), 1)


def has_majority_match(column: pd.Series, pattern: str) -> bool:
    """Return whether over half of an evenly spaced subsample of nonempty cells match `pattern`."""
    cells = drop_empty_cells(column)
    subsample = cells.iloc[:: len(cells) // _SUBSAMPLE_ROW_COUNT + 1]
    return 2 * subsample.str.fullmatch(pattern).sum() > len(subsample)


def is_category_column(column: pd.Series) -> bool:
    """Return whether `column` holds chromosomes, strands, biotypes or versions, not gene names."""
    has_few_values = compute_mean_rows_per_value(column) > _MAX_ROWS_PER_NAME
    return has_few_values or has_majority_match(column, _CATEGORY_PATTERN)


def is_symbol_column(column: pd.Series) -> bool:
    """Return whether `column` is mostly non-numeric text without spaces, and is no category."""
    return has_majority_match(column, r"\S*[^\d\s.,]\S*") and not is_category_column(column)
