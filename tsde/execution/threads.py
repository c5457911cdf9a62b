"""Run a job on the threads of this process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from tsde.errors import TsdeError
from tsde.execution.progress import ProgressCallback, ProgressTracker
from tsde.store.lease import HEARTBEAT_INTERVAL_SECONDS, JobLease
from tsde.threads import submit_to_daemon_thread

if TYPE_CHECKING:
    from tsde.execution.graph import JobGraph


@contextmanager
def maintain_lease(
    lease: JobLease | None, tracker: ProgressTracker, *, writes_terminal_state: bool
) -> Iterator[None]:
    """Write heartbeats during the block, and the terminal state after an error.

    Without `writes_terminal_state`, a block that succeeds leaves the job to a cluster.
    """
    if lease is None:
        yield
        return
    stop_event = threading.Event()

    def write_heartbeats() -> None:
        while not stop_event.is_set():
            with suppress(TsdeError, OSError):  # the job's own writes will raise the same error
                lease.write_heartbeat(tracker.get_state())
            stop_event.wait(HEARTBEAT_INTERVAL_SECONDS)

    threading.Thread(target=write_heartbeats, name="tsde-heartbeat", daemon=True).start()
    job_error = None
    try:
        yield
    except BaseException as error:
        job_error = error
        raise
    finally:
        stop_event.set()
        if job_error or writes_terminal_state:
            with suppress(TsdeError, OSError):
                lease.write_terminal_state(tracker.build_terminal_state(job_error))


def run_on_threads(
    graph: JobGraph, thread_count: int, tracker: ProgressTracker, report_progress: ProgressCallback
) -> None:
    """Run `graph` on threads: kernels release the GIL, and processes would repeat imports."""
    from dask.local import get_async

    def record_start(key: Any, *_: Any) -> None:
        tracker.record_task_start(key)

    def record_completion(key: Any, *_: Any) -> None:
        if tracker.record_task_completion(key):
            report_progress(tracker.done_count, tracker.gene_count)

    get_async(
        submit_to_daemon_thread,
        thread_count,
        graph.tasks,
        graph.final_key,
        callbacks=[(None, None, record_start, record_completion, None)],
    )
