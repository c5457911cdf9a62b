"""Marginalize the evidence over the time differences, by importance sampling at fixed points."""

from copy import deepcopy
from functools import reduce
from typing import NamedTuple

import numpy as np

from tsde.stats.design import Design
from tsde.stats.dynb.evidence.bayes_factors import Evidence, EvidenceIntegrator
from tsde.stats.dynb.evidence.time_difference_posterior import StepPosterior
from tsde.stats.dynb.evidence.time_difference_scan import EvidenceScan, scan_time_differences
from tsde.stats.dynb.model.gene_blocks import GeneBlocks, replace_genes
from tsde.stats.dynb.model.prior import Prior
from tsde.stats.simd.lanes import pad_to_blocks
from tsde.stats.time_scaling import MAX_DIFFERENCE_STEPS, TimeScaling
from tsde.stats.weights import compute_mean_and_sd, find_quantile_index, log_sum_exp, softmax

_POINT_COUNT = 12
"""The size of the importance sample."""
_PRIOR_EXPONENTS = (0.3, 1.0)
"""Temper the step prior when selecting each new scan center. The first finds distant modes."""
_MAX_FITS_PER_BATCH = 4096
_MAX_FAILED_WEIGHT = 0.2
"""A gene's approximation has failed if it did so at points of more than this total weight."""


class StepPosteriorMixture(NamedTuple):
    """A mixture of the step posteriors from several scans of each gene."""

    components: list[StepPosterior]
    log_weights: np.ndarray
    """(component, gene), not normalized."""

    def replace_prior(self, step_prior: np.ndarray) -> StepPosteriorMixture:
        """Return the mixture of the same scans under `step_prior`, (series, step)."""
        components = [
            StepPosterior(component.scan, component.group_masks, step_prior)
            for component in self.components
        ]
        log_evidence_changes = [
            updated.log_evidence - original.log_evidence
            for updated, original in zip(components, self.components, strict=True)
        ]
        return StepPosteriorMixture(components, self.log_weights + log_evidence_changes)

    def compute_marginal_likelihood(self) -> np.ndarray:
        """Return (series, step, gene): each series' marginal posterior divided by its prior."""
        weights, _ = softmax(self.log_weights)
        weighted_likelihoods = (
            weight * component.compute_marginal_likelihood()
            for weight, component in zip(weights, self.components, strict=True)
        )
        return reduce(np.add, weighted_likelihoods)

    def draw_step_indices(self, quantiles: np.ndarray) -> np.ndarray:
        """Draw indices into `TIME_DIFFERENCE_STEPS`, (series, gene), by inverting the CDF.

        `quantiles` is (quantile, gene) or (quantile, 1). Its first row selects the component.
        """
        weights, _ = softmax(self.log_weights)
        component_indices = find_quantile_index(weights, quantiles[0])
        gene_count = len(component_indices)
        step_quantiles = np.broadcast_to(quantiles[1:], (len(quantiles) - 1, gene_count))
        step_indices = np.empty(self.components[0].scan.center_steps.shape, int)
        for k, component in enumerate(self.components):
            gene_indices = np.flatnonzero(component_indices == k)
            step_indices[:, gene_indices] = component.draw_step_indices(
                gene_indices, step_quantiles[:, gene_indices]
            )
        return step_indices

    def compute_log_density_ratio(self, step_indices: np.ndarray) -> np.ndarray:
        """Return log(mixture / prior), (point, gene), at `step_indices[series, point, gene]`."""
        log_ratios = np.array(
            [component.compute_log_density_ratio(step_indices) for component in self.components]
        )
        return log_sum_exp(log_ratios + self.compute_normalized_log_weights()[:, None])

    def compute_normalized_log_weights(self) -> np.ndarray:
        return self.log_weights - log_sum_exp(self.log_weights)


class TimeScalingIntegrator:
    """Extends the integrals of `EvidenceIntegrator` to the time differences of all series."""

    def __init__(self, design: Design, prior: Prior) -> None:
        self.prior = prior
        self._time_scaling = TimeScaling(design)
        self._fixed_step_integrator = EvidenceIntegrator(design, prior)
        # A draw takes one quantile for the mixture component, one per series and one per group.
        self.quantiles_per_draw = 1 + len(prior.step_weights) + len(design.conditions)

    def compute_step_mixture(
        self, gene_blocks: GeneBlocks, *, is_alternative: bool
    ) -> StepPosteriorMixture:
        """Mix three scans: one at step 0, and two at the marginal modes of the previous scan."""
        system = self._fixed_step_integrator.get_system(is_alternative=is_alternative)
        group_masks = self._time_scaling.build_group_masks(by_condition=is_alternative)
        step_prior = self.prior.step_weights

        def scan_genes(selected_blocks: GeneBlocks, steps: np.ndarray) -> EvidenceScan:
            prior_weights = self.prior.compute_weights(
                selected_blocks.log_mean_count, is_alternative=is_alternative
            )
            return scan_time_differences(system, selected_blocks, prior_weights, group_masks, steps)

        zero_steps = np.zeros((len(step_prior), len(gene_blocks.log_mean_count)), int)
        scans = [scan_genes(gene_blocks, zero_steps)]
        for exponent in _PRIOR_EXPONENTS:
            scan = deepcopy(scans[-1])
            tempered_prior = step_prior**exponent
            likelihood = StepPosterior(
                scan, group_masks, tempered_prior
            ).compute_marginal_likelihood()
            mode_steps = (likelihood * tempered_prior[..., None]).argmax(
                axis=1
            ) - MAX_DIFFERENCE_STEPS
            changed_indices = np.flatnonzero((mode_steps != scan.center_steps).any(axis=0))
            if len(changed_indices):
                padded_indices = pad_to_blocks(changed_indices)
                changed_blocks = gene_blocks.select_genes(padded_indices)
                recentered_scan = scan_genes(changed_blocks, mode_steps[:, padded_indices])
                replace_genes(scan, changed_indices, recentered_scan)
            scans.append(scan)
        components = [StepPosterior(scan, group_masks, step_prior) for scan in scans]
        log_weights = np.array([component.log_evidence for component in components])
        return StepPosteriorMixture(components, log_weights)

    def __call__(self, gene_blocks: GeneBlocks) -> tuple[Evidence, np.ndarray]:
        """Return the evidence, and each series' step posterior under M1, (series, step, gene)."""
        null = self.compute_step_mixture(gene_blocks, is_alternative=False)
        alternative = self.compute_step_mixture(gene_blocks, is_alternative=True)
        # M0 and M1 use the same points, so that their common sampling error cancels in log_bf.
        log_weights = [mixture.compute_normalized_log_weights() for mixture in (null, alternative)]
        proposal = StepPosteriorMixture(
            null.components + alternative.components, np.vstack(log_weights)
        )
        points = self._build_latin_hypercube()
        step_indices = np.stack(
            [proposal.draw_step_indices(quantiles[:, None]) for quantiles in points], axis=1
        )
        evidence = self._average_points(
            self._compute_point_evidence(gene_blocks, step_indices),
            -proposal.compute_log_density_ratio(step_indices),
        )
        return evidence, alternative.compute_marginal_likelihood() * self.prior.step_weights[
            ..., None
        ]

    def _build_latin_hypercube(self) -> np.ndarray:
        """Return (point, quantile), which is the same on every call."""
        strata = np.tile(
            (np.arange(_POINT_COUNT) + 0.5) / _POINT_COUNT, (self.quantiles_per_draw, 1)
        )
        return np.random.default_rng(0).permuted(strata, axis=1).T

    def _compute_point_evidence(
        self, gene_blocks: GeneBlocks, step_indices: np.ndarray
    ) -> Evidence:
        """Return the evidence at `step_indices[series, point, gene]`, with (point, gene) last.

        Duplicate points of a gene are fitted once.
        """
        _, point_count, gene_count = step_indices.shape
        is_same_point = (step_indices[:, :, None] == step_indices[:, None]).all(axis=0)
        # A fit's id is point + point_count * gene, for the first of the gene's equal points.
        fit_ids = is_same_point.argmax(axis=0) + point_count * np.arange(gene_count)
        unique_fit_ids, fit_indices = np.unique(fit_ids, return_inverse=True)
        batches = []
        for start in range(0, len(unique_fit_ids), _MAX_FITS_PER_BATCH):
            batch_fit_ids = pad_to_blocks(unique_fit_ids[start : start + _MAX_FITS_PER_BATCH])
            gene_indices, point_indices = divmod(batch_fit_ids, point_count)
            steps = step_indices[:, point_indices, gene_indices] - MAX_DIFFERENCE_STEPS
            batch_blocks = gene_blocks.select_genes(gene_indices).apply_time_steps(steps)
            batches.append(self._fixed_step_integrator(batch_blocks))
        fields = zip(*batches, strict=True)
        return Evidence(*(np.concatenate(arrays, -1)[..., fit_indices] for arrays in fields))

    def _average_points(self, point_evidence: Evidence, log_weights: np.ndarray) -> Evidence:
        """Average `point_evidence`. `log_weights` is log(prior / proposal), (point, gene)."""
        null_log_terms = log_weights + point_evidence.null_log_evidence
        alternative_log_terms = null_log_terms + point_evidence.log_bf
        null_log_sum = log_sum_exp(null_log_terms)
        weights, alternative_log_sum = softmax(alternative_log_terms)

        # evidence of M1 = evidence of an offset * (offset_prior + (1 - offset_prior) * bf_shape)
        offset_prior = self.prior.difference_weights[self.prior.grid.constant_difference_mask].sum()
        offset_log_terms = alternative_log_terms - np.logaddexp(
            np.log(offset_prior), np.log(1 - offset_prior) + point_evidence.log_bf_shape
        )
        shape_log_terms = offset_log_terms + point_evidence.log_bf_shape

        point_means = np.moveaxis(point_evidence.log2fc, -2, 0)
        point_sds = np.moveaxis(point_evidence.log2fc_sd, -2, 0)
        log2fc, between_point_sd = compute_mean_and_sd(weights[:, None, None], point_means)
        within_point_variance = (weights[:, None, None] * point_sds**2).sum(axis=0)
        failed_weight = (weights * point_evidence.approximation_failed).sum(axis=0)
        return Evidence(
            null_log_evidence=null_log_sum - np.log(len(null_log_terms)),
            log_bf=alternative_log_sum - null_log_sum,
            log_bf_shape=log_sum_exp(shape_log_terms) - log_sum_exp(offset_log_terms),
            log2fc=log2fc,
            log2fc_sd=np.sqrt(between_point_sd**2 + within_point_variance),
            dispersion=np.exp((weights * np.log(point_evidence.dispersion)).sum(axis=0)),
            approximation_failed=failed_weight > _MAX_FAILED_WEIGHT,
        )
