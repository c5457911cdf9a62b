"""Detect and transpose a count table that has a row for each sample."""

import logging

import numpy as np

from tsde.errors import format_name_list
from tsde.io.counts.disk_array import MAX_SAMPLE_MAJOR_VALUES
from tsde.io.samples.column_roles import normalize_header
from tsde.io.samples.name_matching import compute_match_fraction, match_names
from tsde.io.samples.sample_sheet import MAX_SAMPLES
from tsde.io.source_table import (
    NUMBER_PATTERN,
    SourceTable,
    TableStream,
    build_name_key,
    convert_to_text,
    detect_frame_decimal_mark,
    has_non_numeric_cell,
)

_SAMPLE_HEADERS = ("sample", "sample_id", "sampleid", "sample id", "sample_name")
_LEADING_COLUMN_COUNT = 3
"""The leading columns that are searched for sample names, since annotation may precede them."""

logger = logging.getLogger(__name__)


def orient_genes_as_rows(stream: TableStream, sheet: SourceTable) -> TableStream:
    """Return `stream`, transposed if a column and not the header names the samples of `sheet`."""
    head = stream.head
    sample_names = list(sheet.rows["sample"])
    name_index = _find_sample_name_column(head, sample_names)
    if name_index is None:
        return stream
    row_names = convert_to_text(head.rows.iloc[:, name_index])
    is_repeat = row_names.duplicated() & row_names.isin(sample_names)
    if is_repeat.any():
        line_number = is_repeat.idxmax()
        raise head.make_error(
            f"the sample {row_names[line_number]!r} has a second row. Give a table with a row for "
            "each gene and a column for each sample, or its transpose.",
            line_number,
        )

    logger.info("%s has a row for each sample, and is transposed.", head.name)
    gene_indices = _find_gene_columns(head, sheet, name_index)
    max_rows = min(MAX_SAMPLES, MAX_SAMPLE_MAJOR_VALUES // max(len(gene_indices), 1))
    limit_message = (
        f"it has a row for each of over {max_rows:,} samples, which is the limit for "
        f"{len(gene_indices):,} gene columns. Transpose it, so that each row is a gene."
    )
    decimal_mark = detect_frame_decimal_mark(head.rows.iloc[:, gene_indices])
    rows = stream.read_table(
        gene_indices, decimal_mark, max_rows=max_rows, limit_message=limit_message
    ).rows
    header = convert_to_text(rows.iloc[:, name_index])
    transposed = rows.iloc[:, gene_indices].T.set_axis(header, axis="columns")
    transposed = transposed.reset_index(names="gene", allow_duplicates=True)
    column_numbers = [index + 1 for index in gene_indices]
    return TableStream.from_table(
        SourceTable(head.name, transposed.set_axis(column_numbers), "column")
    )


def _find_sample_name_column(head: SourceTable, sample_names: list[str]) -> int | None:
    """Return the index of a column that matches `sample_names` at least as well as the header."""
    header = list(head.rows.columns)
    header_fraction = compute_match_fraction(sample_names, header)
    for index, label in enumerate(header):
        has_sample_header = build_name_key(label) in _SAMPLE_HEADERS
        if not (has_sample_header or index < _LEADING_COLUMN_COUNT or index == len(header) - 1):
            continue
        # An inexact header match can be spurious: the samples 1 and 2 match the genes g1 and g2.
        if header_fraction >= 0.5 and not (
            has_sample_header and match_names(sample_names, header).is_inexact
        ):
            continue
        column = convert_to_text(head.rows.iloc[:, index])
        column_fraction = compute_match_fraction(sample_names, list(column))
        if not column_fraction or column_fraction < header_fraction:
            continue
        # Numeric sample names also match the counts and row numbers of a table of gene rows.
        is_index_of_wide_table = index == 0 and len(header) > len(column) + 1 and column.is_unique
        if has_sample_header or is_index_of_wide_table or has_non_numeric_cell(column):
            return index
    return None


def _find_gene_columns(head: SourceTable, sheet: SourceTable, name_index: int) -> list[int]:
    """Return the indices of the gene columns, and warn about the columns of sample annotation.

    Those have no numbers, have the header of a column of `sheet`, or precede a leading column of
    sample names at `name_index`.
    """
    header = head.rows.columns
    annotation_headers = {*sheet.rows.columns, "index", ""}
    first_row = convert_to_text(head.rows.iloc[0])
    starts_with_text = ~(first_row.str.fullmatch(NUMBER_PATTERN) | (first_row == ""))
    text_indices = {
        index
        for index in np.flatnonzero(starts_with_text)
        if not convert_to_text(head.rows.iloc[:, index]).str.fullmatch(NUMBER_PATTERN).any()
    }
    start_index = name_index if name_index < min(_LEADING_COLUMN_COUNT, len(header) - 1) else 0
    candidate_indices = [index for index in range(len(header)) if index != name_index]
    gene_indices = [
        index
        for index in candidate_indices
        if index >= start_index
        and index not in text_indices
        and normalize_header(header[index]) not in annotation_headers
    ]
    unused_indices = sorted(set(candidate_indices) - set(gene_indices))
    if unused_headers := [header[index] for index in unused_indices if header[index]]:
        logger.warning(
            "Columns that are not genes are left out: %s.", format_name_list(unused_headers)
        )
    return gene_indices
