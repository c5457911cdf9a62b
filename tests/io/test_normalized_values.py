"""Filtered CPM, FPKM and TPM are distinguished from estimated counts."""

import numpy as np
import pytest

from tsde import InputError
from tsde.stats.count_statistics import CountStatistics

GENE_COUNT, LIBRARY_COUNT = 10_000, 12


def simulate_counts(depth, depth_sd=0.2, dispersion=0.04):
    rng = np.random.default_rng(0)
    levels = rng.lognormal(0, 2, (GENE_COUNT, 1))
    means = levels * rng.gamma(1 / dispersion, dispersion, (GENE_COUNT, LIBRARY_COUNT))
    depths = depth * rng.lognormal(0, depth_sd, LIBRARY_COUNT)
    return rng.multinomial(depths.astype(int), (means / means.sum(axis=0)).T).T


def compute_cpm(counts):
    """Return CPM with normalization factors whose product is 1, as in edgeR."""
    return 1e6 * counts / (counts.sum(axis=0) * np.geomspace(0.8, 1.25, LIBRARY_COUNT))


def filter_genes(values, threshold):
    return values[(values > threshold).sum(axis=1) >= 3]


def validate_counts(values):
    statistics = CountStatistics.from_blocks(np.array_split(values, 7))
    statistics.validate_raw_counts(np.arange(len(values)), [f"s{i}" for i in range(LIBRARY_COUNT)])


@pytest.mark.parametrize("decimals", [8, 2, 1])
@pytest.mark.parametrize("depth", [1.5e6, 5e6, 5e7])
def test_filtered_cpm_with_normalization_factors_is_rejected(depth, decimals):
    with pytest.raises(InputError, match="look like CPM"):
        validate_counts(filter_genes(compute_cpm(simulate_counts(depth)), 1).round(decimals))


def test_cpm_rounded_to_integers_is_rejected():
    with pytest.raises(InputError, match="look like CPM"):
        validate_counts(filter_genes(compute_cpm(simulate_counts(3e7)), 1).round().astype(int))


@pytest.mark.parametrize("unit", ["FPKM", "TPM"])
def test_filtered_fpkm_and_tpm_are_rejected(unit):
    kilobases = np.random.default_rng(1).lognormal(0.7, 0.6, (GENE_COUNT, 1))
    values = compute_cpm(simulate_counts(3e7)) / kilobases
    if unit == "TPM":
        values = (1e6 * values / values.sum(axis=0))[GENE_COUNT // 3 :]
    with pytest.raises(InputError, match="FPKM or TPM: the variance"):
        validate_counts(filter_genes(values, 1).round(2))


@pytest.mark.parametrize("threshold", [-1, 10])
@pytest.mark.parametrize("depth", [2e5, 0.97e6, 3e7])
def test_length_scaled_counts_pass_at_any_depth(depth, threshold):
    counts = simulate_counts(depth, depth_sd=0.005)
    scaled_counts = counts * np.random.default_rng(1).lognormal(0, 0.1, counts.shape)
    validate_counts(
        filter_genes(scaled_counts * counts.sum(axis=0) / scaled_counts.sum(axis=0), threshold)
    )


def test_estimated_counts_subsampled_to_a_million_reads_pass():
    counts = simulate_counts(1e6, depth_sd=0).astype(float)
    shared_reads = (0.3 * counts[:2000]).round(3)
    counts[:2000] -= shared_reads
    counts[2000:4000] += shared_reads
    validate_counts(counts)
