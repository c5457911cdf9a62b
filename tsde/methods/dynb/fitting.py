"""The default variant's prior stage and its fit of a chunk. Importing this module loads numba."""

import numpy as np

from tsde.methods.base import ChunkResult
from tsde.methods.dynb.gene_sample import GeneSample
from tsde.methods.dynb.prior_record import decode_prior, encode_prior
from tsde.methods.dynb.settings import DynbSettings
from tsde.methods.dynb.training import TrainingStage
from tsde.methods.stages import Artifacts, GeneChunk
from tsde.stats.dynb.fit import GeneFitter, estimate_prior
from tsde.stats.dynb.secondary_tests import estimate_secondary_prior, fit_secondary_hypothesis
from tsde.stats.hypotheses import build_main_hypothesis, list_secondary_hypotheses


class PriorStage(TrainingStage):
    """Adds the attributes `prior` and, for the secondary hypotheses, `pair_priors`."""

    def compute_observations(
        self, genes: GeneSample, size_factors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return genes.counts, genes.offset_factors * size_factors

    def estimate_prior(
        self, counts: np.ndarray, exposure: np.ndarray, artifacts: Artifacts
    ) -> Artifacts:
        design, settings = artifacts.design, self.method.settings
        symmetric = settings.time_prior == "symmetric"
        hypothesis = build_main_hypothesis(design)
        prior = estimate_prior(design, hypothesis, counts, exposure, symmetric=symmetric)
        artifacts = artifacts.add_attributes(prior=encode_prior(prior))
        if secondary_priors := [
            estimate_secondary_prior(design, hypothesis, counts, exposure, symmetric=symmetric)
            for hypothesis in list_secondary_hypotheses(design)
        ]:
            encoded_priors = list(map(encode_prior, secondary_priors))
            artifacts = artifacts.add_attributes(pair_priors=encoded_priors)
        return (
            artifacts.add_arrays(step_prior=prior.step_weights)
            if settings.time_scaling
            else artifacts
        )


def fit_chunk(chunk: GeneChunk, artifacts: Artifacts, settings: DynbSettings) -> ChunkResult:
    design = artifacts.design
    counts = chunk.counts.astype(float, order="C")
    exposure = artifacts.arrays["size_factor"]
    if chunk.offset_factors is not None:
        exposure = chunk.offset_factors * exposure
    exposure = np.broadcast_to(exposure, counts.shape)

    prior = decode_prior(artifacts.attributes["prior"], build_main_hypothesis(design))
    fit_genes = GeneFitter(design, prior, settings.draws, settings.seed)
    gene_values, tested_indices, tested_values = fit_genes(counts, exposure, chunk.gene_hashes)
    gene_values |= _fit_secondary_hypotheses(counts, exposure, artifacts)
    unavailable_values = {} if settings.draws else {"rhat": np.nan, "ess": np.nan}
    return ChunkResult({**gene_values, **unavailable_values}, tested_indices, tested_values)


def _fit_secondary_hypotheses(
    counts: np.ndarray, exposure: np.ndarray, artifacts: Artifacts
) -> dict[str, np.ndarray]:
    """Return the (hypothesis, gene) variables; none if there is only the main hypothesis."""
    design = artifacts.design
    hypotheses = list_secondary_hypotheses(design)
    if not hypotheses:
        return {}
    results = []
    for hypothesis, attribute in zip(hypotheses, artifacts.attributes["pair_priors"], strict=True):
        prior = decode_prior(attribute, hypothesis)
        results.append(fit_secondary_hypothesis(design, hypothesis, prior, counts, exposure))
    names = "pair_log10_bf", "pair_log2fc", "pair_single_sample"
    return dict(zip(names, map(np.stack, zip(*results, strict=True)), strict=True))
