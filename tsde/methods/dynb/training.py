"""The stage that collects training genes, from which a variant of DyNB estimates its prior."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from tsde.methods.dynb.gene_sample import GeneSample, merge_gene_samples
from tsde.methods.dynb.variant import DynbVariant
from tsde.methods.stages import Artifacts, GeneChunk, MapReduceStage
from tsde.stats.dynb.empirical_bayes.training_sample import (
    MIN_TRAINING_MEAN_COUNT,
    compute_max_candidates,
)
from tsde.stats.dynb.model.latent_model import compute_jointly_sampled_mask
from tsde.stats.time_scaling import (
    get_series_conditions,
    list_anchor_candidates,
    select_typical_anchor,
)


@dataclass(frozen=True)
class TrainingStage(MapReduceStage[GeneSample]):
    """Adds `sampled`, the anchor and series of time scaling, and the variant's prior."""

    method: DynbVariant

    @abstractmethod
    def compute_observations(
        self, genes: GeneSample, size_factors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the counts that the variant models, and their exposures."""

    @abstractmethod
    def estimate_prior(
        self, counts: np.ndarray, exposure: np.ndarray, artifacts: Artifacts
    ) -> Artifacts:
        """Add the prior to `artifacts`: its attributes and, with time scaling, `step_prior`."""

    def map_chunk(self, chunk: GeneChunk, artifacts: Artifacts) -> GeneSample:
        return GeneSample.from_chunk(chunk, chunk.counts.mean(axis=1) >= MIN_TRAINING_MEAN_COUNT)

    def reduce_chunks(self, partials: Iterable[GeneSample], artifacts: Artifacts) -> Artifacts:
        design = artifacts.design
        genes = merge_gene_samples(partials, compute_max_candidates(len(design.time)))
        counts, exposure = self.compute_observations(genes, artifacts.arrays["size_factor"])
        del genes
        curve_times = self.method.select_curve_times(design)
        artifacts = artifacts.add_arrays(sampled=compute_jointly_sampled_mask(design, curve_times))
        if self.method.settings.time_scaling:
            candidates = list_anchor_candidates(design, self.method.settings.anchor_replicate)
            anchor_label = select_typical_anchor(design, candidates, counts / exposure)
            artifacts = replace(artifacts, design=replace(design, anchor_label=anchor_label))
            artifacts = artifacts.add_arrays(
                series_condition=np.array(design.conditions, object)[get_series_conditions(design)],
                series_replicate=np.array(design.series_labels, object),
            )
        return self.estimate_prior(counts, exposure, artifacts)
