"""Per-gene results of the published DyNB: one shared curve (M0) against one per condition (M1)."""

import math

import numpy as np

from tsde.settings import DEFAULT_DRAWS
from tsde.stats.design import Design
from tsde.stats.dynb.mcmc.chain_loop import DRAW_RESOLUTION
from tsde.stats.dynb.mcmc.sampler import CHAIN_COUNT
from tsde.stats.published.basis import build_basis
from tsde.stats.published.chain import ChainOutput, CurveModel, allocate_state, run_chains
from tsde.stats.simd.diagnostics import compute_worst_diagnostics
from tsde.stats.simd.lanes import allocate_lanes, pack_blocks, pad_to_blocks, unpack_blocks
from tsde.stats.simd.random import seed_streams
from tsde.stats.status import GeneStatus
from tsde.stats.time_scaling import (
    MAX_DIFFERENCE_STEPS,
    STEP_FRACTION,
    TIME_DIFFERENCE_STEPS,
    TimeScaling,
)
from tsde.stats.weights import log_sum_exp, normalize_weights

MAX_RHAT = 1.1

_THETA_1_PER_SD = 10
_SIGMA_1_PER_MEAN = 500
_MIN_COUNT_SD = 0.25
"""About the SD of a gene with a single read. The paper omits genes without reads in a condition."""
_MAX_INT16 = 32767


class PublishedFitter:
    """Fits any subset of the genes of one study, each independently of the others."""

    def __init__(
        self,
        design: Design,
        dispersion_polynomial: np.ndarray,
        step_prior: np.ndarray,
        *,
        iteration_count: int,
        draw_count: int,
        seed: int,
    ) -> None:
        """Take the result of `fit_dispersion` and the probabilities `step_prior` (series, step)."""
        self.design = design
        self.dispersion_polynomial = dispersion_polynomial
        self.scaling = TimeScaling(design)
        self.step_prior = step_prior
        self.iteration_count = iteration_count
        self.draw_count = draw_count
        self.seed = seed

    def __call__(
        self, counts: np.ndarray, size_factors: np.ndarray, gene_hashes: np.ndarray
    ) -> tuple[dict[str, np.ndarray], np.ndarray, dict[str, np.ndarray]]:
        """Fit `counts` (gene, library), seeding each gene's chains from `gene_hashes` (gene,).

        Return the results for all genes, the indices of the tested genes, and the results for the
        tested genes, padded to whole blocks. Genes are the last axis of every result.
        """
        mean_count = counts.sum(axis=1) / size_factors.sum()
        status = np.full(len(counts), GeneStatus.ALL_ZERO)
        tested_indices = np.flatnonzero(mean_count)
        results: dict[str, np.ndarray] = {}
        if len(tested_indices):
            padded_indices = pad_to_blocks(tested_indices)
            with np.errstate(all="ignore"):  # numerical failures are reported in the status
                results = self._test_genes(
                    counts[padded_indices], size_factors, gene_hashes[padded_indices]
                )
            status[tested_indices] = results.pop("status")[: len(tested_indices)]
            log_mean = np.log(mean_count[padded_indices])
            results["dispersion"] = np.exp(np.polyval(self.dispersion_polynomial[::-1], log_mean))
        return {"mean_count": mean_count, "status": status}, tested_indices, results

    def _test_genes(
        self, counts: np.ndarray, size_factors: np.ndarray, gene_hashes: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return Bayes factors, fold changes, diagnostics and draws for whole blocks of genes."""
        # As in the paper, a shared baseline enters each condition, and M0 once per condition.
        condition_libraries = [np.flatnonzero(column) for column in self.design.membership.T]
        library_sets = [np.concatenate(condition_libraries), *condition_libraries]
        fits = [
            self._sample_model(counts, size_factors, gene_hashes, library_indices, stream_id)
            for stream_id, library_indices in enumerate(library_sets)
        ]
        null_fit, *condition_fits = fits
        chain_log_bfs = sum(fit.log_evidence for fit in condition_fits) - null_fit.log_evidence
        # The harmonic mean over the iterations of all chains.
        log_evidences = [math.log(CHAIN_COUNT) - log_sum_exp(-fit.log_evidence) for fit in fits]
        log_bf = sum(log_evidences[1:]) - log_evidences[0]

        # (chain, draw, condition, time, gene)
        log2_curves = np.stack([fit.log2_curve for fit in condition_fits], axis=2)
        log2_ratios = log2_curves[:, :, 1:] - log2_curves[:, :, :1]
        traces = np.concatenate([fit.log2_curve for fit in fits], axis=2)
        rhat, ess = compute_worst_diagnostics(np.moveaxis(traces, 2, 0))
        status = np.where(rhat <= MAX_RHAT, GeneStatus.OK, GeneStatus.NOT_CONVERGED)
        is_finite = np.isfinite(log_bf + log2_ratios.sum(axis=(0, 1, 2, 3)))
        results = {
            "status": np.where(is_finite, status, GeneStatus.FAILED),
            "log10_bf": log_bf / math.log(10),
            "log10_bf_spread": np.ptp(chain_log_bfs, axis=0) / math.log(10),
            "log2fc": log2_ratios.mean(axis=(0, 1)),
            "log2fc_sd": log2_ratios.std(axis=(0, 1)),
            "rhat": rhat,
            "ess": ess,
        }
        draw_indices = np.linspace(0, log2_curves.shape[1] - 1, self.draw_count).astype(int)
        if self.draw_count:
            results["log2_mean"] = _quantize_draws(log2_curves[:, draw_indices])
        if self.scaling:
            results |= self._summarize_time_differences(condition_fits, draw_indices, len(counts))
        return results

    def _summarize_time_differences(
        self, condition_fits: list[ChainOutput], draw_indices: np.ndarray, gene_count: int
    ) -> dict[str, np.ndarray]:
        """Return "step_posterior" (series, step, gene) and, if draws are stored, their steps."""
        step_posterior = np.repeat(self.step_prior[..., None], gene_count, axis=2)
        steps = np.zeros((CHAIN_COUNT, self.draw_count, len(self.step_prior), gene_count), np.int16)
        for condition, fit in enumerate(condition_fits):
            is_in_condition = self.scaling.series_condition_indices == condition
            series_mask = self.scaling.non_anchor_mask & is_in_condition
            step_posterior[series_mask] = normalize_weights(fit.visit_counts.sum(axis=0), axis=1)
            steps[:, :, series_mask] = fit.step_indices[:, draw_indices] - MAX_DIFFERENCE_STEPS
        results = {"step_posterior": step_posterior}
        if self.draw_count:
            results["time_difference"] = steps
        return results

    def _sample_model(
        self,
        counts: np.ndarray,
        size_factors: np.ndarray,
        gene_hashes: np.ndarray,
        library_indices: np.ndarray,
        stream_id: int,
    ) -> ChainOutput:
        """Sample one curve through `library_indices`. The results have shape (chain, ..., gene)."""
        time_order = np.argsort(self.design.time[library_indices], kind="stable")
        library_indices = library_indices[time_order]
        model = self._build_model(size_factors, library_indices)
        model_counts = counts[:, library_indices]
        constants = pack_blocks(_compute_gene_constants(model_counts))

        time_count, step_count, coefficient_count = model.basis.design_matrices.shape
        series_count = len(model.step_log_prior)
        draw_count = max(self.draw_count, DEFAULT_DRAWS)
        leading_shape = len(constants), CHAIN_COUNT
        out = ChainOutput(
            log_evidence=allocate_lanes(*leading_shape),
            log2_curve=allocate_lanes(*leading_shape, draw_count, time_count),
            step_indices=allocate_lanes(*leading_shape, draw_count, series_count),
            visit_counts=allocate_lanes(*leading_shape, series_count, step_count),
        )
        run_chains(
            model,
            self.iteration_count,
            pack_blocks(model_counts.T),
            constants,
            pack_blocks(seed_streams(gene_hashes, self.seed, stream_id), np.uint32),
            (allocate_state(model), allocate_state(model)),
            allocate_lanes(2, coefficient_count),
            allocate_lanes(step_count),
            out,
        )
        return ChainOutput(*map(unpack_blocks, out))

    def _build_model(self, size_factors: np.ndarray, library_indices: np.ndarray) -> CurveModel:
        """Build the model of one curve through `library_indices`, which are sorted by time."""
        times, time_indices = np.unique(self.design.time, return_inverse=True)
        speeds = np.ones(1)
        free_series = np.empty(0, int)
        series_indices = np.full(len(library_indices), -1)
        if self.scaling:
            speeds = 1 + TIME_DIFFERENCE_STEPS * STEP_FRACTION
            library_series = self.design.series_indices[library_indices]
            all_free_series = np.flatnonzero(self.scaling.non_anchor_mask)
            free_series = np.intersect1d(library_series, all_free_series)
            is_free = np.isin(library_series, free_series)
            series_indices = np.where(is_free, np.searchsorted(free_series, library_series), -1)
        return CurveModel(
            basis=build_basis(np.outer((times - times[0]) / np.ptp(times), speeds)),
            time_bounds=np.searchsorted(time_indices[library_indices], np.arange(len(times) + 1)),
            series_indices=series_indices,
            log_size_factors=np.log(size_factors[library_indices], dtype=np.float32),
            dispersion_polynomial=self.dispersion_polynomial.astype(np.float32),
            step_log_prior=np.log(self.step_prior[free_series], dtype=np.float32),
        )


def _compute_gene_constants(counts: np.ndarray) -> np.ndarray:
    """Return m, sqrt(sigma_1), sqrt(theta_1 / sigma_1) and the initial f, of shape (4, gene)."""
    prior_mean = np.maximum(counts.max(axis=1) + counts.min(axis=1), 1) / 2
    sigma_1 = _SIGMA_1_PER_MEAN * prior_mean
    theta_1 = _THETA_1_PER_SD * np.maximum(counts.std(axis=1, ddof=1), _MIN_COUNT_SD)
    initial_level = np.maximum(np.median(counts, axis=1), 1)
    return np.array([prior_mean, sigma_1**0.5, (theta_1 / sigma_1) ** 0.5, initial_level])


def _quantize_draws(log2_draws: np.ndarray) -> np.ndarray:
    """Return `log2_draws` as int16 multiples of DRAW_RESOLUTION."""
    return np.rint(log2_draws / DRAW_RESOLUTION).clip(-_MAX_INT16, _MAX_INT16).astype(np.int16)
