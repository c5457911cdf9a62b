"""Posterior summaries and sample QC on arrays, against reference implementations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import PchipInterpolator
from scipy.stats import multivariate_normal

from tsde.stats.posterior import lag
from tsde.stats.posterior.clustering import cluster_shapes
from tsde.stats.posterior.interpolation import (
    CurveDraws,
    compute_mean_and_interval,
    subdivide_knots,
)
from tsde.stats.posterior.response_shapes import (
    RESPONSE_LABELS,
    classify_shapes,
    compute_onset_and_peak,
)
from tsde.stats.posterior.response_summary import RESPONSE_COLUMNS, ResponseSummarizer
from tsde.stats.sample_qc import compute_principal_components, find_swaps

seeds = st.integers(0, 2**31)
uneven_knots = st.lists(st.floats(0.1, 50), min_size=2, max_size=9).map(np.cumsum)


@given(uneven_knots, seeds)
def test_mean_of_identical_draws_matches_scipy_pchip(knots, seed):
    values = np.random.default_rng(seed).integers(-3, 4, len(knots)).astype(float)
    times = subdivide_knots(knots, 5)
    curves = CurveDraws.from_draws(knots, np.tile(values[:, None], 50)).evaluate_curves(times)
    assert curves.mean(axis=1) == pytest.approx(PchipInterpolator(knots, values)(times), abs=1e-3)
    assert curves[::5] == pytest.approx(np.tile(values[:, None], 50), abs=1e-4)


@given(uneven_knots, seeds)
def test_batch_of_draws_without_bumps_matches_scipy_pchip(knots, seed):
    values = np.random.default_rng(seed).normal(size=(3, len(knots), 10))
    times = subdivide_knots(knots, 5)
    expected = PchipInterpolator(knots, values, axis=1)(times)
    values[0] = np.nan  # A failed gene must not affect the rest of its batch.
    curves = CurveDraws.from_draws(knots, values)
    curves.coefficients[:, 2 * len(knots) :] = 0
    interpolated = curves.evaluate_curves(times)
    assert np.isnan(interpolated[0]).all()
    assert interpolated[1:] == pytest.approx(expected[1:], abs=1e-4)


@given(uneven_knots, seeds)
def test_constant_offset_is_constant_between_knots(knots, seed):
    shared = np.random.default_rng(seed).normal(size=(len(knots), 30))
    differences = CurveDraws.from_draws(knots, np.stack([shared, shared + 2])).compute_differences(
        [(0, 1)]
    )
    assert differences.evaluate_curves(subdivide_knots(knots, 4)) == pytest.approx(2, abs=1e-2)


def test_single_condition_difference_is_relative_to_the_first_knot():
    knots = np.array([0.0, 1, 5])
    values = np.random.default_rng(0).normal(size=(1, 3, 20))
    curves = CurveDraws.from_draws(knots, values)
    times = subdivide_knots(knots, 3)
    expected = curves.evaluate_curves(times) - values[:, :1]
    assert curves.compute_differences([(0,)]).evaluate_curves(times) == pytest.approx(
        expected, abs=1e-5
    )


def test_intervals_widen_in_gaps_with_large_increments():
    knots = np.arange(5.0)
    draws = np.array([0, 0, 0, 0, 4.0])[:, None] + np.random.default_rng(0).normal(0, 0.1, (5, 400))
    _, low, high = compute_mean_and_interval(
        CurveDraws.from_draws(knots, draws).evaluate_curves(np.array([0, 0.5, 3, 3.5]))
    ).T
    at_knot, in_flat_gap, before_step, in_step = high - low
    assert at_knot == pytest.approx(np.ptp(np.quantile(draws[0], [0.025, 0.975])), rel=0.03)
    assert in_flat_gap == pytest.approx(at_knot, rel=0.25)
    assert in_step > 5 * before_step


@given(uneven_knots, seeds)
def test_onset_and_peak_match_a_dense_grid_search(times, seed):
    curve = np.random.default_rng(seed).normal(size=len(times))
    dense_times = subdivide_knots(times, 2000)
    magnitude = np.interp(dense_times, times, abs(curve))
    onset, peak = compute_onset_and_peak(times, curve[:, None])
    assert onset[0] == pytest.approx(
        dense_times[(magnitude >= magnitude.max() / 2).argmax()], abs=0.03
    )
    assert peak[0] == pytest.approx(dense_times[magnitude.argmax()])


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("curve", "label"),
    [
        ([2, 1.5, 2, 1.2], "constant offset"),
        ([0, 0.2, 2, 1.2], "sustained"),
        ([0, 2, 0.8, 2], "sustained"),
        ([0, 2, 1, 0.8], "transient"),
        ([2, 1, 0, -0.5], "transient"),
        ([0, 2, -1.2, 0], "other"),
        ([2, 0.2, 0.2, 2], "other"),
    ],
)
def test_shape_labels_match_the_documented_rules(curve, label, sign):
    assert RESPONSE_LABELS[classify_shapes(sign * np.array(curve, float)[:, None])[0]] == label


def test_kernel_evidence_matches_a_multivariate_normal_density():
    rng = np.random.default_rng(0)
    kernel, noise = (np.cov(rng.normal(size=(5, 9))) for _ in range(2))
    points = rng.normal(0, 4, (5, 3))
    whitening = np.linalg.inv(np.linalg.cholesky(noise))
    log_evidence = lag._KernelSpectra.from_kernels([kernel], whitening).compute_log_evidence(points)
    covariances = [noise + ratio**2 * kernel for ratio in lag._SIGNAL_TO_NOISE_RATIOS]
    densities = [multivariate_normal(cov=covariance).pdf(points.T) for covariance in covariances]
    expected = np.log(sum(densities))
    assert np.diff(log_evidence[0]) == pytest.approx(np.diff(expected), abs=1e-3)


def summarize_response(reference_curve, tested_curve, times):
    """Return the response columns of one gene whose draws are the two curves plus noise."""
    noise = np.random.default_rng(0).normal(0, 0.1, (1, 2, len(times), 200))
    draws = np.stack([reference_curve(times), tested_curve(times)])[..., None] + noise
    summarizer = ResponseSummarizer(times, np.ones((2, len(times)), bool))
    summary = dict(zip(RESPONSE_COLUMNS, summarizer(draws)[0], strict=True))
    return summary | {"label": RESPONSE_LABELS[int(summary["label"])]}


@pytest.mark.parametrize(("shift", "label"), [(5, "delayed"), (-3, "advanced")])
@pytest.mark.parametrize(
    "curve",
    [lambda time: 3 / (1 + np.exp((9 - time) / 1.5)), lambda time: np.cos(time * np.pi / 12)],
)
def test_time_shift_is_labeled_and_covered_by_the_lag_interval(curve, shift, label):
    summary = summarize_response(curve, lambda time: curve(time - shift), np.arange(0.0, 25, 3))
    assert summary["label"] == label
    assert shift - 2 < summary["lag_low"] <= shift <= summary["lag_high"] < shift + 2


def test_shifted_linear_trend_is_labeled_as_an_offset():
    summary = summarize_response(
        lambda time: time / 4, lambda time: (time - 6) / 4, np.arange(0.0, 25, 3)
    )
    assert summary["label"] == "constant offset"
    assert np.isnan(summary["lag"])
    assert (summary["peak_low"], summary["peak_high"]) == (0, 24)


def test_initial_values_outside_the_reference_range_are_not_a_shift():
    reference = [0, 0.8, 0.9, 0.7, -0.2]
    tested = [0, -0.7, -0.7, 0.6, 0.6]
    summary = summarize_response(
        lambda _: reference, lambda _: tested, np.array([0.0, 12, 24, 48, 72])
    )
    assert summary["label"] not in ("delayed", "advanced")


def test_clusters_are_invariant_to_amplitude():
    rng = np.random.default_rng(0)
    shapes = np.array([[0, 1, 1, 1], [0, -1, -1, -1], [0, 1, 0, 0], [0, 0, 0, 1]])
    shape_indices = rng.permutation(np.repeat(range(4), [80, 60, 40, 20]))
    profiles = (shapes[shape_indices] + rng.normal(0, 0.06, (200, 4))) * rng.lognormal(
        0, 1, (200, 1)
    )
    assert (cluster_shapes(profiles) == shape_indices + 1).all()
    assert set(cluster_shapes(profiles, 2)) == {1, 2}
    assert list(cluster_shapes(profiles[:1], 5)) == [1]


def test_principal_components_match_an_svd():
    log_expression = np.random.default_rng(0).normal(size=(200, 7)) * np.arange(1, 8)
    _, singular_values, vectors = np.linalg.svd(
        log_expression - log_expression.mean(axis=1, keepdims=True), full_matrices=False
    )
    components, variance_fractions = compute_principal_components(log_expression)
    assert abs(components) == pytest.approx(abs(vectors.T * singular_values)[:, :2])
    assert variance_fractions == pytest.approx(
        (singular_values**2 / (singular_values**2).sum())[:2]
    )


def test_noisy_replicate_does_not_flag_its_only_replicate_as_swapped():
    rng = np.random.default_rng(0)
    group, donor = np.divmod(np.arange(24), 2)
    log_expression = rng.normal(0, 0.3, (600, 24)) + rng.normal(0, 0.3, (600, 1)) * group
    log_expression[:, 11] += rng.normal(0, 1.5, 600)
    assert not list(find_swaps(log_expression, group, donor))
    log_expression[:, [2, 20]] = log_expression[:, [20, 2]]
    assert {2, 20} <= {swap.library_index for swap in find_swaps(log_expression, group, donor)}


@given(seeds, st.sampled_from([0.0, 1.0]))
def test_swaps_are_detected_without_flagging_donor_effects_or_noise(seed, donor_sd):
    rng = np.random.default_rng(seed)
    group, donor = np.divmod(np.arange(18), 3)
    log_expression = (rng.normal(0, 4, (600, 6)) * (rng.random((600, 1)) < 0.3))[:, group]
    log_expression += rng.normal(0, 0.3, log_expression.shape) * np.where(np.arange(18) == 17, 4, 1)
    log_expression += rng.normal(0, donor_sd, (600, 3))[:, donor] * (rng.random((600, 1)) < 0.5)
    assert not list(find_swaps(log_expression, group, donor))
    log_expression[:, [1, 7]] = log_expression[:, [7, 1]]
    similar_groups = {
        swap.library_index: group[swap.similar_library_index]
        for swap in find_swaps(log_expression, group, donor)
    }
    assert similar_groups == {1: 2, 7: 0}
