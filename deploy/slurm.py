"""Run a Dask scheduler on this node, with adaptively scaled SLURM jobs as its workers."""

import asyncio
import fcntl
import logging
import math
import re
import shlex
import signal
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click
import dask.config

from tsde.extras import require_extra

with require_extra("slurm", "A SLURM cluster", SystemExit):
    import yaml
    from certificates import ROLES, create_certificates
    from dask_jobqueue.slurm import SLURMCluster, SLURMJob
    from distributed import Scheduler, SchedulerPlugin, Status

_MAX_FAILED_STARTS = 3
"""Abort after this many consecutive jobs have ended before their worker connected."""
_TARGET_DURATION_SECONDS = 30
"""Request enough workers to finish in this time. Less would not amortize a job's start-up."""
_MIN_WALLTIME_SECONDS = 120
_HTTP_ADDRESS = "127.0.0.1:0"
"""Dask always starts an HTTP server, by default on every interface."""


def parse_walltime(text: str) -> int:
    """Return the seconds of a SLURM time: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text)):
        raise click.BadParameter(f"expected an sbatch time such as 2:00:00 or 1-12, got {text!r}")
    days, clock_time = match.groups()
    fields = [int(field) for field in clock_time.split(":")]
    unit_seconds = (3600, 60, 1) if days or len(fields) == 3 else (60, 1)
    seconds = int(days or 0) * 86400
    seconds += sum(field * unit for field, unit in zip(fields, unit_seconds, strict=False))
    if seconds < _MIN_WALLTIME_SECONDS:
        raise click.BadParameter(
            f"a worker needs at least 2 minutes to start, compute and shut down, got {text!r}"
        )
    return seconds


def parse_memory(text: str) -> int:
    """Return the MiB of a SLURM memory size, whose default unit is M."""
    if not (match := re.fullmatch(r"([1-9]\d*)(?:([MGT])(?:I?B)?)?", text.upper())):
        raise click.BadParameter(f"expected an sbatch size such as 16G or 4000M, got {text!r}")
    return int(match[1]) * 1024 ** "MGT".index(match[2] or "M")


def compute_worker_lifetime(walltime_seconds: int) -> tuple[int, int]:
    """Return a worker's lifetime and its random stagger (plus or minus), both in seconds.

    The stagger keeps workers from retiring simultaneously. The longest lifetime leaves 1 to 5
    minutes of the walltime for start-up and shutdown.
    """
    margin_seconds = min(max(walltime_seconds // 10, 60), 300)
    stagger_seconds = min(walltime_seconds // 20, 300)
    return walltime_seconds - margin_seconds - stagger_seconds, stagger_seconds


class WorkerJob(SLURMJob):
    async def close(self) -> None:
        await super().close()
        self.status = Status.closed  # Dask asserts this for every job when a cluster closes


class WorkerCluster(SLURMCluster):
    job_cls = WorkerJob

    def new_worker_spec(self) -> dict[str, Any]:
        """Return a spec with a unique name: Dask cancels a lost worker's job later, by name."""
        return {f"tsde-{uuid.uuid4().hex[:8]}": self.new_spec}


class JobReaperPlugin(SchedulerPlugin):
    """Removes ended jobs from the cluster, so that adaptive scaling replaces them.

    Dask detects only the loss of connected workers. It would wait indefinitely for a job that
    sbatch rejected, that was canceled while pending, or that failed during start-up.
    """

    def __init__(self, cluster: Any, log_directory: Path) -> None:
        self.cluster = cluster
        self.log_directory = log_directory
        self.started_names: set[str] = set()  # of the jobs whose worker has ever connected
        self.failed_start_count = 0

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self.started_names.add(str(scheduler.workers[worker].name))
        self.failed_start_count = 0

    async def remove_ended_jobs(self) -> None:
        """Remove jobs with no worker and no squeue entry. Raise after _MAX_FAILED_STARTS."""
        connected_names = {worker.name for worker in self.cluster.scheduler.workers.values()}
        jobs = self.cluster.workers.items()
        unconnected_ids = {name: job.job_id for name, job in jobs if name not in connected_names}
        if not unconnected_ids:
            return
        try:
            squeue_output = await _run_command("squeue", "--me", "--all", "--noheader", "-o", "%i")
        except click.ClickException as error:  # the controller may be restarting
            error.show()
            return
        queued_ids = squeue_output.split()
        ended_names = {name for name, job_id in unconnected_ids.items() if job_id not in queued_ids}
        if not self.cluster.scheduler.workers:
            # A job that sbatch rejected, as over a user's quota, has no id and does not count.
            failed_ids = [unconnected_ids[name] for name in ended_names - self.started_names]
            self.failed_start_count += sum(job_id is not None for job_id in failed_ids)
        self.started_names -= ended_names
        if self.failed_start_count >= _MAX_FAILED_STARTS:
            raise click.ClickException(
                f"{self.failed_start_count} consecutive jobs ended before their workers connected. "
                f"Read their logs in {self.log_directory}, and check --setup and --interface."
            )
        if ended_names:
            with suppress(RuntimeError):  # sbatch rejected another job: the next call removes it
                await self.cluster.scale_down(ended_names)


async def _run_command(*command: str, stdin_text: str = "") -> str:
    """Return the stdout of `command`. Raise ClickException with its stderr if it fails."""
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, stderr=pipe
        )
    except FileNotFoundError:
        raise click.ClickException(f"{command[0]} not found. Run this on a login node.") from None
    stdout, stderr = await process.communicate(stdin_text.encode())
    if process.returncode:
        raise click.ClickException(stderr.decode().strip())
    return stdout.decode()


async def run_cluster(
    directory: Path, poll_seconds: float, adapt_options: dict[str, Any], **cluster_options: Any
) -> None:
    """Run the cluster until a signal arrives or a client shuts the scheduler down."""
    stop_event = asyncio.Event()
    stop_signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        stop_signals.append(signal.SIGHUP)
    for stop_signal in stop_signals:
        asyncio.get_running_loop().add_signal_handler(stop_signal, stop_event.set)
    try:
        cluster: Any = await WorkerCluster(asynchronous=True, silence_logs=False, **cluster_options)
    except (RuntimeError, ValueError) as error:
        raise click.ClickException(str(error)) from None
    scheduler_file = directory / "scheduler.json"
    try:
        await _run_command("sbatch", "--test-only", stdin_text=cluster.job_script())
        (directory / "job.sh").write_text(cluster.job_script())
        reaper = JobReaperPlugin(cluster, directory / "logs")
        cluster.scheduler.add_plugin(reaper)
        cluster.adapt(target_duration=_TARGET_DURATION_SECONDS, interval=1, **adapt_options)
        click.echo(
            f"The scheduler is at {cluster.scheduler_address}. Ctrl-C stops it. To use it:\n"
            f"  export DASK_CONFIG={shlex.quote(str(directory / 'certificates' / 'client.yaml'))}\n"
            f"  export TSDE_SCHEDULER={shlex.quote(str(scheduler_file))}"
        )
        while not stop_event.is_set() and cluster.scheduler.status == Status.running:
            await reaper.remove_ended_jobs()
            with suppress(TimeoutError):
                await asyncio.wait_for(stop_event.wait(), poll_seconds)
    finally:
        # If a client has shut the scheduler down, Dask would block while connecting to it.
        cluster.shutdown_scheduler = False
        await cluster.close()
        await cluster.scheduler.close()
        scheduler_file.unlink(missing_ok=True)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    with (directory / "lock").open("w") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise click.ClickException(f"a cluster already runs from {directory}.") from None
        except OSError:
            pass  # some parallel file systems are mounted without locks
        yield


def _read_dask_config(path: Path) -> dict[str, Any]:
    try:
        return yaml.safe_load(path.read_text())
    except OSError, yaml.YAMLError:  # omit the YAML error's text, which would quote the key
        raise click.ClickException(
            f"cannot read {path}. Remove it if it exists, and run "
            f"`certificates.py add {path.parent} {path.stem}`."
        ) from None


@click.command(context_settings={"show_default": True})
@click.argument("directory", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.option("--partition", help="SLURM partition.")
@click.option("--account", help="SLURM account to charge.")
@click.option("--cores", type=click.IntRange(1), default=8, help="Cores per job (one worker).")
@click.option(
    "--memory",
    type=parse_memory,
    metavar="SIZE",
    help="Memory per job, such as 16G.  [default: 1G per core, plus 1G]",
)
@click.option(
    "--walltime", type=parse_walltime, metavar="TIME", default="1:00:00", help="Job time limit."
)
@click.option("--min-jobs", type=click.IntRange(0), default=0, help="Jobs to keep when idle.")
@click.option("--max-jobs", type=click.IntRange(1), default=10, help="Jobs running or pending.")
@click.option("--idle", type=click.IntRange(1), default=60, help="Seconds until idle jobs end.")
@click.option("--interface", help="Network interface of the scheduler and workers, such as ib0.")
@click.option("--worker-interface", help="Its name on the compute nodes, if different.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="0 selects a free port.")
@click.option("--directive", multiple=True, help="An #SBATCH line, such as --directive=--qos=long.")
@click.option("--setup", multiple=True, help="A shell line to run before the worker. No secrets.")
@click.option(
    "--poll", type=click.FloatRange(0.1), default=30, help="Seconds between squeue calls."
)
def main(
    directory: Path,
    partition: str | None,
    account: str | None,
    cores: int,
    memory: int | None,
    walltime: int,
    min_jobs: int,
    max_jobs: int,
    idle: int,
    interface: str | None,
    worker_interface: str | None,
    port: int,
    directive: tuple[str, ...],
    setup: tuple[str, ...],
    poll: float,
) -> None:
    """Run a tsde cluster on SLURM until it is stopped.

    DIRECTORY receives the certificates, the scheduler file and the workers' logs. It and this
    Python must have the same paths on the compute nodes.
    """
    if min_jobs > max_jobs:
        raise click.UsageError(f"--min-jobs ({min_jobs}) exceeds --max-jobs ({max_jobs}).")
    logging.getLogger("distributed").setLevel(logging.WARNING)
    memory_mib = memory or (cores + 1) * 1024
    lifetime_seconds, stagger_seconds = compute_worker_lifetime(walltime)
    certificate_directory = directory / "certificates"
    worker_config_path = certificate_directory / "worker.yaml"
    log_directory = directory / "logs"
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    log_directory.mkdir(exist_ok=True)
    with _lock_directory(directory):
        if not any((certificate_directory / f"{role}.yaml").exists() for role in ROLES):
            create_certificates(certificate_directory)
        # If passed as `security`, dask-jobqueue would copy the keys into the working directory.
        scheduler_config = _read_dask_config(certificate_directory / "scheduler.yaml")
        dask.config.update(dask.config.config, scheduler_config)
        _read_dask_config(worker_config_path)  # fail before any job is submitted
        coroutine = run_cluster(
            directory,
            poll,
            {"minimum_jobs": min_jobs, "maximum_jobs": max_jobs, "wait_count": idle},
            job_name="tsde",
            queue=partition,
            account=account,
            cores=cores,
            processes=1,  # the kernels release the GIL, and one process compiles them once
            nanny=False,  # a restart would reset the worker's lifetime, but not the job's walltime
            memory=f"{memory_mib}MiB",
            job_mem=f"{memory_mib}M",
            walltime=str(math.ceil(walltime / 60)),
            job_extra_directives=[f'--output="{log_directory}/%j.log"', "--no-requeue", *directive],
            job_script_prologue=[
                f"export DASK_CONFIG={shlex.quote(str(worker_config_path))}",
                f"export DASK_DISTRIBUTED__WORKER__LIFETIME__DURATION={lifetime_seconds}s",
                f"export DASK_DISTRIBUTED__WORKER__LIFETIME__STAGGER={stagger_seconds}s",
                "export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1",
                *setup,
            ],
            python=shlex.quote(sys.executable),
            protocol="tls",
            interface=worker_interface or interface,
            worker_extra_args=["--no-dashboard", "--dashboard-address", _HTTP_ADDRESS],
            scheduler_options={
                "interface": interface,
                "port": port,
                "dashboard": False,
                "dashboard_address": _HTTP_ADDRESS,
                "scheduler_file": str(directory / "scheduler.json"),
            },
        )
        asyncio.run(coroutine)


if __name__ == "__main__":
    main()
