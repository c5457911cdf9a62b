"""The actions of `tsde status` and `cancel`."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict

from tsde import api
from tsde.cli.display import print_message, show_progress, show_status
from tsde.errors import ClusterError
from tsde.execution.cluster import connect_to_scheduler


def show_job(directory: str, scheduler: str | None, as_json: bool, wait: bool) -> None:
    with _attach_job(directory, scheduler) as job:
        if wait:
            with nullcontext() if as_json else show_progress() as report_progress:
                job.result(report_progress)
        status = job.status()
    if as_json:
        print_message(json.dumps(asdict(status)))
    else:
        show_status(status)


def cancel_job(directory: str, scheduler: str | None) -> None:
    with _attach_job(directory, scheduler) as job:
        if not job.cancel():
            print_message("No job is running there.")
        show_status(job.status())


@contextmanager
def _attach_job(directory: str, scheduler: str | None) -> Iterator[api.Job]:
    """An unreachable scheduler is only a warning, since the store has the job's state."""
    with ExitStack() as stack:
        client = None
        try:
            client = stack.enter_context(connect_to_scheduler(scheduler))
        except ClusterError as error:
            print(f"Warning: {error}", file=sys.stderr)
        yield api.attach(directory, client=client)
