"""Decide whether a plan may continue the analysis that a store already has."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tsde.errors import DamagedError, StoreError
from tsde.execution.plan import AnalysisPlan, TissuePlan
from tsde.settings import SHARED_BASELINE_STORED_VALUE
from tsde.store.analysis import AnalysisStore
from tsde.store.arrays import read_array
from tsde.store.records import AnalysisRecord

logger = logging.getLogger(__name__)


def validate_resume(plan: AnalysisPlan) -> None:
    """Raise StoreError if the store has other settings, or unfinished work of another algorithm."""
    record = plan.analysis_store.read_record()
    if record is None:
        return
    has_other_algorithm = record.algorithm_version != plan.method.algorithm_version
    is_same_method = record.method_name == plan.method.settings.method_name
    if is_same_method and has_other_algorithm and not plan.analysis_store.read_statuses().all():
        validate_algorithm_version(plan.tissue_plans[0], record)
    _validate_settings(plan.analysis_store, record, plan.method.settings.to_record())
    for tissue_plan in plan.tissue_plans:
        if tissue_record := tissue_plan.analysis_store.read_record():
            settings = tissue_plan.method.settings.to_record()
            _validate_settings(tissue_plan.analysis_store, tissue_record, settings)
            _validate_coordinates(tissue_plan)


def warn_about_algorithm_version(plan: AnalysisPlan) -> None:
    record = plan.analysis_store.read_record()
    if record and record.algorithm_version != plan.method.algorithm_version:
        logger.warning(
            "The stored results are from version %d of the algorithm, and are kept. To fit with "
            "version %d, choose another output directory.",
            record.algorithm_version,
            plan.method.algorithm_version,
        )


def validate_algorithm_version(plan: TissuePlan, record: AnalysisRecord) -> None:
    """Raise StoreError rather than mix the results of two versions of an algorithm."""
    if record.algorithm_version != plan.method.algorithm_version:
        analysis = plan.analysis_store
        raise StoreError(
            f"{analysis.store} holds an incomplete {analysis.name} analysis from version "
            f"{record.algorithm_version} of the algorithm, and this tsde has version "
            f"{plan.method.algorithm_version}. The store was left as it is. Finish it with the "
            f"installation that started it (tsde {record.versions['tsde']}), or choose another "
            "output directory."
        )


def _validate_settings(
    analysis: AnalysisStore, record: AnalysisRecord, settings: Mapping[str, Any]
) -> None:
    stored_settings = dict(record.settings)
    if "baseline" in stored_settings:
        stored_settings["baseline"] = SHARED_BASELINE_STORED_VALUE
    _validate_equal(analysis, stored_settings, settings)


def _validate_coordinates(plan: TissuePlan) -> None:
    """Compare the labels that the settings do not determine, such as knots and pairs."""
    group = plan.analysis_store.open_group()
    top_level_specs = [spec for spec in plan.method.variables if spec.path == spec.name]
    coordinates = plan.method.get_coordinates(plan.design)
    stored_labels, planned_labels = {}, {}
    for dim in sorted({dim for spec in top_level_specs for dim in spec.dims} - {"gene", "library"}):
        with suppress(DamagedError):  # damaged labels are restored, and are no mismatch
            names = [dim, *(spec.name for spec in top_level_specs if dim in spec.dims)]
            is_stored = any(name in group for name in names)
            stored_labels[dim] = read_array(group, dim).tolist() if is_stored else []
            planned_labels[dim] = coordinates.get(dim, [])
    _validate_equal(plan.analysis_store, stored_labels, planned_labels)


def _validate_equal(
    analysis: AnalysisStore, stored: Mapping[str, Any], planned: Mapping[str, Any]
) -> None:
    differences = [
        f"{name} {stored.get(name, 'unset')}, not {planned.get(name, 'unset')}"
        for name in {**planned, **stored}
        if stored.get(name) != planned.get(name)
    ]
    if differences:
        raise StoreError(
            f"{analysis.store} holds another {analysis.name} analysis ({'; '.join(differences)}), "
            f"and was left as it is. {_format_mismatch_hint(stored, planned)}"
        )


def _format_mismatch_hint(stored: Mapping[str, Any], planned: Mapping[str, Any]) -> str:
    """Return the error hint. A design's default rules may have changed since it was stored."""
    stored_roles = stored.get("column_roles", {})
    planned_roles = planned.get("column_roles", {})
    added_roles = {name: role for name, role in planned_roles.items() if name not in stored_roles}
    has_other_knots = any(stored.get(name) != planned.get(name) for name in ("knots", "time"))
    if has_other_knots or "ignored" in added_roles.values():
        return "`tsde results` still reads it. To fit this design, choose another output directory."
    options = [f"--ignore-column {name}" for name in added_roles]
    if "baseline" in stored and "baseline" not in planned:
        options.insert(0, "--shared-baseline")
    addition = f": add {' '.join(options)}" if options else ""
    return f"Choose another output directory, or use the same settings{addition}."
