"""Factorize each gene's evidence, so that EM can evaluate any prior without refitting."""

import numpy as np

from tsde.stats.design import Design
from tsde.stats.dynb.evidence.grid_search import COARSE_NODE_COUNT, compute_hyperposterior
from tsde.stats.dynb.evidence.hyperposterior import HyperparameterPosterior
from tsde.stats.dynb.evidence.laplace import (
    expand_likelihood,
    integrate_difference_components,
    integrate_term,
    prepare_difference_priors,
)
from tsde.stats.dynb.model.gene_blocks import GeneBlocks
from tsde.stats.dynb.model.grid import LOG_DISPERSION_NODES
from tsde.stats.dynb.model.latent_model import build_model
from tsde.stats.dynb.model.prior import Prior
from tsde.stats.dynb.model.system import (
    DIFFERENCE_TERM,
    DISPERSION_INDEX,
    EFFECTS_TERM,
    SHARED_TERM,
    NewtonSystem,
    Workspace,
    allocate_workspace,
    build_system,
)
from tsde.stats.simd.compiler import jit_entry_point
from tsde.stats.simd.lanes import LaneArray, allocate_lanes, pack_blocks, splat, unpack_blocks
from tsde.stats.weights import softmax


def compute_evidence_factors(
    design: Design, prior: Prior, gene_blocks: GeneBlocks, *, is_alternative: bool
) -> list[np.ndarray]:
    """Return the log evidence under `prior`, (difference, gene), followed by three factors.

    The factors belong to the effects, the shared curve and the dispersion. Each is (value,
    difference, gene): the ratio of the evidence conditional on that value to the marginal evidence.
    """
    system = build_system(build_model(design, prior.grid, is_alternative=is_alternative))
    weights = prior.compute_weights(gene_blocks.log_mean_count, is_alternative=is_alternative)
    hyperposterior = compute_hyperposterior(system, gene_blocks, weights, COARSE_NODE_COUNT)
    node_posterior, log_joint = softmax(unpack_blocks(hyperposterior.log_joint))
    effects_posterior, shared_posterior = (
        np.einsum("jdvg,jdg->vdg", unpack_blocks(table), node_posterior)
        for table in (hyperposterior.effects_probabilities, hyperposterior.shared_probabilities)
    )
    dispersion_likelihood = _compute_dispersion_likelihood(system, gene_blocks, hyperposterior)
    marginal_likelihood = np.einsum("vdg,vg->dg", dispersion_likelihood, weights[DISPERSION_INDEX])
    return [
        log_joint - np.log(weights[DIFFERENCE_TERM]),
        effects_posterior / weights[EFFECTS_TERM][:, None],
        shared_posterior / weights[SHARED_TERM][:, None],
        dispersion_likelihood / marginal_likelihood,
    ]


def _compute_dispersion_likelihood(
    system: NewtonSystem, gene_blocks: GeneBlocks, hyperposterior: HyperparameterPosterior
) -> np.ndarray:
    """Return the likelihood at `LOG_DISPERSION_NODES`, (node, difference, gene), up to a factor.

    `hyperposterior` has too few nodes for this, so all nodes are evaluated at its mode.
    """
    lowest_gene_node = unpack_blocks(hyperposterior.dispersion_nodes)[0]
    prior_nodes = np.broadcast_to(
        LOG_DISPERSION_NODES, (len(lowest_gene_node), len(LOG_DISPERSION_NODES))
    ).T
    log_dispersions = np.vstack([lowest_gene_node, prior_nodes])
    difference_count = hyperposterior.log_joint.shape[2]
    packed_log_evidence = allocate_lanes(
        len(gene_blocks.data), len(log_dispersions), difference_count
    )
    modes, expansion_centers = hyperposterior.find_mode()
    _evaluate_dispersions(
        system,
        allocate_workspace(system),
        gene_blocks.data,
        modes,
        expansion_centers,
        pack_blocks(log_dispersions),
        packed_log_evidence,
    )
    lowest_node_log_evidence, log_evidence = np.split(unpack_blocks(packed_log_evidence), [1])
    # Below the gene's lowest node, the reused expansion overestimates the evidence: cap it.
    is_below_nodes = (log_dispersions[1:] < lowest_gene_node)[:, None]
    np.minimum(log_evidence, lowest_node_log_evidence, out=log_evidence, where=is_below_nodes)
    return softmax(log_evidence)[0]


@jit_entry_point
def _evaluate_dispersions(
    system: NewtonSystem,
    workspace: Workspace,
    data: LaneArray,
    modes: LaneArray,
    expansion_centers: LaneArray,
    log_dispersions: LaneArray,
    log_evidence: LaneArray,
) -> None:
    """Fill `log_evidence`, (block, value, difference), at `log_dispersions`, (block, value).

    The effects and the shared curve keep their components in `modes`, (block, hyperparameter).
    """
    for block in range(len(data)):
        center = expansion_centers[block]
        prepare_difference_priors(system, workspace, center)
        for k in range(log_dispersions.shape[1]):
            log_dispersion = log_dispersions[block, k]
            expand_likelihood(system, workspace, data[block], log_dispersion, center, splat(0.0))
            for term in EFFECTS_TERM, SHARED_TERM:
                integrate_term(system, workspace, term, modes[block, term], center)
            integrate_difference_components(system, workspace, log_evidence[block, k])
