"""The published variant's stage and its fit of a chunk. Importing this module loads numba."""

import numpy as np

from tsde.methods.base import ChunkResult
from tsde.methods.dynb.gene_sample import GeneSample
from tsde.methods.dynb.settings import DynbSettings
from tsde.methods.dynb.training import TrainingStage
from tsde.methods.stages import Artifacts, GeneChunk
from tsde.stats.dynb.fit import estimate_prior
from tsde.stats.dynb.model.outliers import NO_OUTLIER
from tsde.stats.hypotheses import build_main_hypothesis
from tsde.stats.published.fit import PublishedFitter
from tsde.stats.published.variance import fit_dispersion
from tsde.stats.time_scaling import TimeScaling


class DispersionStage(TrainingStage):
    """Adds the attribute `log_dispersion_polynomial`."""

    def compute_observations(
        self, genes: GeneSample, size_factors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Divide the offsets out: the paper's model has only (library,) size factors."""
        return genes.counts / genes.offset_factors, size_factors

    def estimate_prior(
        self, counts: np.ndarray, exposure: np.ndarray, artifacts: Artifacts
    ) -> Artifacts:
        design, settings = artifacts.design, self.method.settings
        if settings.time_prior == "informative":
            gene_exposure = np.broadcast_to(exposure, counts.shape)
            hypothesis = build_main_hypothesis(design)
            prior = estimate_prior(design, hypothesis, counts, gene_exposure, symmetric=False)
            artifacts = artifacts.add_arrays(step_prior=prior.step_weights)
        elif settings.time_scaling:
            artifacts = artifacts.add_arrays(step_prior=TimeScaling(design).build_default_prior())
        polynomial = fit_dispersion(design, counts, exposure)
        return artifacts.add_attributes(log_dispersion_polynomial=polynomial.tolist())


def fit_chunk(chunk: GeneChunk, artifacts: Artifacts, settings: DynbSettings) -> ChunkResult:
    assert settings.iterations
    counts = chunk.counts.astype(float, order="C")
    if chunk.offset_factors is not None:
        counts /= chunk.offset_factors
    fit_genes = PublishedFitter(
        artifacts.design,
        np.array(artifacts.attributes["log_dispersion_polynomial"]),
        artifacts.arrays.get("step_prior", TimeScaling(artifacts.design).build_default_prior()),
        iteration_count=settings.iterations,
        draw_count=settings.draws,
        seed=settings.seed,
    )
    gene_values, tested_indices, tested_values = fit_genes(
        counts, artifacts.arrays["size_factor"], chunk.gene_hashes
    )
    unavailable_values = {"outlier": NO_OUTLIER, "log10_bf_shape": np.nan}
    return ChunkResult({**gene_values, **unavailable_values}, tested_indices, tested_values)
