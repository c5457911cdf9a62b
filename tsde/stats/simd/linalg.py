"""Sparse linear algebra for lanes that share one sparsity pattern.

Indices are cast to uint64 so that numba omits its wraparound check for negative indices.
"""

from typing import NamedTuple

import numpy as np

from tsde.stats.simd.compiler import jit_function, jit_inline
from tsde.stats.simd.functions import log
from tsde.stats.simd.lanes import LaneArray, Lanes, splat, sqrt, where

_FACTORS_PER_LOG = 6
"""Diagonal entries multiplied per logarithm. Logs are slow, but more factors could underflow."""


class CsrMatrix(NamedTuple):
    """A float32 matrix that all lanes share, in compressed sparse row format."""

    row_starts: np.ndarray
    column_indices: np.ndarray
    values: np.ndarray


def build_csr_from_entries(
    row_count: int, row_indices: np.ndarray, column_indices: np.ndarray, values: np.ndarray
) -> CsrMatrix:
    """Build a matrix from three arrays (entry,), keeping the order of entries within a row."""
    order = np.argsort(row_indices, kind="stable")
    row_starts = np.searchsorted(row_indices[order], np.arange(row_count + 1))
    return CsrMatrix(
        row_starts.astype(np.uint32),
        column_indices[order].astype(np.uint32),
        values[order].astype(np.float32),
    )


def build_csr_from_dense(matrix: np.ndarray) -> CsrMatrix:
    row_indices, column_indices = np.nonzero(matrix)
    values = matrix[row_indices, column_indices]
    return build_csr_from_entries(len(matrix), row_indices, column_indices, values)


class SkylineLayout(NamedTuple):
    """The layout of a symmetric matrix whose lower rows are stored from their first non-zero on.

    Its Cholesky factor has the same layout. Subjects are not coupled to each other, so their rows
    are short, and the cost is linear in their number. Entry (i, j) is at `row_offsets[i] + j`.
    """

    first_columns: np.ndarray
    row_offsets: np.ndarray

    @property
    def entry_count(self) -> int:
        return int(self.row_offsets[-1]) + len(self.first_columns)


def build_skyline_layout(first_columns: np.ndarray) -> SkylineLayout:
    """Build a layout from `first_columns` (row,), the column of each row's first non-zero."""
    row_indices = np.arange(len(first_columns))
    diagonal_indices = np.cumsum(row_indices - first_columns + 1) - 1
    row_offsets = diagonal_indices - row_indices
    return SkylineLayout(first_columns.astype(np.uint32), row_offsets.astype(np.uint32))


@jit_inline
def multiply_row(matrix: CsrMatrix, row: int, vector: LaneArray) -> Lanes:
    """Return `matrix[row] @ vector`."""
    total = splat(0.0)
    for entry in range(matrix.row_starts[row], matrix.row_starts[row + 1]):
        total += matrix.values[entry] * vector[matrix.column_indices[entry]]
    return total


@jit_function
def multiply_csr(matrix: CsrMatrix, vector: LaneArray, out: LaneArray) -> None:
    """Write `matrix @ vector` to `out`."""
    for row in range(len(matrix.row_starts) - 1):
        out[row] = multiply_row(matrix, row, vector)


@jit_inline
def copy_vector(source: LaneArray, target: LaneArray) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@jit_inline
def copy_where(mask: Lanes, source: LaneArray, target: LaneArray) -> None:
    """Copy `source` to `target` in the lanes where `mask` is set."""
    for i in range(len(source)):
        target[i] = where(mask, source[i], target[i])


@jit_inline
def squared_norm(vector: LaneArray) -> Lanes:
    total = splat(0.0)
    for i in range(len(vector)):
        total += vector[i] * vector[i]
    return total


@jit_function
def copy_trailing_submatrix(
    layout: SkylineLayout, source: LaneArray, target: LaneArray, start: int
) -> None:
    """Copy `source[start:, start:]` to the same entries of `target`."""
    for i in range(start, len(layout.first_columns)):
        offset = layout.row_offsets[i]
        for j in range(max(start, layout.first_columns[i]), i + 1):
            target[np.uint64(offset + j)] = source[np.uint64(offset + j)]


@jit_function
def eliminate_columns(layout: SkylineLayout, matrix: LaneArray, start: int, stop: int) -> Lanes:
    """Continue the Cholesky factorization of `matrix` over the columns [start, stop), in place.

    Afterward the factor's diagonal holds reciprocals, and the columns from `stop` on hold the Schur
    complement. Return -log(determinant) / 2 of the eliminated part.
    """
    row_count = len(layout.first_columns)
    i = start
    while i < row_count:
        first_column = max(start, layout.first_columns[i])
        if (
            i + 2 < row_count
            and first_column == max(start, layout.first_columns[i + 1])
            and first_column == max(start, layout.first_columns[i + 2])
        ):
            _eliminate_three_rows(layout, matrix, i, first_column, stop)
            for row in range(i, i + 3):
                _eliminate_row(layout, matrix, row, i, start, stop)
            i += 3
        else:
            _eliminate_row(layout, matrix, i, start, start, stop)
            i += 1

    log_product = splat(0.0)
    product = splat(1.0)
    for i in range(start, stop):
        product *= matrix[np.uint64(layout.row_offsets[i] + i)]
        if (i - start) % _FACTORS_PER_LOG == _FACTORS_PER_LOG - 1:
            log_product += log(product)
            product = splat(1.0)
    return log_product + log(product)


@jit_inline
def _eliminate_row(
    layout: SkylineLayout, matrix: LaneArray, i: int, resume_column: int, start: int, stop: int
) -> None:
    """Eliminate the columns [start, stop) from the entries of row `i` from `resume_column` on."""
    offset = layout.row_offsets[i]
    first_column = max(start, layout.first_columns[i])
    for j in range(max(resume_column, first_column), i + 1):
        pivot_offset = layout.row_offsets[j]
        value = matrix[np.uint64(offset + j)]
        for k in range(max(first_column, layout.first_columns[j]), min(j, stop)):
            value -= matrix[np.uint64(offset + k)] * matrix[np.uint64(pivot_offset + k)]
        if j < stop:
            value = value * matrix[np.uint64(pivot_offset + j)] if j < i else 1 / sqrt(value)
        matrix[np.uint64(offset + j)] = value


@jit_inline
def _eliminate_three_rows(
    layout: SkylineLayout, matrix: LaneArray, i: int, first_column: int, stop: int
) -> None:
    """Update the columns [first_column, i) of rows i to i + 2, sharing loads of the pivot rows."""
    offset_0 = layout.row_offsets[i]
    offset_1 = layout.row_offsets[i + 1]
    offset_2 = layout.row_offsets[i + 2]
    for j in range(first_column, i):
        pivot_offset = layout.row_offsets[j]
        value_0 = matrix[np.uint64(offset_0 + j)]
        value_1 = matrix[np.uint64(offset_1 + j)]
        value_2 = matrix[np.uint64(offset_2 + j)]
        for k in range(max(first_column, layout.first_columns[j]), min(j, stop)):
            pivot_entry = matrix[np.uint64(pivot_offset + k)]
            value_0 -= pivot_entry * matrix[np.uint64(offset_0 + k)]
            value_1 -= pivot_entry * matrix[np.uint64(offset_1 + k)]
            value_2 -= pivot_entry * matrix[np.uint64(offset_2 + k)]
        if j < stop:
            inverse_diagonal = matrix[np.uint64(pivot_offset + j)]
            value_0 *= inverse_diagonal
            value_1 *= inverse_diagonal
            value_2 *= inverse_diagonal
        matrix[np.uint64(offset_0 + j)] = value_0
        matrix[np.uint64(offset_1 + j)] = value_1
        matrix[np.uint64(offset_2 + j)] = value_2


@jit_function
def solve_lower(layout: SkylineLayout, factor: LaneArray, vector: LaneArray, start: int) -> None:
    """Replace `vector` by L^-1 vector for the Cholesky `factor` L. `vector[:start]` must be 0."""
    for i in range(start, len(vector)):
        offset = layout.row_offsets[i]
        value = vector[i]
        for j in range(max(start, layout.first_columns[i]), i):
            value -= factor[np.uint64(offset + j)] * vector[np.uint64(j)]
        vector[i] = value * factor[np.uint64(offset + i)]


@jit_function
def solve_upper(layout: SkylineLayout, factor: LaneArray, vector: LaneArray) -> None:
    """Replace `vector` by L'^-1 vector for the Cholesky `factor` L."""
    for i in range(len(vector) - 1, -1, -1):
        offset = layout.row_offsets[i]
        value = vector[i] * factor[np.uint64(offset + i)]
        vector[i] = value
        for j in range(layout.first_columns[i], i):
            vector[np.uint64(j)] -= factor[np.uint64(offset + j)] * value


@jit_function
def multiply_upper(layout: SkylineLayout, factor: LaneArray, vector: LaneArray) -> None:
    """Replace `vector` by L' vector for the Cholesky `factor` L."""
    for i in range(len(vector)):
        offset = layout.row_offsets[i]
        value = vector[i]
        vector[i] = value / factor[np.uint64(offset + i)]
        for j in range(layout.first_columns[i], i):
            vector[np.uint64(j)] += factor[np.uint64(offset + j)] * value
