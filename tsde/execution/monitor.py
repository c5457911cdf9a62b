"""Poll a job's heartbeats from any process, and detect that it has died."""

import logging
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from tsde.errors import ClusterError
from tsde.execution.cluster import fetch_job_state
from tsde.execution.retry import retry_on_storage_error
from tsde.store.lease import HEARTBEAT_INTERVAL_SECONDS, LeaseRecord, make_cancelled_error
from tsde.store.mounts import get_cache_timeout
from tsde.store.records import JobStateRecord

if TYPE_CHECKING:
    from distributed import Client

HEARTBEAT_TIMEOUT_SECONDS = 8
RESUME_HINT = "Run the same command again to resume it."

_MAX_CLOCK_SKEW_SECONDS = 300
"""An older heartbeat shows that the job is dead. A newer one shows nothing until it changes."""
_MIN_POLL_INTERVAL_SECONDS = 0.05

logger = logging.getLogger(__name__)


def poll_job_state(job: LeaseRecord, client: Client | None) -> JobStateRecord:
    """Return the job's next heartbeat or terminal state, or "stopped" after the timeout."""
    return next(iterate_job_states(job, client))


def iterate_job_states(job: LeaseRecord, client: Client | None) -> Iterator[JobStateRecord]:
    """Yield a state for each heartbeat of `job`, and then its terminal state.

    The state is "stopped" after HEARTBEAT_TIMEOUT_SECONDS without a heartbeat.
    """
    last_stored_state = job.lease.read_state()
    start_time = heartbeat_time = time.monotonic()
    cache_timeout = _get_cache_timeout(job)
    record_age = time.time() - (last_stored_state or job).time
    is_stale = record_age > _MAX_CLOCK_SKEW_SECONDS + cache_timeout
    has_warned = False
    while True:
        state = _fetch_from_scheduler(job, client)
        if state and state.state == "queued" and job.lease.is_cancelled():
            # Without a worker, the scheduler may be unable to see the cancellation.
            state = _build_terminal_state(job, state)
        elif state is None:
            read_start_time = time.monotonic()
            stored_state = retry_on_storage_error(job.lease.read_state)
            if time.monotonic() - read_start_time > HEARTBEAT_TIMEOUT_SECONDS / 2:
                heartbeat_time = time.monotonic()  # the storage was down for the job too
            overdue_seconds = time.monotonic() - heartbeat_time - _get_heartbeat_timeout(job)
            if stored_state != last_stored_state or (stored_state and not stored_state.is_active):
                last_stored_state = state = stored_state
            elif is_stale or overdue_seconds > cache_timeout:
                state = _build_terminal_state(job, stored_state or JobStateRecord())
            elif overdue_seconds > 0 and not has_warned:
                has_warned = True
                logger.warning(
                    "No heartbeat from the job on %s. Waiting up to %d s more, since the file "
                    "system of %s may cache its records for that long.",
                    *(job.host, cache_timeout, job.lease.directory),
                )
        if state:
            yield state
            if not state.is_active:
                return
            heartbeat_time = time.monotonic()
            is_stale = False
        time.sleep(_compute_poll_interval(state, time.monotonic() - start_time))


def _compute_poll_interval(state: JobStateRecord | None, elapsed_seconds: float) -> float:
    """Return seconds until the next poll: few only at the start and end, to limit the load."""
    backoff = state.seconds_left / 5 if state and state.seconds_left else elapsed_seconds / 500
    return min(_MIN_POLL_INTERVAL_SECONDS + backoff, HEARTBEAT_INTERVAL_SECONDS)


def _get_cache_timeout(job: LeaseRecord) -> float:
    """Return for how many seconds the job's writes may be invisible to this host."""
    if job.host == socket.gethostname():
        return 0
    return get_cache_timeout(job.lease.directory.address)


def _get_heartbeat_timeout(job: LeaseRecord) -> float:
    """Return the timeout in seconds, which is shorter if the job's process id does not exist.

    It is never 0, since containers can share a host name.
    """
    import psutil

    if job.host == socket.gethostname() and not psutil.pid_exists(job.process_id or 0):
        return min(HEARTBEAT_TIMEOUT_SECONDS, 1.5 * HEARTBEAT_INTERVAL_SECONDS)
    return HEARTBEAT_TIMEOUT_SECONDS


def _fetch_from_scheduler(job: LeaseRecord, client: Client | None) -> JobStateRecord | None:
    with suppress(ClusterError):  # the job can outlive this connection
        return fetch_job_state(client, job.lease) if client else None
    return None


def _build_terminal_state(job: LeaseRecord, last_state: JobStateRecord) -> JobStateRecord:
    """Return the state of a job that ended without writing one."""
    state = msgspec.structs.replace(last_state, seconds_left=None)
    if job.lease.is_cancelled():
        return msgspec.structs.replace(state, state="cancelled", error=str(make_cancelled_error()))
    error = f"the job on {job.host} sends no heartbeat. {RESUME_HINT}"
    if state.stage == "import" and job.host.startswith("the scheduler"):
        error += " If it still waits for its first worker, --scheduler shows that."
    return msgspec.structs.replace(state, state="stopped", error=error)
