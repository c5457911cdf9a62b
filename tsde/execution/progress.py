"""Count a job's completed genes and estimate its remaining time, on threads and on a cluster."""

import errno
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

import msgspec

from tsde.errors import JobError, StoppedError, TsdeError, describe_os_error
from tsde.store.lease import make_cancelled_error
from tsde.store.records import ERROR_CLASSES, JobStateRecord

ProgressCallback = Callable[[int, int], None]
"""Receives the number of completed genes and the total. A gene counts once in each tissue."""


@dataclass
class ProgressTracker:
    gene_count: int = 0
    stage: str = "import"
    retried_task_count: int = 0
    _pending_gene_counts: dict[Hashable, int] = field(default_factory=dict)
    _remaining_count: int = 0
    _initial_remaining_count: int = 0
    _fit_start_time: float | None = None

    @property
    def done_count(self) -> int:
        return self.gene_count - self._remaining_count

    def set_pending_tasks(self, gene_count: int, pending_counts: Mapping[Hashable, int]) -> None:
        """`pending_counts` has the number of genes that each task will fit, by its key."""
        self.gene_count = gene_count
        self._pending_gene_counts = dict(pending_counts)
        self._remaining_count = self._initial_remaining_count = sum(pending_counts.values())
        self.stage = "prepare" if pending_counts else "summarise"

    def record_task_start(self, key: Hashable) -> None:
        if key in self._pending_gene_counts and self._fit_start_time is None:
            self.stage = "fit"
            self._fit_start_time = time.monotonic()

    def record_task_completion(self, key: Hashable) -> bool:
        """Return whether that task fitted any genes."""
        fitted_count = self._pending_gene_counts.pop(key, 0)
        self._remaining_count -= fitted_count
        if not self._remaining_count:
            self.stage = "summarise"
        return fitted_count > 0

    def get_state(self) -> JobStateRecord:
        seconds_left = None
        fitted_count = self._initial_remaining_count - self._remaining_count
        if self._fit_start_time is not None and fitted_count and self._remaining_count:
            seconds_per_gene = (time.monotonic() - self._fit_start_time) / fitted_count
            seconds_left = seconds_per_gene * self._remaining_count
        return JobStateRecord(
            state="running",
            stage=self.stage,
            genes_done=self.done_count,
            gene_count=self.gene_count,
            seconds_left=seconds_left,
            retried_task_count=self.retried_task_count,
        )

    def build_terminal_state(self, error: BaseException | None) -> JobStateRecord:
        state = msgspec.structs.replace(self.get_state(), seconds_left=None)
        if error is None:
            return msgspec.structs.replace(state, state="finished")
        if isinstance(error, KeyboardInterrupt):
            error = make_cancelled_error()
        kinds: dict[type, str] = {error_class: kind for kind, error_class in ERROR_CLASSES.items()}
        return msgspec.structs.replace(
            state,
            state="cancelled" if isinstance(error, StoppedError) else "failed",
            error=_describe_error(error),
            error_kind=kinds.get(type(error), type(error).__name__),
        )


def restore_error(state: JobStateRecord) -> TsdeError:
    """Return the error that ended a job, to raise it in another process."""
    return ERROR_CLASSES.get(state.error_kind or "", JobError)(state.error)


def _describe_error(error: BaseException) -> str:
    if isinstance(error, TsdeError):
        return str(error)
    if isinstance(error, OSError) and error.errno in errno.errorcode:
        return describe_os_error(error)
    if type(error).__name__ == "KilledWorker":  # `distributed` is an optional dependency
        return (
            "several workers died while they ran the same task, perhaps for lack of memory. Give "
            "each thread 1 GB, then run the same command again."
        )
    return f"a task failed with {type(error).__name__}: {error}"
