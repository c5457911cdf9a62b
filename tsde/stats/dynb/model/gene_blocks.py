"""Counts packed into SIMD blocks, one gene per lane, for the compiled functions."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from tsde.stats.dynb.model.density import STEP_ROW
from tsde.stats.simd.lanes import LaneArray, allocate_lanes, pack_blocks, take_lanes

_MIN_EXPECTED_COUNT = 1e-30
"""Keeps the log of the expected count finite at an exposure of 0."""
_OFF_COUNT_THRESHOLD = 1
_ON_COUNT_THRESHOLD = 150
_MIN_OFF_LIBRARIES = 2
_LIBRARIES_PER_OFF_LIBRARY = 64
"""Large designs need proportionally more near-zero counts, since isolated ones occur at random."""
_MIN_SPARSE_ZERO_FRACTION = 1 / 3


@dataclass(frozen=True)
class GeneBlocks:
    """Genes that fill whole blocks. Every field but `data` is (gene,)."""

    data: LaneArray
    """(block, row, library): the counts, log offsets and time steps that `density.py` defines."""
    log_mean_count: np.ndarray
    """The natural log of the mean normalized count. Coefficients are relative to it."""
    is_on_off: np.ndarray
    """Whether the gene has near-zero counts in several libraries, and a high count in another."""
    is_sparse: np.ndarray
    """Whether at least a third of the counts are zero, which gives the posterior long tails."""

    def select_genes(self, gene_indices: np.ndarray) -> GeneBlocks:
        """Return a copy with the genes at `gene_indices`, which must fill whole blocks."""
        return GeneBlocks(
            take_lanes(self.data, gene_indices),
            self.log_mean_count[gene_indices],
            self.is_on_off[gene_indices],
            self.is_sparse[gene_indices],
        )

    def apply_time_steps(self, steps: np.ndarray) -> GeneBlocks:
        """Return a copy whose time differences are `steps`, (series, gene)."""
        data = allocate_lanes(len(self.data), STEP_ROW + 1, self.data.shape[2])
        data[:, :STEP_ROW] = self.data[:, :STEP_ROW]
        data[:, STEP_ROW, : len(steps)] = pack_blocks(steps)
        return replace(self, data=data)


def compute_log_mean_count(counts: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """Return the natural log of each gene's count per exposure. Inputs are (gene, library)."""
    return np.log(counts.sum(axis=1) / exposure.sum(axis=1))


def build_gene_blocks(counts: np.ndarray, exposure: np.ndarray) -> GeneBlocks:
    """Pack `counts` and `exposure`, both (gene, library). Zeros in both mark a missing count."""
    log_mean_count = compute_log_mean_count(counts, exposure)
    expected_counts = np.maximum(exposure * np.exp(log_mean_count)[:, None], _MIN_EXPECTED_COUNT)
    shift = np.log(expected_counts / np.where(counts > 0, counts, 1))

    off_library_count = ((counts <= _OFF_COUNT_THRESHOLD) & (exposure > 0)).sum(axis=1)
    min_off_library_count = max(_MIN_OFF_LIBRARIES, counts.shape[1] // _LIBRARIES_PER_OFF_LIBRARY)
    has_high_count = counts.max(axis=1) > _ON_COUNT_THRESHOLD
    return GeneBlocks(
        data=pack_blocks(np.stack([counts.T, shift.T])),
        log_mean_count=log_mean_count,
        is_on_off=(off_library_count >= min_off_library_count) & has_high_count,
        is_sparse=(counts == 0).mean(axis=1) >= _MIN_SPARSE_ZERO_FRACTION,
    )


def replace_genes(
    targets: Iterable[np.ndarray], gene_indices: np.ndarray, sources: Iterable[np.ndarray]
) -> None:
    """Copy each source to `gene_indices` on its target's last axis, ignoring any padding genes."""
    for target, source in zip(targets, sources, strict=True):
        # In a single assignment, numpy would loop over genes outermost, with strided access.
        for leading_index in np.ndindex(target.shape[:-2]):
            replacement = source[leading_index][..., : len(gene_indices)]
            target[leading_index][..., gene_indices] = replacement
