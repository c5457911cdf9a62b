"""Read access to a study while its analysis is planned, whether or not it is stored yet."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from tsde.execution.gene_chunks import enumerate_gene_blocks, hash_gene_ids
from tsde.io.counts.disk_array import iterate_gene_blocks
from tsde.methods.columns.roles import Sheet
from tsde.stats.association import compute_log_expression
from tsde.store.arrays import read_array
from tsde.store.schema import NORMALIZATION_VARIABLES
from tsde.store.study import StudyStore

_MAX_SAMPLED_GENES = 6000
_MAX_SAMPLED_VALUES = 2**24


@dataclass(frozen=True)
class StudyView:
    sheet: Sheet
    gene_ids: np.ndarray
    attributes: Mapping[Any, Any]
    normalization_variables: frozenset[str]
    iterate_counts: Callable[[np.ndarray], Iterator[np.ndarray]]
    """From sample indices to blocks of (gene, sample)."""

    @classmethod
    def from_dataset(cls, study: xr.Dataset) -> StudyView:
        def iterate_counts(sample_indices: np.ndarray) -> Iterator[np.ndarray]:
            return (
                block.take(sample_indices, axis=1)
                for block in iterate_gene_blocks(study["counts"].variable)
            )

        sheet = {str(name): study[name].to_numpy() for name in study["sample"].coords}
        normalization_variables = frozenset(
            name for name in NORMALIZATION_VARIABLES if name in study
        )
        return cls(
            sheet, study["gene"].to_numpy(), study.attrs, normalization_variables, iterate_counts
        )

    @classmethod
    def from_store(cls, store: StudyStore) -> StudyView:
        sheet, root = store.read_sheet(), store.open_root()
        gene_ids = read_array(root, "gene")
        return cls(
            sheet,
            gene_ids,
            dict(root.attrs),
            store.list_normalization_variables(),
            store.iterate_counts,
        )

    @property
    def time_unit(self) -> str | None:
        return self.attributes.get("time_unit")

    @property
    def is_imported(self) -> bool:
        return "imported" in self.attributes

    @property
    def empty_roles(self) -> list[str]:
        return list(self.attributes.get("empty_roles", ()))

    def load_log_expression(self, sample_indices: np.ndarray) -> np.ndarray:
        """Return normalized logs (gene, sample) of a subset of genes that their ids determine."""
        gene_hashes = hash_gene_ids(self.gene_ids)
        gene_count = min(
            _MAX_SAMPLED_GENES, _MAX_SAMPLED_VALUES // len(sample_indices), len(gene_hashes)
        )
        is_sampled = gene_hashes <= np.partition(gene_hashes, gene_count - 1)[gene_count - 1]
        blocks = enumerate_gene_blocks(self.iterate_counts(sample_indices))
        values = np.vstack([block[is_sampled[gene_slice]] for gene_slice, block in blocks])
        return compute_log_expression(values[np.argsort(gene_hashes[is_sampled])].astype(float))
