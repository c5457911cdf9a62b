"""Scan the evidence along each series' time difference, with the remaining series fixed.

This takes 17 fits per series, whereas the full grid has 17 ** series_count points. Series are
nearly independent given the time shift of their curve, so one additional scan per group, which
shifts all its series, is enough to approximate the joint likelihood.
"""

from typing import NamedTuple

import numpy as np

from tsde.stats.dynb.evidence.grid_search import COARSE_NODE_COUNT, compute_hyperposterior
from tsde.stats.dynb.evidence.laplace import factorize_hessian, fit_laplace, set_prior_precision
from tsde.stats.dynb.model.density import (
    STEP_ROW,
    compute_log_likelihood_and_sites,
    compute_size_parameter,
    get_gradient_slice,
    get_max_log_density,
)
from tsde.stats.dynb.model.gene_blocks import GeneBlocks
from tsde.stats.dynb.model.system import (
    DISPERSION_INDEX,
    NewtonSystem,
    Workspace,
    allocate_workspace,
)
from tsde.stats.simd.compiler import jit_entry_point
from tsde.stats.simd.functions import clip
from tsde.stats.simd.lanes import LaneArray, allocate_lanes, unpack_blocks
from tsde.stats.simd.linalg import copy_vector, solve_upper
from tsde.stats.time_scaling import MAX_DIFFERENCE_STEPS, TIME_DIFFERENCE_STEPS
from tsde.stats.weights import log_sum_exp

_MIN_LOG_RATIO = -40.0
_MAX_COEFFICIENT_CHANGE = 1.0
"""In one Newton step."""


class EvidenceScan(NamedTuple):
    """Each gene's log evidence along lines through one combination of time differences."""

    center_steps: np.ndarray
    """(series, gene): the time differences, in steps, through which the lines pass."""
    log_evidence: np.ndarray
    """(gene,): at `center_steps`."""
    series_log_ratios: np.ndarray
    """(series, step, gene): the change in log evidence if only that series takes that step."""
    group_log_ratios: np.ndarray
    """(group, shift, gene): the change if all series of the group shift by that many steps."""


def scan_time_differences(
    system: NewtonSystem,
    gene_blocks: GeneBlocks,
    prior_weights: list[np.ndarray],
    group_masks: np.ndarray,
    center_steps: np.ndarray,
) -> EvidenceScan:
    """Scan around `center_steps`, (series, gene), at each gene's most probable hyperparameters.

    `group_masks` is (group, series): the non-anchor series that share a curve.
    """
    gene_blocks = gene_blocks.apply_time_steps(center_steps)
    hyperposterior = compute_hyperposterior(system, gene_blocks, prior_weights, COARSE_NODE_COUNT)
    mode_hyperparameters, mode_coefficients = hyperposterior.find_mode()
    is_free = group_masks.sum(axis=0) > 0
    group_sizes = group_masks.sum(axis=1)
    has_multiple_series = group_sizes > 1
    direction_masks = np.vstack([np.diag(is_free)[is_free], group_masks[has_multiple_series]])
    log_evidences = allocate_lanes(
        len(gene_blocks.data), len(direction_masks), len(TIME_DIFFERENCE_STEPS)
    )
    _scan_directions(
        system,
        allocate_workspace(system),
        gene_blocks.data,
        mode_hyperparameters,
        mode_coefficients,
        direction_masks,
        (allocate_lanes(*gene_blocks.data.shape[1:]), allocate_lanes(int(system.term_bounds[-1]))),
        log_evidences,
    )

    gene_count = len(gene_blocks.log_mean_count)
    series_log_ratios = np.zeros((len(is_free), len(TIME_DIFFERENCE_STEPS), gene_count), np.float32)
    group_log_ratios = np.zeros(
        (len(group_masks), len(TIME_DIFFERENCE_STEPS), gene_count), np.float32
    )
    series_log_ratios[is_free], group_log_ratios[has_multiple_series] = np.split(
        unpack_blocks(log_evidences), [is_free.sum()]
    )
    center_indices = center_steps[:, None] + MAX_DIFFERENCE_STEPS
    series_log_ratios -= np.take_along_axis(series_log_ratios, center_indices, axis=1)
    group_log_ratios -= group_log_ratios[:, [MAX_DIFFERENCE_STEPS]]

    # The scan of a single series already refits the curve. If the evidence is Gaussian, adding
    # curvature / (group size - 1) gives each time difference the correct marginal variance.
    curvature = np.minimum(group_log_ratios + group_log_ratios[:, ::-1], 0)
    divisors = (group_sizes[has_multiple_series] - 1)[:, None, None]
    group_log_ratios[has_multiple_series] += curvature[has_multiple_series] / divisors
    # A group of one series has no common shift.
    group_log_ratios[np.ix_(~has_multiple_series, TIME_DIFFERENCE_STEPS != 0)] = _MIN_LOG_RATIO
    return EvidenceScan(
        center_steps=center_steps,
        log_evidence=log_sum_exp(log_sum_exp(unpack_blocks(hyperposterior.log_joint))),
        series_log_ratios=np.fmax(series_log_ratios, _MIN_LOG_RATIO),
        group_log_ratios=np.fmax(group_log_ratios, _MIN_LOG_RATIO),
    )


@jit_entry_point
def _scan_directions(
    system: NewtonSystem,
    workspace: Workspace,
    data: LaneArray,
    hyperparameters: LaneArray,
    mode_coefficients: LaneArray,
    direction_masks: np.ndarray,
    scratch_arrays: tuple[LaneArray, LaneArray],
    log_evidences: LaneArray,
) -> None:
    """Fill `log_evidences`, (block, direction, step), up to a constant for each gene.

    `direction_masks` is (direction, series): the series that move. Each position starts from the
    previous position's mode, so one Newton step is enough.
    """
    shifted_data, coefficients = scratch_arrays
    factor = workspace.matrices[0]
    newton_step = workspace.vectors[0]
    for block in range(len(data)):
        size = compute_size_parameter(hyperparameters[block, DISPERSION_INDEX])
        set_prior_precision(system, workspace, hyperparameters[block])
        for direction, series_mask in enumerate(direction_masks):
            for row in range(len(shifted_data)):
                copy_vector(data[block, row], shifted_data[row])
            copy_vector(mode_coefficients[block], coefficients)
            # A group shifts relative to its center steps. A single series takes absolute steps.
            center_weight = 1.0 if series_mask.sum() > 1 else 0.0
            for k in range(log_evidences.shape[2]):
                for series in range(len(series_mask)):
                    if series_mask[series]:
                        step = data[block, STEP_ROW, series] * center_weight + (
                            k - MAX_DIFFERENCE_STEPS
                        )
                        shifted_data[STEP_ROW, series] = clip(
                            step, -MAX_DIFFERENCE_STEPS, MAX_DIFFERENCE_STEPS
                        )
                if k == 0:
                    fit_laplace(
                        system, workspace, shifted_data, hyperparameters[block], coefficients
                    )
                log_likelihood = compute_log_likelihood_and_sites(
                    system, shifted_data, size, coefficients, workspace.sites
                )
                _, log_scale = factorize_hessian(system, workspace, log_likelihood, coefficients)
                log_evidences[block, direction, k] = get_max_log_density(factor) + log_scale
                copy_vector(factor[get_gradient_slice(system.layout)], newton_step)
                solve_upper(system.layout, factor, newton_step)
                for j in range(len(newton_step)):
                    coefficients[j] += clip(
                        newton_step[j], -_MAX_COEFFICIENT_CHANGE, _MAX_COEFFICIENT_CHANGE
                    )
