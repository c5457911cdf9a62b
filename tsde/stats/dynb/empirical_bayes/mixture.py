"""Coordinate-wise EM updates of the prior's mixture weights, given each gene's evidence factors.

Pseudocounts, in units of genes, smooth all weights, so a study can have a single gene.
"""

import numpy as np

from tsde.stats.dynb.empirical_bayes.series_null import SeriesNull
from tsde.stats.dynb.model.prior import Prior
from tsde.stats.dynb.model.system import DISPERSION_INDEX, EFFECTS_TERM, SHARED_TERM
from tsde.stats.hypotheses import ON_OFF_SD
from tsde.stats.weights import build_interpolation_weights, normalize_weights, softmax

_GENES_PER_KNOT = 400
_KNOT_QUANTILE_RANGE = (0.02, 0.98)
_EM_ITERATION_COUNT = 15
_MIN_LIKELIHOOD = 1e-17
"""Avoids subnormal numbers, which are slow."""

_DEFAULT_PRIOR_PSEUDOCOUNT = 2.0
_POOLED_PSEUDOCOUNTS = {DISPERSION_INDEX: 2.0, EFFECTS_TERM: 300.0, SHARED_TERM: 20.0}
"""Shrink each knot's weights toward the weights estimated from all genes."""
_DIFFERENCE_PSEUDOCOUNT = 6.0
_MULTIPLIER_PSEUDOCOUNT = 30.0
"""Shrinks `shared_multipliers` toward 1."""
_MAX_MULTIPLIER_RATIO = 4.0
"""Of M1's multiplier to M0's. Variation over time alone must stay far from significance."""
_MAX_ON_OFF_WEIGHT = 3e-4
"""Any gene with a run of zeros slightly favors the widest shared curve, which slows MCMC mixing."""


class MixtureEstimator:
    """The prior's weights during EM, which updates one hyperparameter at a time.

    A `hyperparameter` is EFFECTS_TERM, SHARED_TERM or DISPERSION_INDEX, and its values are its
    components or nodes.
    On the difference axis, index 0 is M0, and the later indices are M1's components. `log_evidence`
    is (difference, gene), and each of `factors` is (value, difference, gene), as
    `compute_evidence_factors` defines them. Knots are log mean counts. The weights of EFFECTS
    are shrunk toward `series_null`, unless it is None.
    """

    def __init__(
        self,
        default_prior: Prior,
        log_mean_count: np.ndarray,
        gene_weights: np.ndarray,
        log_evidence: np.ndarray,
        factors: dict[int, np.ndarray],
        null_pseudocount_fraction: float,
        series_null: SeriesNull | None,
    ) -> None:
        self.grid = default_prior.grid
        self.gene_weights = gene_weights
        self.log_evidence = log_evidence
        self.factors = factors
        self.series_null = series_null

        gene_count = len(log_mean_count)
        quantiles = np.linspace(*_KNOT_QUANTILE_RANGE, 1 + gene_count // _GENES_PER_KNOT)
        self.log_mean_knots = np.unique(np.quantile(log_mean_count, quantiles))
        # (knot, gene): interpolation weights, and those of a single knot that pools all genes.
        knot_weights = build_interpolation_weights(log_mean_count, self.log_mean_knots)
        self.knot_weights = knot_weights.astype(np.float32)
        self.pooled_knot_weights = np.ones((1, gene_count), np.float32)

        self.default_weights = {
            EFFECTS_TERM: default_prior.effects_weights,
            SHARED_TERM: default_prior.shared_weights[0],
            DISPERSION_INDEX: default_prior.dispersion_weights,
        }
        # (knot, value) per hyperparameter.
        self.weights = {
            hyperparameter: np.repeat(weights, len(self.log_mean_knots), axis=0)
            for hyperparameter, weights in self.default_weights.items()
        }
        null_pseudocount = 1 + null_pseudocount_fraction * gene_count
        self.difference_pseudocounts = np.r_[
            null_pseudocount, _DIFFERENCE_PSEUDOCOUNT * default_prior.difference_weights
        ]
        self.difference_weights = normalize_weights(self.difference_pseudocounts)
        # (model, component): the factors on the shared curve's weights under M0 and under M1.
        self.shared_multipliers = np.ones((2, len(self.grid.shared_components)), np.float32)
        self.log_evidence_ratios = {
            hyperparameter: self._compute_log_evidence_ratio(hyperparameter)
            for hyperparameter in self.weights
        }

    def build_prior(self) -> Prior:
        """Return the current weights as a Prior."""
        shared_weights = self.weights[SHARED_TERM] * self.shared_multipliers[:, None]
        return Prior(
            self.grid,
            log_mean_knots=self.log_mean_knots,
            effects_weights=self.weights[EFFECTS_TERM],
            shared_weights=normalize_weights(shared_weights, axis=-1),
            difference_weights=normalize_weights(self.difference_weights[1:]),
            dispersion_weights=self.weights[DISPERSION_INDEX],
        )

    def compute_likelihood(self, hyperparameter: int) -> np.ndarray:
        """Return the marginal likelihood of `hyperparameter`, (value, gene), scaled per gene."""
        likelihood = np.einsum(
            "vdg,dg->vg",
            self._compute_factor(hyperparameter),
            self._compute_difference_posterior(excluded=hyperparameter),
        )
        return np.maximum(normalize_weights(likelihood), _MIN_LIKELIHOOD)

    def update_weights(self, hyperparameter: int) -> None:
        """Re-estimate the weights of `hyperparameter`: pooled over genes, and then at each knot."""
        likelihood = self.compute_likelihood(hyperparameter)
        weights = self.weights[hyperparameter]
        pseudocounts = _DEFAULT_PRIOR_PSEUDOCOUNT * self.default_weights[hyperparameter]
        if hyperparameter == EFFECTS_TERM and (series_null := self.series_null):
            null_weights = series_null.fit_weights(
                self.grid.effects_components, likelihood, self.gene_weights
            )
            total_pseudocount = series_null.shrinkage * self.gene_weights.sum()
            pseudocounts = pseudocounts + total_pseudocount * null_weights
        pooled_weights = self._maximize_weights(
            likelihood, self.pooled_knot_weights, weights.mean(axis=0)[None], pseudocounts
        )
        pseudocounts = pseudocounts + _POOLED_PSEUDOCOUNTS[hyperparameter] * pooled_weights
        weights = self._maximize_weights(likelihood, self.knot_weights, weights, pseudocounts)
        if hyperparameter == SHARED_TERM:
            is_on_off = [component.sd >= ON_OFF_SD for component in self.grid.shared_components]
            max_weights = np.where(is_on_off, _MAX_ON_OFF_WEIGHT, 1)
            weights = normalize_weights(np.minimum(weights, max_weights), axis=1)
        self.weights[hyperparameter] = weights
        self.log_evidence_ratios[hyperparameter] = self._compute_log_evidence_ratio(hyperparameter)

    def update_difference_weights(self) -> None:
        """Re-estimate the weights of M0 and of M1's components, which all genes share."""
        likelihood = softmax(self.log_evidence + sum(self.log_evidence_ratios.values()))[0]
        self.difference_weights = self._maximize_weights(
            likelihood,
            self.pooled_knot_weights,
            self.difference_weights[None],
            self.difference_pseudocounts,
        )[0]

    def update_shared_multipliers(self) -> None:
        """Set each multiplier to a smoothed ratio of posterior to expected gene counts."""
        prior_weights = self._interpolate_weights(SHARED_TERM)
        joint = (
            self._compute_factor(SHARED_TERM)
            * self._compute_difference_posterior(excluded=SHARED_TERM)
            * prior_weights[:, None]
        )
        # (model, component, gene)
        posterior = np.stack([joint[:, 0], joint[:, 1:].sum(axis=1)]) / joint.sum(axis=(0, 1))
        posterior *= self.gene_weights
        normalizers = self.shared_multipliers @ prior_weights
        expected_counts = (posterior.sum(axis=1) / normalizers) @ prior_weights.T
        pseudocounts = _MULTIPLIER_PSEUDOCOUNT * prior_weights.mean(axis=1)
        multipliers = (posterior.sum(axis=2) + pseudocounts) / (expected_counts + pseudocounts)
        self.shared_multipliers = np.minimum(multipliers, _MAX_MULTIPLIER_RATIO * multipliers[0])
        self.log_evidence_ratios[SHARED_TERM] = self._compute_log_evidence_ratio(SHARED_TERM)

    def _interpolate_weights(self, hyperparameter: int) -> np.ndarray:
        """Return the weights of `hyperparameter` at each gene's log mean count, (value, gene)."""
        return self.weights[hyperparameter].T.astype(np.float32) @ self.knot_weights

    def _compute_factor(self, hyperparameter: int) -> np.ndarray:
        """Return the evidence factor, which for SHARED_TERM includes the normalized multipliers."""
        if hyperparameter != SHARED_TERM:
            return self.factors[hyperparameter]
        model_indices = np.minimum(np.arange(len(self.difference_weights)), 1)
        multipliers = self.shared_multipliers[model_indices]
        normalizers = multipliers @ self._interpolate_weights(SHARED_TERM)
        return self.factors[SHARED_TERM] * multipliers.T[..., None] / normalizers

    def _compute_log_evidence_ratio(self, hyperparameter: int) -> np.ndarray:
        """Return the change in `log_evidence` under the current weights of `hyperparameter`."""
        factor = self._compute_factor(hyperparameter)
        return np.log(np.einsum("vdg,vg->dg", factor, self._interpolate_weights(hyperparameter)))

    def _compute_difference_posterior(self, *, excluded: int) -> np.ndarray:
        """Return the posterior, (difference, gene), without the evidence ratio of `excluded`."""
        total_log_ratio = sum(
            log_ratio
            for hyperparameter, log_ratio in self.log_evidence_ratios.items()
            if hyperparameter != excluded
        )
        log_prior = np.log(self.difference_weights, dtype=np.float32)[:, None]
        return softmax(self.log_evidence + total_log_ratio + log_prior)[0]

    def _maximize_weights(
        self,
        likelihood: np.ndarray,
        knot_weights: np.ndarray,
        weights: np.ndarray,
        pseudocounts: np.ndarray,
    ) -> np.ndarray:
        """Return `weights`, (knot, value), after EM iterations on `likelihood`, (value, gene)."""
        for _ in range(_EM_ITERATION_COUNT):
            knot_likelihood = weights.astype(np.float32) @ likelihood
            mixture_likelihood = (knot_likelihood * knot_weights).sum(axis=0)
            scaled_knot_weights = knot_weights * (self.gene_weights / mixture_likelihood)
            expected_counts = weights * (scaled_knot_weights @ likelihood.T)
            weights = normalize_weights(expected_counts + pseudocounts, axis=1)
        return weights
