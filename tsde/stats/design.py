"""The experimental design: each library's condition, time, series, subject and covariates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tsde.errors import InputError, format_name_list
from tsde.formatting import format_pair_name, format_time
from tsde.stats.covariates import build_covariate_terms
from tsde.stats.reference import select_reference
from tsde.stats.weights import build_interpolation_weights

NO_GROUP = -1
"""The series or subject index of a library that belongs to none."""

_MAX_CELLS_PER_LIBRARY = 0.75
_MAX_UNSHARED_TIME_FRACTION = 1 / 3
_MAX_PLANNED_TIMES = 64
_MAX_PLANNED_STAGGERED_TIMES = 16
_MIN_DENSE_TIMES = 11

ConditionPair = tuple[str, str]
"""(tested condition, reference condition)."""


@dataclass(frozen=True)
class Design:
    """A design with one entry per distinct library. It may be unbalanced and incomplete."""

    conditions: tuple[str, ...]
    """The condition names, with the reference first."""
    sample_indices: np.ndarray
    """(library,): the index of each library along the study's sample axis."""
    membership: np.ndarray
    """(library, condition): weights whose rows sum to 1. A shared baseline is in several."""
    time: np.ndarray
    """(library,): the sampling time, in the study's time unit."""
    series_indices: np.ndarray
    """(library,): the index of a replicate followed over time in one condition, or `NO_GROUP`."""
    subject_indices: np.ndarray
    """(library,): the index of the subject that links series across conditions, or `NO_GROUP`."""
    covariates: np.ndarray
    """(library, term): centered indicators and standardized slopes."""
    covariate_names: tuple[str, ...]
    series_labels: tuple[str, ...] = ()
    """The replicate label of each series, unique within its condition."""
    anchor_label: str | None = None
    """With time scaling, the label of the series whose time difference is fixed at 0."""
    pairs: tuple[ConditionPair, ...] = ()
    """The pairs that are tested separately, in addition to the overall test."""
    has_reassigned_baseline: bool = False
    """Whether `shared_baseline` assigned libraries to conditions that they are not listed under."""
    hidden_factors: np.ndarray | None = None
    """(library, factor): the scores of estimated factors, in natural logs for a typical gene."""
    extra_library_sds: np.ndarray | None = None
    """(library,): noise beyond that of the least noisy libraries, in the same unit; mostly 0."""

    @property
    def is_single_condition(self) -> bool:
        """Whether there is one condition, in which case genes are tested for change over time."""
        return len(self.conditions) == 1

    @property
    def shared_baseline_mask(self) -> np.ndarray:
        """(library,): whether the library belongs to several conditions."""
        return self.membership.max(axis=1) < 1

    @property
    def has_shared_noise(self) -> bool:
        """Whether it has hidden factors or libraries with extra noise."""
        return self.hidden_factors is not None or self.extra_library_sds is not None

    @property
    def has_one_series_per_condition(self) -> bool:
        return self.series_indices.max() + 1 == len(self.conditions)

    @property
    def series_degrees_of_freedom(self) -> float:
        """The effective number of series less 1, summed over the conditions.

        Series of unequal length count as Kish's effective sample size of their library counts.
        """
        is_in_series = self.series_indices == np.arange(self.series_indices.max() + 1)[:, None]
        library_counts = is_in_series @ self.membership  # (series, condition)
        library_counts = library_counts[:, library_counts.any(axis=0)]
        return float((library_counts.sum(axis=0) ** 2 / (library_counts**2).sum(axis=0) - 1).sum())

    @cached_property
    def cell_indices(self) -> np.ndarray:
        """(library,): the index of the combination of condition and time. Replicates share it."""
        return _factorize_labels(np.column_stack([self.membership, self.time]))

    @property
    def is_replicated(self) -> bool:
        """Whether one mean per cell leaves at least a quarter of the degrees of freedom."""
        return bool(self.cell_indices.max() + 1 <= _MAX_CELLS_PER_LIBRARY * len(self.time))

    @property
    def has_staggered_times(self) -> bool:
        """Whether over a third of the times are sampled in only one of several conditions."""
        if self.is_single_condition:
            return False
        is_sampled = (self.time == np.unique(self.time)[:, None]) @ (self.membership > 0)
        unshared_fraction = (is_sampled.sum(axis=1) == 1).mean()
        return bool(unshared_fraction > _MAX_UNSHARED_TIME_FRACTION)

    @property
    def has_scattered_times(self) -> bool:
        """Whether there are more distinct times than a planned schedule has."""
        max_count = _MAX_PLANNED_STAGGERED_TIMES if self.has_staggered_times else _MAX_PLANNED_TIMES
        return len(np.unique(self.time)) > max_count

    @property
    def has_dense_times(self) -> bool:
        """Whether the planned times are numerous enough to resolve a tenth of the time course."""
        return len(np.unique(self.time)) >= _MIN_DENSE_TIMES and not self.has_scattered_times

    @property
    def has_dense_single_series(self) -> bool:
        """Whether each of several conditions is one series with dense times."""
        return self.has_one_series_per_condition and self.has_dense_times

    @property
    def reference_pairs(self) -> tuple[ConditionPair, ...]:
        """Each non-reference condition, paired with the reference."""
        return tuple((condition, self.conditions[0]) for condition in self.conditions[1:])

    def compute_sampled_mask(self, knots: np.ndarray) -> np.ndarray:
        """Return (condition, knot): whether there is a sample at the knot or in an adjacent gap."""
        return (build_interpolation_weights(self.time, knots) @ self.membership).T > 0

    def format_contrast_label(self, pair: ConditionPair) -> str:
        """Return the name of `pair`'s contrast, which omits the design's reference condition."""
        return pair[0] if pair[1] == self.conditions[0] else format_pair_name(pair)

    def select_conditions(self, conditions: tuple[str, ...]) -> tuple[np.ndarray, Design]:
        """Return the indices of those conditions' libraries, and their design in that order."""
        membership = self.membership[:, [self.conditions.index(name) for name in conditions]]
        library_indices = np.flatnonzero(membership.any(axis=1))
        membership = membership[library_indices]
        series = self.series_indices[library_indices]
        series_indices = np.setdiff1d(series, [NO_GROUP])
        labels = tuple(self.series_labels[i] for i in series_indices) if self.series_labels else ()
        has_free_series = any(label != self.anchor_label for label in labels)
        return library_indices, replace(
            self,
            conditions=conditions,
            sample_indices=self.sample_indices[library_indices],
            membership=membership / membership.sum(axis=1, keepdims=True),
            time=self.time[library_indices],
            series_indices=np.where(
                series != NO_GROUP, np.searchsorted(series_indices, series), NO_GROUP
            ),
            subject_indices=self.subject_indices[library_indices],
            covariates=self.covariates[library_indices],
            series_labels=labels,
            hidden_factors=_select_rows(self.hidden_factors, library_indices),
            extra_library_sds=_select_rows(self.extra_library_sds, library_indices),
            anchor_label=self.anchor_label if has_free_series else None,
            pairs=(),
        )


def compute_peak_search_mask(is_sampled: np.ndarray) -> np.ndarray:
    """Return `is_sampled` (contrast, time), with all times for a contrast that has none.

    `is_sampled` marks the times at which both conditions of the contrast were sampled.
    """
    return is_sampled | ~is_sampled.any(axis=1, keepdims=True)


def infer_design(
    condition: np.ndarray,
    time: np.ndarray,
    *,
    library: np.ndarray | None = None,
    individual: np.ndarray | None = None,
    covariates: Mapping[str, np.ndarray] | None = None,
    reference: str | None = None,
    shared_baseline: bool = False,
) -> Design:
    """Return the design that sample sheet columns describe. Each array is (sample,).

    Samples with the same `library` label count once. `individual` holds the subject labels or, if
    there are none, the replicate labels. With `shared_baseline`, the libraries of the first time
    belong to every condition. Raises InputError if the design cannot be tested.
    """
    library_indices = np.arange(len(time)) if library is None else _factorize_labels(library)
    sample_indices = np.unique(library_indices, return_index=True)[1]
    conditions = order_conditions(list_conditions(condition, time), reference)
    is_member = condition[:, None] == np.array(conditions)
    is_member[~is_member.any(axis=1)] = True  # A separately labeled baseline is in all conditions.
    membership = np.zeros((len(sample_indices), len(conditions)))
    np.maximum.at(membership, library_indices, is_member)

    time = time[sample_indices].astype(float)
    is_first_time = time == time.min()
    has_borrowed_baseline = shared_baseline and not membership[is_first_time].all()
    if has_borrowed_baseline:
        membership[is_first_time] = 1
    membership /= membership.sum(axis=1, keepdims=True)
    _validate_conditions(conditions, membership, time)

    if individual is not None:
        individual = individual[sample_indices]
    series, subject = _assign_series_and_subjects(membership, time, individual)
    covariates = {name: values[sample_indices] for name, values in (covariates or {}).items()}
    return Design(
        conditions=conditions,
        sample_indices=sample_indices,
        membership=membership,
        time=time,
        series_indices=series,
        subject_indices=subject,
        covariates=build_covariate_terms(covariates, membership, time),
        covariate_names=tuple(covariates),
        has_reassigned_baseline=has_borrowed_baseline,
    )


def list_conditions(condition: np.ndarray, time: np.ndarray) -> list[str]:
    """Return the sorted labels in `condition` (sample,), without a baseline label.

    A baseline label is the only label at the first time, and occurs at no later time.
    """
    names = sorted({str(name) for name in condition})
    initial_names = set(condition[time == time.min()])
    later_names = condition[time > time.min()]
    if np.ptp(time) and len(initial_names) == 1 and initial_names.isdisjoint(later_names):
        names.remove(initial_names.pop())
    return names


def order_conditions(names: Sequence[str], reference: str | None) -> tuple[str, ...]:
    """Return `names` with `reference` first. If it is None, it is selected from the names."""
    reference = str(select_reference(names) if reference is None else reference)
    if reference not in names:
        raise InputError(
            f"the reference {reference!r} is not a condition. Choose {format_name_list(names)}."
        )
    return (reference, *(name for name in names if name != reference))


def validate_time_overlap(
    conditions: tuple[str, ...],
    membership: np.ndarray,
    time: np.ndarray,
    pairs: Sequence[ConditionPair],
) -> None:
    """Raise InputError if the two conditions of any of `pairs` have disjoint time ranges."""
    for pair in pairs:
        times, reference_times = (time[membership[:, conditions.index(name)] > 0] for name in pair)
        if times.min() > reference_times.max() or times.max() < reference_times.min():
            raise InputError(
                f"the times of {pair[0]!r} and of {pair[1]!r} do not overlap, so their time "
                "courses cannot be compared. Check the sample sheet's time column and its units."
            )


def _validate_conditions(
    conditions: tuple[str, ...], membership: np.ndarray, time: np.ndarray
) -> None:
    """Raise InputError if the times or samples are too few, or a time range is disjoint."""
    if np.ptp(time) == 0:
        raise InputError(
            f"all samples have the time {format_time(time[0])}. A time course needs at least two "
            "times: check the sample sheet's time column."
        )
    unshared_counts = (membership == 1).sum(axis=0)
    for name, unshared_count in zip(conditions, unshared_counts, strict=True):
        if unshared_count < 2:
            raise InputError(
                f"the condition {name!r} has {unshared_count} sample(s), excluding shared ones, "
                "and needs at least two. Check its spelling in the sample sheet, or remove its "
                "rows."
            )
    pairs = [(name, conditions[0]) for name in conditions]
    validate_time_overlap(conditions, membership, time, pairs)


def _assign_series_and_subjects(
    membership: np.ndarray, time: np.ndarray, individual: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the series and subject indices (library,), or `NO_GROUP` if not identifiable.

    Several conditions without replicates or random effects get one series each.
    """
    library_count, condition_count = membership.shape
    series, subject = np.full((2, library_count), NO_GROUP)
    is_unshared = membership.max(axis=1) == 1
    if individual is not None:
        individual_indices = _factorize_labels(individual)
        series_keys = np.column_stack([individual_indices, membership])
        series_indices = _factorize_labels(series_keys[is_unshared])
        if series_indices.max() >= condition_count:  # A condition has several individuals.
            has_repeated_measures = np.bincount(series_indices).max() > 1
            if has_repeated_measures:
                series[is_unshared] = series_indices
            is_paired = _factorize_labels(series_keys).max() > individual_indices.max()
            if is_paired:
                subject = individual_indices

    cell_indices = _factorize_labels(np.column_stack([membership, time])[is_unshared])
    is_unreplicated = np.bincount(cell_indices).max() == 1
    has_random_effects = (series != NO_GROUP).any() or (subject != NO_GROUP).any()
    if is_unreplicated and condition_count > 1 and not has_random_effects:
        series[is_unshared] = membership[is_unshared].argmax(axis=1)
    return series, subject


def _select_rows(array: np.ndarray | None, indices: np.ndarray) -> np.ndarray | None:
    return None if array is None else array[indices]


def _factorize_labels(labels: np.ndarray) -> np.ndarray:
    """Return an index for each label or row of `labels`, numbered in order of first appearance."""
    axis = 0 if labels.ndim > 1 else None
    _, first_indices, inverse = np.unique(labels, return_index=True, return_inverse=True, axis=axis)
    return np.argsort(np.argsort(first_indices))[inverse.ravel()]
