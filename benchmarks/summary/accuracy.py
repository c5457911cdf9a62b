"""The accuracy of onsets, peaks, lags, labels and sample swap detection, against ground truth."""

import numpy as np

import tsde
from benchmarks.common import get_input_paths, run_sections
from tests.support.responses import (
    score_responses,
    simulate_builtin_study,
    simulate_stimulus_study,
    swap_samples,
)
from tsde.summary.opening import open_results
from tsde.summary.sample_qc import build_sample_qc_table

SIX_TIMES = (0, 6, 12, 24, 48, 72)
SCATTERED_TIMES = np.sort(np.random.default_rng(0).uniform(0, 100, (2, 60))).round(2)
"""(condition, time)"""

# name: (simulator, times, options)
SIMULATIONS = {
    "6 times": (simulate_builtin_study, SIX_TIMES, {}),
    "4 times, 2 replicates": (simulate_builtin_study, (0, 24, 48, 72), {"replicates": 2}),
    "12 times": (simulate_builtin_study, range(12), {}),
    "strong donor effects": (simulate_builtin_study, SIX_TIMES, {"donor_sd": 0.35}),
    "no replicates, 10 times": (simulate_builtin_study, range(10), {"replicates": 1}),
    "stimulus, 5 times": (simulate_stimulus_study, (0, 12, 24, 48, 72), {}),
    "stimulus, 9 times from 0.25 to 64": (
        simulate_stimulus_study,
        (0, 0.25, 0.5, 1, 2, 4, 8, 24, 64),
        {},
    ),
    "stimulus, 8 replicates": (simulate_stimulus_study, range(0, 29, 4), {"replicates": 8}),
    "stimulus, alternate times": (
        simulate_stimulus_study,
        range(0, 25, 4),
        {"other_times": range(2, 27, 4)},
    ),
    "stimulus, 60 scattered times each": (
        simulate_stimulus_study,
        SCATTERED_TIMES[0],
        {"other_times": SCATTERED_TIMES[1], "replicates": 1},
    ),
}
PUBLIC_DATASETS = ("th17", "fission", "tcell-activation", "stategra-ikaros", "fly-immune")
SWAP_COUNT = 20


def benchmark_responses(_data_directory):
    """Score 4,000 genes. Onset and peak exclude constant offsets; bands are at time midpoints."""
    for seed, (name, (simulate_study, times, options)) in enumerate(SIMULATIONS.items(), start=100):
        simulation = simulate_study(tuple(times), genes=4000, differing=0.2, seed=seed, **options)
        row = {"study": name}
        for metric, value in score_responses(simulation, tsde.dynb(simulation.study)).items():
            row[metric] = f"{value:.1%}" if isinstance(value, float) else value
        yield row


def benchmark_swap_detection(data_directory):
    """Report samples flagged as swapped, on every fourth gene: before and after random swaps."""
    for dataset in PUBLIC_DATASETS:
        study = tsde.read(*get_input_paths(data_directory / dataset))
        initially_flagged = _find_flagged_samples(study)
        rng = np.random.default_rng(0)
        candidates = study["sample"][study["time"] > study["time"].min()]
        detected_count = 0
        false_flag_count = 0
        for _ in range(SWAP_COUNT):
            swapped_pair = _draw_sample_pair(candidates, rng)
            flagged = _find_flagged_samples(swap_samples(study, *swapped_pair)) - initially_flagged
            detected_count += bool(flagged & swapped_pair)
            false_flag_count += len(flagged - swapped_pair)
        yield {
            "set": dataset,
            "flagged without a swap": sorted(initially_flagged),
            "detected": f"{detected_count} of {SWAP_COUNT}",
            "falsely flagged": false_flag_count,
        }


def _draw_sample_pair(samples, rng):
    """Return the set of two random names from `samples` that differ in condition or time."""
    first = samples[rng.integers(len(samples))]
    partner_mask = (samples["condition"] != first["condition"]) | (samples["time"] != first["time"])
    return {first.item(), rng.choice(samples[partner_mask].to_numpy())}


def _find_flagged_samples(study):
    """Return the names of the samples that sample QC reports as swapped."""
    fit = tsde.dynb(study.isel(gene=slice(None, None, 4)), draws=0)
    qc_table = build_sample_qc_table(open_results(fit).select_tissue(None))
    return set(qc_table["sample"][qc_table["warning"].str.contains("swapped")])


SECTIONS = {"responses": benchmark_responses, "swaps": benchmark_swap_detection}

if __name__ == "__main__":
    run_sections(__doc__, SECTIONS)
