"""Compare JTK's kernels and null distributions with reference implementations and exact values."""

from itertools import permutations
from math import factorial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.reference import jtk as reference
from tsde.stats.design import infer_design
from tsde.stats.jtk.contrast import build_contrasts
from tsde.stats.jtk.fit import fit_genes
from tsde.stats.jtk.order import compute_reversal_statistics
from tsde.stats.jtk.order_null import simulate_order_null, thin_replicate_counts
from tsde.stats.jtk.tau import summarize_series


def build_test_contrasts(*replicate_counts):
    """Build contrasts from one sequence of replicate counts (time,) per condition."""
    time = np.concatenate(
        [np.repeat(np.arange(len(side_counts)), side_counts) for side_counts in replicate_counts]
    )
    condition = np.repeat(list("abc"[: len(replicate_counts)]), list(map(sum, replicate_counts)))
    return build_contrasts(infer_design(condition, time))


def fit_series(x, y, size_factors=None):
    """Return results (gene,) for `x` and `y`, of shape (gene, time) or (gene, time, replicate)."""
    x, y = np.atleast_3d(x), np.atleast_3d(y)
    counts = np.hstack([x.reshape(len(x), -1), y.reshape(len(y), -1)])
    contrasts = build_test_contrasts(*([side.shape[2]] * side.shape[1] for side in (x, y)))
    size_factors = np.ones(counts.shape[1]) if size_factors is None else size_factors
    results = fit_genes(counts, size_factors, contrasts, {}, 0)
    return {name: np.ravel(values) for name, values in results.items()}


def test_tau_and_p_tau_match_the_authors_example_genes():
    control = [
        [88.33, 106, 73, 57, 33, 30, 18.33, 17.67],
        [36.67, 37, 71.67, 81.33, 99.67, 79, 113, 83.67],
    ]
    case = [
        [154.67, 81, 117.33, 65, 60.33, 24, 21, 17.67],
        [206, 188.33, 126.33, 129, 58.33, 23, 2, 6.67],
    ]
    results = fit_series(control, case)
    assert results["tau"] == pytest.approx([0.857, -0.714], abs=5e-4)
    assert results["p_tau"] == pytest.approx([1 - 8 / factorial(8), 285 / factorial(8)])
    assert (results["pvalue"] == results["p_tau"]).all()


@given(st.data(), st.integers(2, 9), st.sampled_from([2, 6, 10**9]), st.sampled_from([0, 0.3]))
def test_statistics_match_reference_with_unequal_replicates_ties_and_missing_values(
    data, time_count, level_count, missing_fraction
):
    replicate_counts = [
        data.draw(st.lists(st.integers(1, 4), min_size=time_count, max_size=time_count))
        for _ in "xy"
    ]
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    counts = rng.integers(level_count, size=(70, sum(map(sum, replicate_counts)))).astype(float)
    counts[rng.random(counts.shape) < missing_fraction] = np.nan
    (contrast,) = build_test_contrasts(*replicate_counts)
    series = summarize_series(counts, np.ones(counts.shape[1]), contrast)
    statistics = compute_reversal_statistics(series.values, contrast.time_bounds)
    for gene in 0, 1, 2, 69:
        time_values = np.split(counts[gene], np.cumsum(replicate_counts)[:-1])
        time_values = [values[~np.isnan(values)] for values in time_values]
        common_times = [
            time
            for time in range(time_count)
            if len(time_values[time]) and len(time_values[time_count + time])
        ]
        x, y = ([time_values[start + time] for time in common_times] for start in (0, time_count))
        assert series.time_counts[gene] == len(common_times)
        if len(common_times) >= 2:
            means = ([values.mean() for values in side] for side in (x, y))
            assert series.tau[gene] == pytest.approx(reference.compute_tau(*means), abs=1e-12)
            if min(sum(map(len, side)) for side in (x, y)) > len(common_times):
                assert statistics[:, gene] == pytest.approx(
                    reference.compute_reversal_statistics(x, y), rel=1e-3
                )


def test_means_are_tied_only_if_equal_up_to_summation_order():
    x = [[[0.1, 0.2, 0.3], [0.3, 0.2, 0.1], [1e9, 1e9, 1e9], [1e9, 1e9, 1e9 + 1]]]
    assert fit_series(x, [np.arange(12).reshape(4, 3)])["tau"] == pytest.approx(5 / 6)


@pytest.mark.parametrize("time_count", [2, 5, 12, 33, 150])
def test_p_tau_without_ties_is_exact(time_count):
    rng = np.random.default_rng(time_count)
    x = rng.normal(size=(20, time_count))
    y = rng.normal(size=x.shape) - np.linspace(-1, 5, 20)[:, None] * x
    expected = [
        stats.kendalltau(*pair, method="exact", alternative="less").pvalue
        for pair in zip(x, y, strict=True)
    ]
    assert fit_series(np.exp(x), np.exp(y / 5))["p_tau"] == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("time_count", "level_count", "max_rms_error", "max_error"),
    [
        (4, 3, 1e-9, 1e-9),
        (6, 4, 1e-9, 1e-9),
        (8, 5, 0.08, 0.35),
        (12, 4, 0.1, 0.4),
        (40, 2, 0.1, 0.4),
        (70, 2, 0.1, 0.4),
    ],
)
def test_p_tau_with_ties_has_bounded_relative_error(
    time_count, level_count, max_rms_error, max_error
):
    rng = np.random.default_rng(time_count)
    x = rng.integers(level_count, size=(80, time_count))
    is_mirrored = rng.random(x.shape) < np.linspace(0, 1, len(x))[:, None]
    y = np.where(is_mirrored, level_count - 1 - x, rng.integers(level_count, size=x.shape))
    expected = np.array([reference.compute_p_tau(*pair) for pair in zip(x, y, strict=True)])
    log_error = np.log(fit_series(x, y)["p_tau"] / expected)
    assert expected.min() < 2.0 ** (4 - time_count) * 2
    assert np.sqrt(np.mean(log_error**2)) < max_rms_error
    assert abs(log_error).max() < max_error


def test_p_tau_is_never_zero():
    increasing = np.arange(400.0)
    x = np.array([increasing, increasing // 2])
    p_values = fit_series(x, x[:, ::-1])["p_tau"]
    assert (p_values > 0).all()
    assert (p_values < 1e-200).all()


@pytest.mark.parametrize("replicate_counts", [(2, 2, 2, 2), (1, 2, 2, 3)])
def test_order_null_matches_full_enumeration(replicate_counts):
    ranks = np.array(list(permutations(range(1, 9))), float)
    expected = np.concatenate(
        [
            reference.compute_reversal_statistic(
                ranks, np.array(replicate_counts), np.broadcast_to(order, (len(ranks), 4))
            )
            for order in permutations(range(4))
        ]
    )
    values = np.quantile(expected, [0, 0.5, 0.9, 0.99, 0.999, 0.9999, 1], method="lower")
    tail_probabilities = [(expected >= value * (1 - 1e-9)).mean() for value in values]
    assert simulate_order_null(replicate_counts, 0).compute_p_values(values) == pytest.approx(
        tail_probabilities, rel=0.2
    )


@pytest.mark.parametrize("replicate_counts", [(3,) * 12, (2,) * 20, (2, 2, 3, 8, 20)])
def test_order_null_matches_independent_permutations(replicate_counts):
    permutation_statistics = reference.sample_order_null(
        np.random.default_rng(1), replicate_counts, 300_000
    )
    tail_probabilities = np.array([0.5, 0.05, 0.005, 0.0005])
    p_values = simulate_order_null(replicate_counts, 0).compute_p_values(
        np.quantile(permutation_statistics, 1 - tail_probabilities)
    )
    assert p_values == pytest.approx(tail_probabilities, rel=0.25)


def test_order_null_reaches_the_probability_of_a_perfect_reversal():
    increasing = np.arange(18.0).reshape(1, 6, 3)
    expected = factorial(3) ** 6 / factorial(18)
    assert build_test_contrasts([3] * 6, [3] * 6)[0].min_p_value == pytest.approx(expected)
    assert expected / 2 < fit_series(increasing, increasing[:, ::-1])["pvalue"][0] < expected * 20


@given(st.lists(st.integers(1, 9), min_size=2, max_size=15), st.data())
def test_thinning_yields_the_requested_time_and_sample_counts(replicate_counts, data):
    assert thin_replicate_counts(
        np.array(replicate_counts), len(replicate_counts), sum(replicate_counts)
    ) == tuple(sorted(replicate_counts))
    time_count = data.draw(st.integers(2, len(replicate_counts)))
    sample_count = data.draw(st.integers(time_count, sum(sorted(replicate_counts)[-time_count:])))
    thinned_counts = thin_replicate_counts(np.array(replicate_counts), time_count, sample_count)
    assert (len(thinned_counts), sum(thinned_counts)) == (time_count, sample_count)
    assert min(thinned_counts) >= 1


def assert_type_1_error_controlled(p_values):
    p_values = p_values[~np.isnan(p_values)]
    for level in 0.001, 0.01, 0.05, 0.3:
        assert (p_values <= level).mean() <= 1.1 * level + 3.5 * np.sqrt(level / len(p_values))


@pytest.mark.parametrize("mean", [0.1, 1, 5, 1000])
@pytest.mark.parametrize(("time_count", "replicate_count"), [(5, 2), (8, 1), (12, 3), (24, 2)])
@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_type_1_error_is_controlled_for_constant_means(
    mean, time_count, replicate_count, missing_fraction
):
    rng = np.random.default_rng(0)
    log_depth_sd = 0 if mean == 1 else 0.3  # equal depths preserve ties
    depth = rng.lognormal(0, log_depth_sd, (2, 1, time_count, replicate_count))
    rates = mean * depth * rng.gamma(5, 0.2, (2, 8000, time_count, replicate_count))
    x, y = rng.poisson(rates).astype(float)
    y[rng.random(y.shape) < missing_fraction] = np.nan
    results = fit_series(x, y, depth.ravel())
    assert_type_1_error_controlled(results["p_tau"])
    assert_type_1_error_controlled(results["pvalue"])


@pytest.mark.parametrize(
    ("time_count", "replicate_count", "missing_fraction"), [(6, 2, 0), (12, 4, 0), (12, 4, 0.25)]
)
def test_order_test_attains_its_level_for_constant_against_steep_series(
    time_count, replicate_count, missing_fraction
):
    rng = np.random.default_rng(2)
    x, y = rng.random((2, 30_000, time_count, replicate_count))
    x[rng.random(x.shape) < missing_fraction] = np.nan
    p_values = fit_series(x, y + np.arange(time_count)[:, None])["pvalue"]
    assert_type_1_error_controlled(p_values)
    assert (p_values <= 0.05).mean() > 0.04


@pytest.mark.parametrize(("time_count", "replicate_count"), [(8, 3), (32, 3), (32, 8), (100, 2)])
@pytest.mark.parametrize("signal", [0.5, 1, 2, 4])
def test_type_1_error_is_controlled_for_a_shared_noisy_profile(time_count, replicate_count, signal):
    """Noise permutes times with similar means on each side, which must not count as reversal."""
    rng = np.random.default_rng(3)
    profile = signal * np.sin(np.arange(time_count) / 2)[:, None]
    x, y = np.exp(profile + rng.normal(size=(2, 2000, time_count, replicate_count)))
    assert_type_1_error_controlled(fit_series(x, y)["pvalue"])


def test_constant_genes_are_never_reversed_by_the_size_factors():
    size_factors = np.concatenate([np.linspace(0.5, 2, 24), np.linspace(2, 0.5, 24)])
    constant = np.full((8, 3), 7.0)
    increasing = np.arange(24.0).reshape(8, 3) ** 2
    results = fit_series(
        [constant, constant * 0, constant, constant * 0],
        [constant, increasing, increasing, constant * 0],
        size_factors,
    )
    for name, value in {"tau": 0, "p_tau": 1, "pvalue": 1}.items():
        assert results[name] == pytest.approx([value, value, value, np.nan], nan_ok=True)


@given(st.integers(0, 999))
def test_results_are_invariant_to_gene_subset_and_choice_of_reference(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.poisson(rng.gamma(1, 2, (2, 150, 9, 1)), (2, 150, 9, 2))
    full_results = fit_series(x, y)
    gene_indices = rng.permutation(150)[:40]
    for name, values in fit_series(x[gene_indices], y[gene_indices]).items():
        assert np.array_equal(values, full_results[name][gene_indices], equal_nan=True)
    swapped_results = fit_series(y, x)
    for name in "tau", "p_tau", "pvalue":
        assert swapped_results[name] == pytest.approx(full_results[name])
