"""Estimate the prior's weights from a sample of genes by expectation maximization (EM)."""

from dataclasses import replace

import numpy as np

from tsde.stats.covariance import KernelComponent, SquaredExponential
from tsde.stats.design import Design
from tsde.stats.dynb.empirical_bayes.component_selection import select_effects_components
from tsde.stats.dynb.empirical_bayes.evidence_factors import compute_evidence_factors
from tsde.stats.dynb.empirical_bayes.mixture import MixtureEstimator
from tsde.stats.dynb.empirical_bayes.series_null import build_series_null
from tsde.stats.dynb.model.gene_blocks import GeneBlocks
from tsde.stats.dynb.model.grid import PILOT_DIFFERENCE_COMPONENTS, HyperparameterGrid
from tsde.stats.dynb.model.prior import Prior, build_default_prior
from tsde.stats.dynb.model.system import DISPERSION_INDEX, EFFECTS_TERM, SHARED_TERM
from tsde.stats.hypotheses import SHORT_LENGTH_SCALES
from tsde.stats.simd.lanes import pad_to_blocks
from tsde.stats.weights import normalize_weights

_MIN_GENES_FOR_PILOT = 100
_MAX_PILOT_GENES = 768
_PILOT_WEIGHT_SMOOTHING = 0.01
"""Added to the pilot's weight of every selected component, before renormalizing."""
_SHORT_PILOT_COMPONENTS = tuple(
    KernelComponent(0.6, SquaredExponential(length_scale)) for length_scale in SHORT_LENGTH_SCALES
)
"""The pilot fit includes those that the full grid has."""
_ROUND_COUNT = 4

_NULL_PSEUDOCOUNT_FRACTION = 0.3
"""M0's pseudocount per training gene. It makes EM attribute ambiguous variation to noise."""
_UNREPLICATED_NULL_PSEUDOCOUNT_FRACTION = 0.1
"""Lower, because series effects already bias an unreplicated design toward M0."""


def fit_prior(
    design: Design, full_grid: HyperparameterGrid, gene_blocks: GeneBlocks, gene_weights: np.ndarray
) -> Prior:
    """Return the empirical Bayes prior, without time differences, for a weighted sample of genes.

    `gene_weights`, (gene,), are sampling weights. Genes beyond its length are block padding.
    """
    gene_count = len(gene_weights)
    if gene_count < _MIN_GENES_FOR_PILOT:
        estimator = _run_em(design, build_default_prior(full_grid), gene_blocks, gene_weights)
        return estimator.build_prior()

    # A pilot fit on a subsample prunes most random-effect components, which speeds up the main fit.
    pilot_gene_count = min(gene_count, _MAX_PILOT_GENES)
    pilot_indices = np.arange(pilot_gene_count) * gene_count // pilot_gene_count
    pilot_weights = gene_weights[pilot_indices]
    short_components = [
        component
        for component in _SHORT_PILOT_COMPONENTS
        if component in full_grid.difference_components
    ]
    pilot_grid = replace(
        full_grid, difference_components=(*short_components, *PILOT_DIFFERENCE_COMPONENTS)
    )
    pilot_estimator = _run_em(
        design,
        build_default_prior(pilot_grid),
        gene_blocks.select_genes(pad_to_blocks(pilot_indices)),
        pilot_weights,
    )
    # The square root upweights the top-scoring genes, where an omitted component would show.
    component_indices = select_effects_components(
        full_grid.effects_components,
        pilot_estimator.compute_likelihood(EFFECTS_TERM),
        np.sqrt(pilot_weights),
    )

    pilot_prior = pilot_estimator.build_prior()
    if series_null := pilot_estimator.series_null:
        mean_weights = pilot_prior.effects_weights.mean(axis=0)
        level_indices = series_null.select_components(full_grid.effects_components, mean_weights)
        component_indices = np.union1d(component_indices, level_indices)
    grid = replace(
        full_grid,
        effects_components=tuple(full_grid.effects_components[k] for k in component_indices),
    )
    effects_weights = pilot_prior.effects_weights[:, component_indices] + _PILOT_WEIGHT_SMOOTHING
    initial_prior = replace(
        build_default_prior(grid),
        log_mean_knots=pilot_prior.log_mean_knots,
        effects_weights=normalize_weights(effects_weights, axis=1),
        shared_weights=pilot_prior.shared_weights,
        dispersion_weights=pilot_prior.dispersion_weights,
    )
    return _run_em(design, initial_prior, gene_blocks, gene_weights).build_prior()


def _run_em(
    design: Design, prior: Prior, gene_blocks: GeneBlocks, gene_weights: np.ndarray
) -> MixtureEstimator:
    """Factorize each gene's evidence under `prior`, and return an estimator fitted to it."""
    gene_count = len(gene_weights)
    null_tables = compute_evidence_factors(design, prior, gene_blocks, is_alternative=False)
    alternative_tables = compute_evidence_factors(design, prior, gene_blocks, is_alternative=True)
    # M0 becomes index 0 of the difference axis, followed by M1's components.
    log_evidence, *factors = (
        np.concatenate(model_tables, axis=-2)[..., :gene_count]
        for model_tables in zip(null_tables, alternative_tables, strict=True)
    )

    # A gene whose fit failed gets finite placeholder values and weight 0.
    factor_sum = sum(factor.sum(axis=(0, 1)) for factor in factors)
    is_finite = np.isfinite(log_evidence.max(axis=0) + factor_sum)
    for table in log_evidence, *factors:
        table[..., ~is_finite] = 1

    if design.has_one_series_per_condition:
        null_pseudocount_fraction = _UNREPLICATED_NULL_PSEUDOCOUNT_FRACTION
    else:
        null_pseudocount_fraction = _NULL_PSEUDOCOUNT_FRACTION
    estimator = MixtureEstimator(
        default_prior=build_default_prior(prior.grid),
        log_mean_count=gene_blocks.log_mean_count[:gene_count],
        gene_weights=(gene_weights * is_finite).astype(np.float32),
        log_evidence=log_evidence,
        factors=dict(zip((EFFECTS_TERM, SHARED_TERM, DISPERSION_INDEX), factors, strict=True)),
        null_pseudocount_fraction=null_pseudocount_fraction,
        series_null=build_series_null(design),
    )
    for _ in range(_ROUND_COUNT):
        for hyperparameter in DISPERSION_INDEX, EFFECTS_TERM, SHARED_TERM:
            estimator.update_weights(hyperparameter)
        estimator.update_difference_weights()
        estimator.update_shared_multipliers()
    return estimator
