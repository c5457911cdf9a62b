"""A Dask scheduler and its workers, as separate processes on loopback."""

import sys
from itertools import chain
from pathlib import Path

from distributed import Client

from tests.support import fit_recorder_plugin
from tests.support.processes import find_free_ports, wait_until

_DASK_COMMAND = sys.executable, "-m", "dask"
_NO_DASHBOARD = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


class DaskCluster:
    """A scheduler, a client and single-threaded workers. Only the workers receive `env`."""

    def __init__(self, processes, env=None):
        self.processes = processes
        self.env = env or {}
        self.workers = []
        self.directory = processes.directory
        [port] = find_free_ports(1)
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = processes.start(
            "scheduler",
            *(*_DASK_COMMAND, "scheduler", "--host", "127.0.0.1", "--port", port, *_NO_DASHBOARD),
        )
        self.client = Client(self.address, timeout=90, set_as_default=False)

    def scale_up(self, worker_count, **extra_env):
        """Start workers with `extra_env` until `worker_count` are connected, and return self."""
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        recorder_env = {fit_recorder_plugin.DIRECTORY_VARIABLE: str(self.directory)}
        for _ in range(worker_count - len(self.workers)):
            worker = self.processes.start(
                "worker",
                *(*_DASK_COMMAND, "worker", self.address, "--host", "127.0.0.1", "--nthreads", 1),
                *("--no-nanny", *_NO_DASHBOARD),
                *("--preload", Path(fit_recorder_plugin.__file__)),
                env=self.env | recorder_env | extra_env,
                cwd=self.directory,
            )
            self.workers.append(worker)
        wait_until(lambda: len(self.client.nthreads()) == worker_count)
        return self

    def block_fits(self):
        """Clear the fit log, and make each worker block in a fit after the job's first chunks."""
        (self.directory / fit_recorder_plugin.FIT_LOG_NAME).unlink(missing_ok=True)
        (self.directory / fit_recorder_plugin.BLOCK_FLAG_NAME).touch()

    def wait_until_blocked(self):
        """Wait until every worker is blocked in a fit."""
        expected_fit_count = fit_recorder_plugin.UNBLOCKED_FIT_COUNT + len(self.workers)
        wait_until(lambda: len(self.read_fit_log()) >= expected_fit_count)

    def unblock_fits(self):
        (self.directory / fit_recorder_plugin.BLOCK_FLAG_NAME).unlink(missing_ok=True)

    def read_fit_log(self):
        """Return the first gene index of the chunk of each fit that was started."""
        return fit_recorder_plugin.read_fit_log(self.directory)

    def list_job_state(self):
        """Return the task keys, metadata keys and tsde plugins left on scheduler and workers."""

        def list_scheduler_state(dask_scheduler):
            plugins = [name for name in dask_scheduler.plugins if name.startswith("tsde")]
            return [*map(str, dask_scheduler.tasks), *dask_scheduler.task_metadata, *plugins]

        def list_worker_tasks(dask_worker):
            return list(map(str, dask_worker.state.tasks))

        tasks_by_worker = self.client.run(list_worker_tasks)
        scheduler_state = self.client.run_on_scheduler(list_scheduler_state)
        return [*scheduler_state, *chain(*tasks_by_worker.values())]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close(timeout=5)
