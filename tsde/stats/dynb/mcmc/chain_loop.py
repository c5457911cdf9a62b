"""The compiled loop that runs the chains of each gene block, and records their draws."""

from typing import NamedTuple

import numpy as np

from tsde.stats.dynb.mcmc.chain_state import COEFFICIENTS, ChainState, initialize_state
from tsde.stats.dynb.mcmc.proposal import HyperparameterProposal
from tsde.stats.dynb.mcmc.surrogate import (
    LikelihoodSurrogate,
    accumulate_pilot_draw,
    fit_surrogate_to_pilot,
    initialize_surrogate,
)
from tsde.stats.dynb.mcmc.time_difference_moves import (
    TimeDifferenceContext,
    draw_time_differences,
    shift_series_group,
)
from tsde.stats.dynb.mcmc.transitions import (
    propose_hyperparameters,
    run_hamiltonian_move,
    run_hyperparameter_move,
    run_independence_move,
)
from tsde.stats.dynb.model.density import STEP_ROW
from tsde.stats.dynb.model.saturated_likelihood import fit_chebyshev_series
from tsde.stats.dynb.model.system import DISPERSION_INDEX, TERM_COUNT, NewtonSystem
from tsde.stats.simd.compiler import jit_entry_point, jit_function
from tsde.stats.simd.diagnostics import write_worst_diagnostics
from tsde.stats.simd.functions import clip
from tsde.stats.simd.lanes import LANE_COUNT, LaneArray, store_rounded
from tsde.stats.simd.linalg import CsrMatrix, multiply_row

DRAW_RESOLUTION = 1 / 512
"""Log-scale draws are stored as int16 multiples of this, which is far below any posterior sd."""

_MAX_INT16 = 32767.0
_PILOT_DRAW_COUNT = 24


class ChainContext(NamedTuple):
    """The model, settings and buffers that a chain's transitions use."""

    system: NewtonSystem
    proposal: HyperparameterProposal
    time_differences: TimeDifferenceContext
    surrogate: LikelihoodSurrogate
    chebyshev_coefficients: LaneArray
    """The Chebyshev coefficients of the saturated log likelihood, over the log dispersion."""
    state: ChainState
    candidate: ChainState
    iterations_per_draw: int
    leapfrog_step_count: int
    """Per Hamiltonian move. If 0, the chain uses independence moves instead."""
    keep_whitened: bool
    """Whether a hyperparameter move keeps the whitened coefficients fixed."""
    warmup_draw_count: int


@jit_entry_point
def run_chains(
    context: ChainContext,
    block_indices: np.ndarray,
    log2_curve_basis: CsrMatrix,
    data: LaneArray,
    log2_mean_count: LaneArray,
    random_streams: LaneArray,
    trace: LaneArray,
    draws: np.ndarray,
    diagnostics: LaneArray,
) -> None:
    """Sample the blocks at `block_indices`. A pilot chain fits the surrogate, which then is fixed.

    Args:
        log2_curve_basis: (curve value, coefficient).
        trace: Scratch memory, (variable, chain, draw): the curve values, then the log dispersion.
        draws: The int16 output, (chain, draw, row, gene). Its rows are the variables of `trace` in
            units of `DRAW_RESOLUTION`, each term's component, and each series' step.
        diagnostics: The output (block, 2): the largest R-hat and smallest effective sample size.
    """
    system = context.system
    state = context.state
    for block in block_indices:
        block_data = data[block]
        stream = random_streams[block]
        centers = context.proposal.hyperposterior.expansion_centers[block]
        fit_chebyshev_series(block_data, context.chebyshev_coefficients)
        initialize_surrogate(system, block_data, centers[len(centers) // 2], context.surrogate)
        _warm_up_chain(context, block, block_data, stream)
        for draw in range(_PILOT_DRAW_COUNT):
            _advance_chain(context, block, stream, draw)
            accumulate_pilot_draw(
                system, state.data, state.position[COEFFICIENTS], context.surrogate
            )
        fit_surrogate_to_pilot(block_data, _PILOT_DRAW_COUNT, context.surrogate)

        for chain in range(trace.shape[1]):
            _warm_up_chain(context, block, block_data, stream)
            for draw in range(trace.shape[2]):
                _advance_chain(context, block, stream, draw)
                variables = trace[:, chain, draw]
                _record_draw(
                    state, log2_curve_basis, log2_mean_count, block, variables, draws[chain, draw]
                )
        write_worst_diagnostics(trace, True, diagnostics[block])


@jit_function
def _warm_up_chain(context: ChainContext, block: int, data: LaneArray, stream: LaneArray) -> None:
    """Start a new chain, and discard its first `context.warmup_draw_count` draws."""
    initialize_state(context.state, data, stream)
    for draw in range(context.warmup_draw_count):
        _advance_chain(context, block, stream, draw)


@jit_function
def _advance_chain(context: ChainContext, block: int, stream: LaneArray, draw: int) -> None:
    """Run the iterations that produce draw number `draw`."""
    system = context.system
    surrogate = context.surrogate
    state = context.state
    candidate = context.candidate
    time_differences = context.time_differences
    group_count = len(time_differences.group_masks)
    first_iteration = draw * context.iterations_per_draw
    for iteration in range(first_iteration, first_iteration + context.iterations_per_draw):
        propose_hyperparameters(
            system, context.proposal, block, context.chebyshev_coefficients, candidate, stream
        )
        if context.leapfrog_step_count:
            run_hyperparameter_move(
                system, surrogate, context.keep_whitened, state, candidate, stream
            )
            run_hamiltonian_move(system, context.leapfrog_step_count, state, candidate, stream)
        else:
            run_independence_move(system, surrogate, state, candidate, stream)
        if group_count:
            draw_time_differences(system, time_differences, surrogate, state, stream)
            group = iteration % group_count
            shift_series_group(system, time_differences, group, surrogate, state, candidate, stream)


@jit_function
def _record_draw(
    state: ChainState,
    log2_curve_basis: CsrMatrix,
    log2_mean_count: LaneArray,
    block: int,
    variables: LaneArray,
    draw_rows: np.ndarray,
) -> None:
    """Write `state` to `variables`, and to the block's columns of `draw_rows`, (row, gene)."""
    variable_count = len(variables)
    first_gene = block * LANE_COUNT
    coefficients = state.position[COEFFICIENTS]
    for k in range(variable_count - 1):
        variables[k] = log2_mean_count[block] + multiply_row(log2_curve_basis, k, coefficients)
    variables[-1] = state.hyperparameters[DISPERSION_INDEX]
    for k in range(variable_count):
        scaled_value = clip(variables[k] / DRAW_RESOLUTION, -_MAX_INT16, _MAX_INT16)
        store_rounded(draw_rows[k], first_gene, scaled_value)
    for term in range(TERM_COUNT):
        store_rounded(draw_rows[variable_count + term], first_gene, state.hyperparameters[term])
    first_step_row = variable_count + TERM_COUNT
    for series in range(len(draw_rows) - first_step_row):
        store_rounded(draw_rows[first_step_row + series], first_gene, state.data[STEP_ROW, series])
