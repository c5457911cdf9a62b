"""A simulated study of two knockouts, each with a separate wild-type strain as its control."""

import numpy as np
import pandas as pd

import tsde

PAIRS = ("ko1:wt1", "ko2:wt2")
TIMES = (0, 4, 8, 12, 16, 20, 24, 28)
GENE_COUNT = 240
GENE_IDS = np.array([f"g{index:03}" for index in range(GENE_COUNT)])

# Gene slices, by simulated effect. Strain 2 comprises wt2 and ko2.
UP_IN_KO1 = slice(0, 20)
UP_IN_KO2 = slice(20, 40)
DOWN_IN_STRAIN2 = slice(30, 50)
REVERSED_IN_KO2 = slice(50, 70)
ABSENT_IN_STRAIN2 = slice(70, 72)


def simulate_knockouts(conditions=("wt1", "ko1", "wt2", "ko2"), times=TIMES):
    """Return a study in which genes 30 to 39 are up in ko2 against wt2, but down against wt1."""
    rng = np.random.default_rng(0)
    scaled_time = np.linspace(0, 1, len(times))
    all_conditions = "wt1", "ko1", "wt2", "ko2"
    log2_mean = {condition: np.full((GENE_COUNT, len(times)), 9.0) for condition in all_conditions}
    log2_mean["ko1"][UP_IN_KO1] += 3 * scaled_time
    log2_mean["ko2"][UP_IN_KO2] += 2 * scaled_time
    for condition in all_conditions:
        trend = scaled_time[::-1] if condition == "ko2" else scaled_time
        log2_mean[condition][REVERSED_IN_KO2] += 4 * trend - 2
    for condition in "wt2", "ko2":
        log2_mean[condition][DOWN_IN_STRAIN2] -= 3
        log2_mean[condition][ABSENT_IN_STRAIN2] = -np.inf
    rows = []
    counts = {"gene": GENE_IDS}
    for condition in conditions:
        for time_index, time in enumerate(times):
            for replicate in "abc":
                sample = f"{condition}_{time_index}_{replicate}"
                rows.append((sample, condition, time))
                mean = 2 ** log2_mean[condition][:, time_index] * rng.gamma(
                    100, 1 / 100, GENE_COUNT
                )
                counts[sample] = rng.poisson(mean)
    sheet = pd.DataFrame(rows, columns=["sample", "condition", "time"])
    return tsde.read(pd.DataFrame(counts), sheet)
