"""Subprocesses for tests: bound to loopback, logged to a directory, and killed by process id."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

_POLL_INTERVAL_SECONDS = 0.02


def is_required(kind):
    """Return whether TSDE_REQUIRE lists `kind`, which is "programs" or "data"."""
    return kind in os.environ.get("TSDE_REQUIRE", "").split(",")


def require_dependency(is_available, description, kind="programs"):
    """Skip the test if a dependency is missing, or fail it if its `kind` is required."""
    if is_available:
        return
    message = f"this needs {description}"
    if is_required(kind):
        pytest.fail(message)
    pytest.skip(message)


def require_program(name):
    """Return the path of the executable `name`; skip or fail the test if it is not on PATH."""
    path = shutil.which(name)
    require_dependency(path, name)
    return path


def find_free_ports(count):
    """Return `count` distinct TCP ports that are unused on loopback."""
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def wait_until(condition, timeout_seconds=90):
    """Poll `condition()` until its result is truthy, and return that result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition not met within {timeout_seconds} s"
        time.sleep(_POLL_INTERVAL_SECONDS)
    return result


def kill_process_tree(process):
    """Send SIGKILL to the Popen `process` and its descendants, and wait for it to exit."""
    if process.poll() is None:
        descendants = psutil.Process(process.pid).children(recursive=True)
        for target in [*descendants, process]:
            with suppress(psutil.NoSuchProcess):
                target.kill()
    process.wait()


class ProcessManager:
    """A context manager that starts subprocesses, logs to `directory`, and kills them on exit."""

    def __init__(self, directory):
        self.directory = directory
        self.started_processes = []

    def start(self, name, *command, env=None, **popen_options):
        """Start `command`, appending its stdout and stderr to NAME.log, and return its Popen."""
        with (self.directory / f"{name}.log").open("ab") as log_file:
            process = subprocess.Popen(
                list(map(str, command)),
                stdout=log_file,
                stderr=subprocess.STDOUT,
                env=os.environ | (env or {}),
                **popen_options,
            )
        self.started_processes.append(process)
        return process

    def read_log(self, name_pattern="*"):
        """Return the concatenated output of the processes whose name matches the glob pattern."""
        paths = sorted(self.directory.glob(f"{name_pattern}.log"))
        return "".join(path.read_text() for path in paths)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self.started_processes):
            kill_process_tree(process)
