"""The per-sample file format of each quantifier, and a reader for one such file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from tsde.errors import InputError, format_name_list
from tsde.io.counts import gene_columns
from tsde.io.counts.annotation_columns import compute_mean_rows_per_value, is_symbol_column
from tsde.io.counts.values import Quantity, parse_values
from tsde.io.formats.sources import open_table
from tsde.io.source_table import (
    SourceTable,
    build_name_key,
    convert_to_text,
    has_non_numeric_cell,
    is_mostly_numeric,
)

_FEATURE_COUNTS_HEADER = ["Geneid", "Chr", "Start", "End", "Strand", "Length"]
_MAX_ROWS_PER_SYMBOL = 2
_NAMED_CHROMOSOME = r"[XYZW]|MT|Mt|Pt|\d[LR]"


@dataclass(frozen=True)
class Quantifier:
    """A program that counts reads, and the format of its output."""

    name: str
    file_suffix: str
    """The end of its file names, before any compression extension."""
    columns: tuple[str, ...]
    """Headers of the ids, counts, and any effective lengths and abundances; or column numbers."""

    @property
    def has_header(self) -> bool:
        return not self.columns[0].isdigit()

    @property
    def is_transcript_level(self) -> bool:
        return self in (SALMON, KALLISTO)


SALMON = Quantifier("Salmon", "quant.sf", ("Name", "NumReads", "EffectiveLength", "TPM"))
KALLISTO = Quantifier("kallisto", "abundance.tsv", ("target_id", "est_counts", "eff_length", "tpm"))
RSEM = Quantifier("RSEM", "genes.results", ("gene_id", "expected_count", "effective_length"))
STAR = Quantifier("STAR", "ReadsPerGene.out.tab", ("1", "2", "3", "4"))
HTSEQ = Quantifier("HTSeq", "", ("1", "2"))
"""The fallback, since it has no fixed file name. Ids come first and counts last, which also
describes featureCounts' files."""


@dataclass(frozen=True)
class SampleFile:
    """The parsed file of one sample. Its features are genes or transcripts."""

    ids: pd.Index
    symbols: np.ndarray | None
    values: np.ndarray
    """(feature, numeric column), in the order of `Quantifier.columns`."""


def read_sample_file(path: Path, quantifier: Quantifier, sample_name: str) -> SampleFile:
    """Read and validate the file at `path`, without its summary rows."""

    def score_header(row: Sequence[str]) -> float:
        return float(set(quantifier.columns) <= set(row))

    description = f"{quantifier.name}'s file"
    stream = open_table(path, description, score_header if quantifier.has_header else None)
    head = stream.head
    header = list(head.rows.columns)
    if head.rows.empty:
        raise head.make_error("it has no genes. Check that the file is complete.")
    if quantifier == HTSEQ and len(header) > 1:
        id_index = 0
        numeric_indices = [len(header) - 1]
    elif score_header(header) and (quantifier.has_header or len(header) == len(quantifier.columns)):
        id_index, *numeric_indices = map(header.index, quantifier.columns)
    else:
        raise _make_columns_error(head, quantifier)
    table = stream.read_table(numeric_indices)
    rows = table.rows
    symbol_index = None
    if quantifier == HTSEQ:
        if not _has_single_count_column(table):
            raise _make_columns_error(head, quantifier)
        if _has_header_row(head):
            rows = rows.iloc[1:]
        symbol_index = _find_symbol_column(table)
    ids = convert_to_text(rows.iloc[:, id_index])
    is_feature = ~gene_columns.is_summary_row(ids)
    rows = rows[is_feature]
    ids = ids[is_feature]
    if quantifier.is_transcript_level:
        gene_columns.validate_unique_ids(table, ids)
    else:
        gene_columns.validate_nonempty_ids(table, ids)
    cells = rows.iloc[:, numeric_indices]
    cells = cells.set_axis([sample_name] * len(numeric_indices), axis="columns")
    hint = f"Give the file as {quantifier.name} wrote it."
    values = parse_values(replace(table, rows=cells), ids, Quantity("count", hint, hint))
    if symbol_index is None:
        return SampleFile(pd.Index(ids), None, values)
    symbols = convert_to_text(rows.iloc[:, symbol_index]).replace("NA", "")
    return SampleFile(pd.Index(ids), symbols.to_numpy(object), values)


def _make_columns_error(head: SourceTable, quantifier: Quantifier) -> InputError:
    columns = quantifier.columns
    expected = format_name_list(columns) if quantifier.has_header else str(len(columns))
    return head.make_error(
        f"it has {head.rows.shape[1]} column(s), where {quantifier.name} writes {expected}. Give "
        "one count table, or a file for each sample, or two species' tables and --orthologs."
    )


def _is_feature_counts(table: SourceTable) -> bool:
    return list(table.rows.iloc[0, : len(_FEATURE_COUNTS_HEADER)]) == _FEATURE_COUNTS_HEADER


def _has_single_count_column(table: SourceTable) -> bool:
    """Return whether no column of `table` but the last could hold counts."""
    rows = table.rows
    if _is_feature_counts(table):
        # The columns of --extraAttributes come between Length and the alignment files.
        header = convert_to_text(rows.iloc[0])
        is_alignment = header.str.contains(r"(?i)\.(?:bam|sam|cram)$").to_numpy()
        extra_indices = range(len(_FEATURE_COUNTS_HEADER), rows.shape[1] - 1)
        candidate_indices = [i for i in extra_indices if is_alignment[i] or not is_alignment[-1]]
    else:
        candidate_indices = list(range(1, rows.shape[1] - 1))
    if not candidate_indices:
        return True
    # HTSeq leaves attributes and chromosomes empty in its summary rows.
    is_summary = gene_columns.is_summary_row(convert_to_text(rows.iloc[:, 0]))
    for index in candidate_indices:
        column = convert_to_text(rows.iloc[:, index])
        is_attribute = is_summary.any() and (column[is_summary] == "").all()
        if not is_attribute and _is_count_candidate(column.iloc[1:]):
            return False
    return True


def _is_count_candidate(column: pd.Series) -> bool:
    """Return whether `column` is mostly numeric, and has no chromosome name such as X."""
    return is_mostly_numeric(column) and not column.str.fullmatch(_NAMED_CHROMOSOME).any()


def _find_symbol_column(table: SourceTable) -> int | None:
    """Return the index of any symbol column: by header for featureCounts, by value for HTSeq."""
    rows = table.rows
    if _is_feature_counts(table):
        labeled_rows = rows.iloc[1:].set_axis(list(rows.iloc[0]), axis="columns")
        _, symbol_index = gene_columns.find_label_columns(
            SourceTable(table.name, labeled_rows), range(rows.shape[1] - 1)
        )
        return symbol_index
    for index in range(1, rows.shape[1] - 1):
        column = convert_to_text(rows.iloc[:, index])
        # A draft assembly has thousands of scaffolds, but several genes on each.
        if is_symbol_column(column) and compute_mean_rows_per_value(column) < _MAX_ROWS_PER_SYMBOL:
            return index
    return None


def _has_header_row(head: SourceTable) -> bool:
    """Return whether the first row is a header. HTSeq's --with-header fills only its last cell."""
    first_row = head.rows.iloc[0]
    first_cell = build_name_key(first_row.iloc[0])
    is_id_header = not first_cell or bool(gene_columns.ID_HEADER.fullmatch(first_cell))
    return is_id_header or has_non_numeric_cell(first_row.iloc[-1:])
