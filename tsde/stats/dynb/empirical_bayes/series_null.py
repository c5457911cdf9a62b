"""An empirical null for series effects that are confounded with the conditions.

Without replicates, a series effect and a difference between conditions predict the same counts.
Free mixture weights then assign the differential genes to a wide series component, even if no
other gene has a series effect. A log-normal distribution of the series SD with a fixed spread
cannot do that: the majority of genes determines its median, and therefore its tail.
"""

import math
from dataclasses import dataclass

import numpy as np

from tsde.stats.design import NO_GROUP, Design
from tsde.stats.dynb.model.grid import EffectsComponent
from tsde.stats.weights import normalize_weights, softmax

_LOG_SD_SPREAD = 0.8
"""The standard deviation across genes of log(series SD), as among donors of human T cells. Without
replicates, an estimate of it would include the differential genes."""
_MEDIAN_SDS = np.geomspace(0.01, 0.2, 27)
"""The candidate medians. If most genes differ by more, the excess is attributed to M1."""
_LOG_MEDIAN_PRIOR = -0.5 * np.log(_MEDIAN_SDS / 0.1) ** 2
"""Log-normal around 0.1. It matters only in studies of few genes."""
_ZERO_SD_UPPER_BOUND = 0.035
"""The component without a series effect represents the SDs below this one."""
_MIN_PROBABILITY = 1e-6

_MIN_CONTAMINATION_SD = 0.35
_CONTAMINATION_ODDS = 0.1
"""The fit, but not its result, has a contamination term with these prior odds and any series SD
from `_MIN_CONTAMINATION_SD` up. It bounds the influence of a differential gene on the median."""
_EM_ITERATION_COUNT = 25

_SUFFICIENT_DEGREES_OF_FREEDOM = 2
_MIN_DEGREES_OF_FREEDOM = 0.02
_DENSE_UNIFORM_FRACTION_WEIGHT = 0.25
"""The majority of genes determines the estimated varying fraction, but on a dense time course the
few genes with large series effects vary more over time."""


@dataclass(frozen=True)
class SeriesNull:
    """A distribution of the random-effect components under which the series SD is log-normal."""

    shrinkage: float
    """Its pseudocount per training gene, in the estimate of the free mixture weights."""
    uniform_fraction_weight: float = 0.0
    """The weight of a uniform distribution of the varying fraction, against the estimated one."""

    def fit_weights(
        self,
        components: tuple[EffectsComponent, ...],
        likelihood: np.ndarray,
        gene_weights: np.ndarray,
    ) -> np.ndarray:
        """Return the weights of `components`, averaged over the posterior of the median SD.

        The components' other fields have free distributions, independent of the series SD.
        `likelihood` is (component, gene), and `gene_weights` is (gene,).
        """
        series_sd, varying_fraction, subject_sd, noise_scale = np.array(components).T
        sd_levels = np.unique(series_sd)
        is_in_level = series_sd == sd_levels[:, None]
        level_probabilities = _compute_level_probabilities(sd_levels)
        contamination_likelihood = likelihood[series_sd >= _MIN_CONTAMINATION_SD].mean(axis=0)
        likelihood = likelihood + _CONTAMINATION_ODDS * contamination_likelihood

        # (component, component) each.
        has_same_fraction = varying_fraction[:, None] == varying_fraction
        has_same_subject_sd = subject_sd[:, None] == subject_sd
        has_same_noise_scale = noise_scale[:, None] == noise_scale
        relative_weights = np.ones(len(components))
        for _ in range(_EM_ITERATION_COUNT):
            conditional_weights = normalize_weights(is_in_level * relative_weights, axis=1)
            candidate_weights = level_probabilities @ conditional_weights  # (median, component)
            log_likelihood = np.log(candidate_weights @ likelihood) @ gene_weights
            weights = softmax(_LOG_MEDIAN_PRIOR + log_likelihood)[0] @ candidate_weights
            posterior_counts = weights * (likelihood @ (gene_weights / (weights @ likelihood)))
            prior_counts = weights * gene_weights.sum()
            for has_same_value in has_same_fraction, has_same_subject_sd, has_same_noise_scale:
                relative_weights *= 1 + has_same_value @ posterior_counts
                relative_weights /= 1 + has_same_value @ prior_counts

        has_same_sds = (
            (series_sd[:, None] == series_sd) & has_same_subject_sd & has_same_noise_scale
        )
        uniform_weights = has_same_sds @ weights / has_same_sds.sum(axis=1)
        return weights + self.uniform_fraction_weight * (uniform_weights - weights)

    def select_components(
        self, components: tuple[EffectsComponent, ...], weights: np.ndarray
    ) -> np.ndarray:
        """Return the indices of the `components` that must be kept to represent every series SD.

        For each SD, that is the component with the largest of `weights` and, with a nonzero
        `uniform_fraction_weight`, the one with the largest varying fraction.
        """
        series_sd, varying_fraction, *_ = np.array(components).T
        is_in_level = series_sd == np.unique(series_sd)[:, None]
        scores = [weights, varying_fraction] if self.uniform_fraction_weight else [weights]
        return np.unique([np.argmax(is_in_level * score, axis=1) for score in scores])


def build_series_null(design: Design) -> SeriesNull | None:
    """Return None if `design` has enough replicate series to identify free mixture weights.

    The shrinkage is 99 without replicates, 1 with one further series, and 0 with two.
    """
    if design.is_single_condition or (design.series_indices == NO_GROUP).all():
        return None
    degrees_of_freedom = max(design.series_degrees_of_freedom, _MIN_DEGREES_OF_FREEDOM)
    if degrees_of_freedom >= _SUFFICIENT_DEGREES_OF_FREEDOM:
        return None
    return SeriesNull(
        shrinkage=_SUFFICIENT_DEGREES_OF_FREEDOM / degrees_of_freedom - 1,
        uniform_fraction_weight=_DENSE_UNIFORM_FRACTION_WEIGHT * design.has_dense_single_series,
    )


def _compute_level_probabilities(sd_levels: np.ndarray) -> np.ndarray:
    """Return (median, level): the probability that a level is the nearest on the log scale.

    `sd_levels` is sorted, and starts with 0.
    """
    boundaries = np.maximum(np.sqrt(sd_levels[:-1] * sd_levels[1:]), _ZERO_SD_UPPER_BOUND)
    z_scores = np.log(boundaries / _MEDIAN_SDS[:, None]) / _LOG_SD_SPREAD
    # Not scipy.special.ndtr: SciPy is slow to import.
    cumulative = np.vectorize(math.erfc, otypes=[float])(-z_scores / math.sqrt(2)) / 2
    return np.maximum(np.diff(cumulative, axis=1, prepend=0, append=1), _MIN_PROBABILITY)
