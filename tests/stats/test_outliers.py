"""Which counts are outliers, by the number of replicates and in any sample order."""

import numpy as np
import pytest

from tsde.stats.design import infer_design
from tsde.stats.dynb.model.outliers import NO_OUTLIER, find_outliers


def build_labels(replicate_count, conditions="ab", time_count=5):
    cells = [(name, time) for name in conditions for time in range(time_count)]
    condition, time = map(np.array, zip(*cells, strict=True))
    return np.repeat(condition, replicate_count), np.repeat(time, replicate_count)


def find_outliers_in_order(counts, condition, time, order):
    """Return the outliers' indices in `counts`, found with the samples permuted by `order`."""
    design = infer_design(condition[order], time[order])
    indices = find_outliers(counts[:, order], np.ones(counts.shape), design)
    return np.append(order, NO_OUTLIER)[indices]


def build_pulses(is_in_pulse):
    """Return counts that are 30 times the baseline where `is_in_pulse`, (gene, library)."""
    return np.where(is_in_pulse, 30, 1) * np.random.default_rng(0).poisson(125.0, is_in_pulse.shape)


@pytest.mark.parametrize("conditions", ["a", "ab", "abcd"])
def test_count_without_a_replicate_is_kept(conditions):
    condition, time = build_labels(1, conditions, time_count=12)
    counts = build_pulses(np.eye(len(time), dtype=bool))
    indices = find_outliers_in_order(counts, condition, time, np.arange(len(time)))
    assert (indices == NO_OUTLIER).all()


def test_only_the_unreplicated_cell_keeps_its_pulse():
    condition, time = (labels[2:] for labels in build_labels(3))
    counts = build_pulses(np.eye(len(time), dtype=bool))
    indices = find_outliers_in_order(counts, condition, time, np.arange(len(time)))
    assert indices.tolist() == [NO_OUTLIER, *range(1, len(time))]


def test_outlier_is_excluded_with_scattered_times():
    condition, time = np.tile(["a", "b"], 40), np.arange(80)
    counts = build_pulses(np.eye(80, dtype=bool))
    assert find_outliers_in_order(counts, condition, time, time).tolist() == list(range(80))


@pytest.mark.parametrize(("replicate_count", "conditions"), [(2, "ab"), (2, "abcd"), (12, "ab")])
@pytest.mark.parametrize("seed", range(3))
def test_two_replicates_that_agree_are_kept(replicate_count, conditions, seed):
    condition, time = build_labels(replicate_count, conditions)
    library_indices = np.arange(len(time))
    offsets = library_indices - library_indices[::replicate_count, None]
    counts = build_pulses((offsets == 0) | (offsets == 1))
    order = np.random.default_rng(seed).permutation(len(time)) if seed else library_indices
    assert (find_outliers_in_order(counts, condition, time, order) == NO_OUTLIER).all()


@pytest.mark.parametrize("replicate_count", [2, 3, 12])
def test_outliers_are_independent_of_sample_order(replicate_count):
    rng = np.random.default_rng(0)
    condition, time = build_labels(replicate_count, "abc")
    shape = 2000, len(time)
    counts = rng.poisson(50.0 * np.where(rng.random(shape) < 1.5 / len(time), 30, 1))
    counts[:100] = np.where(rng.random((100, len(time))) < 2 / len(time), 0, 500)  # ties
    expected = find_outliers_in_order(counts, condition, time, np.arange(len(time)))
    assert (expected != NO_OUTLIER).sum() > 200
    order = rng.permutation(len(time))
    assert np.array_equal(find_outliers_in_order(counts, condition, time, order), expected)
