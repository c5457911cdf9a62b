"""Find the columns of gene ids and symbols, validate the ids, and detect summary rows."""

import logging
import re
from collections.abc import Sequence
from itertools import chain

import numpy as np
import pandas as pd

from tsde.errors import format_name_list
from tsde.io.source_table import HEAD_ROW_COUNT, SourceTable, build_name_key, has_non_numeric_cell

MAX_GENES = 5_000_000

ID_HEADER = re.compile(r"(gene|feature|ensembl|entrez)?[ _.-]?(gene)?[ _.-]?ids?|genes?")
SYMBOL_HEADER = re.compile(
    r"((gene|hgnc|mgi)[ _.-]?)?symbols?|(external[ _.-]?)?(gene|feature)[ _.-]?names?"
)
_CHROMOSOME_HEADER = re.compile(r"#?(chr(om(osome)?)?|seqnames?)")
_VERSIONED_ENSEMBL_ID = r"^(ENS[A-Z]*\d+)\.\d+$"
_SUMMARY_ROW_ID = (
    r"(?i)_*(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    r"|N_(unmapped|multimapping|noFeature|ambiguous)"
    r"|(grand[ _.]?)?totals?([ _.]?(reads|counts?|mapped|assigned))*:?|(col(umn)?[ _.]?)?sums?:?"
    r"|Unassigned_(Unmapped|MultiMapping|NoFeatures|Ambiguity)"
    # Rows of sample annotation above the counts
    r"|condition|time([ _]?point)?|replicate|subject|batch|tissue|lib(rary)?[ _.]?sizes?"
    r"|hours?|days?|minutes|weeks?|time ?\(\w+\)"
)

logger = logging.getLogger(__name__)


def find_label_columns(
    head: SourceTable, candidate_indices: Sequence[int]
) -> tuple[int, int | None]:
    """Return the indices of the id column and of any symbol column, among `candidate_indices`."""
    headers = {index: build_name_key(head.rows.columns[index]) for index in candidate_indices}
    indices = [i for i in candidate_indices if not _CHROMOSOME_HEADER.fullmatch(headers[i])]
    id_header_indices = [i for i in indices if ID_HEADER.fullmatch(headers[i])]
    symbol_indices = [i for i in indices if SYMBOL_HEADER.fullmatch(headers[i])]
    if id_header_indices:
        indices = [i for i in indices if i not in symbol_indices]
    id_index = _find_id_column(head, indices, id_header_indices)
    if ID_HEADER.fullmatch(headers[id_index]):  # NCBI's annotations call the symbol `gene`
        symbol_indices += [i for i in id_header_indices if headers[i] == "gene"]
    return id_index, next((i for i in symbol_indices if i != id_index), None)


def _find_id_column(
    head: SourceTable, candidate_indices: list[int], id_header_indices: list[int]
) -> int:
    """Return the index of the gene id column.

    In order of preference it is: a first column of text, a column with an id header, a first
    column of numbers other than row numbers, any column of text, the first column.
    """
    rows = head.rows.head(HEAD_ROW_COUNT)
    first_column = [0] if 0 in candidate_indices else []
    if first_column and has_non_numeric_cell(rows.iloc[:, 0]):
        return 0
    # R and pandas write consecutive row numbers in the first column.
    increments = np.diff(pd.to_numeric(rows.iloc[:, 0], errors="coerce").dropna())
    numeric_id_indices = [] if (increments == 1).all() else first_column
    text_indices = (i for i in candidate_indices if has_non_numeric_cell(rows.iloc[:, i]))
    id_index = next(chain(id_header_indices, numeric_id_indices, text_indices, first_column), None)
    if id_index is None:
        raise head.make_error("it has no column of gene ids. Add one as the first column.")
    return id_index


def is_summary_row(row_ids: pd.Series) -> pd.Series:
    """Return a mask of the `row_ids` that denote totals or sample annotation, not genes."""
    return row_ids.str.fullmatch(_SUMMARY_ROW_ID)


def warn_about_summary_rows(summary_ids: pd.Series) -> None:
    if len(summary_ids):
        logger.warning("Rows that are not genes are left out: %s.", format_name_list(summary_ids))


def strip_id_versions(ids: pd.Series) -> pd.Series:
    """Return `ids` without Ensembl versions, and without the ".0" that a float column adds.

    Two tables are seldom from the same Ensembl release.
    """
    unversioned_ids = ids.str.replace(_VERSIONED_ENSEMBL_ID, r"\1", regex=True)
    # `isin` is several times faster on objects than on Arrow strings.
    return unversioned_ids.str.replace(r"^(\d+)\.0$", r"\1", regex=True).astype(object)


def validate_nonempty_ids(table: SourceTable, gene_ids: pd.Series) -> None:
    """Raise InputError if there are no `gene_ids`, or if one is an empty string."""
    if gene_ids.empty:
        raise table.make_error("it has no genes. Check that the file is complete.")
    is_empty = gene_ids == ""
    if is_empty.any():
        raise table.make_error(
            "the gene id is empty. Fill it in, or remove the row.", is_empty.idxmax()
        )


def validate_unique_ids(table: SourceTable, gene_ids: pd.Series) -> None:
    """Raise InputError unless `gene_ids` are nonempty and unique."""
    validate_nonempty_ids(table, gene_ids)
    is_repeat = gene_ids.duplicated()
    if is_repeat.any():
        line_number = is_repeat.idxmax()
        repeated_id = gene_ids[line_number]
        first_line_number = (gene_ids == repeated_id).idxmax()
        raise table.make_error(
            f"the gene id {repeated_id!r} is already on {table.row_noun} {first_line_number} "
            f"({is_repeat.sum():,} repeated in all). Give each row a unique id.",
            line_number,
        )
