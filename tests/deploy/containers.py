"""Running the containers of a manifest as plain processes on loopback."""

import itertools
import logging
import re
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from distributed import Client
from distributed.cli.dask_worker import main as worker_command
from distributed.worker_memory import parse_memory_limit

from tests.deploy.tls import EXPOSED_HOST, connect_client
from tests.support.processes import ProcessManager, find_free_ports, wait_until


@dataclass
class Container:
    """A container's command and environment, as its manifest gives them."""

    command: list
    env: dict
    mounted_files: dict
    """The host path of each file, by its path in the container."""

    def start(self, processes, name, scheduler_port):
        env = {key: self._map_to_host(value, scheduler_port) for key, value in self.env.items()}
        program, *arguments = (self._map_to_host(text, scheduler_port) for text in self.command)
        return processes.start(name, Path(sys.executable).parent / program, *arguments, env=env)

    def _map_to_host(self, text, scheduler_port):
        """Expand $(VARIABLE) in `text`, and substitute local addresses, interfaces and paths."""
        text = re.sub(r"\$\((\w+)\)", lambda match: self.env[match[1]], text)
        text = re.sub(r"(?<=://)(tsde-)?scheduler(?=:8786)|0\.0\.0\.0", EXPOSED_HOST, text)
        text = text.replace("=eth0", "=lo")
        if text in self.mounted_files:
            return str(self.mounted_files[text])
        return re.sub(r"\b8786\b", str(scheduler_port), text)


@dataclass
class Deployment:
    """A running scheduler and its workers."""

    address: str
    client: Client
    pids: list


@contextmanager
def start_deployment(log_directory, certificate_directory, scheduler, *workers):
    """Start the Containers `scheduler` and `workers`, and yield their Deployment once connected."""
    [port] = find_free_ports(1)
    address = f"tls://{EXPOSED_HOST}:{port}"
    with ProcessManager(log_directory) as processes:
        scheduler_process = scheduler.start(processes, "scheduler", port)
        start_counter = itertools.count()

        def start_worker(worker):
            return worker.start(processes, f"worker-{next(start_counter)}", port)

        worker_processes = [start_worker(worker) for worker in workers]
        with connect_client(address, certificate_directory / "client.yaml") as client:

            def restart_and_check_workers():
                # Under load, a worker can lose its TLS connection while it registers, and exit.
                # A container runtime restarts it.
                for index, process in enumerate(worker_processes):
                    if process.poll() is not None:
                        worker_processes[index] = start_worker(workers[index])
                return len(client.nthreads()) == len(workers)

            wait_until(restart_and_check_workers)
            pids = [process.pid for process in (scheduler_process, *worker_processes)]
            yield Deployment(address, client, pids)


def get_memory_limit(command, available_bytes, monkeypatch):
    """Return the limit in bytes that `dask worker` derives from `command` on a 64-core node."""
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", available_bytes)
    options = worker_command.make_context("worker", command[2:]).params
    return parse_memory_limit(
        options["memory_limit"], options["nthreads"], total_cores=64, logger=logging.getLogger()
    )
