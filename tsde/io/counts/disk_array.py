"""Build and read gene-by-sample arrays in blocks of genes. Large arrays are spilled to disk."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from tsde.errors import InputError

GENE_SAMPLE_DIMS = ("gene", "sample")
MAX_VALUES_IN_MEMORY = 2**23
MAX_SAMPLE_MAJOR_VALUES = 2**28
"""The limit for input that is ordered by sample, and so cannot be read in blocks of genes."""

_VALUES_PER_BLOCK = 2**19


def iterate_gene_slices(shape: tuple[int, ...]) -> Iterator[slice]:
    """Yield the slices that split an array of `shape`, (gene, sample), into blocks of genes."""
    genes_per_block = max(_VALUES_PER_BLOCK // shape[1], 1)
    return (slice(start, start + genes_per_block) for start in range(0, shape[0], genes_per_block))


def iterate_gene_blocks(array: xr.Variable) -> Iterator[np.ndarray]:
    """Yield consecutive blocks of rows of `array`, (gene, sample)."""
    return (array[gene_slice].to_numpy() for gene_slice in iterate_gene_slices(array.shape))


def concatenate_blocks(blocks: Iterable[np.ndarray]) -> xr.Variable:
    """Concatenate `blocks`, (gene, sample), along genes in their common dtype.

    The result is lazy and backed by a temporary file if it exceeds MAX_VALUES_IN_MEMORY.
    """
    buffered_blocks: list[np.ndarray] = []
    remaining_blocks = iter(blocks)
    value_count = 0
    for block in remaining_blocks:
        buffered_blocks.append(block)
        value_count += block.size
        # A table of one block was in memory already, so spilling it would save nothing.
        if value_count > MAX_VALUES_IN_MEMORY and len(buffered_blocks) > 1:
            # Popping frees each block once it is written.
            popped_blocks = (buffered_blocks.pop(0) for _ in range(len(buffered_blocks)))
            disk_array = _DiskBackedArray(chain(popped_blocks, remaining_blocks))
            lazy_array: Any = indexing.LazilyIndexedArray(disk_array)
            return xr.Variable(GENE_SAMPLE_DIMS, indexing.CopyOnWriteArray(lazy_array))
    values = np.vstack(buffered_blocks) if len(buffered_blocks) > 1 else buffered_blocks[0]
    return xr.Variable(GENE_SAMPLE_DIMS, np.ascontiguousarray(values))


class _DiskBackedArray(BackendArray):
    """An array in an anonymous temporary file, which is freed even if the process is killed."""

    def __init__(self, blocks: Iterator[np.ndarray]) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        first_block = next(blocks)
        self.shape = (0, first_block.shape[1])
        self.dtype = first_block.dtype
        # Store floats, since a later block may have non-integers. They represent counts exactly.
        self._file_dtype = np.result_type(first_block.dtype, np.float32)
        for block in chain([first_block], blocks):
            self._append_block(block)

    def _append_block(self, block: np.ndarray) -> None:
        try:
            np.ascontiguousarray(block, self._file_dtype).tofile(self._file)
        except OSError as error:
            raise InputError(
                f"cannot write the temporary file of a large table in {tempfile.gettempdir()} "
                f"({error}). Set TMPDIR to a directory with 8 free bytes for each value."
            ) from None
        self.shape = self.shape[0] + len(block), self.shape[1]
        self.dtype = np.result_type(self.dtype, block.dtype)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER_1VECTOR
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read_values)

    def _read_values(self, key: tuple) -> np.ndarray:
        # Map the file for each read: pages of a persistent map would count as resident memory.
        memory_map = np.memmap(self._file, self._file_dtype, "r", shape=self.shape)
        return np.array(memory_map[key], self.dtype, order="C")

    def __deepcopy__(self, _memo: dict) -> _DiskBackedArray:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return indexing.NumpyIndexingAdapter, (self._read_values(()),)
