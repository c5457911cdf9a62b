"""The body of each task: read from the store, call the Method, and write to the store.

Every task is idempotent, so Dask may run it twice.
"""

import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from tsde.blas_threads import limit_blas_threads
from tsde.build_info import get_build_id, validate_build
from tsde.errors import format_name_list, make_damaged_error
from tsde.execution.allocator import configure_malloc_for_long_job, release_free_memory
from tsde.execution.gene_chunks import TissueReader
from tsde.execution.plan import TissuePlan
from tsde.execution.resume import validate_algorithm_version
from tsde.execution.retry import retry_on_storage_error
from tsde.methods.base import ChunkResult
from tsde.methods.stages import Artifacts
from tsde.settings import Thresholds
from tsde.stats.design import Design
from tsde.store.analysis import AnalysisStore, GroupLayout, is_chunk_complete
from tsde.store.arrays import ArrayMapping
from tsde.store.records import AnalysisRecord, DesignRecord
from tsde.store.schema import VariableSpec
from tsde.store.study import StudyStore
from tsde.summary.export import write_tables

_LARGE_TABLE_ROW_COUNT = 100_000

logger = logging.getLogger(__name__)


def run_task(
    expected_build: str,
    store: StudyStore,
    body: Callable[..., None],
    arguments: tuple,
    *_dependencies: None,
) -> None:
    """Call `body`, and call it again if the storage is temporarily unreachable."""
    validate_build(expected_build, get_build_id(), "a worker")  # it may have joined during the job
    configure_malloc_for_long_job()

    def attempt_task() -> None:
        if store.lease:
            store.lease.validate()
        body(*arguments)

    with limit_blas_threads():
        retry_on_storage_error(attempt_task)


def prepare_tissue(plan: TissuePlan, chunk_size: int) -> None:
    """Run the method's stages and create the analysis's arrays; or restore those that are lost."""
    if stored_record := plan.analysis_store.read_record():
        _restore_arrays(plan, stored_record, chunk_size)
        return
    artifacts = _run_stages(plan, plan.design)
    design = artifacts.design
    record = plan.build_record(
        design=DesignRecord.from_design(design),
        anchor_label=design.anchor_label,
        column_notes=list(plan.column_notes),
    )
    schema = plan.method.get_schema(design)
    artifacts.validate_names(schema)
    layout = GroupLayout(schema, _get_coordinates(plan, design), chunk_size, artifacts.arrays)
    plan.analysis_store.create_group(layout, {**artifacts.attributes, **record.to_attributes()})


def ensure_chunk(plan: TissuePlan, gene_slice: slice) -> None:
    """Fit a chunk, unless it is complete and passes its checksums."""
    group = plan.analysis_store.open_group()
    record = AnalysisRecord.from_attributes(group.attrs)
    if record is None:
        raise make_damaged_error(f"the attributes of {plan.analysis_store.path} are missing")
    design = _get_stored_design(plan, record)
    schema = plan.method.get_schema(design)
    stored_schema = _select_stored_variables(schema, record)
    if is_chunk_complete(group, stored_schema, gene_slice):
        return
    validate_algorithm_version(plan, record)
    arrays = ArrayMapping(group, [spec.name for spec in stored_schema if not spec.is_per_gene])
    result = fit_chunk(plan, gene_slice, Artifacts(design, plan.library_names, arrays, group.attrs))
    result.validate_names(schema)
    plan.analysis_store.write_chunk(stored_schema, gene_slice, result.get_values)


def fit_chunk(plan: TissuePlan, gene_slice: slice, artifacts: Artifacts) -> ChunkResult:
    reader = TissueReader(plan.analysis_store.store.open_root(), artifacts.design.sample_indices)
    return plan.method.fit_chunk(reader.select_chunk(gene_slice), artifacts)


def summarize_analysis(
    analysis: AnalysisStore, thresholds: Thresholds | None, row_count: int
) -> None:
    """Consolidate the metadata and, with `thresholds`, write the tables and their summary."""
    analysis.store.consolidate_metadata()
    lease = analysis.store.lease
    if thresholds and lease:
        if row_count > _LARGE_TABLE_ROW_COUNT:
            release_free_memory()
        lease.write_summary(write_tables(analysis, asdict(thresholds)))


def _get_stored_design(plan: TissuePlan, record: AnalysisRecord) -> Design:
    if record.design is None:
        return replace(plan.design, anchor_label=record.anchor_label)
    return record.design.to_design()


def _select_stored_variables(
    schema: list[VariableSpec], record: AnalysisRecord
) -> list[VariableSpec]:
    """Omit the variables that are newer than the stored group."""
    return [spec for spec in schema if spec.first_schema_version <= record.schema_version]


def _get_coordinates(plan: TissuePlan, design: Design) -> dict[str, Any]:
    library_names = plan.sort_by_design(np.array(plan.library_names, object), design)
    return {"library": library_names, **plan.method.get_coordinates(design)}


def _run_stages(plan: TissuePlan, design: Design) -> Artifacts:
    artifacts = Artifacts(design, plan.library_names)
    if plan.user_size_factors is not None:
        size_factors = plan.sort_by_design(plan.user_size_factors, design)
        artifacts = artifacts.add_arrays(size_factor=size_factors)
    reader = TissueReader(plan.analysis_store.store.open_root(), design.sample_indices)
    for stage in plan.method.get_stages():
        artifacts = stage.compute_artifacts(reader.iterate_chunks, artifacts)
    return artifacts


def _restore_arrays(plan: TissuePlan, record: AnalysisRecord, chunk_size: int) -> None:
    """Create the damaged arrays again. Per-gene ones are empty until chunks are refitted."""
    design = _get_stored_design(plan, record)
    schema = _select_stored_variables(plan.method.get_schema(design), record)
    layout = GroupLayout(schema, _get_coordinates(plan, design), chunk_size)
    damaged_paths = plan.analysis_store.find_damaged_arrays(layout)
    if not damaged_paths:
        return
    validate_algorithm_version(plan, record)
    if any(spec.path in damaged_paths and not spec.is_per_gene for spec in schema):
        layout = replace(layout, arrays=_run_stages(plan, design).arrays)
    plan.analysis_store.restore_arrays(layout, damaged_paths)
    logger.warning(
        "Restoring the damaged arrays %s of %s.",
        format_name_list(damaged_paths),
        plan.analysis_store.path,
    )
