"""Write a study's arrays, and compare the stored ones with the study."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import zarr
from zarr.core.sync import sync

from tsde.errors import DamagedError, translate_read_errors
from tsde.store.arrays import create_array, open_array, read_array, write_labels
from tsde.store.schema import GENE_NAME_VARIABLES, STUDY_VARIABLES

MATRIX_VARIABLES = ("counts", "offset")
COUNTS_PER_CHUNK = 2**18

_CHUNKS_PER_BLOCK = 4


def get_array_names(study: xr.Dataset) -> list[str]:
    return [*map(str, study.coords), *get_matrix_names(study)]


def get_matrix_names(study: xr.Dataset) -> list[str]:
    return [name for name in MATRIX_VARIABLES if name in study.data_vars]


def get_tissue_indices(study: xr.Dataset) -> np.ndarray:
    if "tissue" not in study.coords:
        return np.zeros(study.sizes["sample"], int)
    return pd.factorize(study["tissue"].to_numpy())[0]


def iterate_chunk_aligned_slices(gene_count: int, chunk_size: int) -> Iterator[slice]:
    """Yield ranges of whole chunks, each small enough to hold in memory."""
    step = _CHUNKS_PER_BLOCK * chunk_size
    return (slice(start, start + step) for start in range(0, gene_count, step))


def get_coordinates_attribute(study: xr.Dataset) -> dict[str, Any]:
    """Return the attribute that names a matrix's non-index coordinates."""
    return {"coordinates": " ".join(str(name) for name in study.coords if name not in study.sizes)}


def write_array(root: zarr.Group, study: xr.Dataset, path: str) -> None:
    """Write the study's variable that is named by the last component of `path`."""
    name = path.rpartition("/")[2]
    values = study[name].variable
    if name in study.coords:
        spec = STUDY_VARIABLES.get(name)
        description = spec.description if spec else "From the sample sheet."
        write_labels(root, path, str(values.dims[0]), values, description)
        return
    dim_sizes = {str(dim): size for dim, size in study.sizes.items()}
    samples_per_chunk = int(np.bincount(get_tissue_indices(study)).max())
    genes_per_chunk = 2 ** int(np.log2(COUNTS_PER_CHUNK / samples_per_chunk))
    attributes = get_coordinates_attribute(study)
    spec = replace(STUDY_VARIABLES[name], dtype=values.dtype.name, attributes=attributes)
    chunk_sizes = {"gene": genes_per_chunk, "sample": samples_per_chunk}
    array = create_array(root, path, spec, dim_sizes, chunk_sizes)
    for gene_slice in iterate_chunk_aligned_slices(array.shape[0], array.chunks[0]):
        array[gene_slice] = values[gene_slice].to_numpy()


def find_outdated_arrays(root: zarr.Group, study: xr.Dataset) -> list[str]:
    """Return the paths of the arrays that are missing, corrupt or different from the study's.

    These include each analysis's copies of the gene names.
    """
    copied_names = [name for name in ("gene", *GENE_NAME_VARIABLES) if name in study.coords]
    group_paths = _find_analysis_groups(root, study)
    copy_paths = [f"{group_path}/{name}" for group_path in group_paths for name in copied_names]
    paths = get_array_names(study) + copy_paths
    return [path for path in paths if not is_array_up_to_date(root, study, path)]


def is_array_up_to_date(root: zarr.Group, study: xr.Dataset, path: str) -> bool:
    """Return whether the whole array at `path` can be read, and equals the study's."""
    expected = study[path.rpartition("/")[2]].variable
    try:
        array = open_array(root, path)
        return array.shape == expected.shape and all(
            np.array_equal(
                read_array(root, path, gene_slice),
                expected[gene_slice].to_numpy(),
                equal_nan=expected.dtype.kind == "f",
            )
            for gene_slice in iterate_chunk_aligned_slices(array.shape[0], array.chunks[0])
        )
    except DamagedError:
        return False


def _find_analysis_groups(root: zarr.Group, study: xr.Dataset) -> list[str]:
    """Return the paths of the prepared groups that hold per-gene results."""

    async def list_children() -> set[str]:
        return {name async for name in root.store.list_dir("")}

    # `root.groups()` would parse the metadata of the study's arrays, which may be corrupt.
    names = sync(list_children()) - {"zarr.json", *STUDY_VARIABLES, *get_array_names(study)}
    with translate_read_errors():
        groups = [node for node in map(root.get, sorted(names)) if isinstance(node, zarr.Group)]
        screens = [group for group in groups if "tissues" in group.attrs]
        groups += [tissue_group for screen in screens for tissue_group in screen.group_values()]
    prepared_groups = [group for group in groups if "settings" in group.attrs]
    return [group.path for group in prepared_groups if "tissues" not in group.attrs]
