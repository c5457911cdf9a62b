"""Read selected genes of the large arrays, one chunk at a time and only the chunks needed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr

from tsde.errors import make_damaged_error
from tsde.store.arrays import open_array, read_columns, read_values
from tsde.store.schema import MISSING_DRAW
from tsde.store.study import validate_stored_counts

_MAX_DRAWS_PER_BLOCK = 2**18
"""A block of this size stays in the CPU cache."""


@dataclass(frozen=True)
class StoredArrays:
    """One tissue's counts, offsets and draws. Every `gene_indices` must be sorted and unique."""

    root: zarr.Group
    analysis_path: str
    sample_indices: np.ndarray
    """The study's sample index of each library."""
    has_offsets: bool

    def iterate_counts(self, gene_indices: np.ndarray) -> Iterator[np.ndarray]:
        """Yield blocks of (gene, library)."""
        return map(validate_stored_counts, self._iterate_matrix("counts", gene_indices))

    def iterate_offsets(self, gene_indices: np.ndarray) -> Iterator[np.ndarray]:
        """Yield blocks of (gene, library) in natural logs; none if the study has no offsets."""
        if self.has_offsets:
            yield from self._iterate_matrix("offset", gene_indices)

    def iterate_draws(self, gene_indices: np.ndarray, thinning: int) -> Iterator[np.ndarray]:
        """Yield every `thinning`-th draw of the log2 means, as (gene, condition, knot, draw)."""
        array = open_array(self.root, f"{self.analysis_path}/posterior/log2_mean")
        scale_factor: Any = array.attrs["scale_factor"]
        for gene_slice, row_indices in _split_by_chunk(gene_indices, array.chunks[-1]):
            draws = _take_genes(read_values(array, (..., gene_slice)), row_indices, axis=-1)
            if (draws[0, 0] == MISSING_DRAW).any():
                raise make_damaged_error("draws of finished genes are missing")
            pooled_draws = draws.reshape(-1, *draws.shape[2:])[::thinning]
            block_size = 1 + _MAX_DRAWS_PER_BLOCK // pooled_draws[..., 0].size
            for start in range(0, pooled_draws.shape[-1], block_size):
                block = pooled_draws[..., start : start + block_size].transpose(3, 1, 2, 0)
                yield np.multiply(block, np.float32(scale_factor), order="C")

    def _iterate_matrix(self, name: str, gene_indices: np.ndarray) -> Iterator[np.ndarray]:
        array = open_array(self.root, name)
        for gene_slice, row_indices in _split_by_chunk(gene_indices, array.chunks[0]):
            block = read_columns(array, gene_slice, self.sample_indices)
            yield _take_genes(block, row_indices, axis=0)


def _split_by_chunk(
    gene_indices: np.ndarray, chunk_size: int
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the range that the genes of each chunk span, and their indices within that range."""
    if not len(gene_indices):
        return
    chunk_starts = np.flatnonzero(np.diff(gene_indices // chunk_size)) + 1
    for indices in np.split(gene_indices, chunk_starts):
        yield slice(indices[0], indices[-1] + 1), indices - indices[0]


def _take_genes(block: np.ndarray, indices: np.ndarray, axis: int) -> np.ndarray:
    """Like `take`, but without a copy if all genes are selected."""
    return block if block.shape[axis] == len(indices) else block.take(indices, axis=axis)
