"""Jobs on a real scheduler and workers: submission, cancellation, and recovery from failures.

The tests are in one file so that they share one cluster, whose start takes several seconds.
"""

import json
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil
import pytest
from distributed import Client, SchedulerPlugin
from pandas.testing import assert_frame_equal

import tsde
from tests.support.cluster import DaskCluster
from tests.support.commands import (
    TSDE_COMMAND,
    collect_stdout,
    run_command,
    run_command_in_subprocess,
)
from tests.support.processes import ProcessManager, find_free_ports, kill_process_tree, wait_until
from tsde import ClusterError, JobError, StoreError
from tsde.execution import monitor
from tsde.io.formats.text_writer import encode_tsv
from tsde.store.directory import Directory

CHUNK_SIZE = 50
CHUNK_COUNT = 6
"""Three complete chunks, one that blocks on each worker, and one that is queued."""
DYNB_OPTIONS = {"chunk_size": CHUNK_SIZE, "draws": 40}
DYNB_FLAGS = "--chunk-size", CHUNK_SIZE, "--draws", 40


@pytest.fixture(scope="module")
def local_fit(small_study):
    """The analysis on threads, without a cluster or an interruption."""
    return tsde.dynb(small_study, **DYNB_OPTIONS)


@pytest.fixture(scope="module")
def expected_table(local_fit):
    """The bytes of its dynb.tsv."""
    return encode_tsv(tsde.results(local_fit))


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory, s3):
    with (
        ProcessManager(tmp_path_factory.mktemp("cluster")) as process_manager,
        DaskCluster(process_manager, s3.env) as dask_cluster,
    ):
        yield dask_cluster


@pytest.fixture
def cluster(shared_cluster):
    """Two workers that block in mid-job. The test's jobs must leave no state on the cluster."""
    shared_cluster.scale_up(2).block_fits()
    yield shared_cluster
    shared_cluster.unblock_fits()
    wait_until(lambda: not shared_cluster.list_job_state())


@pytest.fixture
def short_heartbeat_timeout(monkeypatch):
    """Only for a job that has stopped: the heartbeat of a running one could miss this timeout."""
    monkeypatch.setattr(monitor, "HEARTBEAT_TIMEOUT_SECONDS", 1)


def submit_dynb(cluster, study, output_directory, **options):
    options = DYNB_OPTIONS | options
    return tsde.submit("dynb", study, out=output_directory, client=cluster.client, **options)


def build_dynb_arguments(cluster, input_files, output_directory):
    """Return the arguments of the command that is equivalent to `submit_dynb`."""
    scheduler_flags = "--scheduler", cluster.address
    return "dynb", *input_files, "--out", output_directory, *DYNB_FLAGS, *scheduler_flags


@contextmanager
def assert_job_recovers(cluster, output_directory, expected_table):
    """Enter once the job is blocked. The body must finish it without refitting a complete chunk."""
    cluster.wait_until_blocked()
    markers = Directory(f"{output_directory}/study.zarr/dynb/status/c").list_names()
    completed_starts = [int(name) * CHUNK_SIZE for name in markers]
    assert 3 <= len(completed_starts) < CHUNK_COUNT
    yield
    assert Directory(str(output_directory)).read_file("dynb.tsv") == expected_table
    fit_log = cluster.read_fit_log()
    assert [fit_log.count(start) for start in completed_starts] == [1] * len(completed_starts)


@contextmanager
def add_worker(cluster, **env):
    """Run one more worker, with the environment variables `env`, for the duration of the body."""
    worker_count = len(cluster.workers)
    cluster.scale_up(worker_count + 1, **env)
    try:
        yield
    finally:
        kill_process_tree(cluster.workers[-1])
        cluster.scale_up(worker_count)  # waits until the scheduler has removed it


def test_current_dask_client_is_used(small_study, local_fit, tmp_path):
    loopback_options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, protocol="tcp://", **loopback_options) as client:
        fit = tsde.dynb(small_study, out=tmp_path, **DYNB_OPTIONS)
        task_counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert sum(task_counts.values()) >= CHUNK_COUNT + 2  # with preparation and summary
    assert_frame_equal(tsde.results(fit), tsde.results(local_fit), check_exact=True)


def test_detached_job_reports_progress_and_result_to_another_process(
    cluster, input_files, tmp_path, expected_table
):
    directory = tmp_path / "run"
    run_command_in_subprocess(*build_dynb_arguments(cluster, input_files, directory), "--detach")
    with assert_job_recovers(cluster, directory, expected_table):
        status = json.loads(collect_stdout("status", directory, "--json"))
        assert (status["state"], status["stage"], status["genes"]) == ("running", "fit", 300)
        assert 0 < status["genes_done"] < 300
        assert status["seconds_left"] > 0
        with pytest.raises(StoreError, match="unfinished"):
            tsde.results(directory)
        cluster.unblock_fits()
        assert encode_tsv(tsde.results(tsde.attach(directory).result())) == expected_table
    assert "dynb: finished\n  300 of 300 genes done" in run_command("status", directory, "--wait")
    assert not tsde.attach(directory).cancel()


def test_concurrent_jobs_on_s3_and_disk_leak_no_credentials(
    cluster, small_study, s3_url, s3, tmp_path, expected_table
):
    cluster.unblock_fits()
    jtk_url = f"{s3_url}-jtk"
    jobs = [
        submit_dynb(cluster, small_study, s3_url),
        tsde.submit("jtk", small_study, out=jtk_url, client=cluster.client, fdr=0.5),
        submit_dynb(cluster, small_study, tmp_path),
    ]
    s3_table, jtk_table, disk_table = (tsde.results(job.result()) for job in jobs)
    assert encode_tsv(s3_table) == encode_tsv(disk_table) == expected_table
    assert_frame_equal(jtk_table, tsde.results(tsde.jtk(small_study)), check_exact=True)
    assert s3.files.cat_file(f"{jtk_url}/jtk.tsv") == encode_tsv(tsde.results(jtk_url, fdr=0.5))

    stored_bytes = b"".join(s3.files.cat(s3.files.find(s3_url)).values())
    for credential in s3.key, s3.secret:
        assert credential.encode() not in stored_bytes
        assert credential not in cluster.processes.read_log()


def test_submission_waits_for_a_slow_scheduler(
    cluster, small_study, tmp_path, expected_table, monkeypatch
):
    class DelayPlugin(SchedulerPlugin):
        def update_graph(self, scheduler, **_):
            scheduler.remove_plugin("delay")
            time.sleep(2)

    monkeypatch.setattr("tsde.execution.cluster._RESPONSE_TIMEOUT_SECONDS", 0.5)
    cluster.unblock_fits()
    cluster.client.register_plugin(DelayPlugin(), name="delay")
    fit = submit_dynb(cluster, small_study, tmp_path).result()
    assert encode_tsv(tsde.results(fit)) == expected_table


def test_job_survives_a_killed_client(cluster, input_files, tmp_path, processes, expected_table):
    directory = tmp_path / "run"
    arguments = build_dynb_arguments(cluster, input_files, directory)
    client_process = processes.start("client", *TSDE_COMMAND, *arguments)
    with assert_job_recovers(cluster, directory, expected_table):
        kill_process_tree(client_process)
        cluster.unblock_fits()
        wait_until((directory / "dynb.tsv").exists)


def test_job_resumes_locally_after_the_scheduler_is_killed(
    processes, small_study, input_files, tmp_path, expected_table, request
):
    directory = tmp_path / "run"
    with DaskCluster(processes) as cluster:
        cluster.block_fits()
        job = submit_dynb(cluster, small_study, directory)
        assert job.status().state == tsde.attach(directory).status().state == "queued"
        cluster.scale_up(1)
        with assert_job_recovers(cluster, directory, expected_table):
            kill_process_tree(cluster.scheduler)
            request.getfixturevalue("short_heartbeat_timeout")
            status = job.status()
            assert status.state == "stopped"
            assert status.genes_done > 0
            with pytest.raises(JobError, match="sends no heartbeat"):
                tsde.attach(directory).result()
            markers = (directory / "study.zarr/dynb/status/c").iterdir()
            marker_times = {path: path.stat().st_mtime_ns for path in markers}
            output = run_command("dynb", *input_files, "--out", directory, *DYNB_FLAGS)
            assert "were already done" in output
            assert marker_times == {path: path.stat().st_mtime_ns for path in marker_times}


@pytest.mark.parametrize("storage", ["disk", "s3"])
def test_cancelled_job_stops_and_can_be_resumed(
    cluster, small_study, tmp_path, s3_url, expected_table, storage
):
    directory = s3_url if storage == "s3" else tmp_path
    job = submit_dynb(cluster, small_study, directory)
    with assert_job_recovers(cluster, directory, expected_table):
        assert "dynb: cancelled" in run_command("cancel", directory)
        cluster.unblock_fits()
        wait_until(lambda: not cluster.list_job_state())
        status = job.status()
        assert status.state == "cancelled"
        assert status.genes_done < 300
        with pytest.raises(JobError, match="cancelled"):
            job.result()
        tsde.submit("dynb", directory, client=cluster.client, **DYNB_OPTIONS).result()


def test_sigint_cancels_the_job(cluster, input_files, tmp_path, processes):
    directory = tmp_path / "run"
    client_process = processes.start(
        "client",
        *TSDE_COMMAND,
        *build_dynb_arguments(cluster, input_files, directory),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    cluster.wait_until_blocked()
    client_process.send_signal(signal.SIGINT)
    client_process.wait()
    wait_until(lambda: tsde.attach(directory).status().state == "cancelled")
    assert "Traceback" not in processes.read_log()


def test_job_survives_an_s3_outage(cluster, small_study, s3_url, s3, expected_table):
    job = submit_dynb(cluster, small_study, s3_url)
    with assert_job_recovers(cluster, s3_url, expected_table):
        kill_process_tree(s3.process)
        cluster.unblock_fits()
        try:
            wait_until(lambda: "The store does not respond" in cluster.processes.read_log("worker"))
        finally:
            s3.start()
        job.result()
    assert s3.secret not in cluster.processes.read_log()


def test_job_fails_on_a_full_disk_and_resumes(
    cluster, small_study, tmp_path, expected_table, short_heartbeat_timeout
):
    mount_command = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount_command, capture_output=True).returncode:
        pytest.skip("this needs permission to mount a tmpfs")
    directory = tmp_path / "run"
    filler_path = tmp_path / "filler"
    try:
        job = submit_dynb(cluster, small_study, directory)
        with assert_job_recovers(cluster, directory, expected_table):
            with pytest.raises(OSError, match="No space"):
                filler_path.write_bytes(bytes(2**23))
            cluster.unblock_fits()
            with pytest.raises(JobError, match="No space left on device"):
                job.result()
            filler_path.unlink()
            submit_dynb(cluster, small_study, directory).result()
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can set another process's rlimit")
def test_job_fails_on_a_partial_write_and_resumes(cluster, small_study, tmp_path, expected_table):
    def limit_file_size(max_bytes):
        for worker in cluster.workers:
            limits = max_bytes, psutil.RLIM_INFINITY
            psutil.Process(worker.pid).rlimit(psutil.RLIMIT_FSIZE, limits)

    job = submit_dynb(cluster, small_study, tmp_path)
    with assert_job_recovers(cluster, tmp_path, expected_table):
        limit_file_size(8000)  # less than a chunk of draws
        cluster.unblock_fits()
        try:
            with pytest.raises(JobError, match=r"^[^\\]*File too large\. Check"):
                job.result()
        finally:
            limit_file_size(psutil.RLIM_INFINITY)
        assert job.status().state == "failed"
        submit_dynb(cluster, small_study, tmp_path).result()


def test_identical_submissions_join_one_job_and_different_ones_are_rejected(
    cluster, small_study, tmp_path, expected_table
):
    with ThreadPoolExecutor(3) as executor:
        jobs = list(executor.map(lambda _: submit_dynb(cluster, small_study, tmp_path), range(3)))
    with assert_job_recovers(cluster, tmp_path, expected_table):
        with pytest.raises(StoreError, match="another dynb job is running"):
            submit_dynb(cluster, small_study, tmp_path, seed=1)
        with pytest.raises(StoreError, match="another dynb job is running"):
            tsde.jtk(tmp_path)
        cluster.unblock_fits()
        for job in jobs:
            job.result()
    assert sorted(cluster.read_fit_log()) == list(range(0, 300, CHUNK_SIZE))


def test_worker_without_store_access_is_reported_before_the_job_starts(
    cluster, small_study, s3_url, s3
):
    with (
        add_worker(cluster, AWS_SECRET_ACCESS_KEY="mistyped"),
        pytest.raises(ClusterError, match=r"the worker tcp.* cannot use the store: no access"),
    ):
        submit_dynb(cluster, small_study, s3_url)
    assert not s3.files.exists(f"{s3_url}/study.zarr")
    assert "mistyped" not in cluster.processes.read_log()
    assert not cluster.read_fit_log()


@pytest.mark.parametrize(
    ("removed_module", "message"),
    [
        ("__main__.py", "has tsde .*the same tsde"),
        ("build_info.py", "has no tsde, or an older one"),
    ],
    ids=["different build", "older release"],
)
def test_worker_with_another_build_is_reported_before_the_job_starts(
    cluster, small_study, tmp_path, removed_module, message
):
    package_directory = shutil.copytree(Path(tsde.__file__).parent, tmp_path / "packages/tsde")
    (package_directory / removed_module).unlink()
    with (
        add_worker(cluster, PYTHONPATH=str(package_directory.parent)),
        pytest.raises(ClusterError, match=f"the worker tcp.* {message}"),
    ):
        submit_dynb(cluster, small_study, tmp_path / "run")
    assert not (tmp_path / "run").exists()
    assert not cluster.read_fit_log()


def test_errors_name_an_unreachable_scheduler_or_storage(input_files, tmp_path, s3_url):
    [port] = find_free_ports(1)
    address = f"127.0.0.1:{port}"
    run_failing_command = partial(run_command_in_subprocess, exit_code=1)
    with ThreadPoolExecutor() as executor:  # both commands wait for a timeout
        scheduler_output = executor.submit(
            run_failing_command,
            *("dynb", *input_files, "--out", tmp_path / "run", "--scheduler", address),
        )
        s3_output = run_failing_command(
            "status", s3_url, env={"AWS_ENDPOINT_URL": f"http://{address}"}
        )
    assert f"no connection to the scheduler {address}" in scheduler_output.result()
    assert s3_url in s3_output
    assert "cannot be reached" in s3_output
    assert "is not a known protocol" in run_command("status", "s4://lab/run", exit_code=1)


# This test is last so that the fixture `cluster` need not start a replacement worker.
def test_job_survives_a_killed_worker(cluster, small_study, tmp_path, expected_table):
    job = submit_dynb(cluster, small_study, tmp_path)
    with assert_job_recovers(cluster, tmp_path, expected_table):
        kill_process_tree(cluster.workers[0])
        cluster.unblock_fits()
        job.result()
    assert job.status().lost_tasks > 0
