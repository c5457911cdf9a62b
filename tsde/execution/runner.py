"""Start, join or resume a job, on threads or on a cluster."""

import logging
import socket
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import xarray as xr

from tsde.errors import StoreError
from tsde.execution import cluster
from tsde.execution.monitor import iterate_job_states, poll_job_state
from tsde.execution.progress import ProgressTracker, restore_error
from tsde.execution.request import JobRequest
from tsde.execution.resume import validate_resume, warn_about_algorithm_version
from tsde.execution.study_import import hash_symbols, resolve_symbols, save_study
from tsde.execution.threads import maintain_lease, run_on_threads
from tsde.store.lease import HEARTBEAT_INTERVAL_SECONDS, JobLease, LeaseRecord, read_latest_lease
from tsde.store.study import StudyStore, sort_samples_by_tissue
from tsde.summary.export import validate_no_foreign_table

if TYPE_CHECKING:
    from distributed import Client

_LEASE_RETRY_SECONDS = 0.05

logger = logging.getLogger(__name__)


def run_job(request: JobRequest, client: Client | None) -> JobLease | None:
    """Start a job and wait for its end. Return the lease of the job that did the work."""
    requested_lease = request.plan.analysis_store.store.lease
    while job := start_job(request, client):
        is_joined = job.lease != requested_lease
        try:
            for state in iterate_job_states(job, client):
                if state.gene_count:
                    request.report_progress(state.genes_done, state.gene_count)
        except KeyboardInterrupt:
            if not is_joined:
                job.lease.cancel()
            raise
        if state.state == "finished":
            return job.lease
        if not (is_joined and state.state == "stopped"):  # a joined job that died is taken over
            raise restore_error(state)
    return requested_lease


def start_job(request: JobRequest, client: Client | None) -> LeaseRecord | None:
    """Return the job to monitor, or None if it ran in this process and has finished.

    Nothing is written if the store or the cluster fails validation.
    """
    from dask.system import CPU_COUNT

    from tsde.execution.graph import build_graph

    plan, study = request.plan, request.study
    store = plan.analysis_store.store
    lease = store.lease
    if study is None:
        input_hash = store.read_input_hash()
    else:
        input_hash = store.resolve_input_hash(study)
        study = resolve_symbols(store, study)

    def validate_store() -> None:
        if request.thresholds:
            validate_no_foreign_table(plan.analysis_store)
        if store.has_study(input_hash):
            validate_resume(plan)

    job_key = {
        "analysis": plan.analysis_store.name,
        "input_hash": input_hash,
        "settings": plan.method.settings.to_record(),
        "tables": asdict(request.thresholds) if request.thresholds else None,
    }
    if symbols_hash := hash_symbols(store, study):  # new symbols must not join a running job
        job_key["symbols"] = symbols_hash
    if lease is None:  # no worker can reach a store in memory
        client = None
    if client:
        cluster.validate_builds(client)
    if lease and (duplicate_job := _acquire_or_join(lease, job_key, client, validate_store)):
        logger.info("The same job is already running on %s: following it.", duplicate_job.host)
        return duplicate_job

    tracker = ProgressTracker()
    with maintain_lease(lease, tracker, writes_terminal_state=client is None):
        validate_store()  # another job may have started and finished meanwhile
        if client and lease:
            cluster.validate_store_access(client, lease, tracker)
        if study is not None:
            save_study(store, study, input_hash)
        warn_about_algorithm_version(plan)
        plan.declare_tissues()
        execution = request.execution
        thread_count = cluster.count_threads(client) if client else execution.workers or CPU_COUNT
        graph = build_graph(plan, thread_count, execution.chunk_size, request.thresholds)
        tracker.set_pending_tasks(plan.test_count, graph.pending_gene_counts)
        request.report_progress(tracker.done_count, tracker.gene_count)
        if client and lease:
            cluster.submit_graph(client, graph, lease, tracker)
            return LeaseRecord(lease, 0, job_key, _describe_host(client), time.time())
        run_on_threads(graph, thread_count, tracker, request.report_progress)
        return None


def import_study(study: xr.Dataset, store: StudyStore) -> None:
    """Store a study without analyzing it, or wait for the process that is storing it."""
    study = resolve_symbols(store, store.align_study(sort_samples_by_tissue(study)))
    store = store.attach_new_lease()
    lease = store.lease
    assert lease
    input_hash = store.resolve_input_hash(study)
    job_key = {"analysis": "import", "input_hash": input_hash}
    while not store.is_up_to_date(study, input_hash):
        duplicate_job = _acquire_or_join(lease, job_key, None, lambda: store.has_study(input_hash))
        if duplicate_job:
            list(iterate_job_states(duplicate_job, None))
            continue
        with maintain_lease(lease, ProgressTracker(), writes_terminal_state=True):
            save_study(store, study, input_hash)
            store.consolidate_metadata()
        return


def _acquire_or_join(
    lease: JobLease,
    job_key: Mapping[str, Any],
    client: Client | None,
    validate_store: Callable[[], Any],
) -> LeaseRecord | None:
    """Acquire `lease` and return None, or return the active job that has the same `job_key`."""
    while True:
        latest = read_latest_lease(lease.directory)
        state = poll_job_state(latest, client) if latest else None
        if latest != read_latest_lease(lease.directory):
            continue
        if latest and state and state.is_active:
            if latest.job_key == job_key:
                return latest
            raise StoreError(
                f"another {latest.job_key.get('analysis')} job is running in {lease.directory}, on "
                f"{latest.host}. Wait for it, stop it with `tsde cancel`, or choose another "
                "directory."
            )
        validate_store()
        if lease.acquire(latest, job_key, _describe_host(client)):
            if state and state.state != "finished":
                # The previous job's tasks may write until they next validate their lease.
                time.sleep(HEARTBEAT_INTERVAL_SECONDS)
            return None
        time.sleep(_LEASE_RETRY_SECONDS)  # a cached listing may not show the other lease yet


def _describe_host(client: Client | None) -> str:
    return cluster.describe_scheduler(client) if client else socket.gethostname()
