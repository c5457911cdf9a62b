"""Approximate each gene's hyperparameter posterior without evaluating the full grid.

The full grid has tens of thousands of points. Given the dispersion and the difference component,
however, the random effects and the shared curve are nearly independent. At each of the gene's
dispersion nodes, one Laplace fit is therefore reused for a sweep over the components of each of
these two terms, and the sweeps are multiplied. Importance sampling and the Metropolis-Hastings
acceptance step correct the approximation error.
"""

import numpy as np

from tsde.stats.dynb.evidence.component_sweeps import sweep_components, sweep_components_with_refits
from tsde.stats.dynb.evidence.dispersion_search import TRIAL_DISPERSION_COUNT, estimate_dispersion
from tsde.stats.dynb.evidence.hyperposterior import HyperparameterPosterior, allocate_hyperposterior
from tsde.stats.dynb.evidence.laplace import expand_likelihood, fit_laplace
from tsde.stats.dynb.model.density import (
    compute_dispersion_log_prior,
    compute_saturated_log_likelihood,
    compute_size_parameter,
)
from tsde.stats.dynb.model.gene_blocks import GeneBlocks
from tsde.stats.dynb.model.grid import LOG_DISPERSION_NODES
from tsde.stats.dynb.model.system import (
    DISPERSION_INDEX,
    EFFECTS_TERM,
    TERM_COUNT,
    NewtonSystem,
    Workspace,
    allocate_workspace,
)
from tsde.stats.simd.compiler import jit_entry_point
from tsde.stats.simd.functions import log
from tsde.stats.simd.lanes import LaneArray, allocate_lanes, pack_blocks, splat, where
from tsde.stats.simd.linalg import copy_vector
from tsde.stats.weights import compute_mean_and_sd

COARSE_NODE_COUNT = 5
FINE_NODE_COUNT = 15

_FINE_SPACING_FACTOR = 0.75
"""Scales the node spacing if there are more than `COARSE_NODE_COUNT` nodes."""
_MIN_LIBRARIES_FOR_ESTIMATED_EFFECTS = 90
"""From this library count, the first node is fitted with the estimated effects component instead
of the widest: the errors of a quadratic expansion accumulate over the libraries."""


def compute_hyperposterior(
    system: NewtonSystem,
    gene_blocks: GeneBlocks,
    prior_weights: list[np.ndarray],
    node_count: int,
    center_log_dispersion: np.ndarray | None = None,
    *,
    refit_components: bool = False,
) -> HyperparameterPosterior:
    """Return each gene's approximate hyperparameter posterior at `node_count` dispersion nodes.

    Args:
        prior_weights: (component, gene) for each hyperparameter.
        center_log_dispersion: (gene,), the central node. It is estimated if None or not finite.
        refit_components: Fit every component instead of reusing one fit, which is slower. The
            likelihood of a zero count is flat at a very low mean, so an expansion there is
            invalid for a narrower component that would raise that mean.
    """
    gene_count = len(gene_blocks.log_mean_count)
    hyperposterior = allocate_hyperposterior(system, prior_weights, node_count)
    initial_hyperparameters = np.empty((TERM_COUNT + 1, gene_count))
    for term in range(TERM_COUNT):
        component_count = len(prior_weights[term])
        if refit_components and term != EFFECTS_TERM:
            half_log_dets = system.precisions.half_log_det[term, :component_count]
            initial_hyperparameters[term] = half_log_dets.argmin()  # the widest component
        else:
            initial_hyperparameters[term] = component_count - 1  # the widest common component
    prior_mean, _ = compute_mean_and_sd(
        prior_weights[DISPERSION_INDEX], LOG_DISPERSION_NODES[:, None]
    )
    initial_hyperparameters[DISPERSION_INDEX] = prior_mean
    if center_log_dispersion is None:
        center_log_dispersion = np.full(gene_count, np.nan)
    _fill_hyperposterior(
        system,
        allocate_workspace(system),
        gene_blocks.data,
        pack_blocks(initial_hyperparameters),
        pack_blocks(center_log_dispersion),
        allocate_lanes(2, max(TRIAL_DISPERSION_COUNT, len(system.precisions.values))),
        allocate_lanes(int(system.term_bounds[-1])),
        refit_components,
        hyperposterior,
    )
    return hyperposterior


@jit_entry_point
def _fill_hyperposterior(
    system: NewtonSystem,
    workspace: Workspace,
    data: LaneArray,
    initial_hyperparameters: LaneArray,
    center_log_dispersions: LaneArray,
    scratch_rows: LaneArray,
    scratch_coefficients: LaneArray,
    refit_components: bool,
    hyperposterior: HyperparameterPosterior,
) -> None:
    """Select each block's dispersion nodes, and sweep the components at every node.

    Nodes are visited in increasing order, each starting from the previous fit, so that the fitted
    components go from wide to narrow. In the reverse order, a quadratic expansion at a curve that
    underfits the counts can greatly overestimate the likelihood.
    """
    node_count = hyperposterior.dispersion_nodes.shape[1]
    for block in range(len(data)):
        block_data = data[block]
        hyperparameters = initial_hyperparameters[block]
        centers = hyperposterior.expansion_centers[block]
        log_prior = hyperposterior.log_prior[DISPERSION_INDEX][block]
        spacing = estimate_dispersion(
            system, workspace, block_data, hyperposterior, block, hyperparameters, scratch_rows[0]
        )
        spacing *= 1.0 if node_count <= COARSE_NODE_COUNT else _FINE_SPACING_FACTOR
        has_center = abs(center_log_dispersions[block]) < np.inf
        central_node = where(
            has_center, center_log_dispersions[block], hyperparameters[DISPERSION_INDEX]
        )
        if data.shape[2] < _MIN_LIBRARIES_FOR_ESTIMATED_EFFECTS:
            hyperparameters[EFFECTS_TERM] = splat(
                hyperposterior.effects_probabilities.shape[-1] - 1
            )

        for node in range(node_count):
            log_dispersion = central_node + spacing * (node - node_count // 2)
            hyperparameters[DISPERSION_INDEX] = log_dispersion
            hyperposterior.dispersion_nodes[block, node] = log_dispersion
            copy_vector(centers[max(node - 1, 0)], centers[node])
            fit_laplace(system, workspace, block_data, hyperparameters, centers[node])
            log_node_weight = compute_dispersion_log_prior(log_prior, log_dispersion) + log(spacing)
            if refit_components:
                size = compute_size_parameter(log_dispersion)
                log_node_weight += compute_saturated_log_likelihood(block_data, size)
                sweep_components_with_refits(
                    system,
                    workspace,
                    block_data,
                    hyperposterior,
                    block,
                    node,
                    hyperparameters,
                    scratch_coefficients,
                    scratch_rows,
                )
                for difference in range(hyperposterior.log_joint.shape[2]):
                    hyperposterior.log_joint[block, node, difference] += log_node_weight
            else:
                expand_likelihood(
                    system, workspace, block_data, log_dispersion, centers[node], log_node_weight
                )
                sweep_components(
                    system, workspace, hyperposterior, block, node, hyperparameters, scratch_rows
                )
