"""A job as one Dask graph: prepare each tissue, fit each chunk of its genes, and summarize."""

import math
import uuid
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from dask.task_spec import Task

from tsde.build_info import get_build_id
from tsde.execution.plan import AnalysisPlan
from tsde.execution.tasks import ensure_chunk, prepare_tissue, run_task, summarize_analysis
from tsde.settings import Thresholds

_MIN_CHUNK_SIZE = 512


@dataclass(frozen=True)
class JobGraph:
    tasks: dict[Any, Task]
    final_key: str
    pending_gene_counts: dict[Hashable, int]
    """By the key of each task whose chunk has no completion marker."""


def build_graph(
    plan: AnalysisPlan, thread_count: int, chunk_size: int | None, thresholds: Thresholds | None
) -> JobGraph:
    """Return the Dask graph of `plan`. The task of a completed chunk refits only if damaged."""
    token = uuid.uuid4().hex
    tasks: list[Task] = []

    def add_task(
        key: Any, body: Callable[..., None], *arguments: Any, dependencies: Sequence[Task] = ()
    ) -> Task:
        references = [dependency.ref() for dependency in dependencies]
        store = plan.analysis_store.store
        tasks.append(Task(key, run_task, get_build_id(), store, body, arguments, *references))
        return tasks[-1]

    pending_gene_counts: dict[Hashable, int] = {}
    threads_per_tissue = max(thread_count // len(plan.tissue_plans), 1)
    for tissue_index, tissue_plan in enumerate(plan.tissue_plans):
        max_size = tissue_plan.method.compute_max_chunk_size(tissue_plan.design)
        new_size = chunk_size or _balance_chunk_size(plan.gene_count, max_size, threads_per_tissue)
        size, completed_starts = tissue_plan.analysis_store.find_completed_chunks() or (
            new_size,
            set(),
        )
        prepare = add_task((f"prepare-{token}", tissue_index), prepare_tissue, tissue_plan, size)
        for start in range(0, plan.gene_count, size):
            gene_slice = slice(start, min(start + size, plan.gene_count))
            # Dask estimates a task's duration from those of tasks with the same prefix.
            prefix = "verify" if start in completed_starts else plan.analysis_store.name
            key = f"{prefix}-{token}", tissue_index, start
            add_task(key, ensure_chunk, tissue_plan, gene_slice, dependencies=[prepare])
            if start not in completed_starts:
                pending_gene_counts[key] = gene_slice.stop - start
    final_key = f"summarize-{token}"
    add_task(
        final_key,
        summarize_analysis,
        plan.analysis_store,
        thresholds,
        plan.test_count,
        dependencies=tasks,
    )
    return JobGraph({task.key: task for task in tasks}, final_key, pending_gene_counts)


def _balance_chunk_size(gene_count: int, max_size: int, thread_count: int) -> int:
    """Return the largest size that gives every thread the same number of chunks."""
    chunks_per_thread = math.ceil(gene_count / (max_size * thread_count))
    balanced_size = math.ceil(gene_count / (chunks_per_thread * thread_count))
    return max(balanced_size, min(max_size, _MIN_CHUNK_SIZE))
