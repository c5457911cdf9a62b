"""Build one tissue's Design from its sample sheet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, permutations
from typing import Any

import numpy as np

from tsde.errors import InputError, format_name_list
from tsde.methods.columns.roles import (
    ColumnRole,
    ColumnRoles,
    Sheet,
    apply_roles,
    compute_row_order,
    parse_numbers,
)
from tsde.stats.design import NO_GROUP, ConditionPair, Design, infer_design

_NON_COVARIATE_COLUMNS = ("sample", "library", "condition", "time", "size_factor")
_MAX_LEVELS_PER_SAMPLE = 0.75


@dataclass(frozen=True)
class DesignSpec:
    """Everything besides the sample sheet that determines one tissue's design."""

    reference: str
    covariates: tuple[str, ...]
    shared_baseline: bool
    roles: ColumnRoles = field(default_factory=dict)
    sample_order: tuple[int, ...] | None = None
    """The sheet's row indices in the order of the model. None selects the canonical order."""
    notes: tuple[str, ...] = ()
    """What was done with each column that had no role."""

    def assign_role(self, name: str, role: ColumnRole) -> DesignSpec:
        covariates = tuple(covariate for covariate in self.covariates if covariate != name)
        if role in ("factor", "slope"):
            covariates += (name,)
        return replace(self, roles={**self.roles, name: role}, covariates=covariates)

    def get_sample_order(self, sheet: Sheet) -> tuple[int, ...]:
        return self.sample_order or tuple(compute_row_order(apply_roles(sheet, self.roles)))

    def build_design(self, sheet: Sheet) -> Design:
        """Return the design, whose `sample_indices` are row indices of `sheet`."""
        order = np.array(self.get_sample_order(sheet))
        ordered_sheet = select_rows(apply_roles(sheet, self.roles), order)
        design = infer_design(
            ordered_sheet["condition"],
            ordered_sheet["time"],
            library=ordered_sheet["library"],
            individual=ordered_sheet.get("subject", ordered_sheet.get("replicate")),
            covariates={name: parse_covariate(ordered_sheet, name) for name in self.covariates},
            reference=self.reference,
            shared_baseline=self.shared_baseline,
        )
        return replace(
            design,
            series_labels=_find_series_labels(design, ordered_sheet),
            sample_indices=order[design.sample_indices],
        )


def rebuild_unstored_design(
    settings_record: Mapping[str, Any],
    sheet: Sheet,
    tissue: str,
    *,
    sample_order: Sequence[int] | None,
    anchor_label: str | None,
    has_pair_tests: bool,
) -> Design:
    """Return the design of an analysis of tsde 0.1.0, which stored only its settings.

    No default rule is applied anew. The tests of released stores pin the result.
    """
    sample_indices = select_tissue_samples(sheet, tissue)
    spec = DesignSpec(
        reference=settings_record["reference"],
        covariates=tuple(settings_record.get("covariates", ())),
        shared_baseline="baseline" in settings_record,
        roles=settings_record.get("column_roles", {}),
        sample_order=tuple(sample_order or range(len(sample_indices))),
    )
    design = spec.build_design(select_rows(sheet, sample_indices))
    pairs = resolve_pairs(design.conditions, settings_record.get("pairs", ()))
    if has_pair_tests and not pairs:
        pairs = design.reference_pairs
    return replace(
        design,
        sample_indices=sample_indices[design.sample_indices],
        anchor_label=anchor_label,
        pairs=pairs,
    )


def select_tissue_samples(sheet: Sheet, tissue: str) -> np.ndarray:
    """Return the row indices of `tissue`; for "", all rows."""
    return np.flatnonzero(sheet["tissue"] == tissue) if tissue else np.arange(len(sheet["time"]))


def select_rows(sheet: Sheet, row_indices: np.ndarray) -> dict[str, np.ndarray]:
    return {name: column[row_indices] for name, column in sheet.items()}


def resolve_pairs(
    conditions: Sequence[str], requested_pairs: Sequence[str]
) -> tuple[ConditionPair, ...]:
    """Parse "A:B" or "all". The default is each of two or more others against the reference."""
    if "all" in requested_pairs:
        return tuple((second, first) for first, second in combinations(conditions, 2))
    if not requested_pairs:
        reference, *treatments = conditions
        return tuple((name, reference) for name in treatments) if len(treatments) > 1 else ()
    pairs_by_name = {f"{a}:{b}": (a, b) for a, b in permutations(conditions, 2)}
    for name in requested_pairs:
        if name not in pairs_by_name:
            raise InputError(
                f"{name!r} is not a pair of conditions. Write it as A:B, for A against B, or give "
                f"'all'. The conditions are {format_name_list(conditions, 10)}."
            )
    return tuple(dict.fromkeys(pairs_by_name[name] for name in requested_pairs))


def parse_covariate(sheet: Sheet, name: str) -> np.ndarray:
    """Return a column as floats for a slope, or as its text for a factor."""
    if name not in sheet or name in _NON_COVARIATE_COLUMNS:
        candidates = [column for column in sheet if column not in _NON_COVARIATE_COLUMNS]
        raise InputError(
            f"{name!r} cannot be a covariate. The sample sheet offers "
            f"{format_name_list(candidates, 10) or 'none'}."
        )
    values = sheet[name]
    numbers = parse_numbers(values)
    is_numeric = np.isfinite(numbers)
    if name == "batch" or (not is_numeric.any() and all(values)):
        level_count = len(set(values))
        if level_count > _MAX_LEVELS_PER_SAMPLE * len(values):
            raise InputError(
                f"the column {name!r} has {level_count} labels in {len(values)} samples, such "
                f"as {values[0]!r}, so it could explain anything. Give plain numbers, or leave "
                "it out."
            )
        return values
    if not is_numeric.all():
        invalid_row = np.flatnonzero(~is_numeric if is_numeric.any() else values == "")[0]
        raise InputError(
            f"the covariate {name!r} is {values[invalid_row]!r} for sample "
            f"{sheet['sample'][invalid_row]!r}. Give every sample a number, or every sample a "
            "label."
        )
    return numbers


def _find_series_labels(design: Design, sheet: Sheet) -> tuple[str, ...]:
    """Return each series' label. `replicate` is preferred, since it recurs across conditions."""
    is_in_series = design.series_indices != NO_GROUP
    series_indices = design.series_indices[is_in_series]
    condition_indices = design.membership[is_in_series].argmax(axis=1)
    for column in "replicate", "subject":
        if column not in sheet:
            continue
        labels = sheet[column][design.sample_indices][is_in_series]
        triples = sorted(set(zip(series_indices, condition_indices, labels, strict=True)))
        if len(triples) == len(set(series_indices)) == len({triple[1:] for triple in triples}):
            return tuple(label for *_, label in triples)
    return ()
