"""Read and validate a table with a value for each gene and sample, in blocks of genes."""

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from tsde.errors import format_name_list
from tsde.io.counts import gene_columns
from tsde.io.counts.disk_array import concatenate_blocks
from tsde.io.counts.gene_ids import make_ids_unique, warn_about_date_like_names
from tsde.io.counts.transpose import orient_genes_as_rows
from tsde.io.counts.values import Quantity, parse_values, validate_no_thousands_separator
from tsde.io.formats.sources import Source, open_table
from tsde.io.normalization.default_lengths import find_nf_core_lengths
from tsde.io.samples.name_matching import SampleMatches, compute_match_fraction, match_names
from tsde.io.samples.sample_selection import select_matched_samples
from tsde.io.source_table import (
    SourceTable,
    TableStream,
    build_name_key,
    convert_to_text,
    detect_frame_decimal_mark,
    is_mostly_numeric,
)

_UNNAMED_HEADER = re.compile(r"|index|Unnamed: \d+")
_NUMERIC_ANNOTATION_HEADER = re.compile(
    r"chr\w*|start|end|width|gc\w*|.*length|.*entrez.*|ids?|gene.?ids?|total|sum|mean"
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Counts:
    """A parsed gene-by-sample matrix with its gene annotation."""

    source_name: str
    gene_ids: np.ndarray
    values: xr.Variable
    """(gene, sample), with a column for each row of the sample sheet."""
    gene_labels: dict[str, np.ndarray] = field(default_factory=dict)
    """Any of `symbol`, `ortholog` and `spike_in`, each of shape (gene,)."""
    offset: xr.Variable | None = None
    """(gene, sample), in natural logs."""
    find_lengths: Callable[[], Source | SourceTable | None] | None = None
    """Returns the lengths that came with the counts. Not called if the user gives lengths."""
    original_ids: np.ndarray | None = None
    """The gene ids as in the input, if it repeats any."""

    def finalize_ids(self) -> Counts:
        """Warn about dates, and make the ids unique. An original id fills a missing symbol."""
        symbols = self.gene_labels.get("symbol")
        warn_about_date_like_names(self.source_name, self.gene_ids, "id")
        if symbols is not None:
            warn_about_date_like_names(
                self.source_name, symbols[symbols != self.gene_ids], "symbol"
            )
        unique_ids = make_ids_unique(self.source_name, self.gene_ids)
        is_renamed = unique_ids != self.gene_ids
        if not is_renamed.any():
            return self
        new_symbols = np.where(self.gene_ids == "NA", "", self.gene_ids)
        if symbols is not None:
            new_symbols = np.where(is_renamed & (symbols == ""), new_symbols, symbols)
        labels = self.gene_labels | {"symbol": new_symbols}
        return replace(self, gene_ids=unique_ids, gene_labels=labels, original_ids=self.gene_ids)


def build_symbol_labels(gene_ids: np.ndarray, symbols: np.ndarray) -> dict[str, np.ndarray]:
    """Return `symbols` as gene labels, or no labels if each is empty or equals its gene id.

    Pipelines repeat the id of a gene that has no symbol.
    """
    return {"symbol": symbols} if ((symbols != "") & (symbols != gene_ids)).any() else {}


@dataclass(frozen=True)
class CountTable:
    """An open gene-by-sample table, of which only the first rows have been read."""

    stream: TableStream
    sample_matches: SampleMatches
    path: str | None

    @classmethod
    def from_source(
        cls, source: Source | SourceTable, sheet: SourceTable, description: str
    ) -> CountTable:
        """Open `source`, and match its columns to the samples of `sheet`."""
        sample_names = list(sheet.rows["sample"])
        stream = open_table(source, description, partial(compute_match_fraction, sample_names))
        stream = orient_genes_as_rows(stream, sheet)
        path = None if isinstance(source, pd.DataFrame | SourceTable) else stream.head.name
        return cls(stream, match_names(sample_names, list(stream.head.rows.columns)), path)

    def select_samples(self, sheet: SourceTable) -> SourceTable:
        """Return the rows of `sheet` that have a column in this table."""
        head = self.stream.head
        header = [str(name) for name in head.rows.columns]
        unlisted_labels = [
            header[index]
            for index in self.sample_matches.find_unmatched_indices(header)
            if not _UNNAMED_HEADER.fullmatch(header[index])
            and not _NUMERIC_ANNOTATION_HEADER.fullmatch(build_name_key(header[index]))
            and is_mostly_numeric(head.rows.iloc[:, index])
        ]
        return select_matched_samples(
            sheet, self.sample_matches, header, unlisted_labels, head.name, "column"
        )

    def read_counts(self, sheet: SourceTable, quantity: Quantity) -> Counts:
        """Read the samples of `sheet`, and make the gene ids unique."""
        return self.read_counts_with_original_ids(sheet, quantity).finalize_ids()

    def read_counts_with_original_ids(self, sheet: SourceTable, quantity: Quantity) -> Counts:
        """Read the samples of `sheet` with the table's original gene ids, which may repeat."""
        head = self.stream.head
        sample_indices = self.sample_matches.get_indices(sheet)
        id_index, symbol_index = self._select_label_columns()
        decimal_mark = detect_frame_decimal_mark(head.rows.iloc[:, sample_indices])
        id_blocks, symbol_blocks, summary_id_blocks = [], [], []

        def parse_blocks() -> Iterator[np.ndarray]:
            for block in self.stream.iterate_blocks(sample_indices, decimal_mark):
                block_ids = convert_to_text(block.iloc[:, id_index])
                cells = block.iloc[:, sample_indices]
                is_summary = gene_columns.is_summary_row(block_ids)
                summary_id_blocks.append(block_ids[is_summary])
                is_gene = ~(is_summary | _is_blank_row(block_ids, cells))
                if not is_gene.all():
                    block = block[is_gene]
                    block_ids = block_ids[is_gene]
                    cells = cells[is_gene]
                id_blocks.append(block_ids)
                if sum(map(len, id_blocks)) > gene_columns.MAX_GENES:
                    raise head.make_error(
                        f"it has over {gene_columns.MAX_GENES:,} genes. Filter or split it."
                    )
                if symbol_index is not None:
                    symbol_blocks.append(convert_to_text(block.iloc[:, symbol_index]))
                # Copy, so that the study shares no memory with the user's data frame.
                cell_table = replace(head, rows=cells)
                yield parse_values(cell_table, block_ids, quantity, decimal_mark).copy()

        values = concatenate_blocks(parse_blocks())
        gene_ids = pd.concat(id_blocks)
        gene_columns.warn_about_summary_rows(pd.concat(summary_id_blocks))
        gene_columns.validate_nonempty_ids(head, gene_ids)
        if decimal_mark == ".":
            sample_names = head.rows.columns[sample_indices]
            validate_no_thousands_separator(head, gene_ids, sample_names, values, quantity)
        find_lengths = partial(find_nf_core_lengths, self.path) if self.path else None
        counts = Counts(head.name, gene_ids.to_numpy(object), values, find_lengths=find_lengths)
        if symbol_index is None:
            return counts
        symbols = pd.concat(symbol_blocks).replace("NA", "").to_numpy(object)
        return replace(counts, gene_labels=build_symbol_labels(counts.gene_ids, symbols))

    def _select_label_columns(self) -> tuple[int, int | None]:
        """Return the indices of the id and symbol columns, and warn about unused columns."""
        header = self.stream.head.rows.columns
        unmatched_indices = self.sample_matches.find_unmatched_indices(list(header))
        label_indices = gene_columns.find_label_columns(self.stream.head, unmatched_indices)
        unused_headers = [
            header[index]
            for index in unmatched_indices
            if index not in label_indices and not _UNNAMED_HEADER.fullmatch(str(header[index]))
        ]
        if unused_headers:
            logger.warning(
                "Columns not in the sample sheet are left out: %s.",
                format_name_list(unused_headers),
            )
        return label_indices


def _is_blank_row(gene_ids: pd.Series, cells: pd.DataFrame) -> pd.Series:
    """Return a mask of the rows that have no values, and whose id is empty or a comment."""
    is_blank = cells.iloc[:, 0].isna()
    if is_blank.any():
        lacks_id = (gene_ids == "") | gene_ids.str.startswith("#")
        is_blank &= lacks_id & cells.isna().all(axis="columns")
    return is_blank
