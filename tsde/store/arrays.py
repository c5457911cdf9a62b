"""Create and read zarr arrays in the layout that xarray expects."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import zarr
from numpy.typing import ArrayLike
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.core.sync import sync

from tsde.errors import translate_read_errors
from tsde.store.schema import VariableSpec

_LABELS_PER_CHUNK = 2**16


def create_array(
    group: zarr.Group,
    path: str,
    spec: VariableSpec,
    dim_sizes: Mapping[str, int],
    chunk_sizes: Mapping[str, int],
) -> zarr.Array:
    """Create an array that is chunked only along the dimensions in `chunk_sizes`."""
    shape = [dim_sizes[dim] for dim in spec.dims]
    chunks = tuple(
        min(chunk_sizes.get(dim, size), size) for dim, size in zip(spec.dims, shape, strict=True)
    )
    array = group.create_array(
        path,
        shape=shape,
        chunks=chunks,
        dtype=spec.dtype,
        fill_value=spec.fill,
        compressors=[BloscCodec(cname="lz4", clevel=5, shuffle="bitshuffle"), Crc32cCodec()],
        dimension_names=spec.dims,
        attributes={"description": spec.description, **spec.attributes},
    )
    return _enable_empty_chunks(array)


def write_labels(
    group: zarr.Group, path: str, dim: str, labels: ArrayLike, description: str
) -> None:
    """Create a coordinate array along `dim`, and write `labels` to it."""
    values = np.asarray(labels)
    dtype = "str" if is_text_dtype(values.dtype) else values.dtype.name
    spec = VariableSpec(path, (dim,), dtype, description, fill=None)
    create_array(group, path, spec, {dim: len(values)}, {dim: _LABELS_PER_CHUNK})[:] = values


def delete_array(group: zarr.Group, path: str) -> None:
    """Delete whatever is at `path`. `del` would first parse its metadata, which may be corrupt."""
    sync((group.store_path / path).delete_dir())


def open_array(group: zarr.Group, path: str) -> zarr.Array:
    """Raise DamagedError if the array is missing, or its metadata are corrupt."""
    with translate_read_errors():
        array = group[path]
    return _enable_empty_chunks(array)


def read_array(group: zarr.Group, path: str, selection: Any = ...) -> np.ndarray:
    return read_values(open_array(group, path), selection)


def read_values(array: zarr.Array, selection: Any = ...) -> np.ndarray:
    """Return `array[selection]`, text as objects. Raise DamagedError for an unreadable chunk."""
    with translate_read_errors():
        values = np.asarray(array[selection])
    return values.astype(object) if values.dtype.kind == "T" else values


def read_columns(array: zarr.Array, gene_slice: slice, sample_indices: np.ndarray) -> np.ndarray:
    """Return a (gene, sample) block of a matrix. Only the range that the samples span is read."""
    first_sample = sample_indices.min()
    values = read_values(array, (gene_slice, slice(first_sample, sample_indices.max() + 1)))
    is_contiguous = (np.diff(sample_indices) == 1).all()
    return values if is_contiguous else values.take(sample_indices - first_sample, axis=1)


def is_text_dtype(dtype: np.dtype) -> bool:
    return dtype.kind in "OUT"


def _enable_empty_chunks(array: Any) -> zarr.Array:
    """Store even a chunk of fill values, so that a missing chunk is known to be lost."""
    return array.with_config({"write_empty_chunks": True})


class ArrayMapping(Mapping[str, np.ndarray]):
    """The arrays `names` of a group. Each is read when it is accessed."""

    def __init__(self, group: zarr.Group, names: Collection[str]) -> None:
        self._group = group
        self._names = names

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(name)
        return read_array(self._group, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
