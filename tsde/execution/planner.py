"""Build an AnalysisPlan from a sample sheet and settings. It validates, and writes nothing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from tsde.errors import InputError, format_name_list
from tsde.execution.plan import AnalysisPlan, TissuePlan
from tsde.execution.study_view import StudyView
from tsde.io.samples.column_roles import REQUIRED_ROLES, normalize_header
from tsde.methods.base import Method
from tsde.methods.columns.assessment import InferenceOptions
from tsde.methods.columns.inference import AmbiguousColumnError, infer_roles
from tsde.methods.columns.roles import Sheet, apply_roles
from tsde.methods.design_builder import DesignSpec, resolve_pairs, select_rows
from tsde.methods.normalization import validate_normalization
from tsde.methods.registry import create_method
from tsde.stats.count_statistics import CountStatistics
from tsde.stats.design import ConditionPair, list_conditions, order_conditions
from tsde.stats.reference import select_reference
from tsde.store.analysis import AnalysisStore

_ESSENTIAL_COLUMNS = (*REQUIRED_ROLES, "library", "tissue", "size_factor")
_EFFECT_COLUMNS = frozenset({"replicate", "subject", "batch"})


def plan_analysis(method: Method[Any], analysis: AnalysisStore, study: StudyView) -> AnalysisPlan:
    """Plan each tissue. In a screen, one whose design or counts are invalid is skipped."""
    sheet, settings = study.sheet, method.settings
    tissue_labels = sheet.get("tissue", np.zeros(len(sheet["time"])))
    record = analysis.read_record_if_imported()
    reference = settings.reference
    if reference is None and record:
        reference = record.settings["reference"]
    conditions = _order_conditions(
        sheet, tissue_labels, reference, is_required=settings.reference is not None
    )
    covariates = tuple(map(normalize_header, method.get_requested_covariates()))
    planner = _TissuePlanner(
        method=method,
        study=study,
        conditions=conditions,
        pairs=resolve_pairs(conditions, settings.pairs),
        covariates=covariates,
        ignored_columns=_resolve_ignored_columns(sheet, settings.ignore_columns, covariates),
        is_resumed=record is not None,
    )

    tissue_plans, skipped_tissues = [], {}
    tissues = list(dict.fromkeys(tissue_labels))
    if len(tissues) == 1:
        tissue_plans.append(planner.plan_tissue(analysis, np.arange(len(tissue_labels))))
    else:
        for tissue in tissues:
            sample_indices = np.flatnonzero(tissue_labels == tissue)
            try:
                plan = planner.plan_tissue(replace(analysis, tissue=tissue), sample_indices)
            except AmbiguousColumnError as error:
                raise InputError(f"in the tissue {tissue!r}, {error}") from None
            except InputError as error:
                skipped_tissues[tissue] = str(error)
            else:
                tissue_plans.append(plan)
    if not tissue_plans:
        reason = Counter(skipped_tissues.values()).most_common(1)[0][0]
        names = format_name_list(name for name in tissues if skipped_tissues[name] == reason)
        raise InputError(f"no tissue can be tested. For {names}: {reason}")
    return AnalysisPlan(
        analysis_store=analysis,
        sheet=sheet,
        gene_count=len(study.gene_ids),
        conditions=conditions,
        tissue_plans=tissue_plans,
        skipped_tissues=skipped_tissues,
    )


@dataclass(frozen=True, kw_only=True)
class _TissuePlanner:
    """Builds each tissue's plan from the inputs that all tissues share."""

    method: Method[Any]
    study: StudyView
    conditions: tuple[str, ...]
    pairs: tuple[ConditionPair, ...]
    covariates: tuple[str, ...]
    ignored_columns: set[str]
    is_resumed: bool

    def plan_tissue(self, analysis: AnalysisStore, sample_indices: np.ndarray) -> TissuePlan:
        tissue_sheet = select_rows(self.study.sheet, sample_indices)
        absent = [name for name in self.conditions if name not in tissue_sheet["condition"]]
        absence_message = f"it has no samples of {format_name_list(absent)}."
        if self.conditions[0] in absent or 0 < len(absent) == len(self.conditions) - 1:
            raise InputError(absence_message)

        spec = self._specify_design(analysis, tissue_sheet, sample_indices)
        design = spec.build_design(tissue_sheet)
        pairs = tuple(pair for pair in self.pairs if set(pair) <= set(design.conditions))
        if self.method.settings.pairs and not pairs:
            raise InputError(absence_message)
        library_sheet = select_rows(apply_roles(tissue_sheet, spec.roles), design.sample_indices)
        library_names = tuple(library_sheet["sample"])
        design = replace(design, sample_indices=sample_indices[design.sample_indices], pairs=pairs)

        method = create_method(self.method.resolve_settings(design, spec.roles))
        method.validate_design(design)
        statistics = CountStatistics.from_blocks(self.study.iterate_counts(design.sample_indices))
        method.validate_counts(statistics, design, self.study.gene_ids, library_names)
        normalization_variables = self.study.normalization_variables
        validate_normalization(method.settings.normalize, statistics, normalization_variables)
        return TissuePlan(
            analysis_store=analysis,
            method=method,
            design=design,
            library_names=library_names,
            user_size_factors=library_sheet.get("size_factor"),
            column_notes=spec.notes,
        )

    def _specify_design(
        self, analysis: AnalysisStore, tissue_sheet: Sheet, sample_indices: np.ndarray
    ) -> DesignSpec:
        study = self.study
        has_first_time = tissue_sheet["time"].min() == study.sheet["time"].min()
        spec = DesignSpec(
            reference=self.conditions[0],
            covariates=(*self.method.list_default_covariates(tissue_sheet), *self.covariates),
            shared_baseline=self.method.settings.shared_baseline and has_first_time,
        )
        for name in sorted(_EFFECT_COLUMNS & self.ignored_columns):
            spec = spec.assign_role(name, "ignored")
        options = InferenceOptions(
            self.method.supported_roles, self.ignored_columns, study.empty_roles, study.is_imported
        )
        load_expression = cache(lambda: study.load_log_expression(sample_indices))
        spec = infer_roles(spec, tissue_sheet, options, lambda rows: load_expression()[:, rows])

        record = analysis.read_record() if self.is_resumed else None
        if record and record.design is None:  # its size factors are stored in its own order
            sample_order = tuple(record.sample_order or range(len(sample_indices)))
            if len(sample_order) == len(sample_indices):
                spec = replace(spec, sample_order=sample_order)
        return spec


def _order_conditions(
    sheet: Sheet, tissue_labels: np.ndarray, reference: str | None, *, is_required: bool
) -> tuple[str, ...]:
    """Return the conditions of all tissues, the reference first."""
    masks = (tissue_labels == tissue for tissue in set(tissue_labels))
    by_tissue = (list_conditions(sheet["condition"][mask], sheet["time"][mask]) for mask in masks)
    names = sorted({name for conditions in by_tissue for name in conditions})
    if not is_required and reference not in names:
        # Choose among those in the most tissues, since a tissue without the reference is skipped.
        condition_counts = pd.Series(sheet["condition"]).groupby(tissue_labels).transform("nunique")
        tissue_counts = {
            name: len(set(tissue_labels[(condition_counts > 1) & (sheet["condition"] == name)]))
            for name in names
        }
        max_count = max(tissue_counts.values())
        reference = select_reference([name for name in names if tissue_counts[name] == max_count])
    return order_conditions(names, reference)


def _resolve_ignored_columns(
    sheet: Sheet, headers: Sequence[str], covariates: Sequence[str]
) -> set[str]:
    optional_columns = [name for name in sheet if name not in _ESSENTIAL_COLUMNS]
    ignored_columns = set()
    for name in map(normalize_header, headers):
        if name in optional_columns:
            ignored_columns.add(name)
        elif name == "all":
            ignored_columns |= set(optional_columns) - {*_EFFECT_COLUMNS, *covariates}
        else:
            raise InputError(
                f"--ignore-column takes 'all' or an optional column of the sample sheet, not "
                f"{name!r}. The sheet has {format_name_list(optional_columns, 20) or 'none'}."
            )
    if conflicts := ignored_columns.intersection(covariates):
        raise InputError(
            f"{format_name_list(conflicts)} is given to --covariate and to --ignore-column."
        )
    return ignored_columns
