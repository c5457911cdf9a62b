"""Map transcripts to genes, from a GTF or from tables whose columns are chosen by their values."""

import logging
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tsde.errors import InputError, format_name_list
from tsde.io.counts.annotation_columns import (
    compute_mean_rows_per_value,
    drop_empty_cells,
    has_majority_match,
    is_category_column,
    is_symbol_column,
)
from tsde.io.counts.gene_columns import SYMBOL_HEADER, strip_id_versions
from tsde.io.formats.gtf import is_gtf, read_gtf
from tsde.io.formats.sources import Source, open_table
from tsde.io.source_table import SourceTable, build_name_key, convert_to_text

_GENE_HEADER = re.compile(
    r"(ens(embl)?|entrez|ncbi)?[ _.-]?genes?([ _.-]?(stable )?ids?)?( version)?|entrez[ _.-]?id"
)
_TRANSCRIPT_HEADER = re.compile(r"(ensembl[ _.-]?)?(tx|transcript|target|protein).*")
_ACCESSION = r"[A-Za-z_:]+[\dA-Za-z]*\d{5,}(\.\d+)?"
_ENSEMBL_ACCESSION = r"ENS[A-Z]*\d+(\.\d+)?"
_GENE_ACCESSION = r"(ENS[A-Z]*G|FBgn|WBGene)\d+(\.\d+)?"
_TRANSCRIPT_ACCESSION = r"(ENS[A-Z]*T|[NX][MR]_|FBtr)\d+"
_COMPARED_ROW_COUNT = 1000
_MIN_ROWS_PER_GROUP = 1.1
"""A column with fewer rows per value does not group transcripts."""
_MAX_GROUPING_RATIO = 1.5
"""For two columns that both name genes: distinct pairs per distinct value of either column."""

logger = logging.getLogger(__name__)


def map_transcripts(sources: Sequence[Source], transcript_ids: pd.Index) -> pd.DataFrame:
    """Return the `gene` and `symbol` of each of `transcript_ids` by position, or NaN if unknown.

    Several `sources` must agree wherever both have a gene. The most complete one is used.
    """
    mappings = [_read_mapping(source, transcript_ids) for source in sources]
    best_index = int(np.argmax([mapping["gene"].count() for mapping in mappings]))
    best_source = sources[best_index]
    best_gene_ids = mappings[best_index]["gene"]
    for source, mapping in zip(sources, mappings, strict=True):
        gene_ids = mapping["gene"]
        is_conflict = gene_ids.notna() & best_gene_ids.notna() & (gene_ids != best_gene_ids)
        if is_conflict.any():
            row_index = is_conflict.idxmax()
            examples = format_name_list([best_gene_ids[row_index], gene_ids[row_index]])
            raise InputError(
                f"{best_source} and {source}: they give {is_conflict.sum():,} transcript(s) "
                f"different genes, such as {examples} for {transcript_ids[row_index]!r}. Choose "
                f"one, as in --tx2gene {best_source}."
            )
    if len(sources) > 1:
        logger.info("The %d tx2gene files agree; %s is used.", len(sources), best_source)
    return mappings[best_index]


def _read_mapping(source: Source, transcript_ids: pd.Index) -> pd.DataFrame:
    """Return the row of `source` for each of `transcript_ids`, ignoring versions."""
    # A GENCODE transcript name is a list of ids separated by "|". The first is the transcript's.
    leading_ids = pd.Series(transcript_ids).str.replace(r"\|.*", "", regex=True)
    transcript_keys = strip_id_versions(leading_ids)
    stream = open_table(source, "the table of transcripts' genes", None)
    head = stream.head
    if is_gtf(head):
        mapping = read_gtf(stream)
    else:
        mapping = _select_columns(stream.read_table(), transcript_keys)
    mapping = mapping.assign(key=strip_id_versions(mapping["transcript"]))
    mapping = mapping[mapping["key"].isin(transcript_keys) & ~mapping["gene"].isin(["", "NA"])]
    _validate_coverage(head, mapping["key"].nunique(), transcript_keys)
    mapping = mapping.drop_duplicates(["key", "gene"])
    is_repeat = mapping["key"].duplicated()
    if is_repeat.any():
        line_number = is_repeat.idxmax()
        raise head.make_error(
            f"the transcript {mapping['transcript'][line_number]!r} has a second gene. Keep one.",
            line_number,
        )
    return mapping.set_index("key").reindex(transcript_keys).reset_index(drop=True)


def _validate_coverage(table: SourceTable, mapped_count: int, transcript_keys: pd.Series) -> None:
    """Raise InputError if `mapped_count` is under half of the distinct `transcript_keys`."""
    if 2 * mapped_count < transcript_keys.nunique():
        raise table.make_error(
            f"it gives a gene for only {mapped_count:,} of {len(transcript_keys):,} transcripts. "
            f"It needs a column of ids such as {transcript_keys[0]!r}, from the same annotation, "
            "and a column of genes."
        )


def _select_columns(table: SourceTable, transcript_keys: pd.Series) -> pd.DataFrame:
    """Return the columns of `table` that hold the `transcript`, `gene` and `symbol`."""
    columns = [convert_to_text(column) for _, column in table.rows.items()]
    match_masks = [strip_id_versions(column).isin(transcript_keys) for column in columns]
    transcript_index = int(np.argmax([mask.sum() for mask in match_masks]))
    row_mask = match_masks[transcript_index]
    mapped_count = int(row_mask.sum()) if len(columns) > 1 else 0
    _validate_coverage(table, mapped_count, transcript_keys)
    headers = _get_headers(table, is_first_row_data=row_mask.iloc[0])
    transcript_ids = columns[transcript_index][row_mask]
    annotations = {i: column[row_mask] for i, column in enumerate(columns) if i != transcript_index}
    annotations = {i: column for i, column in annotations.items() if len(drop_empty_cells(column))}
    symbol_indices = [i for i in annotations if SYMBOL_HEADER.fullmatch(headers[i])]
    candidates = {
        i: annotations[i]
        for i in sorted(annotations, key=lambda i: i in symbol_indices)
        if not _TRANSCRIPT_HEADER.fullmatch(headers[i])
        and not _is_versioned_copy(annotations[i], transcript_ids)
        and _is_gene_candidate(annotations[i], i)
    }
    gene_index = max(
        (i for i in annotations if _GENE_HEADER.fullmatch(headers[i])),
        key=lambda i: (len(drop_empty_cells(annotations[i])), headers[i] == "gene_id"),
        default=None,
    )
    if gene_index is None:
        gene_index = _find_gene_column(table, candidates)
    symbol_indices += [
        i
        for i, column in candidates.items()
        if is_symbol_column(column)
        and not has_majority_match(column, _ENSEMBL_ACCESSION)
        and _is_same_grouping(column, annotations[gene_index])
    ]
    symbol_index = next((i for i in symbol_indices if i != gene_index), None)
    symbols = "" if symbol_index is None else columns[symbol_index].replace("NA", "")
    return pd.DataFrame(
        {"transcript": columns[transcript_index], "gene": columns[gene_index], "symbol": symbols}
    )


def _get_headers(table: SourceTable, *, is_first_row_data: bool) -> list[str]:
    """Return a data frame's normalized column names, or a file's first row unless it is data."""
    headers = [build_name_key(header) for header in table.rows.columns]
    if is_first_row_data or not all(map(str.isdigit, headers)):
        return headers
    headers = list(map(build_name_key, convert_to_text(table.rows.iloc[0])))
    # R's write.table has no header for its row names, so the last column seems to have none.
    is_shifted = not headers[-1] and (convert_to_text(table.rows.iloc[:, -1]) != "").any()
    return ["", *headers[:-1]] if is_shifted else headers


def _is_versioned_copy(column: pd.Series, transcript_ids: pd.Series) -> bool:
    """Return whether `column` holds `transcript_ids` with or without another version suffix.

    A gene with one transcript may have its id, or that id without a suffix such as ".1". So
    `column` must itself have versions or transcript accessions.
    """
    if not has_majority_match(column, rf".*\.\d+|{_TRANSCRIPT_ACCESSION}"):
        return False
    column_head = column.head(_COMPARED_ROW_COUNT)
    transcript_head = transcript_ids.head(_COMPARED_ROW_COUNT)
    column_stems = column_head.str.replace(r"\.\d+$", "", regex=True)
    transcript_stems = transcript_head.str.replace(r"\.\d+$", "", regex=True)
    has_other_version = (column_stems == transcript_stems) & (column_head != transcript_head)
    return has_other_version.mean() > 0.5 and column.is_unique


def _is_gene_candidate(column: pd.Series, column_index: int) -> bool:
    """Return whether `column` could hold gene symbols, accessions or numeric ids."""
    if is_category_column(column) or _has_row_numbers(column, column_index):
        return False
    return is_symbol_column(column) or has_majority_match(column, r"\d+(\.0)?")


def _is_same_grouping(first_column: pd.Series, second_column: pd.Series) -> bool:
    """Return whether the columns are nearly one to one, as gene ids and symbols are."""
    columns = [drop_empty_cells(first_column), drop_empty_cells(second_column)]
    pairs = pd.concat(columns, axis="columns").dropna()
    return len(pairs.drop_duplicates()) <= _MAX_GROUPING_RATIO * pairs.nunique().min()


def _find_gene_column(table: SourceTable, candidates: dict[int, pd.Series]) -> int:
    """Return the index of the gene column among `candidates`, judged by their values."""
    if not candidates:
        raise table.make_error(
            "it has no column of gene ids; its other columns are empty, or hold row numbers, "
            "versions or categories. Add one with the header gene_id."
        )
    for index, column in candidates.items():
        if has_majority_match(column, _GENE_ACCESSION):
            return index
    # Transcript names are unique per row. Lengths repeat, but are numbers.
    grouping_columns = {
        index: column
        for index, column in candidates.items()
        if compute_mean_rows_per_value(column) >= _MIN_ROWS_PER_GROUP
    }
    if any(map(is_symbol_column, grouping_columns.values())):
        candidates = grouping_columns
    best_index, *alternative_indices = sorted(
        candidates, key=lambda index: not has_majority_match(candidates[index], _ACCESSION)
    )
    for index in alternative_indices:
        if not _is_same_grouping(candidates[best_index], candidates[index]):
            examples = (drop_empty_cells(candidates[i]).iloc[0] for i in (best_index, index))
            raise table.make_error(
                f"either of the columns {best_index + 1} and {index + 1}, with values such as "
                f"{format_name_list(examples)}, could hold the genes. Give the right one the "
                "header gene_id."
            )
    return best_index


def _has_row_numbers(column: pd.Series, column_index: int) -> bool:
    """Return whether `column` holds the row numbers that R and pandas write as a first column.

    After sorting or filtering they are still unique, but not consecutive.
    """
    if not column.str.isdigit().all() or not column.is_unique:
        return False
    numbers = pd.to_numeric(column)
    return column_index == 0 or numbers.max() <= column.index.max()
