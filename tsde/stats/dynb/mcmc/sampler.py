"""Run each gene's chains, and rerun them with costlier transitions until they converge."""

import math
from typing import NamedTuple

import numpy as np

from tsde.settings import DEFAULT_DRAWS
from tsde.stats.design import Design
from tsde.stats.dynb.evidence.grid_search import (
    COARSE_NODE_COUNT,
    FINE_NODE_COUNT,
    compute_hyperposterior,
)
from tsde.stats.dynb.evidence.hyperposterior import HyperparameterPosterior
from tsde.stats.dynb.mcmc.chain_loop import ChainContext, run_chains
from tsde.stats.dynb.mcmc.chain_state import allocate_state
from tsde.stats.dynb.mcmc.proposal import HyperparameterProposal, adapt_proposal, build_proposal
from tsde.stats.dynb.mcmc.surrogate import allocate_surrogate
from tsde.stats.dynb.mcmc.time_difference_moves import build_time_difference_context
from tsde.stats.dynb.model.gene_blocks import GeneBlocks, replace_genes
from tsde.stats.dynb.model.latent_model import build_model
from tsde.stats.dynb.model.prior import Prior
from tsde.stats.dynb.model.saturated_likelihood import CHEBYSHEV_TERM_COUNT
from tsde.stats.dynb.model.system import TERM_COUNT, build_system
from tsde.stats.simd.lanes import (
    LANE_COUNT,
    allocate_lanes,
    pack_blocks,
    pad_to_blocks,
    unpack_blocks,
)
from tsde.stats.simd.linalg import build_csr_from_dense
from tsde.stats.simd.random import seed_streams
from tsde.stats.time_scaling import TimeScaling

CHAIN_COUNT = 2

MAX_RHAT = 1.05
MIN_ESS = 100
_FIRST_ATTEMPT_MARGIN = 0.2
"""A gene's first attempt must pass both limits by this fraction, since diagnostics are noisy."""
_LONG_WARMUP_DRAWS = 12
_SHORT_WARMUP_DRAWS = 4
"""Sufficient if every iteration proposes new values for all variables."""


class _AttemptSettings(NamedTuple):
    """The transitions of one attempt to sample a gene."""

    iterations_per_draw: int
    defensive_weight: float
    use_hamiltonian: bool = True
    is_fine: bool = False
    """Use a fine, adapted proposal, keep the whitened coefficients, and add a leapfrog step."""


_ATTEMPTS = (
    _AttemptSettings(iterations_per_draw=1, defensive_weight=0.02, use_hamiltonian=False),
    _AttemptSettings(iterations_per_draw=1, defensive_weight=0.04),
    _AttemptSettings(iterations_per_draw=3, defensive_weight=0.1, is_fine=True),
    _AttemptSettings(iterations_per_draw=8, defensive_weight=0.2, is_fine=True),
)
_INDEPENDENCE_ATTEMPT, _HAMILTONIAN_ATTEMPT, _FIRST_FINE_ATTEMPT = range(3)


class Chains(NamedTuple):
    """Each gene's draws, as int16, and their convergence diagnostics."""

    log2_mean: np.ndarray
    """(chain, draw, condition, knot, gene), in units of `DRAW_RESOLUTION`."""
    log_dispersion: np.ndarray
    """(chain, draw, gene), in units of `DRAW_RESOLUTION`."""
    component: np.ndarray
    """(chain, draw, term, gene): indices into the prior's grid."""
    time_difference: np.ndarray
    """(chain, draw, series, gene), in steps."""
    rhat: np.ndarray
    """(gene,): the largest over the curve values and the dispersion."""
    ess: np.ndarray
    """(gene,): the smallest effective sample size over the same variables."""


class PosteriorSampler:
    """Samples each gene's posterior under M1, including the components of all terms."""

    def __init__(self, design: Design, prior: Prior, draw_count: int, seed: int) -> None:
        self.prior = prior
        self.draw_count = draw_count
        self.seed = seed
        self._time_scaling = TimeScaling(design)
        model = build_model(design, prior.grid, is_alternative=True)
        self._system = build_system(model)
        self._curve_shape = model.curve_basis.shape[:2]
        log2_curve_basis = np.vstack(list(model.curve_basis)) / math.log(2)
        self._log2_curve_basis = build_csr_from_dense(log2_curve_basis)
        # Leapfrog errors accumulate over the coefficients, so steps scale as dimension ** (1 / 4).
        coefficient_count = int(self._system.term_bounds[-1])
        self._leapfrog_step_count = max(2, round(0.45 * coefficient_count**0.25))

    def __call__(
        self,
        gene_blocks: GeneBlocks,
        gene_hashes: np.ndarray,
        approximation_failed: np.ndarray,
        log_dispersion: np.ndarray | None = None,
        coarse_hyperposterior: HyperparameterPosterior | None = None,
    ) -> Chains:
        """Return each gene's first chains that converge, or else those of the last attempt.

        Args:
            gene_hashes: (gene,), which seed the genes' random streams.
            approximation_failed: (gene,). These genes start with a fine hyperposterior, because
                chains from an inaccurate proposal can agree with each other and still be biased.
            log_dispersion: (gene,), estimates on which to center the dispersion nodes.
            coarse_hyperposterior: That of M1, which is computed if None.
        """
        if log_dispersion is None:
            log_dispersion = np.full(len(gene_hashes), np.nan)
        if coarse_hyperposterior is None:
            coarse_hyperposterior = self._compute_hyperposterior(
                gene_blocks, log_dispersion, COARSE_NODE_COUNT
            )
        # Independence moves rarely reach the heavy tails of a sparse gene, and the diagnostics
        # cannot detect a region that no chain visited.
        first_attempts = np.select(
            [approximation_failed, gene_blocks.is_sparse],
            [_FIRST_FINE_ATTEMPT, _HAMILTONIAN_ATTEMPT],
            _INDEPENDENCE_ATTEMPT,
        )
        is_deferred = first_attempts > 0
        chains = self._run_attempt(
            gene_blocks,
            gene_hashes,
            build_proposal(coarse_hyperposterior, _ATTEMPTS[0].defensive_weight),
            attempt_index=0,
            gene_mask=~is_deferred,
        )
        chains.component[..., is_deferred] = -1
        chains.ess[is_deferred] = 0

        for attempt_index, attempt in enumerate(_ATTEMPTS[1:], start=1):
            margin = np.where(attempt_index == first_attempts + 1, _FIRST_ATTEMPT_MARGIN, 0.0)
            is_pending = (attempt_index >= first_attempts) & ~self.has_converged(chains, margin)
            gene_indices = np.flatnonzero(is_pending)
            if not len(gene_indices):
                continue
            padded_indices = pad_to_blocks(gene_indices)
            pending_blocks = gene_blocks.select_genes(padded_indices)
            if attempt.is_fine:
                fine_hyperposterior = self._compute_hyperposterior(
                    pending_blocks, log_dispersion[padded_indices], FINE_NODE_COUNT
                )
                proposal = build_proposal(fine_hyperposterior, attempt.defensive_weight)
                adapt_proposal(proposal, chains.component[..., padded_indices])
            else:
                proposal = build_proposal(
                    coarse_hyperposterior.select_genes(padded_indices), attempt.defensive_weight
                )
            pending_hashes = gene_hashes[padded_indices]
            replace_genes(
                chains,
                gene_indices,
                self._run_attempt(pending_blocks, pending_hashes, proposal, attempt_index),
            )
        return chains

    def has_converged(self, chains: Chains, margin: np.ndarray | float = 0.0) -> np.ndarray:
        """Return whether each gene passes `MAX_RHAT` and `MIN_ESS` by the fraction `margin`.

        With fewer than `DEFAULT_DRAWS` draws, both limits are relaxed in proportion.
        """
        draw_fraction = min(1.0, self.draw_count / DEFAULT_DRAWS)
        passes_rhat = chains.rhat - 1 <= (MAX_RHAT - 1) * (1 - margin) / draw_fraction
        passes_ess = chains.ess >= MIN_ESS * (1 + margin) * draw_fraction
        return passes_rhat & passes_ess

    def _compute_hyperposterior(
        self, gene_blocks: GeneBlocks, log_dispersion: np.ndarray, node_count: int
    ) -> HyperparameterPosterior:
        """Return M1's hyperposterior. A fine one refits every component of the on/off genes."""
        prior_weights = self.prior.compute_weights(gene_blocks.log_mean_count, is_alternative=True)
        hyperposterior = compute_hyperposterior(
            self._system, gene_blocks, prior_weights, node_count, log_dispersion
        )
        on_off_indices = np.flatnonzero(gene_blocks.is_on_off)
        if node_count == FINE_NODE_COUNT and len(on_off_indices):
            padded_indices = pad_to_blocks(on_off_indices)
            on_off_hyperposterior = compute_hyperposterior(
                self._system,
                gene_blocks.select_genes(padded_indices),
                [weights[:, padded_indices] for weights in prior_weights],
                node_count,
                refit_components=True,
            )
            hyperposterior.replace_genes(on_off_indices, on_off_hyperposterior)
        return hyperposterior

    def _build_context(
        self, gene_blocks: GeneBlocks, proposal: HyperparameterProposal, attempt: _AttemptSettings
    ) -> ChainContext:
        leapfrog_step_count = self._leapfrog_step_count if attempt.use_hamiltonian else 0
        if attempt.is_fine:
            leapfrog_step_count += 1
        needs_long_warmup = attempt.is_fine or bool(self._time_scaling)
        return ChainContext(
            system=self._system,
            proposal=proposal,
            time_differences=build_time_difference_context(
                self._time_scaling, self.prior.step_weights
            ),
            surrogate=allocate_surrogate(gene_blocks.data.shape[2]),
            chebyshev_coefficients=allocate_lanes(CHEBYSHEV_TERM_COUNT),
            state=allocate_state(self._system, gene_blocks.data),
            candidate=allocate_state(self._system, gene_blocks.data),
            iterations_per_draw=attempt.iterations_per_draw,
            leapfrog_step_count=leapfrog_step_count,
            keep_whitened=attempt.is_fine,
            warmup_draw_count=_LONG_WARMUP_DRAWS if needs_long_warmup else _SHORT_WARMUP_DRAWS,
        )

    def _run_attempt(
        self,
        gene_blocks: GeneBlocks,
        gene_hashes: np.ndarray,
        proposal: HyperparameterProposal,
        attempt_index: int,
        gene_mask: np.ndarray | None = None,
    ) -> Chains:
        """Run `_ATTEMPTS[attempt_index]`. The results outside `gene_mask` are undefined."""
        gene_count = len(gene_hashes)
        if gene_mask is None:
            gene_mask = np.full(gene_count, True)
        curve_value_count = math.prod(self._curve_shape)
        variable_count = curve_value_count + 1  # the last is the log dispersion
        row_count = variable_count + TERM_COUNT + len(self.prior.step_weights)
        draws = np.empty((CHAIN_COUNT, self.draw_count, row_count, gene_count), np.int16)
        diagnostics = allocate_lanes(len(gene_blocks.data), 2)
        run_chains(
            self._build_context(gene_blocks, proposal, _ATTEMPTS[attempt_index]),
            np.flatnonzero(gene_mask.reshape(-1, LANE_COUNT).any(axis=1)),
            self._log2_curve_basis,
            gene_blocks.data,
            pack_blocks(gene_blocks.log_mean_count / math.log(2)),
            pack_blocks(seed_streams(gene_hashes, self.seed, attempt_index), np.uint32),
            allocate_lanes(variable_count, CHAIN_COUNT, self.draw_count),
            draws,
            diagnostics,
        )
        curve_draws = draws[:, :, :curve_value_count]
        component_draws, step_draws = np.split(draws[:, :, variable_count:], [TERM_COUNT], axis=2)
        rhat, ess = unpack_blocks(diagnostics)
        return Chains(
            log2_mean=curve_draws.reshape(CHAIN_COUNT, self.draw_count, *self._curve_shape, -1),
            log_dispersion=draws[:, :, curve_value_count],
            component=component_draws,
            time_difference=step_draws,
            rhat=rhat,
            ess=ess,
        )
