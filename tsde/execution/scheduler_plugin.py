"""The scheduler plugin that monitors a job, so that the job outlives its client.

It writes a heartbeat each second, releases the job's tasks if the job is cancelled, and removes
itself at the end. A worker does its storage access, so the scheduler needs no credentials.
"""

import asyncio
import time
from collections.abc import Callable, Hashable
from typing import Any

import msgspec
from distributed import Scheduler, SchedulerPlugin

from tsde.errors import StoppedError
from tsde.execution import distributed_compat
from tsde.execution.progress import ProgressTracker
from tsde.execution.retry import RETRY_TIMEOUT_SECONDS
from tsde.store.lease import HEARTBEAT_INTERVAL_SECONDS, JobLease, make_cancelled_error
from tsde.store.records import JobStateRecord

type StateWriter = Callable[[JobStateRecord], None]

_GRAPH_TIMEOUT_SECONDS = 120
"""For the arrival of the graph. The client may die while it sends the graph."""
_WRITE_TIMEOUT_SECONDS = 3


def get_plugin_name(lease: JobLease) -> str:
    """Return the name of the plugin, and of the job's state in the scheduler's metadata."""
    return f"tsde-{lease.token}"


class JobMonitorPlugin(SchedulerPlugin):
    def __init__(self, lease: JobLease, tracker: ProgressTracker, final_key: str) -> None:
        self.name = get_plugin_name(lease)
        self.lease = lease
        self.tracker = tracker
        self.final_key = final_key
        self.key_suffix = final_key[final_key.index("-") :]
        self.processing_keys: set[Hashable] = set()
        self.has_graph = False
        self.failed_write_count = 0

    async def start(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.outcome: asyncio.Future[BaseException | None] = asyncio.Future()
        self.monitor_task = asyncio.create_task(self._monitor_job())

    def transition(self, key: Any, start: str, finish: str, *_: Any, **details: Any) -> None:
        task_name = key[0] if isinstance(key, tuple) else key
        if not str(task_name).endswith(self.key_suffix) or self.outcome.done():
            return
        if finish == "processing":
            self.processing_keys.add(key)
            self.tracker.record_task_start(key)
        elif start == "processing":
            self.processing_keys.discard(key)
            if finish != "memory":
                self.tracker.retried_task_count += 1
        if finish == "memory":
            self.tracker.record_task_completion(key)
        if key == self.final_key:
            self.has_graph = True
            if finish == "memory":
                self.outcome.set_result(None)
            elif finish == "erred":
                self.outcome.set_result(distributed_compat.get_task_error(self.scheduler, key))
            elif finish == "forgotten":
                self.outcome.set_result(make_cancelled_error())
        if self.has_graph:
            self._publish_state(self._get_state())

    async def _monitor_job(self) -> None:
        try:
            await self._write_heartbeats()
            distributed_compat.release_detached_task(self.scheduler, self.final_key)
            state = self.tracker.build_terminal_state(self.outcome.result())
            deadline = time.monotonic() + RETRY_TIMEOUT_SECONDS
            while await self._write_state(self.lease.write_terminal_state, state):
                if time.monotonic() >= deadline:
                    break
                self._publish_state(state)  # with a full disk, the client learns it only here
                await asyncio.sleep(HEARTBEAT_INTERVAL_SECONDS)
        finally:
            distributed_compat.remove_metadata(self.scheduler, self.name)
            self.scheduler.remove_plugin(self.name)

    async def _write_heartbeats(self) -> None:
        """Return once the job has an outcome."""
        graph_deadline = time.monotonic() + _GRAPH_TIMEOUT_SECONDS
        while not self.outcome.done():
            interval: asyncio.Future[Any] = asyncio.create_task(
                asyncio.sleep(HEARTBEAT_INTERVAL_SECONDS)
            )
            error = await self._write_state(self.lease.write_heartbeat, self._get_state())
            if not self.has_graph and time.monotonic() > graph_deadline:
                error = make_cancelled_error()
            if isinstance(error, StoppedError) and not self.outcome.done():
                self.outcome.set_result(error)
            await asyncio.wait([interval, self.outcome], return_when=asyncio.FIRST_COMPLETED)

    def _get_state(self) -> JobStateRecord:
        state = "running" if self.processing_keys else "queued"
        return msgspec.structs.replace(self.tracker.get_state(), state=state)

    def _publish_state(self, state: JobStateRecord) -> None:
        distributed_compat.write_metadata(self.scheduler, self.name, msgspec.to_builtins(state))

    async def _write_state(self, write: StateWriter, state: JobStateRecord) -> Exception | None:
        """Write from a worker, or from the scheduler if there is none. Return any error.

        After a failure, the next write uses the next worker.
        """
        addresses = distributed_compat.list_worker_addresses(self.scheduler)
        try:
            async with asyncio.timeout(_WRITE_TIMEOUT_SECONDS):
                if not addresses:
                    return await write_tsde_job_state(write, state)
                address = addresses[self.failed_write_count % len(addresses)]
                write_error = await distributed_compat.call_on_worker(
                    self.scheduler, address, write_tsde_job_state, write, state
                )
        except Exception as error:
            write_error = error
        if write_error is not None:
            self.failed_write_count += 1
        return write_error


async def write_tsde_job_state(write: StateWriter, state: JobStateRecord) -> Exception | None:
    """Call `write` without blocking the event loop, and return any error."""
    distributed_compat.mute_call_logging(write_tsde_job_state)
    try:
        await asyncio.to_thread(write, state)
    except Exception as error:
        return error
    return None
