"""JTK's calls against ground truth, and the calibration of its p-values under the null."""

import numpy as np
import pandas as pd

import tsde
from benchmarks.common import SPIES_DATASETS, get_input_paths, read_truth, run_sections
from tests.support.metrics import (
    IUCHI_REPLICATED_DATASETS,
    build_screen,
    count_true_and_false_calls,
)
from tsde.stats.fdr import adjust_benjamini_hochberg


def fit_and_get_table(study, **options):
    return tsde.results(tsde.jtk(study, **options)).set_index("gene")


def count_calls(study, truth, **options):
    """Return (test, outcome) counts: rows are the order test and tau, columns true and false."""
    table = fit_and_get_table(study, **options)
    tau_qvalue = pd.Series(adjust_benjamini_hochberg(table["p_tau"].to_numpy()), table.index)
    qvalues = table["qvalue"], tau_qvalue
    return np.array([count_true_and_false_calls(qvalue, truth) for qvalue in qvalues])


def count_dataset_calls(directory, **options):
    return count_calls(tsde.read(*get_input_paths(directory)), read_truth(directory), **options)


def benchmark_calls(data_directory):
    """Report true and false calls at q <= 0.05."""
    call_counts = {}
    for seed in range(3):
        call_counts[f"iuchi, 16 sets, seed {seed}"] = sum(
            count_dataset_calls(data_directory / dataset, normalize="none", seed=seed)
            for dataset in IUCHI_REPLICATED_DATASETS
        )
    for time_count in 8, 16, 64:
        study = tsde.simulate(
            model="jtk", genes=20_000, times=range(time_count), noise=0.1, seed=time_count
        )
        name = f"20,000 simulated genes, {time_count} times"
        call_counts[name] = count_calls(study, study["differs"].to_series(), normalize="none")
    for dataset in SPIES_DATASETS:
        call_counts[dataset] = count_dataset_calls(data_directory / dataset)
    for name, (order_counts, tau_counts) in call_counts.items():
        yield {
            "set": name,
            "pvalue": "{}, {}".format(*order_counts),
            "p_tau": "{}, {}".format(*tau_counts),
        }


def benchmark_screen(_data_directory):
    """Report calls and false discovery proportion: 5,000 genes, 10 tissues, 10% true in each."""
    studies = {f"t{i}": tsde.simulate(model="jtk", noise=0.1, seed=i) for i in range(10)}
    hits = tsde.results(tsde.jtk(build_screen(studies), normalize="none")).query("significant")
    truth = pd.concat({tissue: study["differs"].to_series() for tissue, study in studies.items()})
    is_true_call = truth[list(zip(hits["tissue"], hits["gene"], strict=True))]
    yield {"calls": len(is_true_call), "false": f"{1 - is_true_call.mean():.2%}"}


def benchmark_null_calibration(_data_directory):
    """Report the fraction of 100,000 null genes with p <= 0.05, and with p <= 0.001."""
    rng = np.random.default_rng(0)
    for time_count, replicate_count in (5, 2), (12, 3), (64, 3):
        study = tsde.simulate(genes=100_000, times=range(time_count), replicates=replicate_count)
        study = study[["counts"]]
        time = study["time"].to_numpy()
        is_treated = (study["condition"] == "treated").to_numpy()
        mean_counts = {
            "flat, mean 1000": 1000,
            "flat, mean 1": 1,
            "one wave in both": 1000 * np.exp(0.3 * np.sin(time / 2)),
            "flat against steep": 1000 * np.exp(10 * is_treated * time / time_count),
        }
        for name, mean in mean_counts.items():
            study["counts"][:] = rng.poisson(mean * rng.gamma(20, 1 / 20, study["counts"].shape))
            table = fit_and_get_table(study, normalize="none")
            row = {"design": f"{time_count} x {replicate_count}", "genes": name}
            for column in "pvalue", "p_tau":
                rejection_rates = [(table[column] <= level).mean() for level in (0.05, 1e-3)]
                row[column] = ", ".join(f"{rate:.2%}" for rate in rejection_rates)
            yield row


SECTIONS = {
    "calls": benchmark_calls,
    "screens": benchmark_screen,
    "nulls": benchmark_null_calibration,
}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
