"""Compare the SIMD building blocks with numpy, scipy and ArviZ."""

import arviz
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, special, stats

from tsde.stats.simd import discrete, functions, linalg, random
from tsde.stats.simd.diagnostics import compute_folded_rhat, compute_rhat_and_ess
from tsde.stats.simd.lanes import (
    LANE_COUNT,
    allocate_lanes,
    pack_blocks,
    splat,
    take_lanes,
    unpack_blocks,
)

SEEDS = st.integers(0, 2**32 - 1)


def apply_elementwise(function, values):
    @numba.njit
    def apply_to_blocks(lanes):
        for block in range(len(lanes)):
            lanes[block] = function(lanes[block])

    lanes = pack_blocks(values)
    apply_to_blocks(lanes)
    return unpack_blocks(lanes)


def log_gamma_remainder(x):
    return special.gammaln(x) - x * np.log(x) + x - np.log(2 * np.pi) / 2


@pytest.mark.parametrize(
    ("lane_function", "reference_function", "values", "tolerance"),
    [
        (functions.exp, np.exp, np.linspace(-79, 79, 50 * LANE_COUNT), {"rtol": 4e-7}),
        (functions.log, np.log, np.geomspace(1e-30, 1e30, 50 * LANE_COUNT), {"rtol": 4e-7}),
        (functions.log1p, np.log1p, np.geomspace(1e-12, 1e12, 50 * LANE_COUNT), {"rtol": 6e-7}),
        (functions.log1p, np.log1p, -np.geomspace(1e-12, 0.5, 50 * LANE_COUNT), {"rtol": 6e-7}),
        (
            functions.log_gamma_remainder,
            log_gamma_remainder,
            np.geomspace(1e-3, 1e8, 640),
            {"atol": 1e-5},
        ),
    ],
)
def test_elementary_functions_match_float64(lane_function, reference_function, values, tolerance):
    values = values.astype(np.float32)
    assert_allclose(
        apply_elementwise(lane_function, values),
        reference_function(values.astype(float)),
        **tolerance,
    )


def test_log_of_non_finite_input_is_nan():
    assert np.isnan(apply_elementwise(functions.log, np.resize([np.nan, np.inf], LANE_COUNT))).all()


def test_packing_and_taking_lanes_preserve_gene_order():
    values = np.random.default_rng(0).random((2, 3, 3 * LANE_COUNT), np.float32)
    gene_indices = np.arange(LANE_COUNT) * 3 + 1
    assert_array_equal(unpack_blocks(pack_blocks(values)), values)
    assert_array_equal(
        unpack_blocks(take_lanes(pack_blocks(values), gene_indices)), values[..., gene_indices]
    )


@numba.njit
def solve_in_stages(layout, matrix, vector, split_column, log_scale):
    log_scale[0] = linalg.eliminate_columns(layout, matrix, 0, split_column)
    log_scale[0] += linalg.eliminate_columns(layout, matrix, split_column, len(vector))
    linalg.solve_lower(layout, matrix, vector, 0)
    linalg.solve_upper(layout, matrix, vector)


@given(SEEDS, st.integers(1, 20))
def test_two_stage_skyline_cholesky_matches_dense_solve(seed, size):
    rng = np.random.default_rng(seed)
    first_columns = rng.integers(0, np.arange(size) + 1)
    nonzero_mask = np.tril(np.arange(size) >= first_columns[:, None])
    cholesky_factor = rng.normal(0, 0.3, (LANE_COUNT, size, size)) * nonzero_mask + 2 * np.eye(size)
    dense_matrices = cholesky_factor @ cholesky_factor.mT
    right_hand_side = rng.normal(size=(size, LANE_COUNT))
    vector = pack_blocks(right_hand_side)
    log_scale = allocate_lanes(1)
    layout = linalg.build_skyline_layout(first_columns)
    split_column = int(rng.integers(size + 1))
    solve_in_stages(
        layout,
        pack_blocks(dense_matrices[:, nonzero_mask].T)[0],
        vector[0],
        split_column,
        log_scale,
    )
    assert_allclose(
        unpack_blocks(vector).T,
        np.linalg.solve(dense_matrices, right_hand_side.T[..., None])[..., 0],
        atol=1e-4,
    )
    assert_allclose(unpack_blocks(log_scale), -np.linalg.slogdet(dense_matrices)[1] / 2, atol=1e-4)


@numba.njit
def summarize_distribution(values, quantile, out):
    out[0] = discrete.softmax(values)
    out[1] = discrete.argmax(values)
    out[2] = discrete.find_quantile_index(values, splat(quantile))
    out[3] = discrete.take_element(values, out[1])


@given(SEEDS, st.integers(1, 30))
def test_discrete_distribution_functions_match_scipy(seed, size):
    rng = np.random.default_rng(seed)
    values = rng.normal(500, 3, (size, LANE_COUNT)).astype("f4")
    quantile = rng.random()
    out = allocate_lanes(1, 4)
    summarize_distribution(pack_blocks(values)[0], quantile, out[0])
    probabilities = special.softmax(values.astype(float), axis=0)
    expected = [
        special.logsumexp(values, axis=0),
        values.argmax(axis=0),
        (probabilities.cumsum(axis=0) < quantile).sum(axis=0),
        probabilities.max(axis=0),
    ]
    assert_allclose(unpack_blocks(out), expected, rtol=1e-5)


@numba.njit
def fill_normal(state, out):
    random.fill_normal(state, out)


def draw_normals(gene_hashes, seed):
    out = allocate_lanes(1, 2001)
    fill_normal(pack_blocks(random.seed_streams(gene_hashes, seed, 0), np.uint32)[0], out[0])
    return unpack_blocks(out)


def test_streams_are_normal_independent_and_determined_by_gene_hash():
    gene_hashes = np.arange(LANE_COUNT, dtype=np.uint64)
    values = draw_normals(gene_hashes, seed=0)
    assert stats.kstest(values.ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(values.T) - np.eye(LANE_COUNT)).max() < 0.1
    assert abs(np.corrcoef(values[1:].ravel(), values[:-1].ravel())[0, 1]) < 0.01
    assert_array_equal(draw_normals(gene_hashes[::-1], seed=0), values[:, ::-1])
    assert abs(np.corrcoef(values.ravel(), draw_normals(gene_hashes, seed=1).ravel())[0, 1]) < 0.01


@numba.njit
def write_rhat_and_ess(draws, out):
    out[0], out[1] = compute_rhat_and_ess(draws)


def test_diagnostics_agree_with_arviz():
    rng = np.random.default_rng(0)
    chains = [
        signal.lfilter([1], [1, -autocorrelation], rng.normal(size=(2, 400)))
        + rng.normal(20, 0.1, (2, 1))
        for autocorrelation in np.linspace(0, 0.9, LANE_COUNT)
    ]
    out = allocate_lanes(1, 2)
    write_rhat_and_ess(pack_blocks(np.stack(chains, axis=-1))[0], out[0])
    rhat, ess = unpack_blocks(out)
    assert_allclose(rhat, [arviz.rhat(draws, method="split") for draws in chains], rtol=1e-4)
    assert_allclose(ess, [arviz.ess(draws, method="mean") for draws in chains], rtol=0.07)


@numba.njit
def write_folded_rhat(draws, out):
    out[0] = compute_folded_rhat(draws)


def test_folded_rhat_detects_chains_that_differ_only_in_scale():
    scales = np.stack([np.ones(LANE_COUNT), np.geomspace(1, 5, LANE_COUNT)])[:, None]
    chains = 20 + scales * np.random.default_rng(0).normal(size=(2, 400, LANE_COUNT))
    out = allocate_lanes(1, 1)
    write_folded_rhat(pack_blocks(chains)[0], out[0])
    folded = np.moveaxis(np.sqrt(abs(chains - chains.mean(axis=(0, 1)))), -1, 0)
    (rhat,) = unpack_blocks(out)
    assert_allclose(rhat, [arviz.rhat(draws, method="split") for draws in folded], rtol=1e-3)
    assert rhat[0] < 1.01 < 1.2 < rhat[-1]


@numba.njit
def take_rows(lane_table, shared_table, row_indices, out):
    discrete.take_row(lane_table, row_indices[0], out[0])
    discrete.take_row(shared_table, row_indices[0], out[1])


@given(SEEDS, st.integers(1, 70), st.integers(1, 20))
def test_take_row_selects_per_lane_and_maps_invalid_rows_to_row_0(seed, row_count, column_count):
    rng = np.random.default_rng(seed)
    lane_table = rng.random((row_count, column_count, LANE_COUNT), "f4")
    shared_table = rng.random((row_count, column_count), "f4")
    row_indices = rng.integers(row_count, size=LANE_COUNT)
    out = allocate_lanes(1, 2, column_count)
    row_indices[:3] = 0
    requested_rows = pack_blocks(np.r_[np.nan, -1e9, 1e9, row_indices[3:]][None])
    take_rows(pack_blocks(lane_table)[0], shared_table, requested_rows[0], out[0])
    assert_array_equal(
        unpack_blocks(out),
        [lane_table[row_indices, :, np.arange(LANE_COUNT)].T, shared_table[row_indices].T],
    )
