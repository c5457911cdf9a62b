"""Correct the hyperparameter posterior by quasi-Monte Carlo importance sampling.

The grid search sums over all components, but reuses one Gaussian approximation far from its
center. With its result as the proposal, each lattice point gets a separate Laplace fit.
"""

from typing import NamedTuple

import numpy as np

from tsde.stats.dynb.evidence.hyperposterior import HyperparameterPosterior, draw_components
from tsde.stats.dynb.evidence.laplace import fit_laplace
from tsde.stats.dynb.model.density import (
    compute_dispersion_log_prior,
    compute_saturated_log_likelihood,
    compute_size_parameter,
)
from tsde.stats.dynb.model.gene_blocks import GeneBlocks
from tsde.stats.dynb.model.system import (
    DIFFERENCE_TERM,
    DISPERSION_INDEX,
    EFFECTS_TERM,
    SHARED_TERM,
    TERM_COUNT,
    NewtonSystem,
    Workspace,
    allocate_workspace,
)
from tsde.stats.simd.compiler import jit_entry_point, jit_function
from tsde.stats.simd.discrete import find_quantile_index, take_element, take_row
from tsde.stats.simd.functions import log
from tsde.stats.simd.lanes import (
    LaneArray,
    allocate_lanes,
    pack_blocks,
    splat,
    unpack_blocks,
    where,
)
from tsde.stats.simd.linalg import solve_lower, squared_norm


class Lattice(NamedTuple):
    """A shifted rank-1 lattice, whose points cover the unit cube evenly."""

    point_count: int
    generator: tuple[int, int, int]

    def compute_points(self) -> np.ndarray:
        """Return (point, 3): quantiles for difference and node jointly, effects, and shared."""
        shifts = np.arange(3) * self.point_count // 3
        strata = (np.outer(np.arange(self.point_count), self.generator) + shifts) % self.point_count
        return (strata + 0.5) / self.point_count


def compute_importance_sample(
    system: NewtonSystem,
    gene_blocks: GeneBlocks,
    hyperposterior: HyperparameterPosterior,
    lattice: Lattice,
    contrasts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit the hyperparameters at each point of `lattice`, with `hyperposterior` as the proposal.

    Args:
        contrasts: (contrast, coefficient), linear combinations of the difference's coefficients.

    Returns:
        The log importance weights, (point, gene), and the contrasts' posterior means and
        variances at each point, both (point, contrast, gene).
    """
    block_count = len(gene_blocks.data)
    log_weights = allocate_lanes(block_count, lattice.point_count)
    moments = allocate_lanes(block_count, 2, lattice.point_count, len(contrasts))
    # Flatten in difference-major order, which stratifies the points over the difference components.
    cell_probabilities = pack_blocks(
        np.vstack(list(hyperposterior.compute_joint_probabilities().swapaxes(0, 1)))
    )
    _fit_lattice_points(
        system,
        allocate_workspace(system),
        gene_blocks.data,
        hyperposterior,
        cell_probabilities,
        lattice.compute_points(),
        np.ascontiguousarray(contrasts, np.float32),
        (allocate_lanes(TERM_COUNT + 1), allocate_lanes(int(system.term_bounds[-1]))),
        allocate_lanes(len(system.precisions.values)),
        log_weights,
        moments,
    )
    means, variances = unpack_blocks(moments)
    return unpack_blocks(log_weights), means, variances


@jit_entry_point
def _fit_lattice_points(
    system: NewtonSystem,
    workspace: Workspace,
    data: LaneArray,
    hyperposterior: HyperparameterPosterior,
    cell_probabilities: LaneArray,
    quantiles: np.ndarray,
    contrasts: np.ndarray,
    scratch_vectors: tuple[LaneArray, LaneArray],
    scratch_row: LaneArray,
    log_weights: LaneArray,
    moments: LaneArray,
) -> None:
    """Fill `log_weights` and `moments`. A cell is `difference * node_count + node`."""
    hyperparameters, coefficients = scratch_vectors
    log_prior = hyperposterior.log_prior
    for block in range(len(data)):
        nodes = hyperposterior.dispersion_nodes[block]
        for k in range(len(quantiles)):
            cell = find_quantile_index(cell_probabilities[block], splat(quantiles[k, 0]))
            difference = splat(0.0)  # cell // len(nodes): lanes have no floor division
            for component in range(1, hyperposterior.log_joint.shape[2]):
                difference += where(cell >= component * len(nodes), 1.0, 0.0)
            node = cell - difference * len(nodes)
            log_dispersion = take_element(nodes, node)
            hyperparameters[DIFFERENCE_TERM] = difference
            hyperparameters[DISPERSION_INDEX] = log_dispersion
            hyperparameters[EFFECTS_TERM] = splat(quantiles[k, 1])
            hyperparameters[SHARED_TERM] = splat(quantiles[k, 2])
            take_row(hyperposterior.expansion_centers[block], node, coefficients)

            log_weight = draw_components(
                hyperposterior, block, node, difference, hyperparameters, scratch_row
            )
            log_weight += take_element(log_prior[DIFFERENCE_TERM][block], difference)
            log_weight += compute_dispersion_log_prior(
                log_prior[DISPERSION_INDEX][block], log_dispersion
            )
            log_weight += log((nodes[1] - nodes[0]) / take_element(cell_probabilities[block], cell))
            size = compute_size_parameter(log_dispersion)
            log_weight += compute_saturated_log_likelihood(data[block], size)
            log_weight += fit_laplace(system, workspace, data[block], hyperparameters, coefficients)
            log_weights[block, k] = log_weight
            _fill_contrast_moments(system, workspace, contrasts, coefficients, moments[block, :, k])


@jit_function
def _fill_contrast_moments(
    system: NewtonSystem,
    workspace: Workspace,
    contrasts: np.ndarray,
    coefficients: LaneArray,
    moments: LaneArray,
) -> None:
    """Fill `moments`, (2, contrast), with the means and variances under the last Laplace fit."""
    start = system.term_bounds[DIFFERENCE_TERM]
    contrast_vector = workspace.vectors[0]
    for k in range(len(contrasts)):
        mean = splat(0.0)
        for j in range(contrasts.shape[1]):
            mean += contrasts[k, j] * coefficients[start + j]
            contrast_vector[start + j] = splat(contrasts[k, j])
        solve_lower(system.layout, workspace.matrices[0], contrast_vector, start)
        moments[0, k] = mean
        moments[1, k] = squared_norm(contrast_vector[start:])
