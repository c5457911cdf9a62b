"""Covariance kernels against their definitions, and their stored form."""

import math
from dataclasses import fields

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsde.methods.dynb.prior_record import decode_prior, encode_prior
from tsde.stats.covariance import Constant, InitialStep, SquaredExponential, TimeAxis, WhiteNoise
from tsde.stats.design import infer_design
from tsde.stats.dynb.model.grid import build_full_grid
from tsde.stats.dynb.model.latent_model import build_time_axis
from tsde.stats.dynb.model.prior import build_default_prior
from tsde.stats.hypotheses import build_helmert_contrasts, build_main_hypothesis

AXIS = TimeAxis(np.array([0.0, 1, 10]), np.array([0, 0.1, 1]), np.array([0, 0.5, 1]))
KERNELS = Constant(), WhiteNoise(), InitialStep(), SquaredExponential(0.3, "time")


def build_design(times_by_condition):
    rows = [(name, time) for name, times in times_by_condition.items() for time in times * 2]
    conditions, times = zip(*rows, strict=True)
    return infer_design(np.array(conditions), np.array(times, float))


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (Constant(), 1),
        (WhiteNoise(), 0),
        (SquaredExponential(0.5), math.exp(-0.5)),
        (SquaredExponential(0.5, "time"), math.exp(-0.02)),
        (InitialStep(), 0.15 * math.exp(-3.125)),
    ],
)
def test_covariance_of_first_two_knots(kernel, expected):
    assert kernel.compute_covariance(AXIS)[0, 1] == pytest.approx(expected)


@given(st.sets(st.integers(0, 500), min_size=2, max_size=12), st.sampled_from(KERNELS))
def test_covariance_is_positive_semidefinite_with_unit_variance(times, kernel):
    covariance = kernel.compute_covariance(build_time_axis(build_design({"a": sorted(times)})))
    assert np.diag(covariance) == pytest.approx(1)
    assert np.linalg.eigvalsh(covariance).min() > -1e-9


def test_time_axis_keeps_the_study_time_unit():
    axis = build_time_axis(build_design({"a": [24, 30, 72]}))
    assert np.array(axis).tolist() == [[24, 30, 72], [0, 0.125, 1], [0, 0.5, 1]]


@given(st.integers(2, 8))
def test_helmert_contrasts_give_each_pair_unit_variance(condition_count):
    contrasts = build_helmert_contrasts(condition_count)
    variances = ((contrasts[:, None] - contrasts) ** 2).sum(axis=2)
    assert variances == pytest.approx(1 - np.eye(condition_count))


@pytest.mark.parametrize(
    "times_by_condition",
    [{"a": [0, 1, 2]}, {"a": [0, 1, 2], "b": [0, 1, 2]}, {"a": [0, 2, 4], "b": [0, 1, 3]}],
    ids=["one condition", "two conditions", "staggered times"],
)
def test_prior_round_trips_through_its_record(times_by_condition):
    design = build_design(times_by_condition)
    hypothesis = build_main_hypothesis(design)
    prior = build_default_prior(build_full_grid(design, hypothesis))
    decoded = decode_prior(encode_prior(prior), hypothesis)
    assert decoded.grid == prior.grid
    for name in {field.name for field in fields(prior)} - {"grid"}:
        assert np.array_equal(getattr(decoded, name), getattr(prior, name))
