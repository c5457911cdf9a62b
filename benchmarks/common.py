"""Shared benchmark code: the command line, process measurement, peer methods and tables."""

import argparse
import logging
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd

TSDE_COMMAND = sys.executable, "-m", "tsde"
PEER_METHODS = "DESeq2", "edgeR", "voom", "edgeR by time", "PyDESeq2"
SPIES_DATASETS = "spies-4tp", "spies-8tp", "spies-12tp"
DATA_HELP = "the directory of the public data sets (see docs/benchmarks.md)"


def run_sections(description, sections):
    """Run the sections named on the command line, or all, and print their rows as Markdown.

    `sections` maps each name to a function that takes the data directory and yields dicts. The
    function's docstring is printed as the table's caption.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help=DATA_HELP)
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(sections)}")
    arguments = parser.parse_args()
    logging.getLogger("tsde").setLevel(logging.ERROR)
    for name in arguments.sections or sections:
        print(f"\n{name}: {sections[name].__doc__}")
        print_table(sections[name](arguments.data))


def print_table(rows):
    """Print an iterable of dicts as a Markdown table, flushing after each row."""
    for row_index, row in enumerate(rows):
        if row_index == 0:
            print("\n|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
        print("|", " | ".join(map(str, row.values())), "|", flush=True)


def get_input_paths(directory):
    """Return the paths of a data set's count table and sample sheet."""
    return directory / "counts.tsv.gz", directory / "samples.tsv"


def read_truth(directory):
    """Return a boolean Series by gene id: whether the simulated gene differs."""
    return pd.read_csv(directory / "truth.tsv", sep="\t", index_col="gene")["differs"] > 0


def generate_seed():
    """Return a random 16-bit seed, for a simulation that no tuning has seen."""
    return int.from_bytes(os.urandom(2))


class Measurement(NamedTuple):
    """The wall-clock time, peak resident memory and output of a process."""

    seconds: float
    peak_megabytes: float
    stdout: str = ""


def measure_command(*command, core_count=1, env=None):
    """Run `command` on `core_count` cores, or on all if None, and return its Measurement."""
    core_ids = sorted(os.sched_getaffinity(0))[:core_count]
    start_time = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | (env or {}),
        preexec_fn=lambda: os.sched_setaffinity(0, core_ids),
    ) as process:
        stdout = process.stdout.read()
        _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        exit_code = os.waitstatus_to_exitcode(wait_status)
        raise RuntimeError(f"{command} failed with exit code {exit_code}")
    return Measurement(time.perf_counter() - start_time, usage.ru_maxrss / 1024, stdout)


class PeerResult(NamedTuple):
    """A peer method's `pvalue` and `qvalue` by gene id, and its cost."""

    table: pd.DataFrame
    process: Measurement
    fit_seconds: float
    """Excludes start-up, reading and writing."""


def run_peer(method, input_directory, *extra_arguments):
    """Run `method` on one core. peers.R describes the methods and `extra_arguments`."""
    script_directory = Path(__file__).parent
    if method == "PyDESeq2":
        command = sys.executable, "-W", "ignore", script_directory / "peer_pydeseq2.py"
    else:
        command = "Rscript", script_directory / "peers.R", method
    with TemporaryDirectory() as temp_directory:
        output_path = Path(temp_directory, "peer.tsv")
        input_paths = get_input_paths(input_directory)
        process = measure_command(*command, *input_paths, output_path, *extra_arguments)
        table = pd.read_csv(output_path, sep="\t", index_col="gene")
    return PeerResult(table, process, float(process.stdout))
