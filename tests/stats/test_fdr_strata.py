"""q-values from exact Bayes factors, with a null fraction that depends on expression."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsde.stats.fdr import LocalErrors, estimate_pooled_errors, estimate_stratified_errors


def simulate_tests(differing_fraction, mean_count, seed=0):
    """Return the truth and the exact log10 BFs of z-scores whose power grows with `mean_count`."""
    rng = np.random.default_rng(seed)
    is_differing = rng.random(len(mean_count)) < differing_fraction
    variance = 1 + np.minimum(mean_count, 50)
    z_scores = rng.normal(0, np.sqrt(np.where(is_differing, variance, 1)))
    return is_differing, (z_scores**2 * (1 - 1 / variance) - np.log(variance)) / 2 / np.log(10)


def draw_mean_counts(gene_count=40_000):
    return 10 ** np.random.default_rng(1).uniform(-2, 4, gene_count)


def compute_q_values(log10_bf, mean_count, estimate_errors=estimate_stratified_errors):
    return estimate_errors(log10_bf, mean_count)[1].compute_q_values()


@pytest.mark.parametrize("differing_fraction", [0.05, 0.3, 0.6, 0.9])
def test_false_discovery_proportion_is_controlled(differing_fraction):
    mean_count = draw_mean_counts()
    is_differing, log10_bf = simulate_tests(differing_fraction, mean_count)
    is_called = compute_q_values(log10_bf, mean_count) <= 0.05
    assert 1 - is_differing[is_called].mean() <= 0.06
    assert is_called[log10_bf > 2.5].all()


@pytest.mark.parametrize("differing_fraction", [0.05, 0.3])
def test_power_is_kept_if_most_genes_are_null(differing_fraction):
    mean_count = draw_mean_counts()
    is_differing, log10_bf = simulate_tests(differing_fraction, mean_count)
    true_count, pooled_true_count = (
        is_differing[compute_q_values(log10_bf, mean_count, estimator) <= 0.05].sum()
        for estimator in (estimate_stratified_errors, estimate_pooled_errors)
    )
    assert true_count >= 0.98 * pooled_true_count


def test_genes_without_evidence_are_not_called_if_all_genes_differ():
    mean_count = draw_mean_counts()
    _, log10_bf = simulate_tests(1, mean_count)
    assert (compute_q_values(log10_bf, mean_count, estimate_pooled_errors) <= 0.05).all()
    q_values = compute_q_values(log10_bf, mean_count)
    assert (q_values[log10_bf <= 0] == 1).all()
    assert (q_values[mean_count < 0.03] > 0.1).all()
    assert (q_values[log10_bf > np.log10(20)] <= 0.05).all()


def test_null_genes_are_not_called_if_all_highly_expressed_genes_differ():
    mean_count = draw_mean_counts()
    is_differing, log10_bf = simulate_tests(np.where(mean_count > 100, 1, 0.02), mean_count)
    is_low = (mean_count > 3) & (mean_count < 15)
    _, errors = estimate_stratified_errors(log10_bf, mean_count)
    assert errors.lfdr[is_low].mean() > 0.8
    is_called, is_called_if_pooled = (
        compute_q_values(log10_bf, mean_count, estimator) <= 0.05
        for estimator in (estimate_stratified_errors, estimate_pooled_errors)
    )
    is_low_null = is_low & ~is_differing
    assert is_called[is_low_null].mean() <= 0.05
    assert 1 - is_differing[is_called].mean() <= 0.055
    assert 1 - is_differing[is_called_if_pooled].mean() > 0.1


def test_certain_genes_do_not_cause_calls_of_probable_nulls():
    log10_bf = np.repeat([30.0, 0.2, -2], [1000, 40, 19_000])
    mean_count = np.full(len(log10_bf), 100.0)
    assert (compute_q_values(log10_bf, mean_count, estimate_pooled_errors) <= 0.05).sum() == 1040
    assert (compute_q_values(log10_bf, mean_count) <= 0.05).sum() == 1000


@pytest.mark.parametrize("seed", range(3))
def test_global_null_gives_at_most_one_call(seed):
    mean_count = draw_mean_counts(10_000)
    _, log10_bf = simulate_tests(0, mean_count, seed)
    assert (compute_q_values(log10_bf, mean_count) <= 0.05).sum() <= 1


def test_gene_order_and_untested_genes_do_not_change_q_values():
    mean_count = draw_mean_counts(5000)
    _, log10_bf = simulate_tests(0.4, mean_count)
    order = np.random.default_rng(0).permutation(5000)
    q_values = compute_q_values(np.r_[np.nan, log10_bf[order]], np.r_[0, mean_count[order]])
    assert np.isnan(q_values[0])
    assert np.array_equal(q_values[1:], compute_q_values(log10_bf, mean_count)[order])


def test_study_without_tested_genes_has_no_q_values():
    assert np.isnan(compute_q_values(np.full(3, np.nan), np.zeros(3))).all()


@given(st.lists(st.tuples(st.floats(-500, 500), st.floats(0, 1e9)), min_size=2, max_size=50))
def test_mean_lfdr_of_called_genes_is_at_most_the_level(genes):
    log10_bf, mean_count = np.array(genes).T
    _, errors = estimate_stratified_errors(log10_bf, mean_count)
    two_tissues = LocalErrors(*(np.column_stack([values, values[::-1]]) for values in errors))
    for family in errors, two_tissues, two_tissues.combine_columns():
        q_values = family.compute_q_values()
        assert ((q_values >= 0) & (q_values <= 1)).all()
        for level in np.unique(q_values):
            assert family.lfdr[q_values <= level].mean() <= level + 1e-12
