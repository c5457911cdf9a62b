"""A pseudorandom sample of genes, collected over chunks in bounded memory."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tsde.methods.stages import GeneChunk


class GeneSample(NamedTuple):
    """Genes in the order of their hashes, which is independent of the input's order."""

    gene_hashes: np.ndarray
    counts: np.ndarray
    """(gene, library)"""
    offset_factors: np.ndarray
    """(gene, library); or ones of (gene, 1) in a study without offsets."""

    @classmethod
    def from_chunk(cls, chunk: GeneChunk, gene_mask: np.ndarray) -> GeneSample:
        indices = np.flatnonzero(gene_mask)
        if chunk.offset_factors is None:
            offset_factors = np.ones((len(indices), 1))
        else:
            offset_factors = chunk.offset_factors[indices]
        return cls(chunk.gene_hashes[indices], chunk.counts[indices], offset_factors)

    def select_smallest_hashes(self, gene_count: int) -> GeneSample:
        """Return the `gene_count` genes with the smallest hashes, sorted."""
        indices = np.argsort(self.gene_hashes)[:gene_count]
        return GeneSample(*(array[indices] for array in self))


def merge_gene_samples(partials: Iterable[GeneSample], max_count: int) -> GeneSample:
    """Return the `max_count` genes with the smallest hashes, holding at most twice as many."""
    pending: list[GeneSample] = []
    for partial in partials:
        pending.append(partial)
        if sum(len(genes.gene_hashes) for genes in pending) > 2 * max_count:
            pending = [_concatenate_genes(pending).select_smallest_hashes(max_count)]
    sample = _concatenate_genes(pending).select_smallest_hashes(max_count)
    return sample._replace(counts=sample.counts.astype(float, order="C"))


def _concatenate_genes(parts: list[GeneSample]) -> GeneSample:
    return GeneSample(*map(np.concatenate, zip(*parts, strict=True)))
