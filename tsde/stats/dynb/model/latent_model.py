"""DyNB as a latent Gaussian model: design matrices, and a prior covariance for each component.

    log mean = log exposure + intercept + covariates + shared(t) + difference(condition, t)
               + series effect(t) + subject effect

With one condition, `shared` is flat, and `difference` is the change since the first time.
`terms.py` defines the offset basis, `knot_weights` and `refinement`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tsde.stats.covariance import TimeAxis
from tsde.stats.design import Design
from tsde.stats.dynb.model.grid import HyperparameterGrid
from tsde.stats.dynb.model.knots import select_knots
from tsde.stats.dynb.model.terms import (
    Term,
    build_effects_term,
    build_offset_basis,
    build_shared_term,
    compute_curve_covariances,
)
from tsde.stats.time_scaling import MAX_DIFFERENCE_STEPS, TimeScaling
from tsde.stats.weights import build_interpolation_weights

MAX_EXTRAPOLATION_KNOTS = 4

_STEP_TOLERANCE = 1e-6
_MIN_LIBRARIES_PER_COEFFICIENT = 8
"""From this ratio on, the shared term's coefficients are the reference condition's curve (reference
coding). The prior precision is then denser, but the reference's libraries and series have no
entries in the difference's columns."""


class RowUpdate(NamedTuple):
    """The change in a library's design row if time scaling shifts the library to one knot."""

    library_index: int
    knot_steps: np.ndarray
    """The time differences, in steps, that reach the previous knot, this knot and the next."""
    row_change: np.ndarray
    """(coefficient,)"""


@dataclass(frozen=True)
class LatentModel:
    """A model whose coefficients are those of `effects`, `shared` and `difference`, in order."""

    effects: Term
    shared: Term
    difference: Term
    curve_basis: np.ndarray
    """(condition, knot, coefficient): maps coefficients to log means at the sampled knots."""
    row_updates: list[RowUpdate]
    """Sorted by library and then by knot. Empty without time scaling."""
    series_indices: np.ndarray
    """(library,)"""

    @property
    def terms(self) -> tuple[Term, Term, Term]:
        return self.effects, self.shared, self.difference


def compute_jointly_sampled_mask(design: Design, times: np.ndarray) -> np.ndarray:
    """Return whether both conditions of a contrast are sampled at `times`, (contrast, time)."""
    is_sampled = design.compute_sampled_mask(times)
    return is_sampled if design.is_single_condition else is_sampled[1:] & is_sampled[0]


def build_model(design: Design, grid: HyperparameterGrid, *, is_alternative: bool) -> LatentModel:
    """Return M1 if `is_alternative`, else M0, whose difference term has no coefficients."""
    sampled_knot_count = len(select_knots(design))
    axis = build_time_axis(design)
    knots = axis.time
    knot_weights = build_interpolation_weights(design.time, knots).T

    effects = build_effects_term(
        design,
        grid,
        knot_weights[:, :sampled_knot_count],
        axis.select_knots(slice(sampled_knot_count)),
    )
    if design.is_single_condition:
        return _build_single_condition_model(
            design, grid, effects, knot_weights, axis, is_alternative=is_alternative
        )

    # If the shared curve were linear across a long gap, a delayed sample would fit nowhere in the
    # gap, and would be assigned a large positive time difference.
    fine_knots = np.union1d(knots, TimeScaling(design).find_long_gap_midpoints())
    fine_knot_weights = build_interpolation_weights(design.time, fine_knots).T
    refinement = build_interpolation_weights(fine_knots, knots).T
    fine_basis = build_offset_basis(len(fine_knots))
    shared = build_shared_term(design, grid, fine_knot_weights, axis, refinement)

    difference_basis, difference_covariance = _build_difference_prior(
        design, grid, knot_weights, axis, is_alternative=is_alternative
    )
    covariate_count = design.covariates.shape[1]
    curve_coefficient_count = len(fine_knots) * len(design.conditions)
    if len(design.time) >= _MIN_LIBRARIES_PER_COEFFICIENT * curve_coefficient_count:
        coupling = np.linalg.solve(fine_basis, refinement @ -difference_basis[0])
        shared = replace(shared, coupling=np.pad(coupling, [(0, covariate_count), (0, 0)]))
        difference_basis = difference_basis - difference_basis[0]
    difference_matrix = np.einsum(
        "lc,lk,ckp->lp", design.membership, knot_weights, difference_basis, optimize=True
    )

    shared_basis = np.pad(fine_basis, [(0, 0), (effects.design_matrix.shape[1], covariate_count)])
    curve_basis = np.stack(
        [
            np.hstack([shared_basis, refinement @ condition_basis])
            for condition_basis in difference_basis
        ]
    )
    is_sampled_knot = np.isin(fine_knots, knots[:sampled_knot_count])
    return LatentModel(
        effects=effects,
        shared=shared,
        difference=Term(difference_matrix, difference_covariance),
        curve_basis=curve_basis[:, is_sampled_knot],
        row_updates=list(_iterate_row_updates(design, fine_knots, fine_knot_weights, curve_basis)),
        series_indices=design.series_indices,
    )


def _build_difference_prior(
    design: Design,
    grid: HyperparameterGrid,
    knot_weights: np.ndarray,
    axis: TimeAxis,
    *,
    is_alternative: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the difference's basis, (condition, knot, coefficient), and its `Term.covariance`."""
    # The difference is fixed at 0 at a knot whose libraries are all shared between conditions.
    has_unshared_library = knot_weights[~design.shared_baseline_mask].any(axis=0)
    is_extrapolated = axis.scaled_rank > 1
    free_knot_mask = (has_unshared_library | is_extrapolated) & is_alternative
    free_knot_count = free_knot_mask.sum()
    knot_basis = np.zeros((len(free_knot_mask), free_knot_count))
    knot_basis[free_knot_mask] = build_offset_basis(free_knot_count)

    components = grid.difference_components if is_alternative else grid.difference_components[:1]
    contrast_covariance = compute_curve_covariances(
        components, axis.select_knots(free_knot_mask), np.eye(free_knot_count)
    )
    contrasts = grid.contrasts
    basis = np.stack([np.kron(condition_loadings, knot_basis) for condition_loadings in contrasts])
    return basis, np.kron(np.eye(contrasts.shape[1]), contrast_covariance)


def _build_single_condition_model(
    design: Design,
    grid: HyperparameterGrid,
    effects: Term,
    knot_weights: np.ndarray,
    axis: TimeAxis,
    *,
    is_alternative: bool,
) -> LatentModel:
    """Return a model with the first knot's value as intercept, and the offsets as difference."""
    library_count, knot_count = knot_weights.shape
    shared = build_shared_term(
        design, grid, np.ones((library_count, 1)), axis.select_knots(slice(1)), np.eye(1)
    )

    identity = np.eye(knot_count)
    components = grid.difference_components if is_alternative else grid.difference_components[:1]
    offset_slice = slice(1, knot_count if is_alternative else 1)
    covariance = compute_curve_covariances(components, axis, identity)
    difference_basis = identity[:, offset_slice]
    difference = Term(knot_weights @ difference_basis, covariance[:, offset_slice, offset_slice])

    intercept_index = effects.design_matrix.shape[1]
    intercept_basis = np.zeros((knot_count, intercept_index + shared.design_matrix.shape[1]))
    intercept_basis[:, intercept_index] = 1
    return LatentModel(
        effects=effects,
        shared=shared,
        difference=difference,
        curve_basis=np.hstack([intercept_basis, difference_basis])[None],
        row_updates=[],
        series_indices=design.series_indices,
    )


def build_time_axis(design: Design) -> TimeAxis:
    """Return the positions of all knots.

    With time scaling, a fast series runs past the last sampled time, so knots are appended and the
    axis is extrapolated linearly.
    """
    knots = select_knots(design)
    rank_positions = np.linspace(0, 1, len(knots))
    scaling = TimeScaling(design)
    if scaling:
        max_difference = scaling.time_differences[-1]
        last_gap = knots[-1] - knots[-2]
        extra_knot_count = np.clip(round(max_difference / last_gap), 1, MAX_EXTRAPOLATION_KNOTS)
        extra_offsets = np.linspace(0, max_difference, 1 + extra_knot_count)[1:]
        rank_positions = np.r_[rank_positions, 1 + extra_offsets / last_gap * rank_positions[1]]
        knots = np.r_[knots, knots[-1] + extra_offsets]
    return TimeAxis(knots, (knots - knots[0]) / np.ptp(design.time), rank_positions)


def _iterate_row_updates(
    design: Design, knots: np.ndarray, knot_weights: np.ndarray, curve_basis: np.ndarray
) -> Iterator[RowUpdate]:
    """Yield a RowUpdate per library and knot with a nonzero weight at some time difference."""
    time_shift_per_step = TimeScaling(design).time_shift_per_step
    step_limit = MAX_DIFFERENCE_STEPS - _STEP_TOLERANCE
    padded_knots = np.r_[2 * knots[0] - knots[1], knots, 2 * knots[-1] - knots[-2]]
    for library in np.flatnonzero(time_shift_per_step).tolist():
        steps_to_knots = (padded_knots - design.time[library]) / time_shift_per_step[library]
        condition_basis = curve_basis[design.membership[library].argmax()]
        row_changes = condition_basis - knot_weights[library] @ condition_basis
        for knot, row_change in enumerate(row_changes):
            knot_steps = steps_to_knots[knot : knot + 3]
            previous_step, _, next_step = knot_steps
            is_reachable = previous_step < step_limit and next_step > -step_limit
            if is_reachable and row_change.any():
                yield RowUpdate(library, knot_steps, row_change)
