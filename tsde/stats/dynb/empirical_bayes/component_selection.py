"""Select the subset of random-effect components that a study needs, by forward selection.

The time to fit a gene grows with the number of components, but omitting one causes false
positives: a difference between conditions then explains that component's genes better.
"""

import numpy as np

from tsde.stats.dynb.model.grid import EffectsComponent
from tsde.stats.weights import normalize_weights

_MAX_COMPONENTS = 20
_MIN_LOG_LIKELIHOOD_GAIN = 1.0
_TRIAL_WEIGHTS = np.array([0.003, 0.03, 0.2])[:, None, None]
"""The mixture weights at which a candidate component's gain is evaluated."""
_EM_ITERATION_COUNT = 30
_REQUIRED_COMPONENTS = (
    EffectsComponent(0.2, 0.2, 0.25, 1),
    EffectsComponent(0.35, 0.2, 0.25, 2),
    EffectsComponent(0.6, 0.2, 0.6, 2),
    EffectsComponent(1.2, 0.2, 1.5, 4),
)
"""Their nearest candidates are always selected, for rare genes that the sample does not contain."""


def select_effects_components(
    candidates: tuple[EffectsComponent, ...], likelihood: np.ndarray, gene_weights: np.ndarray
) -> np.ndarray:
    """Return the sorted indices of the selected `candidates`, which always include the first.

    `likelihood` is (candidate, gene), and `gene_weights` is (gene,).
    """
    selected_indices = {0}
    for required_component in _REQUIRED_COMPONENTS:
        distances = np.abs(np.subtract(candidates, required_component)).sum(axis=1)
        selected_indices.add(int(distances.argmin()))
    while True:
        sorted_indices = sorted(selected_indices)
        mixture_likelihood = _fit_mixture_likelihood(likelihood[sorted_indices], gene_weights)
        gains = np.log1p(_TRIAL_WEIGHTS * (likelihood / mixture_likelihood - 1)) @ gene_weights
        gains[:, sorted_indices] = 0
        if len(selected_indices) == _MAX_COMPONENTS or gains.max() < _MIN_LOG_LIKELIHOOD_GAIN:
            return np.array(sorted_indices)
        selected_indices.add(int(gains.max(axis=0).argmax()))


def _fit_mixture_likelihood(likelihood: np.ndarray, gene_weights: np.ndarray) -> np.ndarray:
    """Fit mixture weights to `likelihood`, (component, gene), by EM; return the genes' mixture."""
    weights = normalize_weights(np.ones(len(likelihood)))
    for _ in range(_EM_ITERATION_COUNT):
        mixture_likelihood = weights @ likelihood
        expected_gene_counts = weights * (likelihood @ (gene_weights / mixture_likelihood))
        weights = normalize_weights(expected_gene_counts)
    return weights @ likelihood
