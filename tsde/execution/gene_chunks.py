"""Read one tissue's genes from a store, in the form that a Method takes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import zarr

from tsde.store.arrays import open_array, read_array, read_columns
from tsde.store.study import has_study_variable, read_study_variables, validate_stored_counts
from tsde.store.study_arrays import iterate_chunk_aligned_slices


def hash_gene_ids(gene_ids: np.ndarray) -> np.ndarray:
    """Return a uint64 hash of each id."""
    return pd.util.hash_array(gene_ids, categorize=False)


def enumerate_gene_blocks(blocks: Iterable[np.ndarray]) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield each of consecutive (gene, ...) `blocks` with the range of its genes."""
    start = 0
    for block in blocks:
        yield slice(start, start + len(block)), block
        start += len(block)


@dataclass(frozen=True)
class TissueReader:
    """Opens each array of the study once, when a chunk first needs it."""

    root: zarr.Group
    sample_indices: np.ndarray

    def select_chunk(self, gene_slice: slice) -> StoredGeneChunk:
        return StoredGeneChunk(self, gene_slice)

    def iterate_chunks(self) -> Iterator[StoredGeneChunk]:
        gene_slices = iterate_chunk_aligned_slices(self.counts.shape[0], self.counts.chunks[0])
        return map(self.select_chunk, gene_slices)

    @cached_property
    def counts(self) -> zarr.Array:
        return open_array(self.root, "counts")

    @cached_property
    def offsets(self) -> zarr.Array | None:
        return open_array(self.root, "offset") if has_study_variable(self.root, "offset") else None

    @cached_property
    def spike_in_mask(self) -> np.ndarray | None:
        return read_study_variables(self.root, ["spike_in"]).get("spike_in")


@dataclass(frozen=True)
class StoredGeneChunk:
    """A GeneChunk that reads each array on first use."""

    reader: TissueReader
    gene_slice: slice

    @cached_property
    def counts(self) -> np.ndarray:
        reader = self.reader
        return validate_stored_counts(
            read_columns(reader.counts, self.gene_slice, reader.sample_indices)
        )

    @cached_property
    def offset_factors(self) -> np.ndarray | None:
        if self.reader.offsets is None:
            return None
        offsets = read_columns(self.reader.offsets, self.gene_slice, self.reader.sample_indices)
        return np.exp(offsets, dtype=float)

    @cached_property
    def gene_hashes(self) -> np.ndarray:
        return hash_gene_ids(read_array(self.reader.root, "gene", self.gene_slice))

    @property
    def spike_in_mask(self) -> np.ndarray | None:
        mask = self.reader.spike_in_mask
        return None if mask is None else mask[self.gene_slice]
