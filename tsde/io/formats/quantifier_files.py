"""Combine the per-sample files of HTSeq, STAR, RSEM, Salmon or kallisto into one count matrix."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from tsde.errors import InputError, format_name_list
from tsde.io.counts.count_table import Counts, build_symbol_labels
from tsde.io.counts.disk_array import GENE_SAMPLE_DIMS, MAX_SAMPLE_MAJOR_VALUES
from tsde.io.counts.transcripts import import_pytximport, sum_to_genes
from tsde.io.counts.values import Quantity, downcast_integers
from tsde.io.formats.quantifier_formats import (
    HTSEQ,
    KALLISTO,
    RSEM,
    SALMON,
    STAR,
    Quantifier,
    SampleFile,
    read_sample_file,
)
from tsde.io.formats.sources import Source
from tsde.io.normalization.offsets import compute_length_offsets
from tsde.io.samples.name_matching import SampleMatches, match_names
from tsde.io.samples.sample_selection import select_matched_samples
from tsde.io.source_table import SourceTable

STRANDS = ("unstranded", "forward", "reverse")
"""In the order of STAR's columns."""
_TX2GENE_FILE_NAME = re.compile(r"tx2gene(?!.*\.(r|py|sh|rds|rda|rdata|log|yml)$)", re.IGNORECASE)

# Thresholds on the fraction of a library's reads that are on the forward strand
_UNSTRANDED_TOLERANCE = 0.1
_MIN_FRACTION_IF_FORWARD = 0.8
_MAX_FRACTION_IF_REVERSE = 0.2

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class QuantifierFiles:
    """The per-sample files of one quantifier, none of which has been read."""

    source_name: str
    quantifier: Quantifier
    paths: list[Path]
    sample_matches: SampleMatches
    tx2gene_sources: list[Source]
    strand: str | None

    @classmethod
    def from_paths(
        cls,
        input_paths: Sequence[Path],
        sheet: SourceTable,
        tx2gene: Source | None,
        strand: str | None,
    ) -> QuantifierFiles:
        """Match the files at or under `input_paths` to the samples of `sheet`."""
        source_name = str(input_paths[0])
        if len(input_paths) > 1:
            source_name += " and the files after it"
        file_paths: list[Path] = []
        for path in input_paths:
            file_paths += _list_files(path) if path.is_dir() else [path]
        quantifier, count_paths = _detect_quantifier(file_paths, source_name)
        if strand and (quantifier != STAR or strand not in STRANDS):
            raise InputError(
                f"--strand is for STAR's files, and is one of {format_name_list(STRANDS)}; got "
                f"{strand!r} for {quantifier.name}'s files."
            )
        tx2gene_sources = [] if tx2gene is None else [tx2gene]
        if quantifier.is_transcript_level:
            tx2gene_sources = tx2gene_sources or _find_tx2gene_files(file_paths, source_name)
            import_pytximport(source_name)  # report a missing library before reading the files
        elif tx2gene is not None:
            raise InputError(
                f"--tx2gene is for Salmon and kallisto, and {source_name} has files of neither."
            )
        labels = [os.path.abspath(path) for path in count_paths]  # noqa: PTH100
        matches = match_names(list(sheet.rows["sample"]), labels)
        return cls(source_name, quantifier, count_paths, matches, tx2gene_sources, strand)

    def select_samples(self, sheet: SourceTable) -> SourceTable:
        """Return the rows of `sheet` that have a file."""
        labels = [str(path) for path in self.paths]
        unlisted_labels = [
            labels[index] for index in self.sample_matches.find_unmatched_indices(labels)
        ]
        if self.quantifier == HTSEQ and self.sample_matches.indices_by_key:
            # HTSeq has no fixed file name, so `paths` may include unrelated files.
            first_index = next(iter(self.sample_matches.indices_by_key.values()))[0]
            suffix = self.paths[first_index].suffix
            unlisted_labels = [
                label for label in unlisted_labels if label.endswith(suffix) and label != sheet.name
            ]
        matched_sheet = select_matched_samples(
            sheet, self.sample_matches, labels, unlisted_labels, self.source_name, "file"
        )
        if unlisted_labels:
            logger.warning(
                "Files not in the sample sheet are left out: %s.", format_name_list(unlisted_labels)
            )
        return matched_sheet

    def read_counts(self, sheet: SourceTable, _quantity: Quantity) -> Counts:
        """Read the samples of `sheet`. Quantifiers omit no count, so a missing one is an error."""
        paths = [self.paths[index] for index in self.sample_matches.get_indices(sheet)]
        first_file, matrices = self._stack_files(paths, list(sheet.rows["sample"]))
        if self.tx2gene_sources:
            counts, lengths, abundances = matrices
            return sum_to_genes(
                self.source_name, first_file.ids, counts, lengths, abundances, self.tx2gene_sources
            ).finalize_ids()
        count_index = self._detect_strand(paths, *matrices[1:]) if self.quantifier == STAR else 0
        offset = None
        if self.quantifier == RSEM:
            offset = xr.Variable(GENE_SAMPLE_DIMS, compute_length_offsets(matrices[1]))
        gene_ids = first_file.ids.to_numpy(object)
        symbols = first_file.symbols
        gene_labels = {} if symbols is None else build_symbol_labels(gene_ids, symbols)
        values = xr.Variable(GENE_SAMPLE_DIMS, downcast_integers(matrices[count_index]))
        return Counts(self.source_name, gene_ids, values, gene_labels, offset).finalize_ids()

    def _stack_files(
        self, paths: list[Path], sample_names: list[str]
    ) -> tuple[SampleFile, list[np.ndarray]]:
        """Return the first file, and a (feature, sample) matrix for each numeric column."""
        files = map(read_sample_file, paths, repeat(self.quantifier), sample_names)
        first_file = next(files)
        value_count = first_file.values.size * len(paths)
        if value_count > MAX_SAMPLE_MAJOR_VALUES:
            raise InputError(
                f"{self.source_name}: its files have {value_count:,} values, and the limit is "
                f"{MAX_SAMPLE_MAJOR_VALUES:,}. Merge them into one table, which may be larger."
            )
        matrices = [np.empty((len(first_file.ids), len(paths))) for _ in first_file.values.T]
        for sample_index, file in enumerate(chain([first_file], files)):
            values = file.values
            if not file.ids.equals(first_file.ids):
                file_names = f"{paths[sample_index]} and {paths[0]}"
                _validate_same_ids(file_names, first_file.ids, file.ids)
                values = values[file.ids.get_indexer(first_file.ids)]
            for matrix, column in zip(matrices, values.T, strict=True):
                matrix[:, sample_index] = column
        return first_file, matrices

    def _detect_strand(
        self, paths: list[Path], forward_counts: np.ndarray, reverse_counts: np.ndarray
    ) -> int:
        """Return an index into STRANDS. A stranded library has nearly all reads on one strand."""
        if self.strand:
            return STRANDS.index(self.strand)
        read_counts = np.maximum((forward_counts + reverse_counts).sum(axis=0), 1)
        forward_fraction = forward_counts.sum(axis=0) / read_counts
        library_masks = (
            abs(forward_fraction - 0.5) < _UNSTRANDED_TOLERANCE,
            forward_fraction > _MIN_FRACTION_IF_FORWARD,
            forward_fraction < _MAX_FRACTION_IF_REVERSE,
        )
        for strand_index, library_mask in enumerate(library_masks):
            if library_mask.all():
                logger.info(
                    "The counts indicate --strand %s, which is used.", STRANDS[strand_index]
                )
                return strand_index
        raise InputError(
            f"{self.source_name}: the libraries' strand is unclear. Of the reads, "
            f"{forward_fraction.min():.0%} are forward in {paths[forward_fraction.argmin()]}, and "
            f"{forward_fraction.max():.0%} in {paths[forward_fraction.argmax()]}. Choose "
            f"{format_name_list(STRANDS)} with --strand."
        )


def _detect_quantifier(paths: list[Path], source_name: str) -> tuple[Quantifier, list[Path]]:
    """Return the quantifier whose file names are among `paths`, and its files."""
    paths_by_quantifier = {}
    for quantifier in SALMON, KALLISTO, RSEM, STAR:
        suffix = quantifier.file_suffix
        if count_paths := [
            path for path in paths if path.name.removesuffix(".gz").endswith(suffix)
        ]:
            paths_by_quantifier[quantifier] = count_paths
    if not paths_by_quantifier:
        return HTSEQ, paths
    first_quantifier, first_paths = next(iter(paths_by_quantifier.items()))
    if len(paths_by_quantifier) > 1:
        names = " and ".join(quantifier.name for quantifier in paths_by_quantifier)
        raise InputError(
            f"{source_name}: it has files of {names}. Give one tool's files, as in "
            f"{first_paths[0].parent}/*{first_quantifier.file_suffix}."
        )
    return first_quantifier, first_paths


def _validate_same_ids(file_names: str, first_ids: pd.Index, second_ids: pd.Index) -> None:
    """Raise InputError unless two files have the same unique ids, in any order."""
    unshared_ids = first_ids.symmetric_difference(second_ids)
    if len(unshared_ids):
        raise InputError(
            f"{file_names}: only one of them has {format_name_list(unshared_ids, 3)}. Check that "
            "both are complete, and were counted with the same annotation."
        )
    for ids in first_ids, second_ids:
        if not ids.is_unique:
            raise InputError(
                f"{file_names}: their rows differ in order or number, so those with the repeated "
                f"id {ids[ids.duplicated()][0]!r} cannot be matched. Give all files the same rows "
                "in the same order, or unique ids."
            )


def _list_files(directory: Path) -> list[Path]:
    """Return the files in `directory` and its subdirectories, except featureCounts' summaries."""
    paths = [*directory.glob("[!.]*"), *directory.glob("[!.]*/[!.]*")]
    return sorted(path for path in paths if path.is_file() and path.suffix != ".summary")


def _find_tx2gene_files(paths: Sequence[Path], source_name: str) -> list[Source]:
    """Return the tx2gene files among `paths`. Raise InputError if there is none.

    nf-core writes two: one from the annotation, and one that adds the transcripts it lacks.
    """
    tx2gene_paths: list[Source] = [path for path in paths if _TX2GENE_FILE_NAME.search(path.name)]
    if not tx2gene_paths:
        raise InputError(
            f"{source_name}: it has counts of transcripts. Give a GTF, or a table with each "
            "transcript's gene, as --tx2gene FILE."
        )
    return tx2gene_paths
