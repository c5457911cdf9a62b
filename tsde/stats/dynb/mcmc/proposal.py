"""The independence proposal of the hyperparameters, built from their approximate posterior.

The proposal density of the log dispersion is its prior times the approximate likelihood, and is
log-linear within each cell. The cells extend far beyond the dispersion nodes, because at low counts
the posterior has the heavy tails of the prior.
"""

from typing import NamedTuple

import numpy as np

from tsde.stats.dynb.evidence.hyperposterior import HyperparameterPosterior, draw_components
from tsde.stats.dynb.model.density import compute_dispersion_log_prior
from tsde.stats.dynb.model.system import (
    DIFFERENCE_TERM,
    DISPERSION_INDEX,
    EFFECTS_TERM,
    SHARED_TERM,
)
from tsde.stats.simd.compiler import jit_entry_point, jit_function, jit_inline
from tsde.stats.simd.discrete import find_quantile_index, softmax, take_element, take_row
from tsde.stats.simd.functions import clip, exp, log, log1p, maximum
from tsde.stats.simd.lanes import (
    LaneArray,
    Lanes,
    allocate_lanes,
    copy_lanes,
    pack_blocks,
    splat,
    sqrt,
    view_as_ndarray,
    where,
)
from tsde.stats.simd.random import draw_uniform

# The distances of the outer cell edges from the first and the last node, in node spacings.
_LOWER_EDGE_OFFSETS = (0.6, 1.3, 2.2, 3.3, 4.6, 6, 8, 10)
_UPPER_EDGE_OFFSETS = (0.6, 1.4, 2.5, 4, 7)
_TAIL_EXTENSION = 12.0
"""Added to the width of the two outermost cells, in log dispersion."""
_MAX_LOG_DENSITY_CHANGE = 25.0
_MIN_LOG_DENSITY_CHANGE = 0.01
"""A cell's area and inverse CDF divide by the change in log density across it."""
_ADAPTATION_WEIGHT = 0.35
_DEFENSIVE_FLOOR = 0.02
"""The defensive distribution is proportional to probability ** (1 / 4) plus this."""


class HyperparameterProposal(NamedTuple):
    """The proposal q(difference) q(dispersion | difference) q(effects, shared | both)."""

    hyperposterior: HyperparameterPosterior
    """Its effects and shared probabilities are those of the proposal."""
    difference_probabilities: LaneArray
    """(block, difference)"""
    cell_edges: LaneArray
    """(block, edge): log dispersions."""
    cell_probabilities: LaneArray
    """(block, difference, cell)"""
    log_density_changes: LaneArray
    """(block, difference, cell): from the cell's lower edge to its upper edge."""
    scratch_row: LaneArray


def build_proposal(
    hyperposterior: HyperparameterPosterior, defensive_weight: float
) -> HyperparameterProposal:
    """Return a proposal whose factors each give `defensive_weight` to a flatter distribution."""
    block_count, node_count, difference_count = hyperposterior.log_joint.shape
    last_node = node_count - 1
    # In node spacings from the first node. There are two cells between adjacent nodes.
    edge_positions = np.r_[
        -np.flip(_LOWER_EDGE_OFFSETS),
        np.linspace(0, last_node, 2 * last_node + 1),
        np.add(last_node, _UPPER_EDGE_OFFSETS),
    ]
    edge_count = len(edge_positions)
    cell_count = edge_count - 1
    effects_count = hyperposterior.effects_probabilities.shape[-1]
    shared_count = hyperposterior.shared_probabilities.shape[-1]
    proposal = HyperparameterProposal(
        hyperposterior=hyperposterior._replace(
            effects_probabilities=copy_lanes(hyperposterior.effects_probabilities),
            shared_probabilities=copy_lanes(hyperposterior.shared_probabilities),
        ),
        difference_probabilities=allocate_lanes(block_count, difference_count),
        cell_edges=allocate_lanes(block_count, edge_count),
        cell_probabilities=allocate_lanes(block_count, difference_count, cell_count),
        log_density_changes=allocate_lanes(block_count, difference_count, cell_count),
        scratch_row=allocate_lanes(max(cell_count, effects_count, shared_count)),
    )
    _fill_proposal(
        proposal,
        edge_positions,
        allocate_lanes(node_count),
        allocate_lanes(node_count),
        allocate_lanes(edge_count),
        defensive_weight,
    )
    return proposal


def adapt_proposal(proposal: HyperparameterProposal, component_draws: np.ndarray) -> None:
    """Mix the component frequencies of an earlier run into `proposal`, in place.

    A chain mixes slowly at the components to which the proposal gives too little probability.
    `component_draws` is (chain, draw, term, gene), and -1 for a gene without draws.
    """
    tables = (
        proposal.hyperposterior.effects_probabilities,
        proposal.hyperposterior.shared_probabilities,
        proposal.difference_probabilities,
    )
    for term, table in enumerate(tables):
        is_drawn = component_draws[:, :, term, None] == np.arange(table.shape[-1])[:, None]
        frequencies = view_as_ndarray(pack_blocks(is_drawn.mean(axis=(0, 1))))
        frequency_sum = frequencies.sum(axis=1, keepdims=True)  # 0 without draws, and else 1
        probabilities = np.moveaxis(view_as_ndarray(table), 0, -3)  # (..., block, component, lane)
        probabilities += _ADAPTATION_WEIGHT * (frequencies - probabilities * frequency_sum)


@jit_entry_point
def _fill_proposal(
    proposal: HyperparameterProposal,
    edge_positions: np.ndarray,
    node_log_prior: LaneArray,
    node_log_likelihood: LaneArray,
    edge_log_prior: LaneArray,
    defensive_weight: float,
) -> None:
    """Fill the tables of `proposal`. The three arrays of logs are scratch memory."""
    hyperposterior = proposal.hyperposterior
    for block in range(len(hyperposterior.dispersion_nodes)):
        nodes = hyperposterior.dispersion_nodes[block]
        edges = proposal.cell_edges[block]
        log_prior = hyperposterior.log_prior[DISPERSION_INDEX][block]
        spacing = nodes[1] - nodes[0]
        for k, position in enumerate(edge_positions):
            edges[k] = nodes[0] + spacing * position
        edges[0] -= _TAIL_EXTENSION
        edges[-1] += _TAIL_EXTENSION
        for k, edge in enumerate(edges):
            edge_log_prior[k] = compute_dispersion_log_prior(log_prior, edge)
        for j, node in enumerate(nodes):
            node_log_prior[j] = compute_dispersion_log_prior(log_prior, node)

        for difference, cell_weights in enumerate(proposal.cell_probabilities[block]):
            for j in range(len(nodes)):
                log_joint = hyperposterior.log_joint[block, j, difference]
                node_log_likelihood[j] = log_joint - node_log_prior[j]
            max_log_likelihood = _normalize_log_likelihood(node_log_likelihood, spacing)
            lower_log_density = edge_log_prior[0] + _interpolate_log_likelihood(
                node_log_likelihood, spacing, edge_positions[0]
            )
            for k in range(len(cell_weights)):
                upper_log_density = edge_log_prior[k + 1] + _interpolate_log_likelihood(
                    node_log_likelihood, spacing, edge_positions[k + 1]
                )
                change = upper_log_density - lower_log_density
                change = clip(change, -_MAX_LOG_DENSITY_CHANGE, _MAX_LOG_DENSITY_CHANGE)
                is_flat = abs(change) < _MIN_LOG_DENSITY_CHANGE
                change = where(is_flat, _MIN_LOG_DENSITY_CHANGE, change)
                proposal.log_density_changes[block, difference, k] = change
                # The integral over the cell of the density divided by its maximum there.
                area = (edges[k + 1] - edges[k]) * (1 - exp(-abs(change))) / abs(change)
                cell_weights[k] = maximum(lower_log_density, upper_log_density) + log(area)
                lower_log_density = upper_log_density
            log_marginal = max_log_likelihood + softmax(cell_weights)
            proposal.difference_probabilities[block, difference] = log_marginal

            _mix_defensive_distribution(cell_weights, defensive_weight)
            for j in range(len(nodes)):
                effects_probabilities = hyperposterior.effects_probabilities[block, j, difference]
                shared_probabilities = hyperposterior.shared_probabilities[block, j, difference]
                _mix_defensive_distribution(effects_probabilities, defensive_weight)
                _mix_defensive_distribution(shared_probabilities, defensive_weight)
        softmax(proposal.difference_probabilities[block])
        _mix_defensive_distribution(proposal.difference_probabilities[block], defensive_weight)


@jit_inline
def _normalize_log_likelihood(node_values: LaneArray, spacing: Lanes) -> Lanes:
    """Subtract the maximum from the log likelihoods `node_values`, in place, and return it."""
    # The lowest node is fitted with the widest components, which overestimates its likelihood.
    # Cap it at the extrapolation from the next two nodes that is linear in the dispersion.
    upper_bound = node_values[1] - (node_values[2] - node_values[1]) * exp(-spacing)
    node_values[0] = where(node_values[0] < upper_bound, node_values[0], upper_bound)
    max_value = splat(-np.inf)
    for j in range(len(node_values)):
        max_value = maximum(max_value, node_values[j])
    for j in range(len(node_values)):
        node_values[j] = maximum(node_values[j] - max_value, -_MAX_LOG_DENSITY_CHANGE)
    return max_value


@jit_inline
def _interpolate_log_likelihood(node_values: LaneArray, spacing: Lanes, position: float) -> Lanes:
    """Return the log likelihood at `position`, in node spacings from the first node.

    It is quadratic between the nodes. Outside them, the extrapolation tends to overestimate it.
    """
    last_node = len(node_values) - 1
    if position < 0:  # linear in the dispersion, so that it converges like the Poisson limit
        fraction = (exp(spacing * position) - 1) / (exp(spacing) - 1)
        return node_values[0] + fraction * (node_values[1] - node_values[0])
    if position > last_node:
        last_value = node_values[last_node]
        distance = position - last_node
        return last_value - distance * maximum(node_values[last_node - 1] - last_value, 0.0)
    j = min(max(round(position), 1), last_node - 1)
    lower, middle, upper = node_values[j - 1], node_values[j], node_values[j + 1]
    offset = position - j
    return middle + 0.5 * offset * (upper - lower + offset * (upper + lower - 2 * middle))


@jit_function
def _mix_defensive_distribution(probabilities: LaneArray, defensive_weight: float) -> None:
    """Mix a much flatter distribution into `probabilities`, so that none of them is near zero."""
    normalizer = splat(0.0)
    for probability in probabilities:
        normalizer += sqrt(sqrt(probability)) + _DEFENSIVE_FLOOR
    scale = defensive_weight / normalizer
    for i, probability in enumerate(probabilities):
        retained_mass = (1 - defensive_weight) * probability
        probabilities[i] = retained_mass + scale * (sqrt(sqrt(probability)) + _DEFENSIVE_FLOOR)


@jit_function
def draw_hyperparameters(
    proposal: HyperparameterProposal, block: int, stream: LaneArray, hyperparameters: LaneArray
) -> Lanes:
    """Draw `hyperparameters` from `proposal`, and return log(prior / proposal)."""
    hyperposterior = proposal.hyperposterior
    edges = proposal.cell_edges[block]
    difference_probabilities = proposal.difference_probabilities[block]
    difference = find_quantile_index(difference_probabilities, draw_uniform(stream))
    hyperparameters[DIFFERENCE_TERM] = difference

    cell_count = len(edges) - 1
    cell_probabilities = proposal.scratch_row[:cell_count]
    take_row(proposal.cell_probabilities[block], difference, cell_probabilities)
    cell = find_quantile_index(cell_probabilities, draw_uniform(stream))
    lower_edge = take_element(edges, cell)
    log_density_changes = proposal.log_density_changes[block].reshape(-1)
    change = take_element(log_density_changes, difference * cell_count + cell)
    width = take_element(edges, cell + 1) - lower_edge

    # Invert the CDF of the cell's exponential density. Increases are relative to the lower edge.
    cell_increase = exp(change) - 1
    drawn_increase = draw_uniform(stream) * cell_increase
    log_dispersion = lower_edge + width * log1p(drawn_increase) / change
    hyperparameters[DISPERSION_INDEX] = log_dispersion
    cell_probability = take_element(cell_probabilities, cell)
    density = cell_probability * (1 + drawn_increase) * change / (cell_increase * width)
    log_ratio = (
        take_element(hyperposterior.log_prior[DIFFERENCE_TERM][block], difference)
        + compute_dispersion_log_prior(
            hyperposterior.log_prior[DISPERSION_INDEX][block], log_dispersion
        )
        - log(density * take_element(difference_probabilities, difference))
    )

    nodes = hyperposterior.dispersion_nodes[block]
    nearest_node = splat(0.0)
    for j in range(1, len(nodes)):
        nearest_node += where(2 * log_dispersion > nodes[j - 1] + nodes[j], 1.0, 0.0)
    hyperparameters[EFFECTS_TERM] = draw_uniform(stream)
    hyperparameters[SHARED_TERM] = draw_uniform(stream)
    return log_ratio + draw_components(
        hyperposterior, block, nearest_node, difference, hyperparameters, proposal.scratch_row
    )
