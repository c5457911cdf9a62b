"""The commands that read a stored analysis: `results`, `report`, `plot`, `hits` and `curves`."""

from typing import Any

import click

from tsde.cli.commands.base import Command
from tsde.cli.options import (
    DIRECTORY,
    build_threshold_option,
    combine_decorators,
    directory_argument,
    generate_threshold_options,
    parse_number_list,
)
from tsde.methods.registry import ANALYSIS_NAMES

_ANALYSIS = click.Choice(ANALYSIS_NAMES)

_tissue_option = click.option("--tissue", metavar="NAME", help="In a screen, only this tissue.")
_hit_options = combine_decorators(
    directory_argument,
    generate_threshold_options(),
    click.option("--analysis", type=_ANALYSIS, help="Analysis to read.  [default: the first]"),
    click.option(
        "--clusters",
        "cluster_count",
        type=int,
        help="Number of clusters of hits.  [default: estimated, up to 12]",
    ),
)


@click.command("results", Command)
@directory_argument
@generate_threshold_options()
@click.option(
    "--analysis",
    type=_ANALYSIS,
    help="Analysis to read.  [default: all in DIR; with --out, the first]",
)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="Another file for the table: .tsv or .csv (also compressed), .xlsx, .parquet, or .h5ad "
    "with the study; - to print it.  [default: DIR/ANALYSIS.tsv]",
)
def run_results(**options: Any) -> None:
    """Write the tables again with other thresholds. Nothing is refitted.

    Without --out, the thresholds become the defaults of later commands.
    """
    from tsde.cli.actions.results import write_results

    write_results(**options)


@click.command("report", Command)
@_hit_options
@click.option("--out", type=click.Path(dir_okay=False), help="[default: DIR/report.html]")
def run_report(**options: Any) -> None:
    """Write one offline HTML page with the genes, plots and quality checks."""
    from tsde.cli.actions.plots import write_report

    write_report(**options)


@click.command("plot", Command)
@_hit_options
@click.argument("gene_names", metavar="[GENE]...", nargs=-1)
@_tissue_option
@click.option("--comparison", metavar="A_vs_B", help="Only this tested pair.  [default: all]")
@click.option("--format", "image_format", type=click.Choice(["png", "pdf", "svg"]), default="png")
@click.option("--linear", is_flag=True, help="Show a gene's counts on a linear axis.")
@click.option("--out", type=DIRECTORY, help="Directory for the figures.  [default: DIR/plots]")
def run_plot(**options: Any) -> None:
    """Plot the given genes or, without any, the overview figures."""
    from tsde.cli.actions.plots import write_plots

    write_plots(**options)


@click.command("hits", Command)
@_hit_options
@click.option("--out", type=DIRECTORY, help="Directory for the files.  [default: DIR/hits]")
def run_hits(**options: Any) -> None:
    """Write the hits' timing and clusters, and files for enrichment tools."""
    from tsde.cli.actions.hits import write_hits

    write_hits(**options)


@click.command("curves", Command)
@directory_argument
@click.argument("gene_names", metavar="GENE...", nargs=-1, required=True)
@click.option(
    "--times", callback=parse_number_list, help="Such as 6,18,30.  [default: the sampled times]"
)
@build_threshold_option("fold_change", "The threshold of p_up and p_down.")
@_tissue_option
def run_curves(**options: Any) -> None:
    """Print genes' curves and fold changes at any times."""
    from tsde.cli.actions.results import print_curves

    print_curves(**options)


COMMANDS = (run_results, run_report, run_plot, run_hits, run_curves)
