"""How the values of an unused sample sheet column nest in the conditions and times."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from tsde.io.samples.groupings import combine_codes, is_constant_within
from tsde.io.samples.header_patterns import RoleHint, infer_role_hint, is_identifier_or_depth
from tsde.methods.columns.roles import impute_mean, is_missing_label, parse_numbers
from tsde.stats.association import build_indicators
from tsde.stats.design import NO_GROUP, Design
from tsde.stats.reference import has_control_token

_MAX_CATEGORICAL_LEVELS = 6
"""A column with up to this many distinct values is categorical, even if they are numbers."""
_MIN_NUMERIC_FRACTION = 0.75
_MAX_TESTED_LEVELS = 256
_MAX_REPEATED_FRACTION = 0.1
_MIN_FILLED_FRACTION = 0.75
_MAX_IMBALANCE = 0.15
"""The total variation distance between the level frequencies of a condition and the reference."""
_MAX_RECURRING_LEVEL_FRACTION = 0.75
"""Values recur if the number of distinct ones is at most this fraction of the libraries."""


@dataclass(frozen=True)
class SheetColumn:
    """A sample sheet column, and its relation to `design`."""

    name: str
    values: np.ndarray
    """(library,): the values, as text."""
    design: Design
    is_categorical: bool = False
    """Whether to treat the values as labels even if they are numbers."""

    @cached_property
    def role_hint(self) -> RoleHint | None:
        """The role that the header suggests. A label such as "mock" suggests a factor too."""
        hint = infer_role_hint(self.name)
        if hint is None and self.level_count <= _MAX_CATEGORICAL_LEVELS:
            return "factor" if any(map(has_control_token, set(self.values))) else None
        return hint

    @cached_property
    def codes(self) -> np.ndarray:
        """(library,): the level index of each value."""
        return pd.factorize(self.values)[0]

    @cached_property
    def level_count(self) -> int:
        return int(self.codes.max()) + 1

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """(library,): the values with the mean imputed, or None if they are not measurements."""
        valid_numbers = self._parsed_numbers[~np.isnan(self._parsed_numbers)]
        present_count = np.count_nonzero(~is_missing_label(self.values))
        if self.is_categorical or len(valid_numbers) < _MIN_NUMERIC_FRACTION * present_count:
            return None
        if len(np.unique(valid_numbers)) <= _MAX_CATEGORICAL_LEVELS:
            return None
        if self.has_integer_values and self.role_hint != "covariate":
            is_serial = self.is_unique and np.ptp(valid_numbers) < 2 * len(valid_numbers)
            has_label_header = self.role_hint in ("batch", "subject", "replicate")
            if is_serial or has_label_header or is_identifier_or_depth(self.name):
                return None
        return impute_mean(self._parsed_numbers)

    @property
    def has_integer_values(self) -> bool:
        return not np.nan_to_num(self._parsed_numbers % 1).any()

    @property
    def has_imputed_numbers(self) -> bool:
        return self.numbers is not None and bool(np.isnan(self._parsed_numbers).any())

    @cached_property
    def _parsed_numbers(self) -> np.ndarray:
        return parse_numbers(self.values)

    @property
    def is_unique(self) -> bool:
        return self.level_count == len(self.values)

    @property
    def has_recurring_levels(self) -> bool:
        return self.level_count <= _MAX_RECURRING_LEVEL_FRACTION * len(self.values)

    @property
    def level_terms(self) -> np.ndarray:
        """(library, level): indicators of the first levels, which suffice to detect an effect."""
        return build_indicators(np.where(self.codes < _MAX_TESTED_LEVELS, self.codes, -1))

    @property
    def main_effect_terms(self) -> np.ndarray:
        """(library, term): the main effect."""
        if self.numbers is None:
            return self.level_terms
        return ((self.numbers - self.numbers.mean()) / self.numbers.std())[:, None]

    @property
    def interaction_terms(self) -> np.ndarray:
        """(library, term): a mean for each level, condition and time."""
        codes = combine_codes(self.design.cell_indices, self.codes)
        return build_indicators(np.where(codes < _MAX_TESTED_LEVELS, codes, -1))

    @cached_property
    def determined_by(self) -> str | None:
        """A description of the design variable that determines the value, or None."""
        design = self.design
        if is_constant_within(self.codes, self._condition_indices):
            return "the condition"
        has_shared_times = len(np.unique(design.time)) <= _MAX_RECURRING_LEVEL_FRACTION * len(
            design.time
        )
        if has_shared_times and is_constant_within(self.codes, design.time):
            return "the time"
        if design.is_replicated and is_constant_within(self.codes, design.cell_indices):
            return "the condition and time"
        return None

    @property
    def is_replicate_group_label(self) -> bool:
        """Whether each label occurs at one time, and is constant within each cell."""
        design = self.design
        is_one_time = is_constant_within(design.time, self.codes)
        return (
            design.is_replicated
            and is_one_time
            and is_constant_within(self.codes, design.cell_indices)
        )

    @cached_property
    def is_subject_like(self) -> bool:
        """Whether labels recur across times or conditions, and at most once at each."""
        is_labeled = ~is_missing_label(self.values)
        codes = self.codes[is_labeled]
        if 2 * len(codes) < len(self.values):
            return False
        if len(np.unique(codes)) > _MAX_RECURRING_LEVEL_FRACTION * len(codes):
            return False
        if self.numbers is not None and not self.has_integer_values:
            return False
        distinct_count = combine_codes(codes, self.design.cell_indices[is_labeled]).max() + 1
        return bool(distinct_count >= (1 - _MAX_REPEATED_FRACTION) * len(codes))

    @property
    def is_nested_in_condition(self) -> bool:
        """Whether each label occurs in only one of several conditions, shared libraries aside."""
        is_unshared = ~self.design.shared_baseline_mask
        is_nested = is_constant_within(
            self._condition_indices[is_unshared], self.codes[is_unshared]
        )
        return self.numbers is None and not self.design.is_single_condition and is_nested

    @property
    def is_nested_in_cell(self) -> bool:
        """Whether each label occurs at one condition and time, as a library's does."""
        return self.design.is_replicated and is_constant_within(
            self.design.cell_indices, self.codes
        )

    @cached_property
    def is_crossed(self) -> bool:
        """Whether the levels are balanced over conditions and times, as a planned factor's are."""
        design = self.design
        groups = design.cell_indices if design.is_replicated else self._condition_indices
        filled_count = combine_codes(self.codes, groups).max() + 1
        if filled_count < _MIN_FILLED_FRACTION * self.level_count * (groups.max() + 1):
            return False
        fractions = (design.membership / design.membership.sum(axis=0)).T @ self.level_terms
        imbalance = abs(fractions - fractions[0]).sum(axis=1).max() / 2
        return self.numbers is None and bool(imbalance <= _MAX_IMBALANCE)

    @cached_property
    def individual_groups(self) -> np.ndarray | None:
        """The design's subject or series indices if the column is constant within them, or None."""
        for groups in self.design.subject_indices, self.design.series_indices:
            is_grouped = groups != NO_GROUP
            is_random_effect = is_grouped.any() and not self.design.has_one_series_per_condition
            if is_random_effect and is_constant_within(self.codes[is_grouped], groups[is_grouped]):
                return groups
        return None

    @cached_property
    def _condition_indices(self) -> np.ndarray:
        """(library,): the condition index, or -1 for a shared library."""
        return np.where(self.design.shared_baseline_mask, -1, self.design.membership.argmax(axis=1))
