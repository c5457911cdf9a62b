"""Scaling on a Dask cluster of worker processes. Linux only; `projection` needs SeaweedFS."""

import math
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from distributed import get_task_stream

import tsde
from benchmarks.common import (
    TSDE_COMMAND,
    generate_seed,
    get_input_paths,
    measure_command,
    run_sections,
)
from benchmarks.dynb.speed import simulate_dataset
from benchmarks.warm_cluster import read_peak_megabytes, start_warm_cluster
from tests.support.processes import ProcessManager
from tests.support.s3 import S3Server

LARGE_GENE_COUNT = 1_000_000
SMALL_CHUNK_SIZE = 512
TIMES = 0, 3, 6, 9


def simulate_input_files(parent_directory, gene_count):
    """Simulate a study with a random seed, and return the paths of its counts and sample sheet."""
    options = "--genes", gene_count, "--times", ",".join(map(str, TIMES)), "--seed", generate_seed()
    return get_input_paths(simulate_dataset(parent_directory, *options))


def group_task_durations(task_stream):
    """Return the compute time of each task in seconds, as lists by the prefix of the task key."""
    durations = {}
    for task in task_stream.data:
        key_name = task["key"][0] if isinstance(task["key"], tuple) else task["key"]
        prefix = key_name.split("-")[0]
        spans = (span for span in task["startstops"] if span["action"] == "compute")
        durations.setdefault(prefix, []).extend(span["stop"] - span["start"] for span in spans)
    return durations


def time_dynb_on_cluster(run_directory, worker_count):
    with start_warm_cluster(worker_count) as cluster:
        start_time = time.perf_counter()
        tsde.submit("dynb", run_directory, client=cluster.client).result()
        return time.perf_counter() - start_time


def time_dynb_on_threads(run_directory, worker_count):
    return measure_command(*TSDE_COMMAND, "dynb", run_directory, core_count=worker_count).seconds


def benchmark_worker_scaling(_data_directory):
    """Time DyNB on 200,000 genes with 1 and 2 workers: seconds from imported store to table."""
    timers = {
        "worker processes": time_dynb_on_cluster,
        "`tsde dynb`, threads": time_dynb_on_threads,
    }
    with TemporaryDirectory() as temp_directory:
        import_directory = Path(temp_directory, "imported")
        run_directory = Path(temp_directory, "run")
        input_paths = simulate_input_files(temp_directory, 200_000)
        measure_command(*TSDE_COMMAND, "import", *input_paths, "--out", import_directory)
        for executor, time_dynb in timers.items():
            seconds = {}
            for worker_count in 1, 2:
                shutil.copytree(import_directory, run_directory)
                seconds[worker_count] = time_dynb(run_directory, worker_count)
                shutil.rmtree(run_directory)
            yield {
                "executor": executor,
                "1": f"{seconds[1]:.1f}",
                "2": f"{seconds[2]:.1f}",
                "ratio": f"{seconds[1] / seconds[2]:.2f}",
            }


@cache
def measure_large_run():
    """Return the metrics and task durations of `tsde dynb` on LARGE_GENE_COUNT genes, 2 workers."""
    with TemporaryDirectory() as temp_directory, start_warm_cluster(2) as cluster:
        input_paths = simulate_input_files(temp_directory, LARGE_GENE_COUNT)
        run_directory = Path(temp_directory, "run")
        options = "--out", run_directory, "--scheduler", cluster.address
        with get_task_stream(cluster.client) as task_stream:
            process = measure_command(*TSDE_COMMAND, "dynb", *input_paths, *options, core_count=2)
        file_sizes = [path.stat().st_size for path in run_directory.rglob("*") if path.is_file()]
        metrics = {
            "seconds": process.seconds,
            "client, MB": process.peak_megabytes,
            "scheduler, MB": read_peak_megabytes(cluster.scheduler),
            "larger worker, MB": max(map(read_peak_megabytes, cluster.workers)),
            "files": len(file_sizes),
            "stored, MB": sum(file_sizes) / 1e6,
        }
    return metrics, group_task_durations(task_stream)


def benchmark_memory(_data_directory):
    """Measure each process's peak memory: DyNB with draws, on a million genes in 24 samples."""
    metrics, _ = measure_large_run()
    yield {name: f"{value:,.0f}" for name, value in metrics.items()}


def measure_task_costs():
    """Return the seconds of a task of SMALL_CHUNK_SIZE genes, and of scheduler CPU per task."""
    task_count = 1024
    genes_per_task = 10
    study = tsde.simulate(genes=task_count * genes_per_task, times=TIMES)
    with start_warm_cluster(2) as cluster:
        options = {"out": cluster.directory / "run", "client": cluster.client}
        with get_task_stream(cluster.client) as task_stream:
            tsde.submit("dynb", study, chunk_size=SMALL_CHUNK_SIZE, **options).result()
        start_cpu_seconds = read_cpu_seconds(cluster.scheduler)
        tsde.submit("jtk", study, chunk_size=genes_per_task, **options).result()
        cpu_seconds = read_cpu_seconds(cluster.scheduler) - start_cpu_seconds
    return np.mean(group_task_durations(task_stream)["dynb"]), cpu_seconds / task_count


def read_cpu_seconds(process):
    cpu_times = psutil.Process(process.pid).cpu_times()
    return cpu_times.user + cpu_times.system


def measure_s3_throughput():
    """Return the MB/s of writes from 8 threads to a local S3 server."""
    object_count = 64
    object_megabytes = 10
    payload = os.urandom(object_megabytes * 10**6)
    with TemporaryDirectory() as temp_directory, ProcessManager(Path(temp_directory)) as processes:
        s3 = S3Server(processes)
        urls = [f"{s3.bucket}/{i}" for i in range(object_count)]
        start_time = time.perf_counter()
        with ThreadPoolExecutor(8) as executor:
            list(executor.map(lambda url: s3.files.pipe_file(url, payload), urls))
        return object_count * object_megabytes / (time.perf_counter() - start_time)


def project_run_times(_data_directory):
    """Estimate PROJECTED seconds for a million genes, from costs measured on two workers."""
    metrics, task_durations = measure_large_run()
    small_task_seconds, scheduler_seconds_per_task = measure_task_costs()
    megabytes_per_second = measure_s3_throughput()
    large_chunk_size = LARGE_GENE_COUNT / len(task_durations["dynb"])
    large_task_seconds = np.mean(task_durations["dynb"])
    print(
        f"Measured: a task of {SMALL_CHUNK_SIZE} genes {small_task_seconds:.2f} s, "
        f"and of {large_chunk_size:.0f} genes {large_task_seconds:.2f} s; "
        f"the scheduler {scheduler_seconds_per_task * 1e3:.1f} ms a task; "
        f"one S3 server {megabytes_per_second:.0f} MB/s."
    )
    for worker_count in 2, 100, 1000:
        # 1e-3 keeps rounding error from adding a task.
        tasks_per_worker = math.ceil(LARGE_GENE_COUNT / (large_chunk_size * worker_count) - 1e-3)
        task_count = tasks_per_worker * worker_count
        task_seconds = np.interp(
            LARGE_GENE_COUNT / task_count,
            [SMALL_CHUNK_SIZE, large_chunk_size],
            [small_task_seconds, large_task_seconds],
        )
        concurrent_seconds = {
            "fit": tasks_per_worker * task_seconds,
            "scheduler": task_count * scheduler_seconds_per_task,
            "storage": metrics["stored, MB"] / megabytes_per_second,
        }
        serial_seconds = {prefix: task_durations[prefix][0] for prefix in ("prepare", "summarize")}
        seconds_by_step = concurrent_seconds | serial_seconds
        yield {
            "workers": worker_count,
            **{step: f"{seconds:.1f}" for step, seconds in seconds_by_step.items()},
            "job": f"{max(concurrent_seconds.values()) + sum(serial_seconds.values()):.0f}",
            "bottleneck": max(seconds_by_step, key=seconds_by_step.get),
        }


SECTIONS = {
    "workers": benchmark_worker_scaling,
    "memory": benchmark_memory,
    "projection": project_run_times,
}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
