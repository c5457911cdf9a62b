"""The state of a Markov chain, and the target density in whitened coordinates.

At fixed hyperparameters, the surrogate likelihood gives a Gaussian posterior with precision L L'
and mean L'^-1 c. The coefficients are `L'^-1 (c + whitened)`, so `whitened` is nearly standard
normal. The remainder is the exact log posterior minus the standard normal's log density.
"""

from typing import NamedTuple

import numpy as np

from tsde.stats.dynb.mcmc.surrogate import LikelihoodSurrogate, fill_surrogate_sites
from tsde.stats.dynb.model.density import (
    add_precision,
    add_prior_gradient,
    assemble_matrix,
    compute_log_likelihood_and_sites,
    compute_size_parameter,
    get_gradient_slice,
)
from tsde.stats.dynb.model.system import (
    DISPERSION_INDEX,
    TERM_COUNT,
    NewtonSystem,
    Workspace,
    allocate_workspace,
)
from tsde.stats.simd.compiler import jit_function
from tsde.stats.simd.lanes import LaneArray, Lanes, allocate_lanes, splat
from tsde.stats.simd.linalg import (
    copy_vector,
    eliminate_columns,
    multiply_row,
    solve_lower,
    solve_upper,
    squared_norm,
)
from tsde.stats.simd.random import fill_normal

# The rows of ChainState.position.
WHITENED, COEFFICIENTS, REMAINDER_GRADIENT = range(3)
# The elements of ChainState.log_weight_terms.
LOG_HYPERPARAMETER_WEIGHT, LOG_SCALE, LOG_REMAINDER = range(3)

_INITIAL_WHITENED_SD = 0.7
"""Below 1, because a chain is slow to leave a starting point far in the tail of exp()."""


class ChainState(NamedTuple):
    """The current or the proposed state of the chains of one gene block."""

    workspace: Workspace
    """`matrices[0]` holds the Cholesky factor L, with c as its last row."""
    data: LaneArray
    """(row, library): the block's data, with this state's time differences."""
    hyperparameters: LaneArray
    """Each term's component index, and then the log dispersion."""
    position: LaneArray
    """(3, coefficient): the whitened coefficients, the coefficients, the remainder's gradient."""
    log_weight_terms: LaneArray
    """(3,): the terms of log(target / proposal) from the hyperparameters, L and `whitened`."""


def allocate_state(system: NewtonSystem, data: LaneArray) -> ChainState:
    """Return a state for any one block of `data`, (block, row, library)."""
    return ChainState(
        workspace=allocate_workspace(system),
        data=allocate_lanes(*data.shape[1:]),
        hyperparameters=allocate_lanes(TERM_COUNT + 1),
        position=allocate_lanes(3, int(system.term_bounds[-1])),
        log_weight_terms=allocate_lanes(3),
    )


@jit_function
def initialize_state(state: ChainState, data: LaneArray, stream: LaneArray) -> None:
    """Reset `state` to a weight of zero, so that the first finite candidate is accepted.

    Its buffers are cleared, so that a lane without such a candidate keeps no earlier gene's values.
    """
    for buffer in (
        state.hyperparameters,
        state.workspace.precision,
        state.workspace.matrices[0],
        state.position.reshape(-1),
    ):
        for k in range(len(buffer)):
            buffer[k] = splat(0.0)
    for row in range(len(data)):
        copy_vector(data[row], state.data[row])
    whitened = state.position[WHITENED]
    fill_normal(stream, whitened)
    for j in range(len(whitened)):
        whitened[j] *= _INITIAL_WHITENED_SD
    state.log_weight_terms[LOG_HYPERPARAMETER_WEIGHT] = splat(-np.inf)
    state.log_weight_terms[LOG_SCALE] = splat(0.0)
    state.log_weight_terms[LOG_REMAINDER] = splat(0.0)


@jit_function
def factorize_surrogate(
    system: NewtonSystem, surrogate: LikelihoodSurrogate, data: LaneArray, state: ChainState
) -> Lanes:
    """Compute L and c at the hyperparameters of `state`, and return the log scale, -log det L."""
    workspace = state.workspace
    matrix = workspace.matrices[0]
    size = compute_size_parameter(state.hyperparameters[DISPERSION_INDEX])
    fill_surrogate_sites(system, surrogate, data, size, workspace.sites)
    assemble_matrix(system, workspace.sites, splat(0.0), matrix)
    add_precision(system.layout, system.precisions, 0, TERM_COUNT, workspace.precision, matrix)
    return eliminate_columns(system.layout, matrix, 0, system.term_bounds[-1])


@jit_function
def unwhiten_coefficients(
    system: NewtonSystem, workspace: Workspace, whitened: LaneArray, coefficients: LaneArray
) -> None:
    """Set `coefficients` to `L'^-1 (c + whitened)`."""
    scaled_mean = workspace.matrices[0][get_gradient_slice(system.layout)]
    for j in range(len(whitened)):
        coefficients[j] = scaled_mean[j] + whitened[j]
    solve_upper(system.layout, workspace.matrices[0], coefficients)


@jit_function
def evaluate_remainder(
    system: NewtonSystem, workspace: Workspace, data: LaneArray, size: Lanes, position: LaneArray
) -> Lanes:
    """Return the remainder at `position[WHITENED]`, and fill the two later rows of `position`."""
    whitened = position[WHITENED]
    coefficients = position[COEFFICIENTS]
    gradient = position[REMAINDER_GRADIENT]
    layout = system.layout
    unwhiten_coefficients(system, workspace, whitened, coefficients)
    log_posterior = compute_log_likelihood_and_sites(
        system, data, size, coefficients, workspace.sites
    )
    for j in range(len(whitened)):
        gradient[j] = multiply_row(system.assembly, layout.row_offsets[-1] + j, workspace.sites)
    log_posterior += add_prior_gradient(
        system.precisions, 0, TERM_COUNT, workspace.precision, coefficients, gradient
    )
    solve_lower(layout, workspace.matrices[0], gradient, 0)
    for j in range(len(whitened)):
        gradient[j] += whitened[j]
    return log_posterior + 0.5 * squared_norm(whitened)
