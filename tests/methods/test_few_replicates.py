"""DyNB on designs with few or no replicates, against ground truth."""

import numpy as np
import pandas as pd
import pytest

import tsde
from tests.support.metrics import count_true_and_false_calls
from tsde.methods.design_description import describe_effects
from tsde.stats.design import infer_design

GENE_COUNT = 600
DIFFERING_COUNT = 60


def build_sheet(time_count, replicate_count=1):
    rows = [
        (f"{condition}_{time}_{replicate}", condition, time)
        for condition in ("control", "treated")
        for time in range(time_count)
        for replicate in range(replicate_count)
    ]
    return pd.DataFrame(rows, columns=["sample", "condition", "time"])


def simulate_counts(rng, sheet, difference, log_nuisance=0.0):
    """Return counts whose first genes differ by `difference`, (time,), with a random sign."""
    signs = rng.choice([-1, 1], (GENE_COUNT, 1))
    signs[DIFFERING_COUNT:] = 0
    effect = signs * difference[sheet["time"]] * (sheet["condition"] == "treated").to_numpy()
    mean = np.exp(rng.normal(6, 1, (GENE_COUNT, 1)) + effect + log_nuisance)
    dispersion = 0.03 * rng.lognormal(0, 0.3, (GENE_COUNT, 1))
    counts = rng.poisson(rng.gamma(1 / dispersion, mean * dispersion))
    return pd.DataFrame(counts, [f"gene{i}" for i in range(GENE_COUNT)], sheet["sample"])


def count_calls(counts, sheet):
    """Return the numbers of true and false calls."""
    table = tsde.results(tsde.dynb(tsde.read(counts, sheet), draws=0)).set_index("gene")
    truth = pd.Series(np.arange(GENE_COUNT) < DIFFERING_COUNT, counts.index)
    return count_true_and_false_calls(table["qvalue"], truth)


@pytest.mark.parametrize(
    "difference",
    [
        pytest.param(0.8 * np.cos(2 * np.pi * np.arange(12) / 6), id="two cycles"),
        pytest.param(np.linspace(0, 0.9, 12), id="linear trend"),
        pytest.param(np.clip((np.arange(20) - 14) / 3, 0, 1.1), id="late rise"),
    ],
)
def test_most_differences_are_called_without_replicates(difference):
    sheet = build_sheet(len(difference))
    counts = simulate_counts(np.random.default_rng(1), sheet, difference)
    true_count, false_count = count_calls(counts, sheet)
    assert true_count >= 0.7 * DIFFERING_COUNT
    assert false_count <= 0.1 * true_count


@pytest.mark.parametrize("time_count", [5, 12])
def test_series_effects_of_all_genes_are_not_called_without_replicates(time_count):
    rng = np.random.default_rng(2)
    sheet = build_sheet(time_count)
    series_effects = rng.normal(0, 0.15 * rng.lognormal(0, 0.6, (GENE_COUNT, 1)), (GENE_COUNT, 2))
    log_nuisance = series_effects[:, pd.factorize(sheet["condition"])[0]]
    counts = simulate_counts(rng, sheet, np.zeros(time_count), log_nuisance)
    assert sum(count_calls(counts, sheet)) <= 1


def test_arbitrary_replicate_labels_keep_the_calls_of_a_partly_replicated_design():
    sheet = build_sheet(5, replicate_count=2)
    sheet["replicate"] = sheet.groupby(["condition", "time"]).cumcount() + 1
    sheet = sheet.query("replicate == 1 or time == 4 or (time == 2 and condition == 'control')")
    counts = simulate_counts(np.random.default_rng(3), sheet, np.array([0, 0.3, 0.7, 0.8, 0.8]))
    labeled_true_count, _ = count_calls(counts, sheet)
    unlabeled_true_count, _ = count_calls(counts, sheet.drop(columns="replicate"))
    assert labeled_true_count >= 0.9 * unlabeled_true_count >= 0.6 * DIFFERING_COUNT


def test_rhythm_is_called_in_one_condition_without_replicates():
    sheet = build_sheet(18).query("condition == 'treated'")
    rhythm = 0.5 * np.cos(2 * np.pi * np.arange(18) / 6)
    true_count, false_count = count_calls(
        simulate_counts(np.random.default_rng(4), sheet, rhythm), sheet
    )
    assert true_count >= 0.8 * DIFFERING_COUNT
    assert false_count <= 0.1 * true_count


@pytest.mark.parametrize(("replicate_count", "has_warning"), [(1, True), (2, False)])
def test_one_condition_without_replicates_gets_a_warning(replicate_count, has_warning):
    times = np.repeat(np.arange(6), replicate_count)
    lines = describe_effects(infer_design(np.full(len(times), "a"), times), {})
    assert any(line.startswith("No replicates") for line in lines) == has_warning


@pytest.mark.parametrize(
    ("control_labels", "treated_labels", "expected"),
    [("111", "111", 0), ("111222", "111", 1), ("111222", "111222", 2), ("1112", "111", 0.6)],
)
def test_series_degrees_of_freedom(control_labels, treated_labels, expected):
    label_counts = [len(control_labels), len(treated_labels)]
    design = infer_design(
        np.repeat(["control", "treated"], label_counts),
        np.concatenate([np.arange(count) % 3 for count in label_counts]),
        individual=np.array([*control_labels, *treated_labels]),
    )
    assert design.series_degrees_of_freedom == pytest.approx(expected)
