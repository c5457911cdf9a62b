"""The accuracy and run time of time scaling, and the run time of the published method."""

import time
from tempfile import TemporaryDirectory

import numpy as np

import tsde
from benchmarks.common import get_input_paths, run_sections
from benchmarks.dynb.speed import measure_dynb, simulate_dataset
from tests.support.metrics import (
    compute_band_coverage,
    count_true_and_false_calls,
    count_true_calls_at_fdp,
    select_dynamic_genes,
)

SIMULATION_OPTIONS = {
    "delay 24": {"delay": 24},
    "delay 24, 5 times": {"delay": 24, "times": (0, 12, 24, 48, 72)},
    "delay 12": {"delay": 12},
    "delay 24, no donor effects": {"delay": 24, "donor_sd": 0},
    "no delay": {},
    "no delay, strong donor effects": {"donor_sd": 0.4},
}


def score_calls(table, truth):
    """Return the number of true calls and the false discovery proportion at q <= 0.05."""
    true_count, false_count = count_true_and_false_calls(table.set_index("gene")["qvalue"], truth)
    return true_count, false_count / (true_count + false_count)


def benchmark_accuracy(_data_directory):
    """Report true calls and false discovery proportion (FDP) at q <= 0.05: 1,000 of 10,000 true."""
    for seed, (name, options) in enumerate(SIMULATION_OPTIONS.items(), start=200):
        study = tsde.simulate(genes=10_000, seed=seed, **options)
        truth = study["differs"].to_series()
        unscaled_true_count, unscaled_fdp = score_calls(tsde.results(tsde.dynb(study)), truth)
        fit = tsde.dynb(study, time_scaling=True, anchor_replicate=2)
        table = tsde.results(fit)
        true_count, fdp = score_calls(table, truth)
        delayed_rows = tsde.time_differences(fit).query("replicate == '1'").set_index("gene")
        estimates = delayed_rows.loc[select_dynamic_genes(study), "time_difference"]
        errors = estimates + options.get("delay", 0)  # the true time difference is -delay
        yield {
            "study": name,
            "without": f"{unscaled_true_count}, {unscaled_fdp:.1%}",
            "with": f"{true_count}, {fdp:.1%}",
            "with, at the same FDP": count_true_calls_at_fdp(table["gene"], truth, unscaled_fdp),
            "median error of dynamic genes": f"{errors.abs().median():.1f}",
            "curves, ratios covered": "{:.1%}, {:.1%}".format(*compute_band_coverage(study, fit)),
            "not converged": (table["status"] == "not_converged").sum(),
        }


def compare_run_times(name, input_directory, *cli_options):
    """Return a table row for `tsde dynb` without and with --time-scaling."""
    unscaled = measure_dynb(input_directory, *cli_options)
    scaled = measure_dynb(input_directory, *cli_options, "--time-scaling")
    return {
        "study": name,
        "without": f"{unscaled.seconds:.1f}",
        "with": f"{scaled.seconds:.1f}",
        "ratio": f"{scaled.seconds / unscaled.seconds:.1f}",
        "MB": f"{scaled.peak_megabytes:.1f}",
    }


def benchmark_run_time(data_directory):
    """Time `tsde dynb` on one core, in seconds."""
    with TemporaryDirectory() as temp_directory:
        # Fill the compile cache.
        measure_dynb(simulate_dataset(temp_directory, "--genes", 1000), "--time-scaling")
        yield compare_run_times("th17", data_directory / "th17")
        yield compare_run_times("th17, no draws", data_directory / "th17", "--draws", 0)
        for replicate_count in 2, 4, 8, 16:
            options = "--genes", 2000, "--delay", 24, "--replicates", replicate_count
            directory = simulate_dataset(temp_directory, *options)
            yield compare_run_times(f"2,000 genes, {replicate_count} replicates", directory)


def benchmark_published_method(data_directory):
    """Time one iteration of one model in microseconds, on 1,000 genes of th17 and one thread."""
    gene_count = 1000
    iteration_count = gene_count * 2 * 2 * 100_000  # genes, models, chains, default iterations
    study = tsde.read(*get_input_paths(data_directory / "th17"))
    study = study.isel(gene=np.flatnonzero(study["counts"].any("sample"))[:gene_count])
    tsde.dynb(study, method="published", iterations=320)  # fills the compile cache
    for time_scaling in False, True:
        start_time = time.perf_counter()
        tsde.dynb(study, method="published", time_scaling=time_scaling, workers=1)
        microseconds = (time.perf_counter() - start_time) / iteration_count * 1e6
        yield {"time scaling": time_scaling, "microseconds": f"{microseconds:.3f}"}


SECTIONS = {
    "accuracy": benchmark_accuracy,
    "cost": benchmark_run_time,
    "published": benchmark_published_method,
}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
