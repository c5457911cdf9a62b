"""JTK's run time and memory. Run it on an idle machine."""

import os
import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.stats import kendalltau

import tsde
from benchmarks.common import (
    SPIES_DATASETS,
    TSDE_COMMAND,
    Measurement,
    get_input_paths,
    measure_command,
    run_sections,
)
from tests.support.column_studies import plan_design
from tests.support.metrics import build_screen
from tsde.execution.runner import import_study
from tsde.stats.jtk import order_null, tau_null
from tsde.stats.jtk.contrast import build_contrasts
from tsde.stats.jtk.fit import fit_genes
from tsde.stats.normalize import estimate_size_factors
from tsde.store.study import StudyStore

R_SECONDS_PER_GENE = {4: 0.007, 8: 0.011, 12: 0.015}
"""The JTK authors' R code, by the number of time points. Measured separately, on a faster core."""

NULL_CACHES = (
    order_null.simulate_order_null,
    tau_null._sample_permutations,
    tau_null._compute_untied_cdf,
)

CLUSTER_TIMING_SCRIPT = """
import resource, sys, time, tsde
from distributed import Client
with Client(
    n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
) as client:
    start_time = time.perf_counter()
    tsde.results(tsde.jtk(sys.argv[1]))
    seconds = time.perf_counter() - start_time
    megabytes = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    print(seconds, max(megabytes.values()))
"""


def measure_min_seconds(repeat_count, function):
    """Return the shortest of `repeat_count` calls, each with empty null distribution caches."""
    durations = []
    for _ in range(repeat_count):
        for cached_function in NULL_CACHES:
            cached_function.cache_clear()
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def compare_with_scipy(name, study, normalize):
    """Return a table row that compares JTK's run time with a loop of `kendalltau`, and with R."""
    design = plan_design(study, "jtk").design
    [contrast] = build_contrasts(design)
    counts = np.ascontiguousarray(study["counts"].to_numpy()[:, design.sample_indices], float)
    if normalize == "ratios":
        size_factors = estimate_size_factors(lambda: [counts])
    else:
        size_factors = np.ones(counts.shape[1])
    normalized_counts = (counts / size_factors)[:, contrast.library_indices]
    sums = np.add.reduceat(normalized_counts, contrast.time_bounds[:, :-1].ravel(), axis=1)
    # (gene, condition, time)
    means = (sums / contrast.replicate_counts.ravel()).reshape(len(counts), 2, -1)

    scipy_seconds = measure_min_seconds(2, lambda: [kendalltau(*curves) for curves in means])
    fit_seconds = measure_min_seconds(6, lambda: fit_genes(counts, size_factors, [contrast], {}, 0))
    call_seconds = measure_min_seconds(
        4, lambda: tsde.results(tsde.jtk(study, normalize=normalize, workers=1))
    )
    r_seconds = R_SECONDS_PER_GENE.get(len(contrast.times), np.nan) * len(counts)
    return {
        "set": name,
        "scipy loop, s": f"{scipy_seconds:.2f}",
        "fit, s": f"{fit_seconds:.4f}",
        "times scipy": f"{scipy_seconds / fit_seconds:,.0f}",
        "times R": f"{r_seconds / fit_seconds:,.0f}",
        "Python call, s": f"{call_seconds:.3f}",
        "call, times scipy": f"{scipy_seconds / call_seconds:,.0f}",
        "call, times R": f"{r_seconds / call_seconds:,.0f}",
    }


def benchmark_peers(data_directory):
    """Time on one core the fit (tau, both p-values, nulls) and the call (with checks and store)."""
    core_ids = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(core_ids)])
    rng = np.random.default_rng()
    for dataset in SPIES_DATASETS:
        study = tsde.read(*get_input_paths(data_directory / dataset))
        yield compare_with_scipy(dataset, study, "ratios")
        low_means = rng.uniform(0.2, 3, (study.sizes["gene"], 1))
        low_counts = rng.poisson(low_means, study["counts"].shape)
        for normalize in "ratios", "none":
            study["counts"] = study["counts"].copy(data=low_counts)
            yield compare_with_scipy(f"  low counts, normalize {normalize}", study, normalize)
    for gene_count in 200, 200_000:
        study = tsde.simulate(genes=gene_count, times=range(12), seed=rng.integers(9999))
        yield compare_with_scipy(f"{gene_count:,} simulated genes", study, "ratios")
    os.sched_setaffinity(0, core_ids)


def write_screen_store(directory):
    """Import 20,000 simulated genes in 50 tissues of 72 samples into `directory`."""
    studies = {
        f"tissue {i}": tsde.simulate(genes=20_000, times=range(12), seed=i)[["counts"]]
        for i in range(50)
    }
    import_study(build_screen(studies), StudyStore.from_directory(directory))


def benchmark_screen(_data_directory):
    """Measure 20,000 genes in 50 tissues of 72 samples, from store to tables, on two cores."""
    # Simulate in a subprocess, because a child inherits the peak memory of its parent.
    script = "import sys; from benchmarks.jtk import speed; speed.write_screen_store(sys.argv[1])"
    with TemporaryDirectory() as temp_directory:
        local_directory = Path(temp_directory, "threads")
        cluster_directory = Path(temp_directory, "cluster")
        measure_command(sys.executable, "-c", script, local_directory)
        shutil.copytree(local_directory, cluster_directory)
        jtk_run = measure_command(*TSDE_COMMAND, "jtk", local_directory, core_count=2)
        results_command = *TSDE_COMMAND, "results", local_directory, "--fdr", 0.1
        results_run = measure_command(*results_command, core_count=2)
        cluster_command = sys.executable, "-c", CLUSTER_TIMING_SCRIPT, cluster_directory
        cluster_output = measure_command(*cluster_command, core_count=2).stdout
    measurements = {
        "tsde jtk; the whole process": jtk_run,
        "tsde results": results_run,
        "two Dask worker processes; the larger": Measurement(*map(float, cluster_output.split())),
    }
    for operation, measurement in measurements.items():
        yield {
            "operation": operation,
            "seconds": f"{measurement.seconds:.1f}",
            "MB": f"{measurement.peak_megabytes:.0f}",
        }


SECTIONS = {"screen": benchmark_screen, "peers": benchmark_peers}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
