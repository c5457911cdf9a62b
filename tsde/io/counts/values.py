"""Parse the cells of a gene-by-sample table as numbers, and validate them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from pandas.api.types import is_numeric_dtype

from tsde.errors import InputError
from tsde.io.counts.disk_array import iterate_gene_blocks
from tsde.io.source_table import SourceTable, convert_to_text, normalize_decimal_mark

MAX_COUNT = 10**10

_MISSING_VALUES = ("", "na", "nan", "n/a", "#n/a", "null", "none")
_MIN_NONINTEGER_FRACTION = 0.9
"""With this fraction of non-integers among the positive values, points are decimal marks."""


@dataclass(frozen=True)
class Quantity:
    """The kind of value that a table holds, and the error hints for invalid cells."""

    noun: str
    negative_hint: str | None
    """None if negative values are valid."""
    missing_hint: str | None
    """None if missing values are valid."""


def build_count_quantity(allow_missing: bool) -> Quantity:
    negative_hint = "Give counts or, for JTK, values such as TPM, but not their logs."
    missing_hint = "Write 0 for no reads, remove that gene or sample, or use JTK."
    return Quantity("count", negative_hint, None if allow_missing else missing_hint)


def parse_values(
    cells: SourceTable, gene_ids: pd.Series, quantity: Quantity, decimal_mark: str = "."
) -> np.ndarray:
    """Return `cells`, (gene, sample), as int64 if all are integers and as float64 otherwise.

    Raise InputError at the first cell that is invalid for `quantity`.
    """
    rows = cells.rows

    def reject_cells(is_invalid: np.ndarray, problem: str) -> None:
        if not is_invalid.any():
            return
        row_index, column_index = divmod(int(is_invalid.argmax()), is_invalid.shape[1])
        value = rows.iloc[row_index, column_index]
        raise _make_cell_error(
            cells,
            quantity,
            gene_ids.iloc[[row_index]],
            rows.columns[column_index],
            None if pd.isna(value) else value,
            problem,
        )

    numbers = rows.set_axis(range(rows.shape[1]), axis="columns")
    if not all(map(is_numeric_dtype, set(rows.dtypes))):
        is_unparsable = np.zeros(rows.shape, bool)
        for index in np.flatnonzero([not is_numeric_dtype(dtype) for dtype in rows.dtypes]):
            column = numbers[index]
            if decimal_mark == ",":
                column = normalize_decimal_mark(convert_to_text(column), decimal_mark)
            numbers[index] = pd.to_numeric(column, errors="coerce")
            is_nan = numbers[index].isna().to_numpy()
            nan_text = convert_to_text(column[is_nan]).str.casefold()
            is_unparsable[is_nan, index] = ~nan_text.isin(_MISSING_VALUES)
        reject_cells(
            is_unparsable,
            "is not a number. Write one kind of decimal mark, and no thousands separator.",
        )
    is_int64 = set(numbers.dtypes) == {np.dtype(np.int64)}
    values = numbers.to_numpy() if is_int64 else numbers.to_numpy(float, na_value=np.nan)
    if quantity.negative_hint:
        reject_cells(values < 0, f"is negative. {quantity.negative_hint}")
    reject_cells(values > MAX_COUNT, f"is above the limit of {MAX_COUNT:,}. Scale it down.")
    if quantity.missing_hint and not is_int64:
        reject_cells(np.isnan(values), f"is missing. {quantity.missing_hint}")
    return downcast_integers(values)


def downcast_integers(values: np.ndarray) -> np.ndarray:
    """Return `values` as int64 if they are floats that are all integers, else unchanged."""
    if values.dtype.kind == "f" and (values == values.round()).all():
        return values.astype(np.int64)
    return values


def validate_no_thousands_separator(
    table: SourceTable,
    gene_ids: pd.Series,
    sample_names: pd.Index,
    values: xr.Variable,
    quantity: Quantity,
) -> None:
    """Raise InputError if `values`, (gene, sample), seem to have 1.234 written for 1234.

    Such a table has only integers below 1,000 and non-integers above 1 with three decimals.
    """
    if values.dtype.kind != "f":
        return
    noninteger_count = 0
    positive_count = 0
    has_third_decimal = False
    block_start = 0
    first_noninteger_cell = None
    for block in iterate_gene_blocks(values):
        is_noninteger = abs(block - block.round()) > 0
        scaled_values = block[is_noninteger] * 1000
        if (block >= 1000).any() or (scaled_values <= 1000).any():
            return
        if not np.allclose(scaled_values, scaled_values.round(), rtol=1e-12):
            return
        if first_noninteger_cell is None and is_noninteger.any():
            row_index, column_index = divmod(int(is_noninteger.argmax()), block.shape[1])
            first_noninteger_cell = (
                gene_ids.iloc[[block_start + row_index]],
                sample_names[column_index],
                block[row_index, column_index],
            )
        noninteger_count += int(is_noninteger.sum())
        positive_count += int((block > 0).sum())
        has_third_decimal |= bool((scaled_values.round() % 10).any())
        block_start += len(block)
    has_many_integers = noninteger_count < _MIN_NONINTEGER_FRACTION * positive_count
    if first_noninteger_cell and has_third_decimal and has_many_integers:
        problem = "seems to have a point as a thousands separator. Save the table without one."
        raise _make_cell_error(table, quantity, *first_noninteger_cell, problem)


def _make_cell_error(
    table: SourceTable,
    quantity: Quantity,
    gene_row: pd.Series,
    sample_name: str,
    value: object,
    problem: str,
) -> InputError:
    """Return the error for one cell. `gene_row` has one gene id, indexed by its line number."""
    value_text = "" if value is None else f", {str(value)!r},"
    return table.make_error(
        f"the {quantity.noun} of gene {gene_row.iloc[0]!r} in sample {sample_name!r}{value_text} "
        f"{problem}",
        gene_row.index[0],
    )
