"""Bayes factors and posterior moments of the fold changes, computed deterministically."""

import math
from typing import NamedTuple

import numpy as np

from tsde.stats.design import Design
from tsde.stats.dynb.evidence.grid_search import (
    COARSE_NODE_COUNT,
    FINE_NODE_COUNT,
    compute_hyperposterior,
)
from tsde.stats.dynb.evidence.hyperposterior import HyperparameterPosterior
from tsde.stats.dynb.evidence.importance import Lattice, compute_importance_sample
from tsde.stats.dynb.model.gene_blocks import GeneBlocks, replace_genes
from tsde.stats.dynb.model.latent_model import build_model
from tsde.stats.dynb.model.prior import Prior
from tsde.stats.dynb.model.system import DIFFERENCE_TERM, NewtonSystem, build_system
from tsde.stats.simd.lanes import pad_to_blocks, unpack_blocks
from tsde.stats.weights import compute_mean_and_sd, log_sum_exp, softmax


class _IntegrationSettings(NamedTuple):
    """The resolution of one integration pass."""

    node_count: int
    lattice: Lattice
    refit_components: bool = False


_COARSE_SETTINGS = _IntegrationSettings(COARSE_NODE_COUNT, Lattice(5, (1, 2, 3)))
_FINE_SETTINGS = _IntegrationSettings(FINE_NODE_COUNT, Lattice(13, (1, 3, 5)))
_REFIT_SETTINGS = _FINE_SETTINGS._replace(node_count=11, refit_components=True)

_MAX_LOG_EVIDENCE_CORRECTION = 1.0
"""An approximation has failed if a more accurate pass changes its log evidence by more."""
_MAX_STANDARD_ERROR = 0.2
"""The limit on the standard error of a log evidence, computed as if its points were random."""
_DECISIVE_LOG_BF = 40.0


class Evidence(NamedTuple):
    """Each gene's Bayes factors, and its posterior moments under M1.

    Arrays are (gene,) unless stated. Logs are natural, except in `log2fc` and `log2fc_sd`.
    """

    null_log_evidence: np.ndarray
    """The log marginal likelihood of M0, without the terms that depend only on the counts."""
    log_bf: np.ndarray
    """The log Bayes factor of M1 against M0."""
    log_bf_shape: np.ndarray
    """The log Bayes factor of a time-varying difference against a constant offset."""
    log2fc: np.ndarray
    """(non-reference condition, knot, gene): the posterior mean."""
    log2fc_sd: np.ndarray
    dispersion: np.ndarray
    approximation_failed: np.ndarray
    """Whether refinement contradicted the coarse estimate of the evidence of M1."""


class _PosteriorSummary(NamedTuple):
    """Each gene's evidence and posterior moments under one model. Genes are the last axis."""

    log_evidence: np.ndarray
    difference_log_joint: np.ndarray
    """(difference, gene): log(evidence * prior), without the importance correction."""
    contrast_mean: np.ndarray
    """(contrast, gene)"""
    contrast_sd: np.ndarray
    log_dispersion: np.ndarray
    needs_refinement: np.ndarray
    """Whether the gene needs more dispersion nodes and lattice points."""
    needs_refit: np.ndarray
    """Whether reusing one Laplace fit for all components is inaccurate for the gene."""


class EvidenceIntegrator:
    """Integrates the likelihood over the coefficients and hyperparameters of M0 and of M1."""

    def __init__(self, design: Design, prior: Prior) -> None:
        self.prior = prior
        self._null_system = build_system(build_model(design, prior.grid, is_alternative=False))
        alternative_model = build_model(design, prior.grid, is_alternative=True)
        self._alternative_system = build_system(alternative_model)
        difference_start = self._alternative_system.term_bounds[DIFFERENCE_TERM]
        contrast_basis = alternative_model.curve_basis[..., difference_start:]
        if not design.is_single_condition:
            contrast_basis = contrast_basis[1:] - contrast_basis[0]
        # (non-reference condition, knot, coefficient of the difference)
        self._log2fc_basis = contrast_basis / np.log(2)

    def get_system(self, *, is_alternative: bool) -> NewtonSystem:
        return self._alternative_system if is_alternative else self._null_system

    def compute_coarse_hyperposterior(self, gene_blocks: GeneBlocks) -> HyperparameterPosterior:
        """Return the coarse hyperposterior under M1, which the sampler can reuse."""
        return self._compute_hyperposterior(gene_blocks, _COARSE_SETTINGS, is_alternative=True)

    def __call__(
        self, gene_blocks: GeneBlocks, coarse_hyperposterior: HyperparameterPosterior | None = None
    ) -> Evidence:
        """Return the evidence of `gene_blocks`, reusing M1's `coarse_hyperposterior` if passed."""
        null = self._integrate_model(gene_blocks, _COARSE_SETTINGS, is_alternative=False)
        alternative = self._summarize_posterior(
            gene_blocks,
            coarse_hyperposterior or self.compute_coarse_hyperposterior(gene_blocks),
            _COARSE_SETTINGS,
            is_alternative=True,
        )
        coarse_log_evidence = alternative.log_evidence.copy()
        all_genes_mask = np.full(len(gene_blocks.log_mean_count), True)
        self._refine_posterior(alternative, gene_blocks, all_genes_mask, is_alternative=True)

        # Skip refining M0 if log_bf > _DECISIVE_LOG_BF, unless its approximation failed.
        is_decisive = alternative.log_evidence - null.log_evidence > _DECISIVE_LOG_BF
        is_null_negligible = is_decisive & ~null.needs_refit
        self._refine_posterior(null, gene_blocks, ~is_null_negligible, is_alternative=False)

        log_bf = alternative.log_evidence - null.log_evidence
        is_offset = self.prior.grid.constant_difference_mask
        has_shape_test = is_offset.any() and not is_offset.all()
        log2fc_shape = (*self._log2fc_basis.shape[:2], -1)
        correction = abs(alternative.log_evidence - coarse_log_evidence)
        return Evidence(
            null_log_evidence=null.log_evidence,
            log_bf=log_bf,
            log_bf_shape=self._compute_shape_log_bf(alternative) if has_shape_test else log_bf,
            log2fc=alternative.contrast_mean.reshape(log2fc_shape),
            log2fc_sd=alternative.contrast_sd.reshape(log2fc_shape),
            dispersion=np.exp(alternative.log_dispersion),
            approximation_failed=correction > _MAX_LOG_EVIDENCE_CORRECTION,
        )

    def approximate_log_bf(self, gene_blocks: GeneBlocks) -> np.ndarray:
        """Return the (gene,) log Bayes factors from the coarse grid search alone."""

        def compute_log_evidence(*, is_alternative: bool) -> np.ndarray:
            hyperposterior = self._compute_hyperposterior(
                gene_blocks, _COARSE_SETTINGS, is_alternative=is_alternative
            )
            return log_sum_exp(log_sum_exp(unpack_blocks(hyperposterior.log_joint)))

        null_log_evidence = compute_log_evidence(is_alternative=False)
        return compute_log_evidence(is_alternative=True) - null_log_evidence

    def _compute_shape_log_bf(self, alternative: _PosteriorSummary) -> np.ndarray:
        """Return the log Bayes factor of M1's time-varying components against its constant ones."""

        def compute_log_evidence(component_mask: np.ndarray) -> np.ndarray:
            log_joint = log_sum_exp(alternative.difference_log_joint[component_mask])
            return log_joint - math.log(self.prior.difference_weights[component_mask].sum())

        is_offset = self.prior.grid.constant_difference_mask
        return compute_log_evidence(~is_offset) - compute_log_evidence(is_offset)

    def _refine_posterior(
        self,
        summary: _PosteriorSummary,
        gene_blocks: GeneBlocks,
        gene_mask: np.ndarray,
        *,
        is_alternative: bool,
    ) -> None:
        """Recompute the inaccurate genes of `summary` within `gene_mask`, in place.

        Each fine pass centers its nodes on the previous pass's posterior mean log dispersion.
        """
        for settings in _FINE_SETTINGS, _FINE_SETTINGS, _REFIT_SETTINGS:
            if settings.refit_components:
                is_pending = summary.needs_refit
            else:
                is_pending = summary.needs_refinement & ~summary.needs_refit
            gene_indices = np.flatnonzero(is_pending & gene_mask)
            if not len(gene_indices):
                continue
            padded_indices = pad_to_blocks(gene_indices)
            refined_summary = self._integrate_model(
                gene_blocks.select_genes(padded_indices),
                settings,
                None if settings.refit_components else summary.log_dispersion[padded_indices],
                is_alternative=is_alternative,
            )
            replace_genes(summary, gene_indices, refined_summary)

    def _integrate_model(
        self,
        gene_blocks: GeneBlocks,
        settings: _IntegrationSettings,
        center_log_dispersion: np.ndarray | None = None,
        *,
        is_alternative: bool,
    ) -> _PosteriorSummary:
        """Run one pass: the grid search, and then its importance correction."""
        hyperposterior = self._compute_hyperposterior(
            gene_blocks, settings, center_log_dispersion, is_alternative=is_alternative
        )
        return self._summarize_posterior(
            gene_blocks, hyperposterior, settings, is_alternative=is_alternative
        )

    def _compute_hyperposterior(
        self,
        gene_blocks: GeneBlocks,
        settings: _IntegrationSettings,
        center_log_dispersion: np.ndarray | None = None,
        *,
        is_alternative: bool,
    ) -> HyperparameterPosterior:
        return compute_hyperposterior(
            self.get_system(is_alternative=is_alternative),
            gene_blocks,
            self.prior.compute_weights(gene_blocks.log_mean_count, is_alternative=is_alternative),
            settings.node_count,
            center_log_dispersion,
            refit_components=settings.refit_components,
        )

    def _summarize_posterior(
        self,
        gene_blocks: GeneBlocks,
        hyperposterior: HyperparameterPosterior,
        settings: _IntegrationSettings,
        *,
        is_alternative: bool,
    ) -> _PosteriorSummary:
        """Estimate the evidence and moments by importance sampling from `hyperposterior`."""
        system = self.get_system(is_alternative=is_alternative)
        contrasts = np.vstack(list(self._log2fc_basis)) if is_alternative else np.empty((0, 0))
        log_weights, point_means, point_variances = compute_importance_sample(
            system, gene_blocks, hyperposterior, settings.lattice, contrasts
        )
        weights, log_weight_sum = softmax(log_weights)
        contrast_mean, between_point_sd = compute_mean_and_sd(weights[:, None], point_means)
        within_point_variance = (weights[:, None] * point_variances).sum(axis=0)

        point_count = settings.lattice.point_count
        log_evidence = log_weight_sum - math.log(point_count)
        difference_log_joint = log_sum_exp(unpack_blocks(hyperposterior.log_joint))
        standard_error = np.sqrt(point_count * weights.var(axis=0))
        correction = abs(log_evidence - log_sum_exp(difference_log_joint))
        # A NaN fails both tests.
        is_precise = standard_error < _MAX_STANDARD_ERROR
        is_correction_small = correction < _MAX_LOG_EVIDENCE_CORRECTION
        return _PosteriorSummary(
            log_evidence=log_evidence,
            difference_log_joint=difference_log_joint,
            contrast_mean=contrast_mean,
            contrast_sd=np.sqrt(between_point_sd**2 + within_point_variance),
            log_dispersion=hyperposterior.compute_mean_log_dispersion(),
            needs_refinement=hyperposterior.has_inadequate_nodes() | ~is_precise,
            needs_refit=gene_blocks.is_on_off | ~is_correction_small,
        )
