"""The commands that control a job: `status` and `cancel`."""

from typing import Any

import click

from tsde.cli.commands.base import Command
from tsde.cli.options import directory_argument, scheduler_option


@click.command("status", Command)
@directory_argument
@scheduler_option
@click.option("--json", "as_json", is_flag=True, help="Print the status as JSON.")
@click.option("--wait", is_flag=True, help="Wait until the job ends, and fail unless it finished.")
def run_status(**options: Any) -> None:
    """Show the progress of the job in a directory."""
    from tsde.cli.actions.jobs import show_job

    show_job(**options)


@click.command("cancel", Command)
@directory_argument
@scheduler_option
def run_cancel(**options: Any) -> None:
    """Stop the job in a directory. Completed genes are kept."""
    from tsde.cli.actions.jobs import cancel_job

    cancel_job(**options)


COMMANDS = (run_status, run_cancel)
