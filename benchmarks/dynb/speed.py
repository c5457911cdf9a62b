"""DyNB's run time and memory, compared with the peer methods. Run it on an idle machine."""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import (
    SPIES_DATASETS,
    TSDE_COMMAND,
    generate_seed,
    get_input_paths,
    measure_command,
    run_peer,
    run_sections,
)

FIT_TIMING_SCRIPT = """
import sys, time, tsde
study = tsde.read(*sys.argv[1:3])
tsde.dynb(study.isel(gene=slice(64)), draws=0)  # exclude library loading, as peers.R does
start_time = time.perf_counter()
tsde.results(tsde.dynb(study, out=sys.argv[3], draws=0))
print(time.perf_counter() - start_time)
"""


def measure_with_temp_output(*command, **process_options):
    """Measure `command` with a new output directory appended as its last argument."""
    with TemporaryDirectory() as temp_directory:
        return measure_command(*command, Path(temp_directory, "run"), **process_options)


def measure_dynb(input_directory, *cli_options, **process_options):
    command = *TSDE_COMMAND, "dynb", *get_input_paths(input_directory), *cli_options, "--out"
    return measure_with_temp_output(*command, **process_options)


def simulate_dataset(parent_directory, *cli_options):
    """Run `tsde simulate`, replacing the previous simulation, and return its directory."""
    directory = Path(parent_directory, "simulated")
    shutil.rmtree(directory, ignore_errors=True)
    measure_command(*TSDE_COMMAND, "simulate", "--out", directory, *cli_options)
    return directory


def benchmark_peers(data_directory):
    """Time on one core, in seconds: whole processes (tsde with draws), then fits (without)."""
    with TemporaryDirectory() as temp_directory:
        measure_dynb(simulate_dataset(temp_directory, "--genes", 1000))  # fills the compile cache
        directories = [data_directory / name for name in (*SPIES_DATASETS, "th17", "fission")]
        simulation_options = "--genes", 20_000, "--seed", generate_seed()
        directories.append(simulate_dataset(temp_directory, *simulation_options))
        for directory in directories:
            tsde_seconds = measure_dynb(directory).seconds
            deseq2_seconds = run_peer("DESeq2", directory).process.seconds
            fit_command = sys.executable, "-c", FIT_TIMING_SCRIPT, *get_input_paths(directory)
            tsde_fit_seconds = float(measure_with_temp_output(*fit_command).stdout)
            edger_fit_seconds = run_peer("edgeR", directory).fit_seconds
            voom_fit_seconds = run_peer("voom", directory).fit_seconds
            yield {
                "set": directory.name,
                "tsde dynb": f"{tsde_seconds:.1f}",
                "DESeq2": f"{deseq2_seconds:.1f}",
                "ratio": f"{tsde_seconds / deseq2_seconds:.2f}",
                "tsde fit": f"{tsde_fit_seconds:.2f}",
                "edgeR fit": f"{edger_fit_seconds:.2f}",
                "fit ratio": f"{tsde_fit_seconds / edger_fit_seconds:.2f}",
                "voom fit": f"{voom_fit_seconds:.2f}",
            }


def benchmark_latency(data_directory):
    """Time interactive commands on th17, in seconds."""
    input_directory = data_directory / "th17"
    with TemporaryDirectory() as temp_directory:
        run_directory = Path(temp_directory, "run")
        empty_cache_env = {"NUMBA_CACHE_DIR": temp_directory}
        cold_run = measure_dynb(input_directory, core_count=2, env=empty_cache_env)
        arguments = *get_input_paths(input_directory), "--out", run_directory
        warm_run = measure_command(*TSDE_COMMAND, "dynb", *arguments, core_count=2)
        results_run = measure_command(*TSDE_COMMAND, "results", run_directory, "--bf", 100)
        seconds_by_operation = {
            "tsde dynb, two cores": warm_run.seconds,
            "the first compile adds": cold_run.seconds - warm_run.seconds,
            "tsde results": results_run.seconds,
            "tsde --help": measure_command(*TSDE_COMMAND, "--help").seconds,
        }
    for operation, seconds in seconds_by_operation.items():
        yield {"operation": operation, "seconds": f"{seconds:.2f}"}


def benchmark_sample_counts(_data_directory):
    """Measure `tsde dynb` on one core, for 2,000 simulated genes at 4 time points."""
    with TemporaryDirectory() as temp_directory:
        for replicate_count in 12, 125:
            options = "--genes", 2000, "--replicates", replicate_count, "--times", "0,3,6,9"
            measurement = measure_dynb(simulate_dataset(temp_directory, *options))
            yield {
                "samples": 2 * 4 * replicate_count,  # conditions, times, replicates
                "seconds": f"{measurement.seconds:.1f}",
                "MB": f"{measurement.peak_megabytes:.0f}",
            }


SECTIONS = {
    "peers": benchmark_peers,
    "latency": benchmark_latency,
    "samples": benchmark_sample_counts,
}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
