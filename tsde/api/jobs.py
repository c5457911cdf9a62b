"""Submit an analysis to a cluster, and return to it from any process."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import xarray as xr

from tsde.errors import StoreError
from tsde.execution import job_status
from tsde.execution.analyses import open_finished_fit, submit_analysis
from tsde.execution.cluster import get_current_client
from tsde.execution.progress import ProgressCallback
from tsde.store.analysis import AnalysisStore
from tsde.store.directory import Location
from tsde.store.records import JobState
from tsde.store.study import StudyStore

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class JobStatus:
    """In a screen, a gene counts once in each tissue."""

    analysis: str
    state: JobState
    """"queued", "running", "finished", "cancelled", "failed", or "stopped" if it died."""
    stage: str
    """"import", "prepare", "fit" or "summarise"."""
    genes_done: int
    genes: int
    seconds_left: float | None
    """The estimated remaining time of the fit, once its speed is known."""
    failed_genes: int
    """The number of genes whose fit failed. They do not affect other genes."""
    lost_tasks: int
    """The number of tasks that were retried after an error or the loss of a worker."""
    error: str | None


class Job:
    """An analysis in an output directory, whichever process started it and wherever it runs."""

    def __init__(self, analysis: AnalysisStore, client: "Client | None") -> None:
        self._analysis = analysis
        self._client = client

    def __repr__(self) -> str:
        return f"<tsde {self._analysis.name} job in {self._analysis.store.directory}>"

    def _repr_html_(self) -> str:
        from tsde.report.notebook import render_error_html, render_job_html

        try:
            return render_job_html(str(self._analysis.store.directory), asdict(self.status()))
        except StoreError as error:
            return render_error_html("tsde job", error)

    def status(self) -> JobStatus:
        """Return the status. It waits for a heartbeat, so a dead job takes some seconds."""
        state, failed_gene_count = job_status.query_job_state(self._analysis, self._client)
        return JobStatus(
            analysis=self._analysis.name,
            state=state.state,
            stage=state.stage,
            genes_done=state.genes_done,
            genes=state.gene_count,
            seconds_left=state.seconds_left,
            failed_genes=failed_gene_count,
            lost_tasks=state.retried_task_count,
            error=state.error,
        )

    def result(self, progress: ProgressCallback | None = None) -> xr.DataTree:
        """Wait for the job, and return what `dynb` or `jtk` would, to pass to `results`."""
        job_status.wait_for_job(self._analysis, self._client, progress)
        return open_finished_fit(self._analysis)

    def cancel(self) -> bool:
        """Stop the job, and keep the completed genes. Return False if it had ended already."""
        return job_status.cancel_job(self._analysis, self._client)


def submit(
    analysis: str,
    study: xr.Dataset | Location,
    /,
    *,
    client: "Client | None" = None,
    bf: float | None = None,
    fold_change: float | None = None,
    fdr: float | None = None,
    **options: Any,
) -> Job:
    """Submit an analysis to a Dask cluster. It runs and writes its table without this process.

    Called again, it joins the job if that still runs, and otherwise resumes it.

    Args:
        analysis: "dynb" or "jtk".
        study: A directory or URL that holds an imported study; or a study from `read`, with `out`.
        client: By default the current one.
        bf: As for `results`. The job writes its table with these three thresholds, and stores them
            as the analysis's defaults.
        fold_change: As for `results`.
        fdr: As for `results`.
        options: The keywords of `dynb` or `jtk`.
    """
    client = client or get_current_client()
    thresholds = {"bf": bf, "fold_change": fold_change, "fdr": fdr}
    return Job(submit_analysis(analysis, study, client, thresholds, options), client)


def attach(folder: Location, *, client: "Client | None" = None, analysis: str | None = None) -> Job:
    """Return the job in an output directory or at a URL.

    Args:
        folder: The job's `out`.
        client: A client of the job's cluster. It is needed only to see a job wait for its first
            worker, and only if the scheduler cannot write to the store.
        analysis: "dynb" or "jtk". By default the one that was started last.
    """
    store = StudyStore.from_directory(folder)
    return Job(job_status.find_analysis(store, analysis), client or get_current_client())
