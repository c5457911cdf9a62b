"""The command group."""

import io
import sys

import click

from tsde import __version__
from tsde.cli.commands import analyze, jobs, results, simulate


@click.group(
    commands=[*analyze.COMMANDS, *results.COMMANDS, *jobs.COMMANDS, *simulate.COMMANDS],
    context_settings={"show_default": True, "help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def main() -> None:
    """Find the genes whose course over time differs between conditions in RNA-seq counts."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack characters of users' names
        sys.stdout.reconfigure(errors="backslashreplace")
