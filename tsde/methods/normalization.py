"""The size-factor stage, which all methods share."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tsde.errors import InputError, format_name_list
from tsde.methods.stages import Artifacts, ChunkReader
from tsde.stats.count_statistics import CountStatistics
from tsde.stats.normalize import MIN_NORMALIZATION_GENES, estimate_size_factors, remove_pseudocount

_TOO_FEW_GENES_MESSAGE = (
    f"fewer than {MIN_NORMALIZATION_GENES} genes have counts, which is too few to estimate size "
    "factors. Give the whole count table; or --size-factors FILE, computed from it; or, if the "
    "values are already normalized, --normalize none."
)


@dataclass(frozen=True)
class SizeFactorStage:
    """Adds `size_factor`, unless the user supplied it. A median needs several passes."""

    normalize: str

    def compute_artifacts(self, read_chunks: ChunkReader, artifacts: Artifacts) -> Artifacts:
        if "size_factor" in artifacts.arrays:
            return artifacts
        if self.normalize == "none":
            return artifacts.add_arrays(size_factor=np.ones(len(artifacts.library_names)))
        pseudocount = artifacts.attributes.get("pseudocount", 0)

        def iterate_blocks() -> Iterator[np.ndarray]:
            for chunk in read_chunks():
                values = remove_pseudocount(chunk.counts, pseudocount)
                if chunk.offset_factors is not None:
                    values = values / chunk.offset_factors
                yield values if chunk.spike_in_mask is None else values[chunk.spike_in_mask]

        if next(read_chunks()).spike_in_mask is None:
            size_factors = estimate_size_factors(iterate_blocks)
            if size_factors is None:
                raise InputError(_TOO_FEW_GENES_MESSAGE)
            artifacts = replace(artifacts, has_estimated_size_factors=True)
        else:
            spike_in_counts = np.concatenate(list(iterate_blocks()))
            size_factors = _estimate_from_spike_ins(spike_in_counts, artifacts.library_names)
        return artifacts.add_arrays(size_factor=size_factors)


def validate_normalization(
    normalize: str, statistics: CountStatistics, normalization_variables: Collection[str]
) -> None:
    """Raise InputError before anything is written, if size factors cannot be estimated."""
    uses_all_genes = {"size_factor", "spike_in"}.isdisjoint(normalization_variables)
    has_too_few_genes = statistics.nonzero_gene_count < MIN_NORMALIZATION_GENES
    if normalize != "none" and uses_all_genes and has_too_few_genes:
        raise InputError(_TOO_FEW_GENES_MESSAGE)


def describe_normalization(
    normalize: str, user_size_factors: np.ndarray | None, normalization_variables: Collection[str]
) -> Iterator[str]:
    """Yield a line if anything replaces or supplements the median of ratios."""
    sources = []
    if user_size_factors is not None:
        if np.ptp(user_size_factors) > 0:
            sources.append("your size factors")
    elif "spike_in" in normalization_variables and normalize != "none":
        sources.append("the spike-ins")
    if "offset" in normalization_variables:
        sources.append("an offset for each gene and sample")
    if sources:
        yield f"Normalized with {', and '.join(sources)}"


def _estimate_from_spike_ins(counts: np.ndarray, library_names: tuple[str, ...]) -> np.ndarray:
    """Return (library,) size factors from the (spike-in, library) `counts`."""
    empty_libraries = np.array(library_names)[~(counts > 0).any(axis=0)]
    size_factors = estimate_size_factors(lambda: [counts], min_gene_count=1)
    if len(empty_libraries) or size_factors is None:
        raise InputError(
            f"no spike-in has any reads in {format_name_list(empty_libraries)}. Leave out those "
            "samples, or the spike-ins, and choose another output directory."
        )
    return size_factors
