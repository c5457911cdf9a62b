"""Run tsde's commands, in the test's process or in a subprocess."""

import os
import subprocess
import sys

from click.testing import CliRunner

from tsde.cli.main import main

TSDE_COMMAND = sys.executable, "-m", "tsde"


def run_command(*arguments, exit_code=0):
    """Run a command in this process, assert its `exit_code`, and return its stdout and stderr."""
    return _invoke_command(arguments, exit_code).output


def collect_stdout(*arguments):
    """Run a command that must succeed in this process, and return its stdout alone."""
    return _invoke_command(arguments, 0).stdout


def run_command_in_subprocess(*arguments, exit_code=0, env=None):
    """Like `run_command`, but in a new process, whose environment also has `env`."""
    process = subprocess.run(
        [*TSDE_COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
    )
    output = process.stdout + process.stderr
    assert process.returncode == exit_code, output
    assert "Traceback" not in process.stderr
    return output


def _invoke_command(arguments, exit_code):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result
