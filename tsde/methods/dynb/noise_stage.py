"""The stage that estimates composition, library weights and hidden factors."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from tsde.methods.dynb.gene_sample import GeneSample, merge_gene_samples
from tsde.methods.dynb.settings import DynbSettings
from tsde.methods.stages import Artifacts, GeneChunk, MapReduceStage
from tsde.stats.noise.composition import estimate_composition_shift
from tsde.stats.noise.estimation import MAX_LIBRARY_COUNT, NoiseEstimate, estimate_noise
from tsde.stats.noise.subspaces import build_subspaces

_MAX_GENE_COUNT = 4000
_MIN_MEAN_COUNT = 20
"""From this normalized count on, log counts are close to normal."""
_LOG_PSEUDOCOUNT = 0.5
_VARIANCE_PSEUDOCOUNT = 2


@dataclass(frozen=True)
class NoiseStage(MapReduceStage[GeneSample]):
    """Extends the design, corrects `size_factor`, and adds `composition_shift` and weights."""

    settings: DynbSettings

    def map_chunk(self, chunk: GeneChunk, artifacts: Artifacts) -> GeneSample:
        size_factors = artifacts.arrays["size_factor"]
        relative_depths = size_factors / np.exp(np.log(size_factors).mean())
        mean_counts = (chunk.counts / relative_depths).mean(axis=1)
        return GeneSample.from_chunk(chunk, mean_counts >= _MIN_MEAN_COUNT)

    def reduce_chunks(self, partials: Iterable[GeneSample], artifacts: Artifacts) -> Artifacts:
        design, size_factors = artifacts.design, artifacts.arrays["size_factor"]
        shift = np.zeros(len(size_factors))
        noise = NoiseEstimate.from_library_count(len(size_factors))
        if len(size_factors) <= MAX_LIBRARY_COUNT:
            genes = merge_gene_samples(partials, _MAX_GENE_COUNT)
            artifacts = artifacts.add_attributes(noise_genes=len(genes.counts))
            exposure = genes.offset_factors * size_factors
            log_counts = np.log((genes.counts + _LOG_PSEUDOCOUNT) / exposure)
            subspaces = build_subspaces(design)
            if self.settings.composition == "auto" and artifacts.has_estimated_size_factors:
                shift = estimate_composition_shift(log_counts, subspaces)
            noise = estimate_noise(
                design,
                subspaces,
                log_counts - shift,
                poisson_variances=1 / (genes.counts + _VARIANCE_PSEUDOCOUNT),
                factor_count=self.settings.factor_count,
                has_library_weights=self.settings.has_library_weights,
            )
        design = replace(
            design,
            hidden_factors=noise.factors if noise.factors.size else None,
            extra_library_sds=noise.extra_library_sds if noise.extra_library_sds.any() else None,
        )
        artifacts = replace(artifacts, design=design).add_arrays(
            size_factor=size_factors * np.exp(shift),
            composition_shift=shift,
            library_weight=noise.library_weights,
        )
        return artifacts.add_attributes(confounded_factors=noise.confounded_factor_count)
