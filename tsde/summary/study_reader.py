"""Lazy access to the study behind an analysis."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
import zarr

from tsde.errors import InputError
from tsde.methods.table_builder import read_coordinate
from tsde.store.analysis import get_tissue_datasets
from tsde.store.arrays import read_array
from tsde.store.study import StudyStore
from tsde.summary.gene_lookup import GeneLookup


@dataclass(frozen=True)
class StudyReader:
    """Reads each part on first use, so a results table needs no study."""

    analysis_tree: xr.DataTree

    @cached_property
    def store(self) -> StudyStore:
        tree = self.analysis_tree
        address = tree.encoding.get("source") or tree.root.encoding.get("source")
        if address is None:
            raise InputError(
                "this fit does not record the location of its study. Give its output directory."
            )
        return StudyStore(address)

    @cached_property
    def gene_ids(self) -> np.ndarray:
        """(gene,). Raises InputError unless the analysis has the same genes in the same order."""
        gene_ids = read_array(self.store.open_root(), "gene")
        dataset = next(iter(get_tissue_datasets(self.analysis_tree).values()))
        if not np.array_equal(read_coordinate(dataset, "gene"), gene_ids):
            raise InputError(
                "the genes of fit were subset or reordered. Give the whole fit, or its directory."
            )
        return gene_ids

    @cached_property
    def root(self) -> zarr.Group:
        """The study's arrays, which the analysis's gene indices select from."""
        _ = self.gene_ids  # validates those indices
        return self.store.open_root()

    @cached_property
    def sheet(self) -> dict[str, np.ndarray]:
        return self.store.read_sheet()

    @cached_property
    def gene_lookup(self) -> GeneLookup:
        names = self.store.read_gene_labels(["symbol", "ortholog"])
        return GeneLookup(self.gene_ids, names.get("symbol"), names.get("ortholog"))

    @cached_property
    def normalization_variables(self) -> frozenset[str]:
        return self.store.list_normalization_variables()
