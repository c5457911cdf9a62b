"""One analysis's group in a store, which is the whole state of its job.

There are two completion markers, each written last: the group's attributes for the preparation,
and a chunk of `status` for that chunk of genes. A resumed job repeats what has no marker.
"""

import hashlib
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import xarray as xr
import zarr

from tsde.errors import DamagedError, StoreError, make_unfinished_error, translate_read_errors
from tsde.stats.status import GeneStatus
from tsde.store.arrays import (
    create_array,
    delete_array,
    open_array,
    read_array,
    read_values,
    write_labels,
)
from tsde.store.directory import Directory
from tsde.store.records import AnalysisRecord
from tsde.store.schema import GENE_NAME_VARIABLES, STUDY_VARIABLES, VariableSpec
from tsde.store.study import StudyStore

_MAX_CONCURRENT_REQUESTS = 8
_MAX_GROUP_NAME_LENGTH = 60


def get_tissue_group_name(tissue: str) -> str:
    """Return a name that is safe in any path and URL, and that no other tissue has."""
    safe_name = re.sub(r"\W+", "_", tissue, flags=re.ASCII)[:_MAX_GROUP_NAME_LENGTH]
    digest = hashlib.sha256(tissue.encode()).hexdigest()[:8]
    return f"tissue_{safe_name}" if safe_name == tissue else f"tissue_{safe_name}_{digest}"


def get_tissue_datasets(tree: xr.DataTree) -> dict[str, xr.Dataset]:
    """Return an analysis's variables by tissue. Outside a screen, the only key is ""."""
    if "tissues" not in tree.attrs:
        return {"": tree.to_dataset()}
    with translate_read_errors():
        nodes = {name: tree.children[get_tissue_group_name(name)] for name in tree.attrs["tissues"]}
    return {name: node.to_dataset() for name, node in nodes.items()}


@dataclass(frozen=True)
class GroupLayout:
    """The arrays of an analysis's group. Only `gene` is chunked, so a task owns whole chunks."""

    schema: Sequence[VariableSpec]
    coordinates: Mapping[str, Any]
    """The labels of each dimension but `gene`."""
    chunk_size: int
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The values of the variables without a gene dimension, by name."""

    def list_paths(self) -> list[str]:
        """Return the paths of the variables, and of their labels in each group and subgroup."""
        label_paths = {
            spec.path.removesuffix(spec.name) + dim for spec in self.schema for dim in spec.dims
        }
        return [*sorted(label_paths), *(spec.path for spec in self.schema)]


@dataclass(frozen=True)
class AnalysisStore:
    """The address of an analysis's group. It holds no data."""

    store: StudyStore
    name: str
    tissue: str | None = None
    """In a screen, each tissue has a subgroup with the layout of a whole analysis."""

    @property
    def path(self) -> str:
        return f"{self.name}/{get_tissue_group_name(self.tissue)}" if self.tissue else self.name

    def open_group(self, *, write: bool = False) -> zarr.Group:
        root = self.store.open_root(write=write)
        with translate_read_errors():
            group = root[self.path]
        assert isinstance(group, zarr.Group)
        return group

    def read_record(self) -> AnalysisRecord | None:
        """Return None until the analysis is prepared."""
        group = self._find_prepared_group(self.store.open_root())
        return None if group is None else AnalysisRecord.from_attributes(group.attrs)

    def read_record_if_imported(self) -> AnalysisRecord | None:
        """Like `read_record`, but also return None if the store has no study yet."""
        return self.read_record() if self.store.is_imported() else None

    def declare_screen(self, record: AnalysisRecord) -> None:
        """Record a screen's tissues before any is prepared, so that a missing one is detected."""
        if self.read_record() is None:
            group = self.store.open_root(write=True).require_group(self.path)
            group.update_attributes(record.to_attributes())

    def create_group(self, layout: GroupLayout, attributes: Mapping[str, Any]) -> None:
        """Replace any unfinished group, create its arrays, and write its completion marker."""
        group = self.store.open_root(write=True).create_group(self.path, overwrite=True)
        self._create_arrays(group, layout, layout.list_paths(), overwrite=False)
        for name, labels in self.store.read_gene_labels(GENE_NAME_VARIABLES).items():
            write_labels(group, name, "gene", labels, STUDY_VARIABLES[name].description)
        group.update_attributes(dict(attributes))

    def find_damaged_arrays(self, layout: GroupLayout) -> list[str]:
        """Return the paths of the arrays that cannot be opened or, if they are small, be read."""
        group = self.open_group()
        specs = {spec.path: spec for spec in layout.schema}

        def is_damaged(path: str) -> bool:
            try:
                array = open_array(group, path)
                if path in specs and specs[path].is_per_gene:
                    return array.chunks[-1] != min(layout.chunk_size, array.shape[-1])
                if path.rpartition("/")[2] != "gene":
                    read_values(array)
            except DamagedError:
                return True
            return False

        paths = layout.list_paths()
        return list(compress(paths, _map_concurrently(is_damaged, paths)))

    def restore_arrays(self, layout: GroupLayout, paths: Sequence[str]) -> None:
        """Create the arrays `paths` again, and keep all others. Per-gene ones are left empty."""
        self._create_arrays(self.open_group(write=True), layout, paths, overwrite=True)

    def find_completed_chunks(self) -> tuple[int, set[int]] | None:
        """Return the chunk size, and the first gene index of each chunk that has its marker."""
        group = self._find_prepared_group(self.store.open_root())
        if group is None:
            return None
        markers = Directory(f"{self.store}/{self.path}/status/c").list_names()
        for name in "status", "mean_count":  # every method has both, and one may be damaged
            with suppress(DamagedError):
                chunk_size = open_array(group, name).chunks[0]
                return chunk_size, {int(key) * chunk_size for key in markers if key.isdecimal()}
        return None

    def read_statuses(self) -> np.ndarray:
        """Return the GeneStatus codes, (tissue, gene)."""
        root = self.store.open_root()
        pending = np.full(open_array(root, "gene").shape, GeneStatus.PENDING, np.uint8)
        tissue_stores = self._list_tissue_stores(self.read_record())
        groups = [tissue_store._find_prepared_group(root) for tissue_store in tissue_stores]
        return np.stack(
            [pending if group is None else read_array(group, "status") for group in groups]
        )

    def write_chunk(
        self,
        schema: Sequence[VariableSpec],
        gene_slice: slice,
        get_values: Callable[[VariableSpec], Any],
    ) -> None:
        """Write each per-gene variable, and then `status`. Genes are the last axis of values."""
        group = self.open_group(write=True)

        def write_variable(spec: VariableSpec) -> None:
            open_array(group, spec.path)[..., gene_slice] = get_values(spec)

        _map_concurrently(write_variable, _select_gene_results(schema))
        write_variable(next(spec for spec in schema if spec.name == "status"))

    def write_thresholds(self, thresholds: Mapping[str, float]) -> None:
        """Store the analysis's default thresholds. They affect no stored result."""
        finite_values = {  # JSON has no infinity
            name: min(value, sys.float_info.max) for name, value in thresholds.items()
        }
        self.open_group(write=True).update_attributes({"thresholds": finite_values})
        self.store.consolidate_metadata()  # xarray reads attributes from the consolidated copy

    def open_tree(self, *, draws: bool = True) -> xr.DataTree:
        """Open the analysis lazily. Without `draws`, omit the subgroups of draws, and indexes."""
        record = self.read_record()
        if record is None:
            raise StoreError(
                f"{self.store} holds no {self.name} analysis, or one that stopped before its "
                f"first gene. Run `tsde {self.name}` on it."
            )
        root = self.store.open_root()
        tissue_stores = self._list_tissue_stores(record)
        unprepared_count = sum(store._find_prepared_group(root) is None for store in tissue_stores)
        if unprepared_count:
            progress = f"{unprepared_count} of {len(tissue_stores)} tissues are not started"
            raise make_unfinished_error(self.name, progress)
        zarr_store: Any = root.store
        options: Any = {"engine": "zarr", "consolidated": False, "zarr_format": 3}
        with translate_read_errors():
            if draws:
                tree = xr.open_datatree(zarr_store, group=self.path, **options)
            else:
                options |= {"create_default_indexes": False, "cache": False}
                paths = {self.path, *(store.path for store in tissue_stores)}
                tree = xr.DataTree.from_dict(
                    {
                        path.removeprefix(self.path): xr.open_dataset(
                            zarr_store, group=path, **options
                        )
                        for path in paths
                    }
                )
        tree.encoding["source"] = self.store.address  # locates the study of this tree
        return tree

    def _create_arrays(
        self, group: zarr.Group, layout: GroupLayout, paths: Iterable[str], *, overwrite: bool
    ) -> None:
        specs = {spec.path: spec for spec in layout.schema}
        coordinates = {"gene": read_array(self.store.open_root(), "gene"), **layout.coordinates}
        dim_sizes = {dim: len(labels) for dim, labels in coordinates.items()}
        for path in paths:
            if overwrite:
                delete_array(group, path)
            name = path.rpartition("/")[2]
            if path not in specs:
                write_labels(group, path, name, coordinates[name], "Labels.")
                continue
            array = create_array(group, path, specs[path], dim_sizes, {"gene": layout.chunk_size})
            if not specs[path].is_per_gene:
                array[:] = layout.arrays[name]

    def _find_prepared_group(self, root: zarr.Group) -> zarr.Group | None:
        with translate_read_errors():
            group: Any = root.get(self.path)
        return group if group is not None and "settings" in group.attrs else None

    def _list_tissue_stores(self, record: AnalysisRecord | None) -> list[AnalysisStore]:
        if record is None or record.tissues is None:
            return [self]
        return [replace(self, tissue=name) for name in record.tissues]


def is_chunk_complete(group: zarr.Group, schema: Sequence[VariableSpec], gene_slice: slice) -> bool:
    """Return whether a chunk of an analysis's `group` has its marker, and all of it can be read."""

    def check_chunk(spec: VariableSpec) -> None:
        read_array(group, spec.path, (..., gene_slice))

    try:
        if (read_array(group, "status", gene_slice) == GeneStatus.PENDING).any():
            return False
        _map_concurrently(check_chunk, _select_gene_results(schema))
    except DamagedError:
        return False
    return True


def _select_gene_results(schema: Iterable[VariableSpec]) -> list[VariableSpec]:
    return [spec for spec in schema if spec.is_per_gene and spec.name != "status"]


def _map_concurrently[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Like `map`, but overlap the storage latency of the calls."""
    with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as executor:
        return list(executor.map(function, items))
