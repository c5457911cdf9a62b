"""DyNB's entry points: estimate a study's prior, and fit genes under it.

`counts` and `exposure` are (gene, library). The exposure multiplies the count's mean.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from tsde.stats.design import Design
from tsde.stats.dynb.empirical_bayes.em import fit_prior
from tsde.stats.dynb.empirical_bayes.time_scaling import fit_time_scaling_prior
from tsde.stats.dynb.empirical_bayes.training_sample import select_training_sample
from tsde.stats.dynb.evidence.bayes_factors import EvidenceIntegrator
from tsde.stats.dynb.evidence.time_scaling import TimeScalingIntegrator
from tsde.stats.dynb.mcmc.sampler import PosteriorSampler
from tsde.stats.dynb.model.gene_blocks import build_gene_blocks
from tsde.stats.dynb.model.grid import build_full_grid
from tsde.stats.dynb.model.influence import NO_LIBRARY, InfluenceScreen
from tsde.stats.dynb.model.outliers import NO_OUTLIER, find_outliers, mask_outliers
from tsde.stats.dynb.model.prior import Prior, build_default_prior
from tsde.stats.hypotheses import Hypothesis
from tsde.stats.simd.lanes import pad_to_blocks
from tsde.stats.status import GeneStatus
from tsde.stats.time_scaling import MAX_DIFFERENCE_STEPS, TimeScaling

_STRONG_LOG10_BF = 1.0
_WEAK_LOG10_BF = math.log10(3)
_MIN_LOG10_BF_REDUCTION = 1.0
"""Without this minimum, the removal of almost any library would flag a borderline gene."""


def estimate_prior(
    design: Design,
    hypothesis: Hypothesis,
    counts: np.ndarray,
    exposure: np.ndarray,
    *,
    symmetric: bool,
) -> Prior:
    """Estimate the prior of `hypothesis` from expressed genes, in pseudorandom order.

    With time scaling, `symmetric` gives a time difference and its negative equal prior weight.
    """
    gene_indices, gene_weights = select_training_sample(design, counts, exposure)
    counts = counts[gene_indices]
    exposure = exposure[gene_indices]
    outlier_indices = find_outliers(counts, exposure, design)
    counts, exposure = mask_outliers(outlier_indices, counts, exposure)

    grid = build_full_grid(design, hypothesis)
    scaling = TimeScaling(design)
    nonzero_indices = np.flatnonzero(counts.any(axis=1))
    if not len(nonzero_indices):
        return replace(build_default_prior(grid), step_weights=scaling.build_default_prior())

    gene_weights = gene_weights[nonzero_indices]
    padded_indices = pad_to_blocks(nonzero_indices)
    gene_blocks = build_gene_blocks(counts[padded_indices], exposure[padded_indices])
    with np.errstate(invalid="ignore"):  # a gene whose fit yields NaN gets weight 0
        if scaling:
            return fit_time_scaling_prior(
                design, grid, gene_blocks, gene_weights, symmetric=symmetric
            )
        return fit_prior(design, grid, gene_blocks, gene_weights)


class GeneFitter:
    """Fits any subset of a study's genes. No gene's result depends on the rest of the subset.

    With a `draw_count` of 0, no MCMC is run.
    """

    def __init__(self, design: Design, prior: Prior, draw_count: int, seed: int) -> None:
        self.design = design
        integrator_class = TimeScalingIntegrator if TimeScaling(design) else EvidenceIntegrator
        self.integrator = integrator_class(design, prior)
        self.sampler = PosteriorSampler(design, prior, draw_count, seed) if draw_count else None

    def __call__(
        self, counts: np.ndarray, exposure: np.ndarray, gene_hashes: np.ndarray
    ) -> tuple[dict[str, np.ndarray], np.ndarray, dict[str, np.ndarray]]:
        """Return the results of all genes, the tested genes' indices, and those genes' results.

        Genes are the last axis of every result; the tested genes' are padded to whole blocks.
        `gene_hashes`, (gene,), seeds each gene's random stream.
        """
        exposure = np.broadcast_to(exposure, counts.shape)
        outlier_indices = find_outliers(counts, exposure, self.design)
        # This status remains only for the genes that are not tested.
        status = np.where(
            outlier_indices == NO_OUTLIER, GeneStatus.ALL_ZERO, GeneStatus.OUTLIER_ONLY
        )
        counts, exposure = mask_outliers(outlier_indices, counts, exposure)
        mean_count = counts.sum(axis=1) / exposure.sum(axis=1)

        # A block iterates until its last lane converges, and genes with similar mean counts need
        # similar numbers of iterations.
        zero_gene_count = np.count_nonzero(mean_count == 0)
        tested_indices = np.argsort(mean_count)[zero_gene_count:]
        tested_results: dict[str, np.ndarray] = {}
        if len(tested_indices):
            padded_indices = pad_to_blocks(tested_indices)
            with np.errstate(all="ignore"):  # a numerical failure is reported as GeneStatus.FAILED
                tested_results = self._fit_blocks(
                    counts[padded_indices], exposure[padded_indices], gene_hashes[padded_indices]
                )
            status[tested_indices] = tested_results.pop("status")[: len(tested_indices)]
        all_gene_results = {"outlier": outlier_indices, "mean_count": mean_count, "status": status}
        return all_gene_results, tested_indices, tested_results

    def _fit_blocks(
        self, counts: np.ndarray, exposure: np.ndarray, gene_hashes: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the evidence, draws and status of genes that fill whole blocks."""
        gene_blocks = build_gene_blocks(counts, exposure)
        status = np.full(len(counts), GeneStatus.OK)
        results = {}
        if isinstance(self.integrator, TimeScalingIntegrator):
            evidence, step_posterior = self.integrator(gene_blocks)
            results["step_posterior"] = step_posterior
            modal_steps = step_posterior.argmax(axis=1) - MAX_DIFFERENCE_STEPS
            gene_blocks = gene_blocks.apply_time_steps(modal_steps)
            hyperposterior = None
        else:
            hyperposterior = self.integrator.compute_coarse_hyperposterior(gene_blocks)
            evidence = self.integrator(gene_blocks, hyperposterior)
        results |= {
            "log10_bf": evidence.log_bf / math.log(10),
            "log10_bf_shape": evidence.log_bf_shape / math.log(10),
            "log2fc": evidence.log2fc,
            "log2fc_sd": evidence.log2fc_sd,
            "dispersion": evidence.dispersion,
        }
        results["single_sample"] = self._find_single_samples(counts, exposure, results["log10_bf"])
        if self.sampler:
            chains = self.sampler(
                gene_blocks,
                gene_hashes,
                evidence.approximation_failed,
                np.log(evidence.dispersion),
                hyperposterior,
            )
            results |= {
                "log2_mean": chains.log2_mean,
                "log_dispersion": chains.log_dispersion,
                "component": chains.component,
                "rhat": chains.rhat,
                "ess": chains.ess,
            }
            if chains.time_difference.size:
                results["time_difference"] = chains.time_difference
            status[~self.sampler.has_converged(chains)] = GeneStatus.NOT_CONVERGED
        # A sum is finite only if all of its terms are.
        fold_change_sum = (evidence.log2fc + evidence.log2fc_sd).sum(axis=(0, 1))
        is_finite = np.isfinite(evidence.log_bf + evidence.log_bf_shape + fold_change_sum)
        status[~is_finite] = GeneStatus.FAILED
        return results | {"status": status}

    @cached_property
    def _influence_screen(self) -> InfluenceScreen:
        return InfluenceScreen(self.design)

    def _find_single_samples(
        self, counts: np.ndarray, exposure: np.ndarray, log10_bf: np.ndarray
    ) -> np.ndarray:
        """Return the index of the library that each gene's evidence depends on, or `NO_LIBRARY`.

        The Bayes factor must be strong with that library, and weak in a refit without it. Only the
        candidate from the screen is refitted.
        """
        single_sample_indices = np.full(len(counts), NO_LIBRARY)
        gene_indices = np.flatnonzero(log10_bf > _STRONG_LOG10_BF)
        if not len(gene_indices):
            return single_sample_indices
        counts, exposure = counts[gene_indices], exposure[gene_indices]
        library_indices = self._influence_screen.find_candidates(counts, exposure)
        counts, exposure = mask_outliers(library_indices, counts, exposure)

        has_candidate = library_indices != NO_LIBRARY
        reduced_log10_bf = np.zeros(len(gene_indices))  # remains for genes with no other reads
        refit_indices = np.flatnonzero(has_candidate & counts.any(axis=1))
        if len(refit_indices):
            padded_indices = pad_to_blocks(refit_indices)
            gene_blocks = build_gene_blocks(counts[padded_indices], exposure[padded_indices])
            if isinstance(self.integrator, TimeScalingIntegrator):
                log_bf = self.integrator(gene_blocks)[0].log_bf
            else:
                log_bf = self.integrator.approximate_log_bf(gene_blocks)
            reduced_log10_bf[refit_indices] = log_bf[: len(refit_indices)] / math.log(10)

        max_log10_bf = np.minimum(_WEAK_LOG10_BF, log10_bf[gene_indices] - _MIN_LOG10_BF_REDUCTION)
        is_confirmed = reduced_log10_bf < max_log10_bf
        single_sample_indices[gene_indices[is_confirmed]] = library_indices[is_confirmed]
        return single_sample_indices
