"""The approximate joint posterior of a gene's time differences, built from one evidence scan.

With d the steps of all series, and c a shift that a group of series has in common:

    likelihood(d) = product over groups of: sum over c of
                    group_ratio(c) * product over the group's series s of series_ratio(d[s] - c)
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tsde.stats.dynb.evidence.time_difference_scan import EvidenceScan
from tsde.stats.time_scaling import MAX_DIFFERENCE_STEPS, TIME_DIFFERENCE_STEPS
from tsde.stats.weights import find_quantile_index, log_sum_exp, normalize_weights, softmax

STEP_MINUS_SHIFT_INDICES = (
    np.clip(
        TIME_DIFFERENCE_STEPS - TIME_DIFFERENCE_STEPS[:, None],
        -MAX_DIFFERENCE_STEPS,
        MAX_DIFFERENCE_STEPS,
    )
    + MAX_DIFFERENCE_STEPS
)
"""(shift, step): the index of step - shift in `TIME_DIFFERENCE_STEPS`, clipped to its range."""

_MIN_RELATIVE_LOG_RATIO = -60
"""Relative to the maximum over the steps. It prevents underflow in float32."""


class StepPosterior:
    """The posterior of each gene's steps. A step index is an index into `TIME_DIFFERENCE_STEPS`.

    `group_masks` is (group, series), and `step_prior` is (series, step).
    """

    def __init__(self, scan: EvidenceScan, group_masks: np.ndarray, step_prior: np.ndarray) -> None:
        self.scan = scan
        self.group_masks = group_masks
        self.step_prior = step_prior
        # An anchor series gets group 0, which is harmless: its log ratios are all 0.
        self._group_indices = group_masks.argmax(axis=0)

        max_log_ratios = scan.series_log_ratios.max(axis=1, keepdims=True)
        # (series, step, gene)
        self._series_ratios = np.exp(
            np.maximum(scan.series_log_ratios - max_log_ratios, _MIN_RELATIVE_LOG_RATIO)
        )
        # (series, shift, residual step): the prior of step - shift.
        residual_indicators = np.eye(len(TIME_DIFFERENCE_STEPS))[STEP_MINUS_SHIFT_INDICES]
        residual_prior = np.einsum("sd,cde->sce", step_prior, residual_indicators)
        # (series, shift, gene). A matrix product's rounding could depend on the gene's index.
        self._shift_likelihoods = np.einsum(
            "sce,seg->scg", residual_prior.astype(np.float32), self._series_ratios
        )

        log_likelihoods = np.log(self._shift_likelihoods) + max_log_ratios
        group_log_likelihoods = np.array(
            [log_likelihoods[series_mask].sum(axis=0) for series_mask in group_masks]
        )
        shift_log_weights = scan.group_log_ratios + group_log_likelihoods
        shift_probabilities, group_log_normalizers = softmax(shift_log_weights.swapaxes(0, 1))
        self._shift_probabilities = shift_probabilities.swapaxes(0, 1)  # (group, shift, gene)
        self._log_normalizer = group_log_normalizers.sum(axis=0)

        center_indices = scan.center_steps[:, None] + MAX_DIFFERENCE_STEPS
        center_log_likelihood = self._compute_log_likelihood(center_indices)[0]
        self.log_evidence = scan.log_evidence + self._log_normalizer - center_log_likelihood

    def compute_marginal_likelihood(self) -> np.ndarray:
        """Return (series, step, gene): each series' marginal posterior divided by its prior."""
        shift_weights = self._shift_probabilities[self._group_indices] / self._shift_likelihoods
        return np.add.reduce(
            [
                shift_weights[:, [shift_index]] * self._series_ratios[:, residual_indices]
                for shift_index, residual_indices in enumerate(STEP_MINUS_SHIFT_INDICES)
            ]
        )

    def draw_step_indices(self, gene_indices: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        """Return step indices, (series, gene), for the genes at `gene_indices`.

        `quantiles` has one column per gene, and one row per series followed by one per group.
        """
        series_quantiles, group_quantiles = np.split(quantiles, [len(self.step_prior)])
        shift_indices = find_quantile_index(
            self._shift_probabilities[..., gene_indices].swapaxes(0, 1),
            group_quantiles[: len(self.group_masks)],
        )
        residual_indices = STEP_MINUS_SHIFT_INDICES[shift_indices[self._group_indices]].swapaxes(
            1, 2
        )
        ratios = np.take_along_axis(self._series_ratios[..., gene_indices], residual_indices, 1)
        weights = ratios * self.step_prior[..., None]
        return find_quantile_index(normalize_weights(weights.swapaxes(0, 1)), series_quantiles)

    def compute_log_density_ratio(self, step_indices: np.ndarray) -> np.ndarray:
        """Return log(posterior / prior), (point, gene), at `step_indices[series, point, gene]`."""
        return self._compute_log_likelihood(step_indices) - self._log_normalizer

    def _compute_log_likelihood(self, step_indices: np.ndarray) -> np.ndarray:
        """Return log likelihood(d), (point, gene), at `step_indices[series, point, gene]`."""
        gene_indices = np.arange(step_indices.shape[2])
        log_likelihood = np.zeros(step_indices.shape[1:])
        padding = [(0, 0), (MAX_DIFFERENCE_STEPS, MAX_DIFFERENCE_STEPS)]
        for group, series_mask in enumerate(self.group_masks):
            # (gene, shift), which broadcasts to (point, gene, shift) as the series are added.
            log_ratios = self.scan.group_log_ratios[group].T
            for series in np.flatnonzero(series_mask):
                padded_log_ratios = np.pad(self.scan.series_log_ratios[series].T, padding, "edge")
                # (gene, step, shift): the series' log ratio at step - shift.
                windows = sliding_window_view(
                    padded_log_ratios, len(TIME_DIFFERENCE_STEPS), axis=1
                )[..., ::-1]
                log_ratios = log_ratios + windows[gene_indices, step_indices[series]]
            log_likelihood += log_sum_exp(np.ascontiguousarray(np.moveaxis(log_ratios, -1, 0)))
        return log_likelihood
