"""Find an analysis's job, query its status, wait for it and cancel it, from any process."""

from collections import deque
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from tsde.errors import JobError, StoreError
from tsde.execution.monitor import RESUME_HINT, iterate_job_states, poll_job_state
from tsde.execution.progress import ProgressCallback, restore_error
from tsde.methods.registry import ANALYSIS_NAMES, validate_analysis_name
from tsde.stats.status import GeneStatus
from tsde.store.analysis import AnalysisStore
from tsde.store.lease import LeaseRecord, read_latest_lease
from tsde.store.records import JobStateRecord
from tsde.store.study import StudyStore
from tsde.summary.opening import list_analyses

if TYPE_CHECKING:
    from distributed import Client


def find_analysis(store: StudyStore, analysis_name: str | None) -> AnalysisStore:
    """Return the analysis `analysis_name`; by default, the one that was started last."""
    if analysis_name is not None:
        validate_analysis_name(analysis_name)
    latest_job = read_latest_lease(store.directory)
    latest_name = latest_job.job_key.get("analysis") if latest_job else None
    if latest_name in ANALYSIS_NAMES and analysis_name in (None, latest_name):
        return AnalysisStore(store, latest_name)
    stored_names = list_analyses(store)
    if analysis_name not in (None, *stored_names):
        raise StoreError(
            f"{store} holds no {analysis_name} analysis. Run `tsde {analysis_name}` on it."
        )
    return AnalysisStore(store, analysis_name or stored_names[0])


def query_job_state(analysis: AnalysisStore, client: Client | None) -> tuple[JobStateRecord, int]:
    """Return the job's state, checked against the store, and its number of failed genes."""
    job = _find_job(analysis)
    state = poll_job_state(job, client) if job else JobStateRecord("finished", "summarise")
    try:
        statuses = analysis.read_statuses()
    except StoreError as error:
        if state.state == "finished":
            state = msgspec.structs.replace(state, state="failed", error=str(error))
        return state, 0
    done_count = int(np.count_nonzero(statuses != GeneStatus.PENDING))
    if not state.is_active:  # the store takes precedence over the job's record
        state = msgspec.structs.replace(state, genes_done=done_count, gene_count=statuses.size)
    if state.state == "finished" and done_count < statuses.size:
        state = msgspec.structs.replace(state, state="stopped", stage="fit", error=RESUME_HINT)
    return state, int(np.count_nonzero(statuses == GeneStatus.FAILED))


def wait_for_job(
    analysis: AnalysisStore, client: Client | None, report_progress: ProgressCallback | None
) -> None:
    """Return once the analysis is finished. Raise the error of a job that ended otherwise."""
    while job := _find_job(analysis):
        for state in iterate_job_states(job, client):
            if report_progress and state.gene_count:
                report_progress(state.genes_done, state.gene_count)
        if state.state == "finished":
            return
        if _find_job(analysis) == job:  # otherwise another process has restarted it
            raise restore_error(state)
    state, _ = query_job_state(analysis, client)
    if state.state != "finished":
        raise JobError(
            f"the {analysis.name} job in {analysis.store.directory} is not running, and not "
            f"finished. {state.error}"
        )


def cancel_job(analysis: AnalysisStore, client: Client | None) -> bool:
    """Request cancellation and wait for it. Return False if the job had ended already."""
    job = _find_job(analysis)
    if job is None or not (job.lease.read_state() or JobStateRecord()).is_active:
        return False
    job.lease.cancel()
    (terminal_state,) = deque(iterate_job_states(job, client), maxlen=1)
    return terminal_state.state == "cancelled"


def _find_job(analysis: AnalysisStore) -> LeaseRecord | None:
    """Return the directory's latest job, if it is of this analysis."""
    job = read_latest_lease(analysis.store.directory)
    return job if job and job.job_key.get("analysis") == analysis.name else None
