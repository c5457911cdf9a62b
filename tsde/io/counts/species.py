"""Join two species' count tables on their orthologs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from tsde.io.counts.count_table import Counts, CountTable
from tsde.io.counts.disk_array import concatenate_blocks, iterate_gene_slices
from tsde.io.counts.gene_ids import warn_about_date_like_names
from tsde.io.counts.orthologs import match_orthologs
from tsde.io.counts.values import Quantity
from tsde.io.formats.sources import Source
from tsde.io.normalization.offsets import load_length_matrix
from tsde.io.source_table import SourceTable


@dataclass(frozen=True)
class TwoSpeciesTables:
    """Two open count tables, and the source of the ortholog table that joins them."""

    tables: list[CountTable]
    orthologs: Source

    @classmethod
    def from_sources(
        cls, sources: Sequence[Source], sheet: SourceTable, orthologs: Source
    ) -> TwoSpeciesTables:
        descriptions = "the first count table", "the second count table"
        tables = [
            CountTable.from_source(source, sheet, description)
            for source, description in zip(sources, descriptions, strict=True)
        ]
        return cls(tables, orthologs)

    def select_samples(self, sheet: SourceTable) -> SourceTable:
        """Return `sheet`. Raise InputError unless each of its samples is in exactly one table."""
        heads = [table.stream.head for table in self.tables]
        sample_masks = self._compute_sample_masks(sheet)
        for head, sample_mask in zip(heads, sample_masks, strict=True):
            if not sample_mask.any():
                raise head.make_error(
                    f"it has no sample that {sheet.name} lists. Make the names match."
                )
        for table_count, pronoun in (0, "neither"), (2, "both"):
            invalid_names = sheet.rows["sample"][sample_masks.sum(axis=0) == table_count]
            if len(invalid_names):
                raise sheet.make_error(
                    f"the sample {invalid_names.iloc[0]!r} is a column in {pronoun} of "
                    f"{heads[0].name} and {heads[1].name}. Give each sample a unique name, and "
                    "use that name in its count table.",
                    invalid_names.index[0],
                )
        return sheet

    def read_counts(self, sheet: SourceTable, quantity: Quantity) -> Counts:
        """Return the counts of the one-to-one orthologs, under the first species' gene ids."""
        sample_masks = self._compute_sample_masks(sheet)
        species_sheets = [
            table.select_samples(replace(sheet, rows=sheet.rows[sample_mask]))
            for table, sample_mask in zip(self.tables, sample_masks, strict=True)
        ]
        # Repeated ids are not made unique, since they have no one-to-one ortholog.
        species_counts = [
            table.read_counts_with_original_ids(species_sheet, quantity)
            for table, species_sheet in zip(self.tables, species_sheets, strict=True)
        ]
        for counts in species_counts:
            warn_about_date_like_names(counts.source_name, counts.gene_ids, "id")
        first_counts, second_counts = species_counts
        first_rows, second_rows = match_orthologs(self.orthologs, first_counts, second_counts)
        dtype = np.result_type(first_counts.values.dtype, second_counts.values.dtype)

        def join_blocks() -> Iterator[np.ndarray]:
            for gene_slice in iterate_gene_slices((len(first_rows), len(sheet.rows))):
                block = np.empty((len(first_rows[gene_slice]), len(sheet.rows)), dtype)
                block[:, sample_masks[0]] = first_counts.values[first_rows[gene_slice]].to_numpy()
                block[:, sample_masks[1]] = second_counts.values[second_rows[gene_slice]].to_numpy()
                yield block

        labels = {name: values[first_rows] for name, values in first_counts.gene_labels.items()}
        labels["ortholog"] = second_counts.gene_ids[second_rows]
        gene_ids = first_counts.gene_ids[first_rows]
        find_lengths = partial(
            _join_lengths, gene_ids, species_counts, species_sheets, [first_rows, second_rows]
        )
        values = concatenate_blocks(join_blocks())
        return Counts(first_counts.source_name, gene_ids, values, labels, find_lengths=find_lengths)

    def _compute_sample_masks(self, sheet: SourceTable) -> np.ndarray:
        """Return whether each table has each sample of `sheet`, as (table, sample)."""
        return np.array([table.sample_matches.is_matched(sheet) for table in self.tables])


def _join_lengths(
    gene_ids: np.ndarray,
    species_counts: list[Counts],
    species_sheets: list[SourceTable],
    species_row_indices: list[np.ndarray],
) -> SourceTable | None:
    """Join the lengths that came with each table. A table without lengths gets 0, for unknown."""
    sources = [counts.find_lengths() if counts.find_lengths else None for counts in species_counts]
    if all(source is None for source in sources):
        return None
    frames = []
    for source, counts, sheet, row_indices in zip(
        sources, species_counts, species_sheets, species_row_indices, strict=True
    ):
        lengths = 0 if source is None else load_length_matrix(source, sheet, counts)[row_indices]
        frames.append(pd.DataFrame(lengths, pd.Index(gene_ids, name="gene"), sheet.rows["sample"]))
    joined_lengths = pd.concat(frames, axis="columns")
    name = " and ".join(str(source) for source in sources if source is not None)
    return SourceTable.from_frame(joined_lengths.loc[:, ~joined_lengths.columns.duplicated()], name)
