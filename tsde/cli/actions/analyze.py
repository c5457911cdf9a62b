"""The actions of `tsde dynb`, `jtk` and `import`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import xarray as xr

from tsde import api
from tsde.cli.display import print_message, show_log, show_progress, show_summary
from tsde.execution import runner
from tsde.execution.allocator import configure_malloc_for_command
from tsde.execution.cluster import connect_to_scheduler
from tsde.execution.request import create_request
from tsde.settings import AnalysisSettings
from tsde.store.directory import resolve_address
from tsde.store.study import StudyStore
from tsde.summary.analysis_results import resolve_thresholds
from tsde.summary.time_differences import log_anchor_warnings


def analyze_study(
    settings_class: type[AnalysisSettings],
    files: Sequence[str],
    directory: str,
    input_options: Mapping[str, Any],
    /,
    scheduler: str | None = None,
    detach: bool = False,
    **options: Any,
) -> None:
    """Analyze `files` into `directory` or, without files, the study that is stored there."""
    threshold_values = {name: options.pop(name, None) for name in settings_class.threshold_names}
    # Validate these before the input is read, which can take long.
    resolve_thresholds(None, threshold_values)
    resolve_address(directory)
    configure_malloc_for_command()
    analysis_name = settings_class.analysis_name
    with connect_to_scheduler(scheduler) as client, show_log():
        if files:
            allow_missing = settings_class.accepts_missing_values
            study = _read_study(files, **input_options, allow_missing=allow_missing)
            request = create_request(analysis_name, study, out=directory, **options)
        else:
            request = create_request(analysis_name, directory, **options)
        analysis = request.plan.analysis_store
        thresholds = resolve_thresholds(analysis.read_record_if_imported(), threshold_values)
        with show_progress() as report_progress:
            request = replace(request, thresholds=thresholds, report_progress=report_progress)
            if detach:
                runner.start_job(request, client)
                print_message(
                    f"The job was submitted. See its progress with: tsde status {directory}"
                )
                return
            lease = runner.run_job(request, client)
        log_anchor_warnings(analysis)
    assert lease  # only a store in memory has none
    show_summary(lease.read_summary())


def import_study(files: Sequence[str], out: str, **input_options: Any) -> None:
    store = StudyStore.from_directory(out)
    with show_log():
        study = _read_study(files, **input_options)
    runner.import_study(study, store)
    gene_count, sample_count = study.sizes["gene"], study.sizes["sample"]
    print_message(f"Stored {gene_count:,} genes in {sample_count} samples in {store}.")


def _read_study(files: Sequence[str], **input_options: Any) -> xr.Dataset:
    """Read the study in `files`, of which the last is the sample sheet if there are several."""
    if len(files) == 1:
        return api.read(files, **input_options)
    return api.read(files[:-1], files[-1], **input_options)
