"""The client's side of a Dask cluster. `distributed` is slow to import, so it is loaded on use."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from tsde.build_info import get_build_id, validate_build
from tsde.errors import ClusterError, TsdeError
from tsde.execution.progress import ProgressTracker
from tsde.extras import require_extra
from tsde.store.lease import JobLease
from tsde.store.records import JobStateRecord

if TYPE_CHECKING:
    from distributed import Client

    from tsde.execution.graph import JobGraph

_RESPONSE_TIMEOUT_SECONDS = 5
_SUBMISSION_TIMEOUT_SECONDS = 120
"""A scheduler does not respond while it imports the libraries of its first job."""
_SUBMISSION_POLL_SECONDS = 0.02
_TASK_RETRIES = 2
"""For an error that is specific to one node."""
_ASSUMED_THREAD_COUNT = 16
"""For an adaptive cluster, which starts workers only once there are tasks."""


def get_current_client() -> Client | None:
    try:
        return sys.modules["distributed"].default_client()
    except KeyError, ValueError:
        return None


@contextmanager
def connect_to_scheduler(scheduler: str | None) -> Iterator[Client | None]:
    """Yield a client of `scheduler`, an address or a scheduler file; for None, yield None.

    Certificates come from Dask's settings.
    """
    client = _create_client(scheduler) if scheduler else None
    try:
        yield client
    finally:
        if client:
            with suppress(OSError):  # the scheduler may have exited
                client.close(timeout=1)


def describe_scheduler(client: Client) -> str:
    from tsde.execution.distributed_compat import get_scheduler_address

    return f"the scheduler {get_scheduler_address(client)}"


def count_threads(client: Client) -> int:
    with _translate_connection_errors(client):
        return sum(client.nthreads().values()) or _ASSUMED_THREAD_COUNT


def validate_builds(client: Client) -> None:
    """Raise ClusterError unless the scheduler and every worker have the client's build of tsde."""
    with _translate_connection_errors(client):
        try:
            builds = {"the scheduler": client.run_on_scheduler(get_build_id)}
        except ImportError as error:
            builds = {"the scheduler": error}
        for address, build in client.run(get_build_id, on_error="return").items():
            builds[f"the worker {address}"] = build
    for process_name, build in builds.items():
        if isinstance(build, OSError):  # the worker has just left the cluster
            continue
        description = build if isinstance(build, str) else "no tsde, or an older one"
        validate_build(get_build_id(), description, process_name)


def validate_store_access(client: Client, lease: JobLease, tracker: ProgressTracker) -> None:
    """Raise ClusterError unless every worker finds `lease` and can write a heartbeat."""
    from tsde.execution.scheduler_plugin import write_tsde_job_state

    with _translate_connection_errors(client):
        errors = client.run(
            write_tsde_job_state, lease.write_heartbeat, tracker.get_state(), on_error="ignore"
        )
    for address, error in errors.items():
        if error is not None:
            raise ClusterError(f"the worker {address} cannot use the store: {error}")


def submit_graph(
    client: Client, graph: JobGraph, lease: JobLease, tracker: ProgressTracker
) -> None:
    """Return once the scheduler has the job, which then needs no client."""
    from distributed import fire_and_forget

    from tsde.execution.scheduler_plugin import JobMonitorPlugin

    with _translate_connection_errors(client):
        client.register_plugin(JobMonitorPlugin(lease, tracker, graph.final_key))
        future = client.get(graph.tasks, graph.final_key, sync=False, retries=_TASK_RETRIES)
        fire_and_forget(future)
        while not (future.done() or fetch_job_state(client, lease, _SUBMISSION_TIMEOUT_SECONDS)):
            stored_state = lease.read_state()
            if stored_state and not stored_state.is_active:
                break
            time.sleep(_SUBMISSION_POLL_SECONDS)
        if future.status == "error":  # possibly before the scheduler had the tasks
            raise future.exception()
        future.release()


def fetch_job_state(
    client: Client, lease: JobLease, timeout_seconds: float | None = None
) -> JobStateRecord | None:
    """Return None if the client's scheduler does not have the job."""
    from tsde.execution.distributed_compat import fetch_metadata
    from tsde.execution.scheduler_plugin import get_plugin_name

    with _translate_connection_errors(client):
        timeout_seconds = timeout_seconds or _RESPONSE_TIMEOUT_SECONDS
        metadata = fetch_metadata(client, get_plugin_name(lease), timeout_seconds)
    return msgspec.convert(metadata, JobStateRecord) if metadata else None


def _create_client(scheduler: str) -> Client:
    with require_extra("cluster", "a Dask cluster", ClusterError):
        from distributed import Client

    address = scheduler
    try:
        if scheduler.endswith(".json") or Path(scheduler).is_file():
            address = json.loads(Path(scheduler).read_bytes())["address"]
        return Client(address, timeout=_RESPONSE_TIMEOUT_SECONDS, set_as_default=False)
    except Exception as error:
        cause = error.__cause__ or error
        hint = (
            "that DASK_CONFIG names a file with a client certificate of that cluster"
            if address.startswith("tls://")
            else "whether it needs tls://"
        )
        raise ClusterError(
            f"no connection to the scheduler {address} ({type(cause).__name__}: "
            f"{str(cause)[:200]}). Check its address, that it runs, and {hint}."
        ) from None


@contextmanager
def _translate_connection_errors(client: Client) -> Iterator[None]:
    connection_error = ClusterError(
        "the connection to the scheduler is lost. Check that it runs, and run the same command "
        "again."
    )
    if client.status != "running":
        raise connection_error
    try:
        yield
    except TsdeError:
        raise
    except OSError:
        raise connection_error from None
