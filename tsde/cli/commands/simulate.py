"""The commands that simulate a study: `simulate` and `demo`."""

from typing import Any

import click

from tsde.cli.commands.base import Command
from tsde.cli.options import DIRECTORY, parse_number_list


@click.command("simulate", Command)
@click.option(
    "--out", type=DIRECTORY, required=True, help="Directory for the counts, samples and truth."
)
@click.option(
    "--model",
    type=click.Choice(["donors", "jtk"]),
    default="donors",
    help="Curves with donor effects, or the JTK paper's four functions.",
)
@click.option("--genes", default=5000, help="Number of genes.")
@click.option(
    "--times",
    callback=parse_number_list,
    help="Sampling times.  [default: 0,6,12,24,48,72; jtk: 0 to 15]",
)
@click.option("--replicates", default=3, help="Series in each condition.")
@click.option("--differing", default=0.1, help="Fraction of genes that truly differ.")
@click.option(
    "--donor-sd", type=float, help="donors: SD of donor effects, in natural logs.  [default: 0.15]"
)
@click.option("--delay", default=0.0, help="donors: delay of replicate 1 at the last time.")
@click.option("--noise", type=float, help="jtk: dispersion of the counts.  [default: 0.05]")
@click.option("--seed", default=0, help="Seed of the simulation.")
def run_simulate(**options: Any) -> None:
    """Simulate a study with known truth."""
    from tsde.cli.actions.simulate import write_simulation

    write_simulation(**options)


@click.command("demo", Command)
@click.option("--out", type=DIRECTORY, default="tsde-demo", help="Directory for all files.")
def run_demo(out: str) -> None:
    """Run both methods on a simulated study, and write the report."""
    from tsde.cli.actions.simulate import write_demo

    write_demo(out)


COMMANDS = (run_simulate, run_demo)
