"""JTK's stages and its fit of a chunk. Importing this module loads numba."""

from dataclasses import dataclass

import numpy as np

from tsde.methods.base import ChunkResult
from tsde.methods.stages import Artifacts, ChunkReader, GeneChunk
from tsde.stats.jtk.contrast import build_contrasts
from tsde.stats.jtk.fit import fit_genes, list_complete_layouts
from tsde.stats.jtk.order_null import NullDistribution, simulate_order_null
from tsde.stats.normalize import detect_pseudocount, remove_pseudocount


@dataclass(frozen=True)
class PseudocountStage:
    """Adds the attribute `pseudocount`: the value that replaces a count of 0 in the input."""

    normalize: str

    def compute_artifacts(self, read_chunks: ChunkReader, artifacts: Artifacts) -> Artifacts:
        if self.normalize == "none":
            return artifacts.add_attributes(pseudocount=0)
        blocks = (chunk.counts for chunk in read_chunks())
        return artifacts.add_attributes(pseudocount=detect_pseudocount(blocks))


@dataclass(frozen=True)
class NullDistributionStage:
    """Adds `null`, for the genes without missing values. It depends on the design alone."""

    seed: int

    def compute_artifacts(self, read_chunks: ChunkReader, artifacts: Artifacts) -> Artifacts:
        layouts = list_complete_layouts(build_contrasts(artifacts.design))
        if not layouts:
            return artifacts
        nulls = [simulate_order_null(layout, self.seed) for layout in layouts]
        # In the order of NULL_DISTRIBUTION_ARRAYS.
        parts = [(null.statistic, null.tail_probability) for null in nulls]
        return artifacts.add_arrays(null=np.array(parts))


def fit_chunk(chunk: GeneChunk, artifacts: Artifacts, seed: int) -> ChunkResult:
    contrasts = build_contrasts(artifacts.design)
    stored_nulls = artifacts.arrays.get("null", ())
    nulls = {
        layout: NullDistribution(statistic, tail_probability)
        for layout, (statistic, tail_probability) in zip(
            list_complete_layouts(contrasts), stored_nulls, strict=True
        )
    }
    counts = chunk.counts.astype(float, order="C")
    values = remove_pseudocount(counts, artifacts.attributes["pseudocount"])
    if chunk.offset_factors is not None:
        values = values / chunk.offset_factors
    return ChunkResult(fit_genes(values, artifacts.arrays["size_factor"], contrasts, nulls, seed))
