"""The approximate posterior of each gene's hyperparameters, tabulated at dispersion nodes."""

from typing import NamedTuple

import numpy as np

from tsde.stats.dynb.model.system import DISPERSION_INDEX, EFFECTS_TERM, SHARED_TERM, NewtonSystem
from tsde.stats.simd.compiler import jit_function
from tsde.stats.simd.discrete import find_quantile_index, take_element, take_row
from tsde.stats.simd.functions import log
from tsde.stats.simd.lanes import (
    LANE_COUNT,
    LaneArray,
    Lanes,
    allocate_lanes,
    pack_blocks,
    put_lanes,
    splat,
    take_lanes,
    unpack_blocks,
    view_as_ndarray,
)
from tsde.stats.weights import compute_mean_and_sd, softmax

_MAX_EDGE_PROBABILITY = 0.15
_MAX_NODE_PROBABILITY = 0.85
_MAX_EDGE_SLOPE = 12
"""In log probability per node."""


class HyperparameterPosterior(NamedTuple):
    """Tables over the dispersion nodes and the components of the three terms, for gene blocks."""

    log_prior: tuple[LaneArray, ...]
    """(block, component) for each term, and then (block, prior node) for the dispersion."""
    dispersion_nodes: LaneArray
    """(block, node): evenly spaced log dispersions."""
    expansion_centers: LaneArray
    """(block, node, coefficient): the coefficients at which the likelihood was expanded."""
    log_joint: LaneArray
    """(block, node, difference): log(evidence * prior), summed over effects and shared curve."""
    effects_probabilities: LaneArray
    """(block, node, difference, component): the posterior given the node and the difference."""
    shared_probabilities: LaneArray
    """(block, node, difference, component), like `effects_probabilities`."""

    def select_genes(self, gene_indices: np.ndarray) -> HyperparameterPosterior:
        log_prior = tuple(take_lanes(table, gene_indices) for table in self.log_prior)
        posterior_tables = (take_lanes(table, gene_indices) for table in self[1:])
        return HyperparameterPosterior(log_prior, *posterior_tables)

    def replace_genes(self, gene_indices: np.ndarray, source: HyperparameterPosterior) -> None:
        """Overwrite the genes at `gene_indices` with `source`, which must have their prior."""
        for table, source_table in zip(self[1:], source[1:], strict=True):
            put_lanes(table, gene_indices, source_table)

    def compute_joint_probabilities(self) -> np.ndarray:
        """Return the normalized `log_joint` as probabilities, (node, difference, gene)."""
        log_joint = unpack_blocks(self.log_joint)
        probabilities, _ = softmax(log_joint.reshape(-1, log_joint.shape[-1]))
        return probabilities.reshape(log_joint.shape)

    def compute_mean_log_dispersion(self) -> np.ndarray:
        node_probabilities = self.compute_joint_probabilities().sum(axis=1)
        return compute_mean_and_sd(node_probabilities, unpack_blocks(self.dispersion_nodes))[0]

    def find_mode(self) -> tuple[LaneArray, LaneArray]:
        """Return each gene's most probable hyperparameters, and the coefficients at their node.

        The shapes are (block, hyperparameter) and (block, coefficient).
        """
        conditional_probabilities, difference_log_joint = softmax(unpack_blocks(self.log_joint))
        gene_indices = np.arange(difference_log_joint.shape[1])
        difference = difference_log_joint.argmax(axis=0)
        node_probabilities = conditional_probabilities[:, difference, gene_indices]
        components = []
        for table in self.effects_probabilities, self.shared_probabilities:
            mode_table = unpack_blocks(table)[:, difference, :, gene_indices]
            components.append(np.einsum("gjv,jg->vg", mode_table, node_probabilities).argmax(0))
        node = node_probabilities.argmax(axis=0)
        log_dispersion = unpack_blocks(self.dispersion_nodes)[node, gene_indices]
        hyperparameters = np.array([*components, difference, log_dispersion])
        coefficients = unpack_blocks(self.expansion_centers)[node, :, gene_indices].T
        return pack_blocks(hyperparameters), pack_blocks(coefficients)

    def has_inadequate_nodes(self) -> np.ndarray:
        """Return whether each gene's nodes may fail to cover its posterior, or to resolve it."""
        joint_probabilities = view_as_ndarray(pack_blocks(self.compute_joint_probabilities()))
        effects_probabilities = view_as_ndarray(self.effects_probabilities)
        # (node, effects component, block, lane)
        mass = np.einsum("bjdvw,bjdw->jvbw", effects_probabilities, joint_probabilities)
        # A wide effects component can have a second mode beyond the outermost nodes. Extrapolate
        # each component's slope there to the maximum of a normal density of typical width.
        log_mass = np.log(mass)
        edge_slope = np.clip(log_mass[[0, -1]] - log_mass[[1, -2]], 0, _MAX_EDGE_SLOPE)
        edge_probability = np.exp(log_mass[[0, -1]] + edge_slope**2 / 4).sum(axis=1).max(axis=0)
        is_truncated = edge_probability > _MAX_EDGE_PROBABILITY
        is_unresolved = mass.sum(axis=1).max(axis=0) > _MAX_NODE_PROBABILITY
        return np.ravel(is_truncated | is_unresolved)


def allocate_hyperposterior(
    system: NewtonSystem, prior_weights: list[np.ndarray], node_count: int
) -> HyperparameterPosterior:
    """Return unfilled tables. `prior_weights` is (component, gene) for each hyperparameter."""
    effects_count, shared_count, difference_count = map(len, prior_weights[:DISPERSION_INDEX])
    block_count = prior_weights[DISPERSION_INDEX].shape[1] // LANE_COUNT
    joint_shape = block_count, node_count, difference_count
    return HyperparameterPosterior(
        log_prior=tuple(pack_blocks(np.log(weights)) for weights in prior_weights),
        dispersion_nodes=allocate_lanes(block_count, node_count),
        expansion_centers=allocate_lanes(block_count, node_count, int(system.term_bounds[-1])),
        log_joint=allocate_lanes(*joint_shape),
        effects_probabilities=allocate_lanes(*joint_shape, effects_count),
        shared_probabilities=allocate_lanes(*joint_shape, shared_count),
    )


@jit_function
def draw_components(
    hyperposterior: HyperparameterPosterior,
    block: int,
    node: Lanes,
    difference: Lanes,
    hyperparameters: LaneArray,
    scratch_row: LaneArray,
) -> Lanes:
    """Draw the effects and shared components, and return their log(prior / proposal).

    On entry, these two elements of `hyperparameters` hold quantiles. They are replaced with the
    components at those quantiles of the posterior given `node` and `difference`.
    """
    row_index = node * hyperposterior.log_joint.shape[2] + difference
    log_ratio = splat(0.0)
    for term, table in (
        (EFFECTS_TERM, hyperposterior.effects_probabilities[block]),
        (SHARED_TERM, hyperposterior.shared_probabilities[block]),
    ):
        probabilities = scratch_row[: table.shape[2]]
        take_row(table.reshape(-1, len(probabilities)), row_index, probabilities)
        component = find_quantile_index(probabilities, hyperparameters[term])
        hyperparameters[term] = component
        log_prior = take_element(hyperposterior.log_prior[term][block], component)
        log_ratio += log_prior - log(take_element(probabilities, component))
    return log_ratio
