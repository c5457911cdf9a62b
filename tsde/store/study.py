"""The study at the root of a store. Its counts and samples are never changed or replaced."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.storage import MemoryStore

from tsde.errors import (
    DamagedError,
    InputError,
    StoreError,
    make_damaged_error,
    translate_read_errors,
)
from tsde.store.alignment import SAMPLE_COLUMNS, align_samples
from tsde.store.arrays import is_text_dtype, open_array, read_array, read_columns
from tsde.store.digest import compute_hash_without_symbols, compute_study_hash
from tsde.store.directory import Directory, Location, resolve_address
from tsde.store.fenced_store import FencedStore
from tsde.store.lease import JobLease
from tsde.store.root import StoreAddress, create_root, describe_address, find_root
from tsde.store.schema import GENE_NAME_VARIABLES, NORMALIZATION_VARIABLES, STUDY_VARIABLES
from tsde.store.study_arrays import (
    MATRIX_VARIABLES,
    find_outdated_arrays,
    get_array_names,
    get_tissue_indices,
    iterate_chunk_aligned_slices,
    write_array,
)
from tsde.store.update import (
    DATA_HASH_ATTRIBUTE,
    get_changed_attributes,
    has_stored_symbols,
    rewrite_arrays,
)

STORE_NAME = "study.zarr"

_GENE_LABEL_VARIABLES = (*GENE_NAME_VARIABLES, "spike_in")
_OFFSET_ROUNDING_TOLERANCE = 1e-6


@dataclass(frozen=True)
class StudyStore:
    """The address of a store. It holds no data, so it is cheap to send with a task."""

    address: StoreAddress
    lease: JobLease | None = None
    """The lease of the job that writes through this object."""

    @classmethod
    def from_directory(cls, directory: Location | None) -> StudyStore:
        """Return the store in an output directory or at a URL; for None, a new one in memory."""
        if directory is None:
            return cls(MemoryStore())
        if not isinstance(directory, str | os.PathLike):
            raise InputError(
                f"got a {type(directory).__name__}. `tsde.dynb` and `tsde.jtk` take the result of "
                "`tsde.read`, `tsde.results` takes their result, and all three take a directory."
            )
        directory_address = resolve_address(directory).removesuffix(f"/{STORE_NAME}")
        return cls(f"{directory_address}/{STORE_NAME}")

    def __str__(self) -> str:
        return describe_address(self.address)

    @property
    def directory(self) -> Directory:
        assert isinstance(self.address, str)
        return Directory.from_file_address(self.address)[0]

    def attach_new_lease(self) -> StudyStore:
        """Return a copy for a new job. A store in memory is private, and needs no lease."""
        if isinstance(self.address, MemoryStore):
            return self
        return StudyStore(self.address, JobLease(self.directory))

    def open_root(self, *, write: bool = False) -> zarr.Group:
        """Raise StoreError unless the import has finished."""
        root = find_root(self.address, self.lease, write=write)
        if root is None or not root.attrs.get("imported"):
            raise StoreError(
                f"{self} holds no study. Give the directory that `--out` of `tsde dynb`, `tsde "
                "jtk` or `tsde import` wrote, or run that command again if it was interrupted."
            )
        return root

    def is_imported(self) -> bool:
        root = find_root(self.address, self.lease, write=False)
        return root is not None and bool(root.attrs.get("imported"))

    def read_input_hash(self) -> str:
        return str(self.open_root().attrs["input_hash"])

    def has_study(self, input_hash: str) -> bool:
        """Return False if the store has no study. Raise StoreError if it has a different one."""
        if not self.is_imported():
            return False
        if self.read_input_hash() != input_hash:
            raise StoreError(
                f"{self} holds a study of other counts or samples, and was left as it is. "
                "Choose another output directory."
            )
        return True

    def align_study(self, study: xr.Dataset) -> xr.Dataset:
        """Return `study` in the stored study's sample order, if it has the same samples.

        A design indexes the stored counts, so it must be built from the returned study.
        """
        if not self.is_imported():
            return study
        root = self.open_root()
        try:
            stored_columns = {name: read_array(root, name) for name in SAMPLE_COLUMNS}
        except DamagedError as error:
            if self.resolve_input_hash(study) == root.attrs["input_hash"]:
                return study  # `save_study` restores the damaged columns
            raise DamagedError(
                f"{error} The rows of the sample sheet must be in their original order."
            ) from error
        aligned = align_samples(study, stored_columns)
        is_reordered = not np.array_equal(aligned["sample"], study["sample"])
        if is_reordered and "offset" in study and self.has_variable("offset"):
            # Each gene's offsets are centered by a sum, whose rounding depends on the sample order.
            stored_offset = read_array(root, "offset")
            if stored_offset.shape == study["offset"].shape and np.allclose(
                stored_offset, aligned["offset"], atol=_OFFSET_ROUNDING_TOLERANCE
            ):
                aligned = aligned.assign(offset=(aligned["offset"].dims, stored_offset))
        return aligned

    def resolve_input_hash(self, study: xr.Dataset) -> str:
        """Return the stored `input_hash` if `study` differs at most in symbols; else a new hash."""
        data_hash = compute_hash_without_symbols(study)
        if not self.is_imported():
            return data_hash
        root = self.open_root()
        input_hash = str(root.attrs["input_hash"])
        if data_hash in (input_hash, root.attrs.get(DATA_HASH_ATTRIBUTE)):
            return input_hash
        # The input_hash of an older store covers the symbols that it was imported with.
        with suppress(DamagedError):
            study = study.assign_coords(symbol=("gene", self._read_symbols(study)))
        return input_hash if compute_study_hash(study) == input_hash else data_hash

    def save_study(self, study: xr.Dataset, input_hash: str) -> None:
        """Write a study that is sorted by tissue. If it is stored, rewrite what differs from it."""
        if self.has_study(input_hash):
            self._update_study(study)
            return
        attributes = {
            "input_hash": input_hash,
            "normalised_with": [name for name in NORMALIZATION_VARIABLES if name in study],
            **_select_study_attributes(study.attrs),
        }
        root = create_root(self.address, self.lease, attributes)
        for name in get_array_names(study):
            write_array(root, study, name)
        root.attrs["imported"] = True

    def is_up_to_date(self, study: xr.Dataset, input_hash: str) -> bool:
        """Return whether `save_study` would write nothing. This reads the whole stored study."""
        if not self.has_study(input_hash):
            return False
        root = self.open_root()
        return not (get_changed_attributes(root.attrs, study) or find_outdated_arrays(root, study))

    def add_stored_symbols(self, study: xr.Dataset) -> xr.Dataset:
        """Return `study` with the stored symbols, if it is the stored study and has none."""
        if "symbol" in study.coords or not (
            self.is_imported() and has_stored_symbols(self.open_root())
        ):
            return study
        if self.resolve_input_hash(study) != self.read_input_hash():
            return study
        return study.assign_coords(symbol=("gene", self._read_symbols(study)))

    def has_variable(self, name: str) -> bool:
        """Return whether the study has an optional variable, such as `offset`."""
        return has_study_variable(self.open_root(), name)

    def list_normalization_variables(self) -> frozenset[str]:
        """Return those of NORMALIZATION_VARIABLES that the study has."""
        root = self.open_root()
        names = frozenset(n for n in NORMALIZATION_VARIABLES if has_study_variable(root, n))
        imported_names: Any = root.attrs.get("normalised_with", ())
        for name in imported_names:
            if name not in names:  # otherwise the study would silently be analyzed without it
                raise make_damaged_error(f"its `{name}` is missing")
        return names

    def read_sheet(self) -> dict[str, np.ndarray]:
        """Return the sample sheet's columns. All are text but `time` and any `size_factor`."""
        root = self.open_root()
        coordinate_names = str(open_array(root, "counts").attrs["coordinates"]).split()
        sheet = {}
        for name in ["sample", *coordinate_names]:
            if name in STUDY_VARIABLES and not has_study_variable(root, name):
                sheet[f"{name}_column"] = read_array(root, name)
            elif name not in _GENE_LABEL_VARIABLES:
                sheet[name] = read_array(root, name)
        return sheet

    def read_gene_labels(
        self, names: Iterable[str] = _GENE_LABEL_VARIABLES
    ) -> dict[str, np.ndarray]:
        """Return those of the per-gene variables `names` that the study has."""
        return read_study_variables(self.open_root(), names)

    def load_study(self) -> xr.Dataset:
        """Read the whole study into memory."""
        root = self.open_root()
        matrices = read_study_variables(root, MATRIX_VARIABLES)
        gene_labels = {"gene": read_array(root, "gene")} | self.read_gene_labels()
        return xr.Dataset(
            {name: (STUDY_VARIABLES[name].dims, values) for name, values in matrices.items()},
            {name: ("gene", labels) for name, labels in gene_labels.items()}
            | {name: ("sample", labels) for name, labels in self.read_sheet().items()},
            _select_study_attributes(root.attrs),
        )

    def iterate_counts(self, sample_indices: np.ndarray) -> Iterator[np.ndarray]:
        """Yield consecutive (gene, sample) blocks of the counts, in their stored dtype."""
        array = open_array(self.open_root(), "counts")
        for gene_slice in iterate_chunk_aligned_slices(array.shape[0], array.chunks[0]):
            yield validate_stored_counts(read_columns(array, gene_slice, sample_indices))

    def consolidate_metadata(self) -> None:
        """Copy all metadata into the root for other readers. tsde never reads that copy."""
        store = FencedStore.from_address(self.address, self.lease, write=True)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
            zarr.consolidate_metadata(store, zarr_format=3)

    def _update_study(self, study: xr.Dataset) -> None:
        root = self.open_root()
        study = self.add_stored_symbols(study)
        if outdated_paths := find_outdated_arrays(root, study):
            rewrite_arrays(root, self.open_root(write=True), study, outdated_paths)
        if attributes := get_changed_attributes(root.attrs, study):
            self.open_root(write=True).update_attributes(attributes)

    def _read_symbols(self, study: xr.Dataset) -> np.ndarray:
        symbols = read_array(self.open_root(), "symbol")
        gene_count = study.sizes["gene"]
        if len(symbols) != gene_count:
            raise make_damaged_error(f"it has {len(symbols):,} symbols for {gene_count:,} genes")
        return symbols


def sort_samples_by_tissue(study: xr.Dataset) -> xr.Dataset:
    """Make each tissue's samples contiguous, so that its tasks read few other samples."""
    tissue_indices = get_tissue_indices(study)
    if (np.diff(tissue_indices) >= 0).all():
        return study
    return study.isel(sample=np.argsort(tissue_indices, kind="stable"))


def validate_stored_counts(counts: np.ndarray) -> np.ndarray:
    """Return `counts`, or raise DamagedError if they have the fill value of a missing chunk."""
    if (counts < 0).any():
        raise make_damaged_error("some counts are missing")
    return counts


def has_study_variable(root: zarr.Group, name: str) -> bool:
    """Return whether `root` has an optional variable, and not just a sheet column of that name."""
    with translate_read_errors():
        array: Any = root.get(name)
    spec = STUDY_VARIABLES[name]
    if array is None or array.metadata.dimension_names != spec.dims:
        return False
    return is_text_dtype(array.dtype) == (spec.dtype == "str")


def read_study_variables(root: zarr.Group, names: Iterable[str]) -> dict[str, np.ndarray]:
    return {name: read_array(root, name) for name in names if has_study_variable(root, name)}


def _select_study_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes that a study and the root of its store share."""
    return {name: attributes[name] for name in ("time_unit", "empty_roles") if attributes.get(name)}
