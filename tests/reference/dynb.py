"""A reference DyNB for one gene: float64, dense, and exhaustive over the hyperparameter grid.

It is written from docs/dynb.md, and shares no computation with the compiled implementation. The
log means of all libraries are one Gaussian vector, whose covariance is a sum of kernels.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

from tsde.stats.covariance import Constant, Divergence, WhiteNoise
from tsde.stats.design import NO_GROUP
from tsde.stats.dynb.model.grid import LOG_DISPERSION_NODES

LOG_DISPERSION_GRID = np.arange(-9.9, 4, 0.35)

# The model's constants, repeated rather than imported so that the tests check them.
INTERCEPT_SD = 10.0
RELATIVE_JITTER = 1e-3
SERIES_LENGTH_SCALE = 0.6
SERIES_RANK = 2
MIN_DENSE_TIMES = 11
DENSE_SERIES_LENGTH_SCALE = 0.12
DENSE_SERIES_RANK = 6
DIVERGENCE_LENGTH_SCALE = 0.45
DIVERGENCE_INITIAL_VARIANCE = 0.12
DISPERSION_TAIL_SLOPE = 1.5
MIN_LOG_DISPERSION = -10
STEPS_PER_DURATION = 18
MAX_TIME_DIFFERENCE_FRACTION = 4 / 9
LONG_GAP_FRACTION = 0.4

MAX_NEWTON_ITERATIONS = 200
MAX_LOG_MEAN_STEP = 2
PROPOSAL_DEGREES_OF_FREEDOM = 12
DRAWS_PER_GRID_POINT = 40


def get_length_scale(kernel):
    """Return the length scale at which a squared exponential on the rank axis equals `kernel`."""
    if kernel == Constant():
        return np.inf
    return 0 if kernel == WhiteNoise() else kernel.length_scale


def squared_exponential(x, length_scale):
    if length_scale == 0:
        return np.eye(len(x))
    return np.exp(-((x[:, None] - x) ** 2) / (2 * length_scale**2))


def compute_kernel(positions, kernel):
    """Return `kernel` at `positions`, of which the first is the first sampled time."""
    if kernel != Divergence():
        return squared_exponential(positions, get_length_scale(kernel))
    # The posterior covariance of a smooth curve, given a noisy observation of its first value.
    prior = squared_exponential(positions, DIVERGENCE_LENGTH_SCALE)
    noise_variance = DIVERGENCE_INITIAL_VARIANCE / (1 - DIVERGENCE_INITIAL_VARIANCE)
    return prior - np.outer(prior[0], prior[0]) / (1 + noise_variance)


def compute_same_group_mask(groups):
    return (groups[:, None] == groups) & (groups != NO_GROUP)


def compute_covariance(design, effects, shared, difference, steps=None):
    """Return the prior covariance of the libraries' log means, (library, library).

    `difference` is None under M0. With time scaling, `steps` is each library's time difference.
    """
    times, time_indices = np.unique(design.time, return_inverse=True)
    duration = np.ptp(times)
    last_gap = times[-1] - times[-2]
    rank_positions = np.linspace(0, 1, len(times))
    knots = times
    knot_positions = rank_positions
    scaled_times = design.time
    midpoint_weights = np.zeros(len(design.time))  # of the shared curve, in a long last gap
    if steps is not None:  # supports only designs that need one knot past the last time
        max_time_difference = MAX_TIME_DIFFERENCE_FRACTION * duration
        knots = np.r_[times, times[-1] + max_time_difference]
        extra_position = 1 + rank_positions[1] * max_time_difference / last_gap
        knot_positions = np.r_[rank_positions, extra_position]
        scaled_times = design.time + (design.time - times[0]) * steps / STEPS_PER_DURATION
        if last_gap > LONG_GAP_FRACTION * duration:
            midpoint_weights = np.interp(scaled_times, np.linspace(*times[-2:], 3), [0, 1, 0])
    knot_weights = np.array([np.interp(scaled_times, knots, unit) for unit in np.eye(len(knots))])

    def compute_curve_covariance(component, weights):
        jitter = 0 if component.kernel == Constant() else RELATIVE_JITTER * np.eye(len(knots))
        kernel = compute_kernel(knot_positions, component.kernel) + jitter
        return component.sd**2 * weights.T @ kernel @ weights

    covariance = INTERCEPT_SD**2 + compute_curve_covariance(shared, knot_weights)
    covariance += design.covariates @ design.covariates.T
    covariance += shared.sd**2 * np.outer(midpoint_weights, midpoint_weights)
    if difference is not None:
        centered_membership = design.membership - 1 / len(design.conditions)
        difference_weights = knot_weights.copy()
        if design.shared_baseline_mask.any():  # the difference is 0 at a shared baseline
            difference_weights[0] = 0
        curve_covariance = compute_curve_covariance(difference, difference_weights)
        covariance += curve_covariance * (centered_membership @ centered_membership.T) / 2

    if design.has_one_series_per_condition and len(times) >= MIN_DENSE_TIMES:
        length_scale, rank = DENSE_SERIES_LENGTH_SCALE, DENSE_SERIES_RANK
    else:
        length_scale, rank = SERIES_LENGTH_SCALE, SERIES_RANK
    varying_kernel = compute_series_kernel(rank_positions, length_scale, rank)
    varying_kernel = varying_kernel[np.ix_(time_indices, time_indices)]
    series_kernel = 1 - effects.varying_fraction + effects.varying_fraction * varying_kernel
    covariance += (
        effects.series_sd**2 * series_kernel * compute_same_group_mask(design.series_indices)
    )
    return covariance + effects.subject_sd**2 * compute_same_group_mask(design.subject_indices)


def compute_series_kernel(positions, length_scale, rank):
    """Return a low-rank approximation of the centered series kernel, with mean variance 1."""
    centering = np.eye(len(positions)) - 1 / len(positions)
    centered_kernel = centering @ squared_exponential(positions, length_scale) @ centering
    eigenvalues, eigenvectors = np.linalg.eigh(centered_kernel)
    kernel = eigenvectors[:, -rank:] * eigenvalues[-rank:] @ eigenvectors[:, -rank:].T
    return kernel / kernel.diagonal().mean()


def compute_log_likelihood(counts, log_mean, size):
    """Return the negative binomial log likelihood, summed over the last axis (library)."""
    log_total = np.logaddexp(log_mean, np.log(size))
    constant = special.gammaln(counts + size) - special.gammaln(size) - special.gammaln(counts + 1)
    mean_terms = counts * (log_mean - log_total) + size * (np.log(size) - log_total)
    return (constant + mean_terms).sum(axis=-1)


def fit_laplace(counts, offset, root, size, initial_z=None):
    """Return the mode of z, the negated Hessian and the log evidence, by Newton's method.

    The log means are `offset + root @ z`, with z standard normal. `root` and `size` have a leading
    axis over grid points.
    """

    def compute_log_posterior(z):
        log_likelihood = compute_log_likelihood(counts, offset + np.matvec(root, z), size)
        return log_likelihood - (z**2).sum(axis=1) / 2

    z = np.zeros((len(root), root.shape[2])) if initial_z is None else initial_z.copy()
    for _ in range(MAX_NEWTON_ITERATIONS):
        mean = np.exp(offset + np.matvec(root, z))
        curvature = (counts + size) * size * mean / (size + mean) ** 2
        hessian = root.mT * curvature[:, None] @ root + np.eye(z.shape[1])
        gradient = np.vecmat((counts - mean) * size / (size + mean), root) - z
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        newton_decrement = (step * gradient).sum(axis=1)
        if newton_decrement.max() < 1e-4:
            return z, hessian, compute_log_posterior(z) - np.linalg.slogdet(hessian)[1] / 2
        log_mean_step = abs(np.matvec(root, step)).max(axis=1, keepdims=True)
        step /= np.maximum(1, log_mean_step / MAX_LOG_MEAN_STEP)
        min_log_posterior = compute_log_posterior(z) - 1e-6
        is_worse = compute_log_posterior(z + step) < min_log_posterior
        while is_worse.any():
            step[is_worse] /= 2
            is_worse = compute_log_posterior(z + step) < min_log_posterior
        z += step
    raise AssertionError(f"Newton's method did not converge in {MAX_NEWTON_ITERATIONS} iterations")


def compute_matrix_root(matrix):
    """Return R with R R' = `matrix`, which must be positive semidefinite."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[..., None, :]


def compute_dispersion_log_prior(node_weights, log_dispersion):
    distance_below = np.maximum(LOG_DISPERSION_NODES[0] - log_dispersion, 0)
    distance_above = np.maximum(log_dispersion - LOG_DISPERSION_NODES[-1], 0)
    log_density = np.interp(log_dispersion, LOG_DISPERSION_NODES, np.log(node_weights))
    return log_density - DISPERSION_TAIL_SLOPE * (distance_below + distance_above)


class Posterior(NamedTuple):
    """A weighted importance sample from one gene's posterior under M0 or M1."""

    log_evidence: float
    weights: np.ndarray
    """(draw,), normalized."""
    log_mean: np.ndarray
    """(draw, library), at an exposure of 1."""
    log_dispersion: np.ndarray
    is_offset: np.ndarray
    """Whether the draw's difference is constant over time."""


def draw_student_t(rng, mode, hessian):
    """Return multivariate t draws around `mode`, (point, draw, library), and log densities."""
    point_count, dimension = mode.shape
    degrees = PROPOSAL_DEGREES_OF_FREEDOM
    cholesky_factor = np.linalg.cholesky(hessian)
    whitened = rng.normal(size=(point_count, DRAWS_PER_GRID_POINT, dimension))
    whitened /= np.sqrt(rng.chisquare(degrees, (point_count, DRAWS_PER_GRID_POINT, 1)) / degrees)
    log_density = (
        special.gammaln((degrees + dimension) / 2)
        - special.gammaln(degrees / 2)
        - dimension / 2 * np.log(degrees * np.pi)
        - (degrees + dimension) / 2 * np.log1p((whitened**2).sum(axis=2) / degrees)
        + np.linalg.slogdet(cholesky_factor)[1][:, None]
    )
    return mode[:, None] + whitened @ np.linalg.inv(cholesky_factor), log_density


def integrate_posterior(
    design, prior, counts, exposure, *, is_alternative, draw_count=40_000, steps=None
):
    """Return one gene's exact posterior, up to Monte Carlo error.

    `counts` and `exposure` are (library,). Laplace approximations serve only as the proposal.
    """
    log_mean_count = np.log(counts.sum() / exposure.sum())
    offset = log_mean_count + np.log(exposure)
    prior_weights = prior.compute_weights(np.array([log_mean_count]), is_alternative=is_alternative)
    *term_weights, dispersion_weights = (weights[:, 0] for weights in prior_weights)
    difference_components = prior.grid.difference_components if is_alternative else [None]
    combinations = list(
        product(prior.grid.effects_components, prior.grid.shared_components, difference_components)
    )
    covariances = [compute_covariance(design, *components, steps) for components in combinations]
    roots = compute_matrix_root(np.array(covariances))
    is_offset = np.array(
        [is_alternative and difference.kernel == Constant() for *_, difference in combinations]
    )

    # The grid is (dispersion, combination of components).
    combination_log_prior = np.log([np.prod(weights) for weights in product(*term_weights)])
    dispersion_log_prior = compute_dispersion_log_prior(dispersion_weights, LOG_DISPERSION_GRID)
    log_prior = combination_log_prior + dispersion_log_prior[:, None]
    sizes = np.exp(-np.maximum(LOG_DISPERSION_GRID, MIN_LOG_DISPERSION))
    log_joint = log_prior.copy()
    mode = None
    for i, size in enumerate(sizes):
        mode, _, log_evidence = fit_laplace(counts, offset, roots, size, mode)
        log_joint[i] += log_evidence

    rng = np.random.default_rng(0)
    probabilities = special.softmax(log_joint)
    point_count = draw_count // DRAWS_PER_GRID_POINT
    flat_indices = rng.choice(probabilities.size, point_count, p=probabilities.ravel())
    dispersion_indices, combination_indices = np.unravel_index(flat_indices, probabilities.shape)
    root = roots[combination_indices]
    size = sizes[dispersion_indices, None]
    mode, hessian, _ = fit_laplace(counts, offset, root, size)
    z, log_proposal = draw_student_t(rng, mode, hessian)
    log_proposal += np.log(probabilities[dispersion_indices, combination_indices, None])

    relative_log_mean = z @ root.mT
    log_target = compute_log_likelihood(counts, offset + relative_log_mean, size[..., None])
    z_log_prior = -(z**2 + np.log(2 * np.pi)).sum(axis=2) / 2
    log_target += log_prior[dispersion_indices, combination_indices, None] + z_log_prior
    log_weights = (log_target - log_proposal).ravel()
    return Posterior(
        log_evidence=special.logsumexp(log_weights) - np.log(len(log_weights)),
        weights=special.softmax(log_weights),
        log_mean=log_mean_count + relative_log_mean.reshape(-1, len(counts)),
        log_dispersion=np.repeat(LOG_DISPERSION_GRID[dispersion_indices], DRAWS_PER_GRID_POINT),
        is_offset=np.repeat(is_offset[combination_indices], DRAWS_PER_GRID_POINT),
    )


def compute_log10_bayes_factor(design, prior, counts, exposure):
    null = integrate_posterior(design, prior, counts, exposure, is_alternative=False)
    alternative = integrate_posterior(design, prior, counts, exposure, is_alternative=True)
    return (alternative.log_evidence - null.log_evidence) / np.log(10)
