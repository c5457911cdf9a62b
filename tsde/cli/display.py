"""Terminal output. Markup is off throughout, so that users' names stay text."""

import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import pandas as pd
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from tsde.api.jobs import JobStatus
from tsde.execution.progress import ProgressCallback
from tsde.io.formats.text_writer import iterate_text_blocks
from tsde.settings import Thresholds
from tsde.store.directory import Directory
from tsde.summary.analysis_results import AnalysisResults, ThresholdValues
from tsde.summary.formatting import format_significance_rule, format_threshold_options
from tsde.summary.run_summary import SummaryPart, SummaryTable

_CONSOLE = Console(markup=False, emoji=False, highlight=False)
_MAX_LABEL_WIDTH = 40
_MAX_LISTED_FILES = 12
_PROGRESS_LINE_COUNT = 4


def print_message(text: str) -> None:
    _CONSOLE.print(text, soft_wrap=True)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


@contextmanager
def show_log() -> Iterator[None]:
    logger = logging.getLogger("tsde")
    handler = _ConsoleHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Show a bar on a terminal; in a log file, print a line for each quarter."""
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    with Progress(
        *columns, console=_CONSOLE, transient=True, disable=not _CONSOLE.is_terminal
    ) as bar:
        task = bar.add_task("Preparing", total=None)
        previous_quarter = None

        def report_progress(done_count: int, gene_count: int) -> None:
            nonlocal previous_quarter
            quarter = _PROGRESS_LINE_COUNT * done_count // gene_count
            if previous_quarter is None:
                if done_count:
                    print_message(f"{done_count:,} of {gene_count:,} genes were already done.")
            elif bar.disable and quarter > previous_quarter:
                print_message(f"Fitted {done_count:,} of {gene_count:,} genes.")
            stage = "Fitting genes" if done_count else "Preparing"
            bar.update(task, description=stage, completed=done_count, total=gene_count)
            previous_quarter = quarter

        yield report_progress


def show_status(status: JobStatus) -> None:
    stage = "" if status.state == "finished" else f", at the stage '{status.stage}'"
    print_message(f"{status.analysis}: {status.state}{stage}")
    if status.genes:
        print_message(f"  {status.genes_done:,} of {status.genes:,} genes done")
    if status.seconds_left is not None:
        print_message(f"  About {timedelta(seconds=round(status.seconds_left))} left")
    print_message(
        f"  Failures: {status.failed_genes:,} genes, and {status.lost_tasks:,} tasks retried"
    )
    if status.error:
        print_message(f"  {status.error[0].upper()}{status.error[1:]}")


def show_stored_thresholds(results: AnalysisResults, explicit: ThresholdValues) -> None:
    """Report on stderr the stored thresholds that apply instead of tsde's defaults."""
    defaults = Thresholds().select_values(results.applicable_thresholds)
    stored = {
        name: value
        for name, value in results.applicable_thresholds.items()
        if name in explicit and explicit[name] is None and value != defaults[name]
    }
    if stored:
        print(f"Using the stored {format_threshold_options(stored)}", file=sys.stderr, flush=True)


def show_written_files(directory: Directory, names: Sequence[str]) -> None:
    omitted_count = len(names) - _MAX_LISTED_FILES
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    print_message(f"In {directory}: {', '.join(names[:_MAX_LISTED_FILES])}{suffix}")


def format_ascii_significance_rule(results: AnalysisResults) -> str:
    """Return the significance rule unabbreviated, in ASCII."""
    return format_significance_rule(results).replace("≤", "<=")


def print_table(table: pd.DataFrame) -> None:
    for block in iterate_text_blocks(table):
        sys.stdout.buffer.write(block)


def show_summary(summary: Iterable[SummaryPart]) -> None:
    for part in summary:
        if isinstance(part, str):
            print_message(part)
        else:
            _print_summary_table(part)


def _print_summary_table(content: SummaryTable) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for heading in content["labels"]:
        table.add_column(heading, overflow="fold", max_width=_MAX_LABEL_WIDTH)
    for heading in content["figures"]:
        table.add_column(heading, justify="right")
    for row in content["rows"]:
        table.add_row(*row)
    if _measure_width(table) > _CONSOLE.width:  # rich would truncate numbers and split gene ids
        table.padding = 0
        table.width = _measure_width(table)
    _CONSOLE.print(table, crop=False)


def _measure_width(table: Table) -> int:
    return _CONSOLE.measure(table, options=_CONSOLE.options.update_width(sys.maxsize)).maximum
