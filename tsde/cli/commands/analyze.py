"""The commands that read a study: `dynb`, `jtk` and `import`."""

from pathlib import Path
from typing import Any

import click

from tsde.cli.commands.base import Command
from tsde.cli.input_options import INPUT_OPTION_NAMES, build_input_parameters, is_complete_study
from tsde.cli.options import (
    DIRECTORY,
    Decorator,
    combine_decorators,
    generate_options,
    generate_threshold_options,
    scheduler_option,
)
from tsde.methods.dynb.settings import DynbSettings
from tsde.methods.jtk.settings import JtkSettings
from tsde.settings import AnalysisSettings, ExecutionOptions


def _declare_analysis_command(settings_class: type[AnalysisSettings]) -> Decorator:
    return combine_decorators(
        click.command(settings_class.analysis_name, Command, params=build_input_parameters()),
        click.option("--out", type=DIRECTORY, help="Directory or URL for the store and the table."),
        generate_options(settings_class),
        generate_threshold_options(settings_class.threshold_names),
        generate_options(ExecutionOptions),
        scheduler_option,
        click.option("--detach", is_flag=True, help="Submit the job to the cluster, and return."),
    )


def _run_analysis(
    settings_class: type[AnalysisSettings],
    /,
    files: tuple[str, ...],
    out: str | None,
    **options: Any,
) -> None:
    from tsde.cli.actions.analyze import analyze_study

    input_options = {name: options.pop(name) for name in INPUT_OPTION_NAMES}
    if options["detach"] and not options["scheduler"]:
        raise click.UsageError("--detach submits the job to a cluster: name it with --scheduler.")
    names_files = len(files) > 1 or Path(files[0]).is_file() or any(input_options.values())
    if out is None and not names_files:
        analyze_study(settings_class, (), files[0], input_options, **options)
    elif out is not None and is_complete_study(files):
        analyze_study(settings_class, files, out, input_options, **options)
    else:
        raise click.UsageError(
            "Give COUNTS SAMPLES --out DIR; or an imported directory, without the input options."
        )


@_declare_analysis_command(DynbSettings)
def run_dynb(**options: Any) -> None:
    """Test each gene for any difference, including a constant offset.

    COUNTS has a row for each gene and a column for each sample. SAMPLES has the columns sample,
    condition and time, and optionally replicate, subject, batch and tissue. Instead of both, give
    a directory that `tsde import` wrote.

    Run the same command again to resume an interrupted job.
    """
    _run_analysis(DynbSettings, **options)


@_declare_analysis_command(JtkSettings)
def run_jtk(**options: Any) -> None:
    """Test each gene for a change in the order of its times.

    It ignores levels, so it suits two species or platforms. COUNTS may hold TPM, and missing
    values. SAMPLES has the columns sample, condition and time, and optionally tissue. Instead of
    both, give a directory that `tsde import` wrote.

    Run the same command again to resume an interrupted job.
    """
    _run_analysis(JtkSettings, **options)


@click.command("import", Command, params=build_input_parameters())
@click.option("--out", type=DIRECTORY, required=True, help="Directory or URL for the store.")
def run_import(**options: Any) -> None:
    """Validate and store a study, to analyze it later."""
    from tsde.cli.actions.analyze import import_study

    if not is_complete_study(options["files"]):
        raise click.UsageError("Give COUNTS SAMPLES --out DIR.")
    import_study(**options)


COMMANDS = (run_dynb, run_jtk, run_import)
