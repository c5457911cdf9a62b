"""Build a validated JobRequest from the keyword arguments of an analysis."""

import logging
from dataclasses import dataclass
from typing import Any

import xarray as xr

from tsde.errors import InputError
from tsde.execution.plan import AnalysisPlan
from tsde.execution.planner import plan_analysis
from tsde.execution.progress import ProgressCallback
from tsde.execution.study_view import StudyView
from tsde.io.validation import validate_study
from tsde.methods.registry import create_method, get_settings_class
from tsde.settings import ExecutionOptions, Thresholds
from tsde.store.analysis import AnalysisStore
from tsde.store.directory import Location
from tsde.store.study import StudyStore, sort_samples_by_tissue

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobRequest:
    plan: AnalysisPlan
    study: xr.Dataset | None
    """To be stored first. None if the request names an imported study."""
    execution: ExecutionOptions
    report_progress: ProgressCallback
    thresholds: Thresholds | None = None
    """If set, the job ends by writing its tables to the output directory."""


def create_request(
    analysis_name: str,
    /,
    study: xr.Dataset | Location,
    out: Location | None = None,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> JobRequest:
    """Validate the options, the design and the counts, and log the design. Nothing is written."""
    settings = get_settings_class(analysis_name).pop_from(options)
    execution = ExecutionOptions.pop_from(options)
    if options:
        raise TypeError(f"{analysis_name}() got an unexpected keyword argument {min(options)!r}")

    dataset = None
    if isinstance(study, xr.Dataset):
        store = StudyStore.from_directory(out)
        dataset = store.align_study(sort_samples_by_tissue(validate_study(study)))
        view = StudyView.from_dataset(dataset)
    elif out is None:
        store = StudyStore.from_directory(study)
        view = StudyView.from_store(store)
    else:
        raise InputError("an imported study is analyzed in its own directory: leave out `out`.")

    analysis = AnalysisStore(store.attach_new_lease(), analysis_name)
    plan = plan_analysis(create_method(settings), analysis, view)
    logger.info("%s", plan.describe_study(view.time_unit, view.normalization_variables))
    for warning in plan.iterate_warnings():
        logger.warning("%s", warning)
    return JobRequest(plan, dataset, execution, progress or _ignore_progress)


def _ignore_progress(_done_count: int, _gene_count: int) -> None:
    pass
