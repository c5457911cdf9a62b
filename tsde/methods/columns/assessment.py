"""Assess one unused sample sheet column against the current model.

docs/samples.md has the rules as a table.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter

import numpy as np

from tsde.errors import InputError
from tsde.methods.columns.roles import ColumnRole, Sheet
from tsde.methods.columns.structure import SheetColumn
from tsde.methods.design_builder import DesignSpec
from tsde.stats.association import (
    Association,
    ResidualModel,
    build_indicators,
    build_mean_terms,
    measure_confounding,
)

# (z-score, explained fraction). An error needs stronger evidence than an adjustment.
_ADJUSTMENT_THRESHOLD = 3.0, 0.02
_ERROR_THRESHOLD = 4.0, 0.02
_BETWEEN_GROUPS_THRESHOLD = 4.0, 0.15
"""For a column that is fixed by condition and time. True differences also explain variance."""
_MIN_CATEGORICAL_GAIN = 1.5
"""Integers are treated as labels if that explains this many times the variance of a slope."""
_MAX_CONFOUNDING = {"factor": 0.5, "slope": 0.25}
_MIN_LIBRARIES_PER_TERM = 3


@dataclass(frozen=True)
class InferenceOptions:
    """The method's and the user's constraints on role inference."""

    supported_roles: Collection[ColumnRole]
    """The roles that the method's model supports."""
    ignored_columns: Collection[str]
    empty_roles: Collection[str]
    """Roles that the user declared absent, as in `--column subject=`."""
    is_imported: bool
    """Whether the study is already in a store, where `--column` cannot change it."""

    def is_role_allowed(self, role: ColumnRole) -> bool:
        """Return whether the method supports `role` and the user has not declared it absent."""
        if role in ("subject", "replicate"):
            is_declared_absent = role in self.empty_roles or "subject" in self.empty_roles
            return "subject" in self.supported_roles and not is_declared_absent
        return role in self.supported_roles and (role == "slope" or "batch" not in self.empty_roles)


@dataclass(frozen=True)
class Assessment:
    """The decision on one column: it gets a role, is ambiguous, or stays unused."""

    column: SheetColumn
    reason: str
    """A phrase for the error message, or for the notes that are stored with the analysis."""
    role: ColumnRole | None = None
    is_ambiguous: bool = False
    """Whether the user must assign a role before the analysis can run."""
    association: Association = field(default_factory=Association)
    can_adjust: bool = False
    """Whether an ambiguous column could be a covariate."""

    @property
    def priority(self) -> tuple[int, float]:
        """A sort key: subjects, then named factors, then the covariates that could absorb them."""
        if self.role in ("subject", "replicate"):
            rank = 4 if self.column.role_hint == self.role else 3
        elif self.is_ambiguous:
            rank = 2 if self.column.role_hint in ("tissue", "factor") else 0
        else:
            rank = 1
        return rank, self.association.explained_fraction


class ColumnAssessor:
    """Assesses columns against the model that `spec` describes."""

    def __init__(
        self,
        spec: DesignSpec,
        sheet: Sheet,
        options: InferenceOptions,
        load_log_expression: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self._spec = spec
        self._sheet = sheet
        self._options = options
        self._design = spec.build_design(sheet)
        self._used_names = {name for name in sheet if spec.roles.get(name) != "ignored"}
        self._used_names |= set(spec.roles.values()) & {"subject", "replicate"}
        self._load_log_expression = load_log_expression
        self._individual_models: dict[bytes, tuple[np.ndarray, ResidualModel]] = {}

    def assess_column(self, name: str) -> Assessment:
        """Return the decision on the sheet's column `name`."""
        column = SheetColumn(name, self._sheet[name][self._design.sample_indices], self._design)
        if column.level_count == 1:
            return Assessment(column, "one value")
        if column.determined_by:
            return self._assess_fixed_by_design(column)
        if column.is_unique and column.numbers is None:
            return Assessment(column, "a different value for each sample")
        if column.role_hint == "tissue" and "tissue" in self._options.empty_roles:
            return Assessment(column, "--column tissue=")
        if assessment := self._assess_as_individual(column):
            return assessment

        association = self._test_column(column)
        has_replicated_levels = 2 * column.level_count <= len(column.values)
        if column.numbers is not None and column.has_integer_values and has_replicated_levels:
            # Numbered cages or litters: a slope would explain little of their effects.
            categorical_column = replace(column, is_categorical=True)
            categorical_association = self._test_column(categorical_column)
            min_z_score, min_fraction = _ADJUSTMENT_THRESHOLD
            min_fraction = max(_MIN_CATEGORICAL_GAIN * association.explained_fraction, min_fraction)
            if categorical_association.exceeds_thresholds(min_z_score, min_fraction):
                column = categorical_column
                association = categorical_association
        if not association.is_testable:
            return Assessment(column, "its effect cannot be told from those in the model")
        if not association.exceeds_thresholds(*_ADJUSTMENT_THRESHOLD):
            if self._is_only_batch(column) and self._can_adjust(column, "factor"):
                return Assessment(column, "its header names one", "factor")
            return Assessment(column, "no clear effect on expression")
        return self._assess_effect(column, association)

    def _assess_fixed_by_design(self, column: SheetColumn) -> Assessment:
        """Assess a column that the condition or time determines.

        Its effect is also a difference between cells, so only its header can identify a batch.
        """
        unused_assessment = Assessment(column, f"fixed by {column.determined_by}")
        # With several conditions, the shared curve absorbs any effect of the time alone.
        is_absorbed = column.determined_by == "the time" and not self._design.is_single_condition
        if column.role_hint not in ("batch", "technical") or is_absorbed:
            return unused_assessment
        if not self._options.is_role_allowed("factor"):
            return unused_assessment
        can_adjust = self._can_adjust(column, "factor")
        confounding_text = f"confounded with {column.determined_by}"
        if column.role_hint == "batch":
            if can_adjust:
                return Assessment(column, "its header names one", "factor")
            return Assessment(
                column, f"names a batch, and is {confounding_text}", is_ambiguous=True
            )
        if not can_adjust:
            return Assessment(
                column, f"{confounding_text}: any effect of it is part of the results"
            )
        association = self._additive_model.test_terms(column.main_effect_terms)
        if association.exceeds_thresholds(*_BETWEEN_GROUPS_THRESHOLD):
            reason = f"is partly {confounding_text}, and expression differs between its levels"
            return Assessment(column, reason, is_ambiguous=True, can_adjust=True)
        return unused_assessment

    def _assess_as_individual(self, column: SheetColumn) -> Assessment | None:
        """Return an assessment if `column` identifies subjects or replicates, or else None."""
        if "subject" in self._used_names:
            return None
        recurrence_text = "its labels recur across times or conditions"
        if column.role_hint == "subject" and column.has_recurring_levels:
            return Assessment(column, recurrence_text, "subject")
        if not column.is_subject_like or column.role_hint not in (None, "replicate"):
            return None
        has_replicate = "replicate" in self._used_names
        if column.role_hint == "replicate" and not has_replicate:
            return Assessment(column, recurrence_text, "replicate")
        association = self._full_model.test_terms(self._build_series_terms(column))
        if not association.exceeds_thresholds(*_ADJUSTMENT_THRESHOLD):
            return None
        if has_replicate and self._is_series_needed(column) and self._can_adjust(column, "factor"):
            return None
        reason = f"{recurrence_text}, and it {_format_association(association)}"
        return Assessment(column, reason, "subject", association=association)

    def _assess_effect(self, column: SheetColumn, association: Association) -> Assessment:
        """Assess a column that explains expression, and does not identify individuals."""
        effect_text = _format_association(association)
        role: ColumnRole = "factor" if column.numbers is None else "slope"
        is_nuisance = column.role_hint in ("batch", "technical", "covariate")
        ambiguity = None if is_nuisance else self._describe_ambiguity(column, role)
        can_adjust = self._can_adjust(column, role)
        if ambiguity is None and can_adjust:
            reason = f"it {effect_text}"
            if column.has_imputed_numbers:
                reason += "; missing values and text are set to its mean"
            return Assessment(column, reason, role, association=association)
        is_declared_absent = "condition" in self._options.empty_roles
        if is_declared_absent or not association.exceeds_thresholds(*_ERROR_THRESHOLD):
            return Assessment(column, f"{effect_text}, but its role is unclear")
        if ambiguity is None and not self._options.is_role_allowed(role):
            return Assessment(column, f"{effect_text}, but is not adjusted for")
        if ambiguity is None:
            ambiguity = "it has too many levels, or is too confounded, to be adjusted for"
        return Assessment(
            column,
            f"{effect_text}, and {ambiguity}",
            is_ambiguous=True,
            association=association,
            can_adjust=can_adjust,
        )

    def _describe_ambiguity(self, column: SheetColumn, role: ColumnRole) -> str | None:
        """Return why the column may be an experimental factor, and not a nuisance variable."""
        if column.role_hint == "tissue" and column.numbers is None:
            return "its header names a tissue or cell type"
        if column.role_hint == "factor":
            return "its header or labels name an experimental factor"
        if column.is_nested_in_condition:
            return "each of its levels occurs in one condition only"
        if column.is_crossed and not (column.is_subject_like and self._design.is_replicated):
            return "it is crossed with the conditions and times, like a second factor"
        if measure_confounding(self._design, column.main_effect_terms) > _MAX_CONFOUNDING[role]:
            return "it varies with the condition or time, so it may be a cause or a consequence"
        return None

    def _test_column(self, column: SheetColumn) -> Association:
        """Test the main effect of `column`, and its interaction if it may be a factor."""
        if column.individual_groups is not None:
            return self._test_between_individuals(column, column.individual_groups)
        association = self._full_model.test_terms(column.main_effect_terms)
        may_interact = column.role_hint in ("tissue", "factor") or (
            not column.role_hint and column.is_crossed
        )
        if may_interact and column.numbers is None and self._design.is_replicated:
            interaction = self._full_model.test_terms(column.interaction_terms)
            return max(association, interaction, key=attrgetter("z_score"))
        return association

    def _test_between_individuals(self, column: SheetColumn, groups: np.ndarray) -> Association:
        """Test `column` on the means of the individuals in `groups` (library,).

        Libraries are not independent units, since any grouping of individuals explains them.
        """
        key = groups.tobytes()
        if key not in self._individual_models:
            averaging = build_indicators(groups)
            averaging /= averaging.sum(axis=0)
            residuals = ResidualModel(self._log_expression, self._fixed_terms).residuals
            base = np.hstack([self._design.membership, self._design.covariates])
            model = ResidualModel(residuals @ averaging, averaging.T @ base)
            self._individual_models[key] = averaging, model
        averaging, model = self._individual_models[key]
        return model.test_terms(averaging.T @ column.main_effect_terms)

    def _is_series_needed(self, column: SheetColumn) -> bool:
        """Return whether the replicates explain expression beyond the column."""
        base = np.hstack([self._fixed_terms, self._build_series_terms(column)])
        model = ResidualModel(self._log_expression, base)
        association = model.test_terms(build_indicators(self._design.series_indices))
        return association.exceeds_thresholds(*_ADJUSTMENT_THRESHOLD)

    def _build_series_terms(self, column: SheetColumn) -> np.ndarray:
        """Return (library, term): a mean for each level, by condition if that is testable."""
        terms = column.level_terms[:, :, None] * self._design.membership[:, None, :]
        terms = terms.reshape(len(terms), -1)
        terms = terms[:, terms.any(axis=0)]
        is_testable = _MIN_LIBRARIES_PER_TERM * terms.shape[1] <= len(terms)
        return terms if is_testable else column.level_terms

    def _is_only_batch(self, column: SheetColumn) -> bool:
        """Return whether the header names a batch, and the sheet has no `batch` column."""
        has_batch_header = column.role_hint == "batch" and column.numbers is None
        return has_batch_header and "batch" not in self._sheet

    def _can_adjust(self, column: SheetColumn, role: ColumnRole) -> bool:
        """Return whether the design stays estimable with `column` as a covariate in `role`."""
        added_term_count = column.level_count if role == "factor" else 1
        term_count = self._design.covariates.shape[1] + added_term_count
        if _MIN_LIBRARIES_PER_TERM * (term_count - 1) > len(column.values):
            return False
        try:
            self._spec.assign_role(column.name, role).build_design(self._sheet)
        except InputError:
            return False
        return True

    @cached_property
    def _log_expression(self) -> np.ndarray:
        return self._load_log_expression(self._design.sample_indices)

    @cached_property
    def _fixed_terms(self) -> np.ndarray:
        return np.hstack([build_mean_terms(self._design), self._design.covariates])

    @cached_property
    def _additive_model(self) -> ResidualModel:
        """The model without a condition-by-time interaction; linear in time for one condition."""
        design = self._design
        time_ranks = np.unique(design.time, return_inverse=True)[1]
        if design.is_single_condition:
            time_terms = time_ranks[:, None] / time_ranks.max()
        else:
            time_terms = build_indicators(time_ranks)
        base = np.hstack([time_terms, design.membership, design.covariates])
        return ResidualModel(self._log_expression, base)

    @cached_property
    def _full_model(self) -> ResidualModel:
        """The model with the mean terms, covariates, series and subjects."""
        groups = map(build_indicators, (self._design.series_indices, self._design.subject_indices))
        return ResidualModel(self._log_expression, np.hstack([self._fixed_terms, *groups]))


def _format_association(association: Association) -> str:
    return f"explains {association.explained_fraction:.0%} of the variance among replicates"
