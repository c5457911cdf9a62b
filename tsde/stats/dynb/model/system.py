"""A latent model in the sparse form that the compiled functions use.

For p coefficients they work on one symmetric augmented matrix with p + 1 rows:

    | H   g  |     H: the negated Hessian of the log posterior
    | g' -2f |     g: its gradient, and f: its value

Eliminating a term's columns integrates that term out of the Gaussian approximation. After the last
term, the final entry gives the approximation's maximum, and back substitution of the last row gives
the Newton step. The likelihood's part of the matrix is linear in the sites: the derivatives of each
library's log likelihood with respect to its log mean.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tsde.stats.dynb.model.latent_model import LatentModel, RowUpdate
from tsde.stats.dynb.model.terms import Term
from tsde.stats.simd.lanes import LaneArray, allocate_lanes
from tsde.stats.simd.linalg import (
    CsrMatrix,
    SkylineLayout,
    build_csr_from_dense,
    build_csr_from_entries,
    build_skyline_layout,
)

# Indices of a gene's hyperparameters: the component of each term, and then the log dispersion.
EFFECTS_TERM, SHARED_TERM, DIFFERENCE_TERM, DISPERSION_INDEX = range(4)
TERM_COUNT = 3

SITES_PER_UPDATE = 4
"""For a row update of weight a, after one of weight b, the sites are: slope * a, curvature * a,
curvature * a * a, and curvature * a * b."""


class PriorPrecisions(NamedTuple):
    """The prior precision's lower triangle under every component, in coordinate format."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    """(component, entry)"""
    half_log_det: np.ndarray
    """(term, component): half the log determinant of the term's precision."""
    entry_bounds: np.ndarray
    """Term k has the entries in [entry_bounds[k], entry_bounds[k + 1])."""
    component_counts: np.ndarray
    """(term,). Beyond a term's count, `values` and `half_log_det` are padded with zeros."""


class RowUpdates(NamedTuple):
    """Time scaling, which adds a weighted sum of `row_changes` to a library's design row."""

    library_bounds: np.ndarray
    """Library i has the updates in [library_bounds[i], library_bounds[i + 1])."""
    series_indices: np.ndarray
    """(library,)"""
    weight_lines: np.ndarray
    """(update, 4): slope and intercept of a rising and a falling line in the time difference.
    The update's weight is the smaller of the two, clipped at 0."""
    row_changes: CsrMatrix
    """(update, coefficient)"""


class NewtonSystem(NamedTuple):
    """The gene-independent structure from which the augmented matrix is assembled."""

    layout: SkylineLayout
    term_bounds: np.ndarray
    """Term k has the coefficients in [term_bounds[k], term_bounds[k + 1])."""
    design_matrix: CsrMatrix
    """(library, coefficient)"""
    assembly: CsrMatrix
    """(matrix entry, site): the linear map from the sites to the augmented matrix."""
    precisions: PriorPrecisions
    row_updates: RowUpdates


class Workspace(NamedTuple):
    """Scratch memory for one block of genes."""

    sites: LaneArray
    """Each library's curvature, then each library's slope, then `SITES_PER_UPDATE` per update."""
    precision: LaneArray
    """(entry,): the values of `PriorPrecisions` under each lane's components."""
    matrices: LaneArray
    """(TERM_COUNT + 1, matrix entry): matrix k has the first k terms integrated out."""
    vectors: LaneArray
    """(2, coefficient)"""
    difference_gradient_rows: LaneArray
    """(component, column): what the difference's prior adds to the matrix's last row."""


class _AssemblyEntries(NamedTuple):
    """Contributions `matrix[row, column] += weight * sites[site]`, as parallel arrays."""

    rows: np.ndarray
    columns: np.ndarray
    site_indices: np.ndarray
    weights: np.ndarray


class _TermPrecision(NamedTuple):
    """One term's part of `PriorPrecisions`, indexed from the term's first coefficient."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    half_log_det: np.ndarray


def build_system(model: LatentModel) -> NewtonSystem:
    """Return the sparsity structure, assembly map and prior precisions of `model`."""
    design_matrix = np.hstack([term.design_matrix for term in model.terms])
    term_bounds = np.cumsum([0, *(term.design_matrix.shape[1] for term in model.terms)])
    library_count, coefficient_count = design_matrix.shape

    entry_groups = [
        *_iterate_library_entries(design_matrix),
        *_iterate_update_entries(design_matrix, model.row_updates),
    ]
    rows, columns, site_indices, weights = map(np.concatenate, zip(*entry_groups, strict=True))

    first_columns = np.arange(coefficient_count + 1)
    np.minimum.at(first_columns, rows, columns)
    for start, stop in pairwise(term_bounds[SHARED_TERM:]):  # the curves' block is dense
        first_columns[start:stop] = first_columns[start:stop].min(initial=term_bounds[SHARED_TERM])
    first_columns[coefficient_count] = 0  # and so is the gradient's row
    layout = build_skyline_layout(first_columns)
    entry_indices = layout.row_offsets[rows] + columns
    return NewtonSystem(
        layout=layout,
        term_bounds=term_bounds,
        design_matrix=build_csr_from_dense(design_matrix),
        assembly=build_csr_from_entries(layout.entry_count, entry_indices, site_indices, weights),
        precisions=_build_prior_precisions(model, term_bounds),
        row_updates=_pack_row_updates(model, library_count, coefficient_count),
    )


def allocate_workspace(system: NewtonSystem) -> Workspace:
    library_count = len(system.row_updates.series_indices)
    update_count = len(system.row_updates.weight_lines)
    return Workspace(
        sites=allocate_lanes(2 * library_count + SITES_PER_UPDATE * update_count),
        precision=allocate_lanes(len(system.precisions.rows)),
        matrices=allocate_lanes(TERM_COUNT + 1, system.layout.entry_count),
        vectors=allocate_lanes(2, int(system.term_bounds[-1])),
        difference_gradient_rows=allocate_lanes(
            system.precisions.component_counts[DIFFERENCE_TERM], len(system.layout.first_columns)
        ),
    )


def _iterate_library_entries(design_matrix: np.ndarray) -> Iterator[_AssemblyEntries]:
    """Yield, for each library's design row x, the entries of curvature * x x' and slope * x."""
    library_count, coefficient_count = design_matrix.shape
    for library, design_row in enumerate(design_matrix):
        nonzero_columns = np.flatnonzero(design_row)
        i, j = nonzero_columns[np.array(np.tril_indices(len(nonzero_columns)))]
        yield _AssemblyEntries(i, j, np.full(len(i), library), design_row[i] * design_row[j])
        yield _AssemblyEntries(
            rows=np.full(len(nonzero_columns), coefficient_count),
            columns=nonzero_columns,
            site_indices=np.full(len(nonzero_columns), library_count + library),
            weights=design_row[nonzero_columns],
        )


def _iterate_update_entries(
    design_matrix: np.ndarray, updates: list[RowUpdate]
) -> Iterator[_AssemblyEntries]:
    """Yield the entries of each row update's sites, in the order of `SITES_PER_UPDATE`."""
    library_count, coefficient_count = design_matrix.shape
    gradient_unit_vector = np.r_[np.zeros(coefficient_count), 1]
    previous = None
    for update_index, update in enumerate(updates):
        first_site = 2 * library_count + SITES_PER_UPDATE * update_index
        design_row = np.r_[design_matrix[update.library_index], 0]
        row_change = np.r_[update.row_change, 0]
        yield _build_symmetric_entries(gradient_unit_vector, row_change, first_site)
        yield _build_symmetric_entries(design_row, row_change, first_site + 1)
        yield _build_symmetric_entries(row_change / 2, row_change, first_site + 2)
        # Two updates of a library both have nonzero weights only if their knots are adjacent.
        if (
            previous is not None
            and previous.library_index == update.library_index
            and previous.knot_steps[2] == update.knot_steps[1]
        ):
            previous_change = np.r_[previous.row_change, 0]
            yield _build_symmetric_entries(previous_change, row_change, first_site + 3)
        previous = update


def _build_symmetric_entries(x: np.ndarray, y: np.ndarray, site_index: int) -> _AssemblyEntries:
    """Return the nonzero lower-triangular entries of (x y' + y x') * sites[site_index]."""
    support = np.flatnonzero((x != 0) | (y != 0))
    product = np.outer(x[support], y[support])
    i, j = np.nonzero(np.tril(product + product.T))
    site_indices = np.full(len(i), site_index)
    return _AssemblyEntries(support[i], support[j], site_indices, product[i, j] + product[j, i])


def _pack_row_updates(model: LatentModel, library_count: int, coefficient_count: int) -> RowUpdates:
    """Convert `model.row_updates` to arrays that compiled functions can read."""
    knot_steps = np.reshape([update.knot_steps for update in model.row_updates], (-1, 3))
    previous_step, peak_step, next_step = knot_steps.T
    rising_slope = 1 / (peak_step - previous_step)
    falling_slope = 1 / (peak_step - next_step)
    weight_lines = np.column_stack(
        [rising_slope, -rising_slope * previous_step, falling_slope, -falling_slope * next_step]
    )
    library_indices = [update.library_index for update in model.row_updates]
    row_changes = [update.row_change for update in model.row_updates]
    return RowUpdates(
        library_bounds=np.searchsorted(library_indices, range(library_count + 1)).astype(np.uint32),
        series_indices=model.series_indices,
        weight_lines=weight_lines.astype(np.float32, order="C"),
        row_changes=build_csr_from_dense(np.reshape(row_changes, (-1, coefficient_count))),
    )


def _invert_covariance(term: Term) -> _TermPrecision:
    """Return `term`'s precision under every component, extended by its `coupling` if it has one."""
    coefficient_count = term.design_matrix.shape[1]
    if term.covariance.ndim == 2:
        diagonal_indices = np.arange(coefficient_count)
        half_log_det = -np.log(term.covariance).sum(axis=1) / 2
        return _TermPrecision(diagonal_indices, diagonal_indices, 1 / term.covariance, half_log_det)
    precision = np.linalg.inv(term.covariance)
    half_log_det = np.linalg.slogdet(precision)[1] / 2
    if term.coupling is not None:
        transform = np.hstack([np.eye(coefficient_count), term.coupling])
        precision = transform.T @ precision @ transform
    rows, columns = np.nonzero(np.tril(precision.any(axis=0)))
    return _TermPrecision(rows, columns, precision[:, rows, columns], half_log_det)


def _build_prior_precisions(model: LatentModel, term_bounds: np.ndarray) -> PriorPrecisions:
    """Concatenate the terms' precisions, padded to the same number of components."""
    precisions = [_invert_covariance(term) for term in model.terms]
    component_counts = np.array([len(precision.values) for precision in precisions])
    padded_values = []
    padded_half_log_dets = []
    for precision in precisions:
        padding = (0, component_counts.max() - len(precision.values))
        padded_values.append(np.pad(precision.values, [padding, (0, 0)]))
        padded_half_log_dets.append(np.pad(precision.half_log_det, padding))

    entry_counts = [len(precision.rows) for precision in precisions]
    term_offsets = np.repeat(term_bounds[:-1], entry_counts)
    rows = np.concatenate([precision.rows for precision in precisions]) + term_offsets
    columns = np.concatenate([precision.columns for precision in precisions]) + term_offsets
    return PriorPrecisions(
        rows=rows.astype(np.uint32),
        columns=columns.astype(np.uint32),
        values=np.ascontiguousarray(np.hstack(padded_values), np.float32),
        half_log_det=np.array(padded_half_log_dets, np.float32),
        entry_bounds=np.cumsum([0, *entry_counts]).astype(np.uint32),
        component_counts=component_counts,
    )
