"""For each sample sheet column without a role: infer one, raise an error, or list it as unused."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from tsde.errors import InputError
from tsde.io.samples.column_roles import (
    LIBRARY_COLUMN,
    OPTIONAL_ROLES,
    REQUIRED_ROLES,
    is_time_column,
)
from tsde.io.samples.groupings import is_constant_within
from tsde.methods.columns.assessment import Assessment, ColumnAssessor, InferenceOptions
from tsde.methods.columns.roles import Sheet
from tsde.methods.columns.structure import SheetColumn
from tsde.methods.design_builder import DesignSpec

_ROLE_COLUMNS = (*REQUIRED_ROLES, *OPTIONAL_ROLES, "library")
_ROLE_DESCRIPTIONS = {
    "subject": "the subject",
    "replicate": "the replicate",
    "factor": "a batch",
    "slope": "a covariate",
}


class AmbiguousColumnError(InputError):
    """An unused column affects the results, and its role cannot be inferred."""


def infer_roles(
    spec: DesignSpec,
    sheet: Sheet,
    options: InferenceOptions,
    load_log_expression: Callable[[np.ndarray], np.ndarray],
) -> DesignSpec:
    """Return `spec` with roles for the unused columns of one tissue's `sheet`, and notes on them.

    `load_log_expression` maps row indices of `sheet` to natural logs (gene, library). It is called
    only if a column varies among replicates.
    """
    notes = []
    for name in "replicate", "subject":
        if name in sheet and name not in spec.roles:
            design = spec.build_design(sheet)
            column = SheetColumn(name, sheet[name][design.sample_indices], design)
            if column.is_replicate_group_label:
                spec = spec.assign_role(name, "ignored")
                notes.append(
                    f"The column {name!r} is ignored: its labels only repeat the condition and "
                    "time, so they identify no series"
                )

    names = [name for name in _list_unused_columns(sheet) if name not in spec.covariates]
    unused_reasons = {name: "--ignore-column" for name in names if name in options.ignored_columns}
    names = [name for name in names if name not in unused_reasons]
    # Roles that the method or the user rules out still enter `assumed_spec`. Otherwise their
    # columns would be classified as experimental factors.
    assumed_spec = spec
    while names:
        assessor = ColumnAssessor(assumed_spec, sheet, options, load_log_expression)
        assessments = [assessor.assess_column(name) for name in names]
        actionable = [result for result in assessments if result.role or result.is_ambiguous]
        if not actionable:
            unused_reasons |= {result.column.name: result.reason for result in assessments}
            break
        best = max(actionable, key=lambda result: result.priority)
        if best.role is None:
            raise AmbiguousColumnError(_format_ambiguity_error(best, actionable, sheet, options))
        name = best.column.name
        description = _ROLE_DESCRIPTIONS[best.role]
        names.remove(name)
        assumed_spec = assumed_spec.assign_role(name, best.role)
        if options.is_role_allowed(best.role):
            spec = spec.assign_role(name, best.role)
            notes.append(f"The column {name!r} is used as {description}: {best.reason}")
        else:
            unused_reasons[name] = (
                f"looks like {description}, which this analysis does not adjust for"
            )
    return replace(spec, notes=(*notes, *_format_unused_note(unused_reasons)))


def _list_unused_columns(sheet: Sheet) -> list[str]:
    """Return the columns that have no role, and that no role was copied or joined from."""
    used_names = set(_ROLE_COLUMNS)
    for role in used_names.intersection(sheet) - {"sample", "library", "time", "size_factor"}:
        used_names.update(_find_source_columns(sheet, role))

    def is_copy(name: str) -> bool:
        is_fixed_by_time = is_constant_within(sheet[name], sheet["time"])
        is_time = is_fixed_by_time and is_time_column(name, pd.Series(sheet[name]))
        return is_time or np.array_equal(sheet[name], sheet["sample"])

    return [name for name in sorted(set(sheet) - used_names) if not is_copy(name)]


def _find_source_columns(sheet: Sheet, role: str) -> list[str]:
    """Return the headers that `--column ROLE=A+B` would need to give the column `role`."""
    labels = sheet[role].astype(str)
    sources: list[str] = []
    columns = {name: sheet[name].astype(str) for name in sorted(sheet) if name != role}
    while True:
        for name, values in columns.items():
            if name not in _ROLE_COLUMNS and (labels == values).all():
                return [name, *sources]
        suffix_names = (
            name
            for name, values in columns.items()
            if np.strings.endswith(labels, "_" + values).all()
        )
        suffix_name = next(suffix_names, None)
        if suffix_name is None:
            return [role, *sources]
        suffix_lengths = np.strings.str_len(columns.pop(suffix_name)) + len("_")
        labels = np.strings.slice(labels, 0, -suffix_lengths)
        sources.insert(0, suffix_name)


def _format_unused_note(reasons: dict[str, str]) -> Iterator[str]:
    """Yield a note that groups the columns by their `reasons`, unless there are none."""
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names_by_reason.setdefault(reason, []).append(name)
    if names_by_reason:
        groups = (f"{', '.join(names)} ({reason})" for reason, names in names_by_reason.items())
        yield f"Unused columns: {'; '.join(groups)}"


def _format_ambiguity_error(
    assessment: Assessment, actionable: list[Assessment], sheet: Sheet, options: InferenceOptions
) -> str:
    """Return a message that lists the options that resolve the ambiguous `assessment`."""
    header = assessment.column.name.replace(LIBRARY_COLUMN, "library")
    choices = dict(_iterate_choices(assessment, header, sheet, options))
    width = max(map(len, choices))
    lines = [
        f"the sheet's column {header!r} has no role, but it {assessment.reason}. Choose one:",
        *(f"  {option:{width}}  {effect}" for option, effect in choices.items()),
    ]
    ambiguous_names = [
        result.column.name
        for result in actionable
        if result.is_ambiguous and result is not assessment
    ]
    if ambiguous_names:
        lines.append(f"These columns may need a role too: {', '.join(ambiguous_names)}.")
    if options.is_imported and any(option.startswith("--column") for option in choices):
        lines.append("--column needs the study's files, and a new output directory.")
    return "\n".join(lines)


def _iterate_choices(
    assessment: Assessment, header: str, sheet: Sheet, options: InferenceOptions
) -> Iterator[tuple[str, str]]:
    """Yield each option that would give the column `header` a role, with its effect."""
    column = assessment.column

    def format_option(role: str) -> str:
        has_role_column = role in sheet and (
            role != "condition" or not column.design.is_single_condition
        )
        sources = _find_source_columns(sheet, role) if has_role_column else []
        return f"--column {role}={'+'.join([*sources, header])}"

    if column.numbers is None and not column.determined_by:
        if column.is_nested_in_cell:
            replicate = sheet.get("replicate", sheet[column.name])
            has_several_replicates = not is_constant_within(replicate, sheet[column.name])
            option = f"--column library={header}"
            if has_several_replicates:
                option += " --column replicate="
            yield option, "sum the samples of each of its levels"
        if column.is_nested_in_condition or column.is_nested_in_cell:
            yield f"--column subject={header}", "it identifies donors, clones or litters"
        else:
            yield format_option("tissue"), "analyze each of its levels separately"
        if not column.is_nested_in_cell:
            yield format_option("condition"), "compare its levels too"
    if assessment.can_adjust and "factor" in options.supported_roles:
        option = format_option("batch") if column.numbers is None else f"--covariate {header}"
        yield option, "adjust for it"
    yield f"--ignore-column {header}", "leave it out"
