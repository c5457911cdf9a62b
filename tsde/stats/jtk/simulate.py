"""The simulation model of Iuchi and Hamada 2021 (their equations 3 to 7)."""

import numpy as np

from tsde.stats.simulate import NO_DIFFERENCE, Simulation

FUNCTION_NAMES = ("log", "decay", "cos", "sin")

_POWER_LAW_MINIMUM = 30
_POWER_LAW_EXPONENT = 2.5
_PERIODIC_OFFSET = 10
"""Added to the mean of the functions cos and sin."""
_MAX_MEAN = 1e8
"""The power law is unbounded, but counts must be bounded."""


def simulate_jtk_counts(
    rng: np.random.Generator,
    *,
    gene_count: int,
    is_treated: np.ndarray,
    time: np.ndarray,
    differing_fraction: float,
    noise: float,
) -> Simulation:
    """Simulate counts with the mean amplitude * function(t) + level and the dispersion `noise`.

    `is_treated` and `time` have shape (sample,). In `differing_fraction` of the genes, treated
    samples follow a different function. Amplitude and level are drawn per gene and condition.
    """
    function_count = len(FUNCTION_NAMES)
    control_functions = rng.integers(function_count, size=gene_count)
    is_differing = rng.permutation(gene_count) < round(differing_fraction * gene_count)
    function_shifts = np.where(is_differing, rng.integers(1, function_count, gene_count), 0)
    treated_functions = (control_functions + function_shifts) % function_count
    function_indices = np.where(is_treated, treated_functions[:, None], control_functions[:, None])

    t = time - time.min()
    function_values = np.array([np.log(t + 1), 10 / (t + 1), np.cos(t / 2), np.sin(t / 2)])
    parameters = _POWER_LAW_MINIMUM * (1 + rng.pareto(_POWER_LAW_EXPONENT - 1, (2, gene_count, 2)))
    amplitude, level = parameters[..., is_treated.astype(int)]
    is_periodic = function_indices >= FUNCTION_NAMES.index("cos")
    mean = amplitude * np.choose(function_indices, function_values) + level
    mean[is_periodic] += _PERIODIC_OFFSET
    mean = mean.clip(0, _MAX_MEAN)
    with np.errstate(divide="ignore"):
        log2_mean = np.log2(mean)
    poisson_rate = mean * rng.gamma(1 / noise, noise, mean.shape) if noise else mean
    return Simulation(
        counts=rng.poisson(poisson_rate),
        log2_mean=log2_mean,
        family=np.array(FUNCTION_NAMES)[control_functions],
        kind=np.where(is_differing, np.array(FUNCTION_NAMES)[treated_functions], NO_DIFFERENCE),
    )
