"""Run or submit an analysis for the Python API. Dask is imported only when one is run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import xarray as xr

from tsde.errors import InputError
from tsde.execution.cluster import get_current_client
from tsde.execution.request import create_request
from tsde.execution.runner import run_job, start_job
from tsde.extras import import_optional
from tsde.store.analysis import AnalysisStore
from tsde.store.directory import Location
from tsde.summary.analysis_results import ThresholdValues, resolve_thresholds
from tsde.summary.noise import log_noise
from tsde.summary.time_differences import log_anchor_warnings

if TYPE_CHECKING:
    from distributed import Client


def run_analysis(analysis_name: str, /, **keywords: Any) -> xr.DataTree:
    """Run a job on the current Dask client or on threads, and wait for it."""
    request = create_request(analysis_name, **keywords)
    run_job(request, get_current_client())
    return open_finished_fit(request.plan.analysis_store)


def submit_analysis(
    analysis_name: str,
    study: xr.Dataset | Location,
    client: Client | None,
    thresholds: ThresholdValues,
    options: Mapping[str, Any],
) -> AnalysisStore:
    """Start a job that ends by writing its tables, and return without waiting for it."""
    if client is None:
        import_optional("distributed", "`submit`")
        raise InputError("`submit` needs a Dask client. Without one, call `dynb` or `jtk`.")
    if isinstance(study, xr.Dataset) and options.get("out") is None:
        raise InputError(
            "a submitted study needs `out`: a directory or URL that workers can reach."
        )
    request = create_request(analysis_name, study, **options)
    analysis = request.plan.analysis_store
    resolved_thresholds = resolve_thresholds(analysis.read_record_if_imported(), thresholds)
    start_job(replace(request, thresholds=resolved_thresholds), client)
    return analysis


def open_finished_fit(analysis: AnalysisStore) -> xr.DataTree:
    log_anchor_warnings(analysis)
    fit = analysis.open_tree()
    log_noise(fit)
    return fit
