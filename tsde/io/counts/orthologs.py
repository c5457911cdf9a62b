"""Match the genes of two species' count tables by their one-to-one orthologs."""

import logging
from itertools import permutations

import numpy as np
import pandas as pd

from tsde.errors import format_name_list
from tsde.io.counts.count_table import Counts
from tsde.io.counts.gene_columns import strip_id_versions
from tsde.io.formats.sources import Source, open_table
from tsde.io.source_table import SourceTable, convert_to_text

_MIN_PAIRED_FRACTION = 0.05
"""Of the genes in the ortholog table. Fewer are coincidental matches between wrong columns."""
_NO_ORTHOLOG_VALUES = ("", "NA", "NaN", "N/A", "None", "-", ".")

logger = logging.getLogger(__name__)


def match_orthologs(
    source: Source, first_counts: Counts, second_counts: Counts
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row indices of the one-to-one orthologs in each table, in the first's order.

    Log how many genes of each table are dropped, and why.
    """
    table = open_table(source, "the ortholog table", lambda _row: 0).read_table()
    species_counts = first_counts, second_counts
    species_ids = [
        strip_id_versions(pd.Series(counts.gene_ids, dtype="str")) for counts in species_counts
    ]
    pairs, headers = _select_id_pairs(table, *species_ids)
    is_ambiguous = pairs[0].duplicated(keep=False) | pairs[1].duplicated(keep=False)
    one_to_one_pairs = pairs[~is_ambiguous]
    is_in_first = one_to_one_pairs[0].isin(species_ids[0].drop_duplicates(keep=False))
    is_in_second = one_to_one_pairs[1].isin(species_ids[1].drop_duplicates(keep=False))
    matched_pairs = one_to_one_pairs[is_in_first & is_in_second]
    listed_gene_count = min(ids.isin(table.rows.to_numpy().ravel()).sum() for ids in species_ids)
    if len(matched_pairs) <= _MIN_PAIRED_FRACTION * listed_gene_count:
        raise table.make_error(
            f"it pairs {len(matched_pairs) or 'no'} gene(s) of {first_counts.source_name} one to "
            f"one with a gene of {second_counts.source_name}. It needs a row for each pair, with "
            f"ids such as {format_name_list(first_counts.gene_ids[:1])} in one column and "
            f"{format_name_list(second_counts.gene_ids[:1])} in another."
        )

    log_lines = [
        f"{len(matched_pairs):,} genes have a one-to-one ortholog, by the columns "
        f"{format_name_list(headers)}, and are named as in {first_counts.source_name}."
    ]
    row_indices = []
    for i, (counts, gene_ids) in enumerate(zip(species_counts, species_ids, strict=True)):
        summary = _format_dropped_genes(gene_ids, pairs[i], one_to_one_pairs[i], matched_pairs[i])
        log_lines.append(f"  {counts.source_name}: {summary}")
        row_by_id = pd.Series(gene_ids.index, gene_ids.to_numpy())
        row_indices.append(row_by_id[matched_pairs[i]].to_numpy())
    logger.warning("%s", "\n".join(log_lines))
    order = np.argsort(row_indices[0])
    return row_indices[0][order], row_indices[1][order]


def _format_dropped_genes(
    gene_ids: pd.Series, listed_ids: pd.Series, one_to_one_ids: pd.Series, matched_ids: pd.Series
) -> str:
    """Return the number of `gene_ids` that are not in `matched_ids`, broken down by reason."""
    is_listed = gene_ids.isin(listed_ids)
    is_one_to_one = gene_ids.isin(one_to_one_ids)
    is_dropped = ~gene_ids.isin(matched_ids)
    is_repeated = gene_ids.duplicated(keep=False)
    mask_by_reason = {
        "with no ortholog": ~is_listed,
        "not one to one": (is_listed & ~is_one_to_one) | (is_one_to_one & is_repeated),
        "whose ortholog the other table lacks": is_one_to_one & is_dropped & ~is_repeated,
    }
    reasons = ", ".join(f"{mask.sum():,} {reason}" for reason, mask in mask_by_reason.items())
    return f"{is_dropped.sum():,} of {len(gene_ids):,} dropped: {reasons}"


def _select_id_pairs(
    table: SourceTable, first_ids: pd.Series, second_ids: pd.Series
) -> tuple[pd.DataFrame, list[str]]:
    """Return the two columns of `table` that pair the most genes, as 0 and 1, and their headers."""
    headers: list[str] = []
    columns: list[pd.Series] = []
    for header, values in table.rows.items():
        # The header line may be data, so it is prepended as a row. A real header matches no gene.
        cells = pd.concat([pd.Series([header]), values], ignore_index=True)
        column = strip_id_versions(convert_to_text(cells))
        is_copy = any(column[1:].equals(earlier_column[1:]) for earlier_column in columns)
        if len(table.rows.columns) == 2 or not is_copy:
            headers.append(str(header))
            columns.append(column)
    if len(columns) < 2:
        raise table.make_error("it has one column of ids. Give one with each species' gene ids.")

    first_masks = [column.isin(first_ids) for column in columns]
    second_masks = [column.isin(second_ids) for column in columns]
    pair_counts = {
        (i, j): (first_masks[i] & second_masks[j]).sum()
        for i, j in permutations(range(len(columns)), 2)
    }
    best_indices = max(pair_counts, key=pair_counts.__getitem__)
    plausible_indices: set[int] = set()
    for indices, pair_count in pair_counts.items():
        if 2 * pair_count > pair_counts[best_indices]:
            plausible_indices.update(indices)
    if len(plausible_indices) > 2:
        plausible_headers = format_name_list(headers[i] for i in sorted(plausible_indices))
        raise table.make_error(
            f"the columns {plausible_headers} all hold ids of the count tables. Keep one for each "
            "species."
        )
    pairs = pd.DataFrame({0: columns[best_indices[0]], 1: columns[best_indices[1]]})
    pairs = pairs[~pairs.isin(_NO_ORTHOLOG_VALUES).any(axis="columns")].drop_duplicates()
    return pairs, [headers[i] for i in best_indices]
