"""Running the tsde command on a cluster, and comparing its tables with those of a local run."""

import os
import subprocess
import sys
from pathlib import Path

METHODS = ("dynb", "jtk")
INPUT_FILE_NAMES = ("counts.tsv", "samples.tsv")


def run_tsde(*arguments, env):
    """Run the installed tsde command with the additional variables `env`, and return stdout."""
    command = [Path(sys.executable).parent / "tsde", *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_analysis(method, input_directory, output_location, *options, env):
    input_paths = (input_directory / name for name in INPUT_FILE_NAMES)
    run_tsde(method, *input_paths, "--out", output_location, *options, env=env)


def assert_tables_equal(expected_directory, output_location, read_bytes):
    """Assert that both methods' tables are byte-identical. `read_bytes` takes a path or URL."""
    for method in METHODS:
        expected = (expected_directory / f"{method}.tsv").read_bytes()
        assert read_bytes(f"{output_location}/{method}.tsv") == expected
