"""Read offsets: the terms added to the natural log of a gene's expected count in each sample."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from tsde.errors import InputError, format_name_list
from tsde.io.counts.count_table import Counts, CountTable
from tsde.io.counts.disk_array import concatenate_blocks, iterate_gene_slices
from tsde.io.counts.values import Quantity
from tsde.io.formats.sources import Source
from tsde.io.source_table import SourceTable

MAX_LOG_OFFSET = 30
"""The largest magnitude that is accepted as a natural log."""

_MISSING_HINT = "Give one for each gene and sample."
_LENGTH = Quantity(
    "length", "Give untransformed lengths, or natural logs as --offsets.", _MISSING_HINT
)
_OFFSET = Quantity("offset", None, _MISSING_HINT)
_MIN_MEDIAN_FACTOR = 0.8
_MAX_MEDIAN_FACTOR = 1.25


def compute_length_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return the natural logs of `lengths`, (gene, sample), centered per gene, as float32.

    A length of 0 means unknown, and gets the offset 0.
    """
    has_length = lengths > 0
    log_lengths = np.log(np.where(has_length, lengths, 1.0))
    length_counts = np.maximum(has_length.sum(axis=1, keepdims=True), 1)
    mean_log_lengths = log_lengths.sum(axis=1, keepdims=True) / length_counts
    return np.where(has_length, log_lengths - mean_log_lengths, 0).astype(np.float32, order="C")


def read_length_offsets(
    source: Source | SourceTable, sheet: SourceTable, counts: Counts
) -> xr.Variable:
    """Return offsets, (gene, sample), from gene lengths or other factors that exclude depth."""
    source_name, blocks = _read_aligned_blocks(source, sheet, counts, _LENGTH)
    block_medians = []

    def convert_blocks() -> Iterator[np.ndarray]:
        for lengths in blocks:
            if lengths.any():
                block_medians.append(np.median(lengths[lengths > 0]))
            yield compute_length_offsets(lengths)

    offset = concatenate_blocks(convert_blocks())
    median = np.median(block_medians or 0)
    # Logs can all be positive, as edgeR's are. They are never this large, and seldom around 1.
    if not (median > MAX_LOG_OFFSET or _is_near_one(median)):
        raise InputError(
            f"{source_name}: its values are around {median:.3g}, so they are neither lengths in "
            "bases nor factors around 1. If they are natural logs, give them as --offsets."
        )
    return offset


def load_length_matrix(
    source: Source | SourceTable, sheet: SourceTable, counts: Counts
) -> np.ndarray:
    """Return the untransformed lengths, (gene, sample), for the genes and samples of `counts`."""
    _, blocks = _read_aligned_blocks(source, sheet, counts, _LENGTH)
    return np.vstack(list(blocks))


def read_offsets(source: Source, sheet: SourceTable, counts: Counts) -> xr.Variable:
    """Return offsets, (gene, sample), from a table of natural logs.

    They are centered per gene, so that normalized counts stay on the scale of counts.
    """
    source_name, blocks = _read_aligned_blocks(source, sheet, counts, _OFFSET)
    is_factor_block = []

    def center_blocks() -> Iterator[np.ndarray]:
        for block in blocks:
            max_magnitude = abs(block).max()
            if max_magnitude > MAX_LOG_OFFSET:
                raise InputError(
                    f"{source_name}: it has a value of magnitude {max_magnitude:g}, and the limit "
                    f"for a natural log is {MAX_LOG_OFFSET}. Give logs, or give gene lengths as "
                    "--lengths."
                )
            is_factor_block.append(block.min() > 0 and _is_near_one(np.median(block)))
            yield (block - block.mean(axis=1, keepdims=True)).astype(np.float32, order="C")

    offset = concatenate_blocks(center_blocks())
    if all(is_factor_block):
        raise InputError(
            f"{source_name}: its values are all positive and lie around 1, like DESeq2's "
            "normalization factors. Give their natural logs."
        )
    return offset


def read_stored_offsets(source: SourceTable, sheet: SourceTable, counts: Counts) -> xr.Variable:
    """Return the offsets of an exported study without centering, so that they are bit-identical."""
    _, blocks = _read_aligned_blocks(source, sheet, counts, _OFFSET)
    return concatenate_blocks(block.astype(np.float32) for block in blocks)


def _is_near_one(median: float | np.floating) -> bool:
    return bool(_MIN_MEDIAN_FACTOR < median < _MAX_MEDIAN_FACTOR)


def _read_aligned_blocks(
    source: Source | SourceTable, sheet: SourceTable, counts: Counts, quantity: Quantity
) -> tuple[str, Iterator[np.ndarray]]:
    """Return the name of `source`, and its blocks in the gene and sample order of `counts`."""
    table = CountTable.from_source(source, sheet, f"the table of {quantity.noun}s")
    source_name = table.stream.head.name
    missing_names = sheet.rows["sample"][~table.sample_matches.is_matched(sheet)]
    if len(missing_names):
        raise InputError(
            f"{source_name}: it has no {quantity.noun}s for {format_name_list(missing_names)}. "
            "Give a column for each sample, under the same name as in the counts."
        )
    table.select_samples(sheet)  # raises if a sample matches several columns
    matrix = table.read_counts_with_original_ids(sheet, quantity)
    row_indices = _match_rows(matrix, counts, quantity.noun)
    gene_slices = iterate_gene_slices((len(row_indices), len(sheet.rows)))
    blocks = (matrix.values[row_indices[gene_slice]].to_numpy() for gene_slice in gene_slices)
    return source_name, blocks


def _match_rows(matrix: Counts, counts: Counts, noun: str) -> np.ndarray:
    """Return the row index in `matrix` of each gene of `counts`. Repeated ids match by position."""
    matrix_ids = pd.Index(matrix.gene_ids, dtype=object)
    gene_ids = pd.Index(counts.gene_ids, dtype=object)
    if counts.original_ids is not None and not gene_ids.isin(matrix_ids).all():
        gene_ids = pd.Index(counts.original_ids, dtype=object)
    is_present = gene_ids.isin(matrix_ids)
    if not is_present.all():
        missing_ids = format_name_list(gene_ids[~is_present])
        raise InputError(
            f"{matrix.source_name}: it has no {noun}s for {missing_ids}. Give a row for each gene "
            "of the counts, under the same id."
        )
    row_indices = np.flatnonzero(matrix_ids.isin(gene_ids))
    selected_ids = matrix_ids[row_indices]
    if selected_ids.equals(gene_ids):
        return row_indices
    for ids in gene_ids, selected_ids:
        if ids.has_duplicates:
            raise InputError(
                f"{matrix.source_name}: its rows differ from those of {counts.source_name} in "
                f"order or number, so those with the repeated id {ids[ids.duplicated()][0]!r} "
                "cannot be matched. Give both tables the same rows in the same order, or unique "
                "ids."
            )
    return row_indices[selected_ids.get_indexer(gene_ids)]
