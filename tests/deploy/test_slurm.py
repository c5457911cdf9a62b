"""deploy/slurm.py, against a real single-node SLURM cluster."""

import json
import os
import re
import signal
import sys
import time
from pathlib import Path

import click
import pytest
from distributed import WorkerPlugin, get_worker

import tsde
from tests.deploy.analyses import INPUT_FILE_NAMES, assert_tables_equal, run_analysis, run_tsde
from tests.deploy.scripts import DEPLOY_DIRECTORY, load_script
from tests.deploy.tls import assert_ports_require_certificate, connect_client
from tests.support.processes import ProcessManager, require_program, wait_until
from tests.support.slurm import SlurmCluster

TIMEOUT_SECONDS = 90


@pytest.fixture(scope="module")
def shared_slurm(tmp_path_factory):
    with ProcessManager(tmp_path_factory.mktemp("slurm")) as processes:
        cluster = SlurmCluster(processes)
        yield cluster
        cluster.kill_orphaned_processes()


@pytest.fixture
def slurm(shared_slurm):
    """The module's SLURM cluster, whose jobs are canceled after the test."""
    yield shared_slurm
    shared_slurm.cancel_all_jobs()


class Launcher:
    """A running deploy/slurm.py."""

    def __init__(self, processes, slurm, *options, env=None):
        self.processes = processes
        self.directory = processes.directory / "my cluster"  # the space tests shell quoting
        self.certificate_directory = self.directory / "certificates"
        self.scheduler_file = self.directory / "scheduler.json"
        self.name = f"launcher-{len(processes.started_processes)}"
        self.process = processes.start(
            self.name,
            *(sys.executable, DEPLOY_DIRECTORY / "slurm.py", self.directory),
            *("--interface=lo", "--cores=1", "--poll=0.3", *options),
            env=slurm.env | (env or {}),
        )

    def read_log(self):
        return self.processes.read_log(self.name)

    def read_client_env(self):
        """Wait for start-up, and return the variables that the launcher tells clients to export."""
        wait_until(lambda: "TSDE_SCHEDULER" in self.read_log() or self.process.poll() is not None)
        assert self.process.poll() is None, self.read_log()
        return dict(re.findall(r"export (\w+)='(.*)'", self.read_log()))

    def connect_client(self):
        env = self.read_client_env()
        address = json.loads(Path(env["TSDE_SCHEDULER"]).read_text())["address"]
        return connect_client(address, Path(env["DASK_CONFIG"]))

    def wait_for_success(self):
        assert self.process.wait(TIMEOUT_SECONDS) == 0, self.read_log()

    def wait_for_failure(self):
        """Assert exit status 1 without a traceback, and return the log."""
        assert self.process.wait(TIMEOUT_SECONDS) == 1
        log = self.read_log()
        assert "Traceback" not in log
        return log


@pytest.mark.parametrize(
    ("walltime", "expected_seconds"),
    [
        ("2", 120),
        ("10:30", 630),
        ("2:00:01", 7201),
        ("1-12", 129600),
        ("1-0:30", 88200),
        ("2-1:1:1", 176461),
    ],
)
def test_worker_lifetime_ends_1_to_5_minutes_before_walltime(walltime, expected_seconds):
    script = load_script("slurm")
    assert script["parse_walltime"](walltime) == expected_seconds
    lifetime, stagger = script["compute_worker_lifetime"](expected_seconds)
    assert 0 < stagger < lifetime
    assert expected_seconds - 300 <= lifetime + stagger <= expected_seconds - 60


def test_memory_and_walltime_are_parsed_as_by_slurm():
    script = load_script("slurm")
    expected_mib = {"4000": 4000, "16G": 16384, "16gb": 16384, "1TiB": 2**20}
    assert {text: script["parse_memory"](text) for text in expected_mib} == expected_mib
    invalid_values = ("parse_memory", "1.5G"), ("parse_walltime", "2h"), ("parse_walltime", "1:30")
    for parser_name, text in invalid_values:
        with pytest.raises(click.BadParameter):
            script[parser_name](text)


def test_rejected_job_script_fails_at_startup(processes, slurm):
    launcher = Launcher(processes, slurm, "--partition=absent")
    assert "nvalid partition" in launcher.wait_for_failure()
    assert not launcher.scheduler_file.exists()


def test_repeated_start_failures_stop_the_launcher(processes, slurm):
    launcher = Launcher(processes, slurm, "--min-jobs=2", "--setup=echo no module; exit 1")
    assert "ended before their workers connected" in launcher.wait_for_failure()
    assert any("no module" in path.read_text() for path in launcher.directory.glob("logs/*"))


def test_submission_is_retried_after_quota_rejections(processes, slurm, tmp_path):
    rejection_log = tmp_path / "rejections"
    rejection_log.touch()
    sbatch_wrapper = tmp_path / "sbatch"
    sbatch_wrapper.write_text(
        "#!/bin/sh\n"
        f'if [ "$1" != --test-only ] && [ $(wc -l < {rejection_log}) -lt 6 ]; then\n'
        f"  echo over quota | tee -a {rejection_log} >&2; exit 1\n"
        "fi\n"
        f'exec {require_program("sbatch")} "$@"\n'
    )
    sbatch_wrapper.chmod(0o700)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    launcher = Launcher(processes, slurm, "--min-jobs=2", "--directive=--hold", env=env)
    wait_until(lambda: len(slurm.list_job_ids()) == 2)
    launcher.process.terminate()
    launcher.wait_for_success()
    assert "over quota" in launcher.read_log()
    assert not slurm.list_job_ids()


@pytest.mark.parametrize("stopped_by", ["signal", "client"])
def test_canceled_job_is_replaced_and_shutdown_cancels_pending_jobs(processes, slurm, stopped_by):
    options = "--min-jobs=1", "--directive=--hold", "--account=lab", "--walltime=90", "--memory=3G"
    launcher = Launcher(processes, slurm, *options)
    [first_job_id] = wait_until(slurm.list_job_ids)
    job_fields = slurm.run_command("squeue", "-h", "-o", "%a %l %m %c").split()
    assert job_fields == ["lab", "1:30:00", "3G", "1"]  # account, time limit, memory, CPUs
    assert "--memory-limit 3.00GiB" in slurm.read_job_script(first_job_id)
    slurm.run_command("scancel", first_job_id)
    wait_until(lambda: set(slurm.list_job_ids()) - {first_job_id})
    if stopped_by == "signal":
        assert "already runs" in Launcher(processes, slurm).wait_for_failure()
        assert launcher.scheduler_file.exists()
        launcher.process.send_signal(signal.SIGINT)
    else:
        launcher.connect_client().shutdown()
    launcher.wait_for_success()
    assert not slurm.list_job_ids()
    assert not launcher.scheduler_file.exists()


def test_tables_on_s3_equal_local_run_and_no_secret_is_logged(
    processes, slurm, s3, local_run_directory, untrusted_directory
):
    launcher = Launcher(processes, slurm, "--max-jobs=1", "--idle=600", env=s3.env)
    certificate_directory = launcher.certificate_directory
    output_url = f"{s3.bucket}/slurm"
    env = launcher.read_client_env() | s3.env
    with launcher.connect_client() as client:
        assert not slurm.list_job_ids()
        run_analysis("dynb", local_run_directory, output_url, "--detach", env=env)
        wait_until(lambda: s3.files.exists(f"{output_url}/dynb.tsv"), timeout_seconds=300)
        wait_until(lambda: "finished" in run_tsde("status", output_url, env=env))
        run_analysis("jtk", local_run_directory, output_url, env=env)
        assert_tables_equal(local_run_directory, output_url, s3.files.cat_file)
        [job_id] = slurm.list_job_ids()
        pids = [launcher.process.pid, *client.run(os.getpid).values()]
        assert_ports_require_certificate(client, pids, certificate_directory, untrusted_directory)
    job_script = slurm.read_job_script(job_id)
    assert "dask_worker" in job_script
    launcher.process.terminate()
    launcher.wait_for_success()
    wait_until(lambda: not slurm.list_job_ids())

    paths = launcher.directory.rglob("*.*")
    file_texts = [path.read_text() for path in paths if path.parent != certificate_directory]
    all_output = "".join([job_script, launcher.read_log(), *file_texts])
    assert "Start worker" in all_output
    assert s3.secret not in all_output
    assert "PRIVATE KEY" not in all_output


def test_analysis_survives_worker_lifetime_expiry(processes, slurm, local_run_directory, tmp_path):
    class BlockThreadPlugin(WorkerPlugin):
        """Blocks the only thread of a short-lived worker, from its second chunk until it closes."""

        def setup(self, worker):
            self.worker = worker
            self.chunk_count = 0

        def transition(self, key, start, finish, **_):
            if finish == "executing" and "dynb" in str(key) and self.worker.lifetime < 60:
                self.chunk_count += 1
                if self.chunk_count == 2:
                    self.worker.executor.submit(self.wait_until_closing)

        def wait_until_closing(self):
            while self.worker.status.name not in ("closing", "closed"):
                time.sleep(0.05)

    # mkdir succeeds only in the first job, so only its worker gets the short lifetime.
    prefix = "DASK_DISTRIBUTED__WORKER__LIFETIME__"
    setup = f"mkdir {tmp_path}/first && export {prefix}DURATION=8s {prefix}STAGGER=1s"
    launcher = Launcher(processes, slurm, "--max-jobs=1", "--idle=3", f"--setup={setup}")
    study = tsde.read(*(local_run_directory / name for name in INPUT_FILE_NAMES))
    expected_table = (local_run_directory / "dynb.tsv").read_text()
    with launcher.connect_client() as client:
        client.register_plugin(BlockThreadPlugin())
        job = tsde.submit("dynb", study, out=tmp_path / "run", client=client, chunk_size=64)
        job.result()
        assert (tmp_path / "run" / "dynb.tsv").read_text() == expected_table
        wait_until(lambda: not slurm.list_job_ids())  # idle workers are scaled down
        lifetime_seconds = client.submit(lambda: get_worker().lifetime).result(TIMEOUT_SECONDS)
    assert 45 * 60 < lifetime_seconds <= 55 * 60
    log_paths = sorted(launcher.directory.glob("logs/*"), key=lambda path: int(path.stem))
    assert len(log_paths) >= 3
    assert "worker-lifetime-reached" in log_paths[0].read_text()
