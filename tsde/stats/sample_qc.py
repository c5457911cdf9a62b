"""Principal components of the libraries, and detection of swapped samples.

`log_expression` is normalized, with shape (gene, library).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_PCA_GENE_COUNT = 500
_MAX_CANDIDATE_GROUPS = 4
_MIN_MARKER_GAP = 4.0
"""In standard deviations between replicates."""
_MIN_MARKER_GENES = 20
_MIN_SUPPORTING_FRACTION = 0.75
_MAD_PER_SD = 0.6745 * 2**0.5
"""The median absolute difference between two independent standard normal values."""
_NOISE_SD_OFFSET = 1e-6


class SampleSwap(NamedTuple):
    """A library that resembles another group of replicates more than its labeled group."""

    library_index: int
    similar_library_index: int
    """A library of the group that it resembles."""
    marker_gene_count: int
    """The number of genes that separate the two groups."""
    supporting_fraction: float
    """The fraction of the marker genes in which it is closer to the group that it resembles."""


def compute_principal_components(log_expression: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores (library, 2) and variance fractions (2,) of the most variable genes."""
    selected = log_expression[np.argsort(-log_expression.var(axis=1))[:_PCA_GENE_COUNT]]
    centered = selected - selected.mean(axis=1, keepdims=True)
    eigenvalues, eigenvectors = np.linalg.eigh(centered.T @ centered)
    variances = eigenvalues[::-1][:2].clip(0)
    vectors = eigenvectors[:, ::-1][:, :2]
    # Make each vector's largest entry positive, so that the signs are deterministic.
    signs = np.sign(vectors[abs(vectors).argmax(axis=0), [0, 1]])
    total_variance = (centered**2).sum() or 1
    return vectors * signs * np.sqrt(variances), variances / total_variance


def find_swaps(
    log_expression: np.ndarray, group: np.ndarray, individual: np.ndarray
) -> Iterator[SampleSwap]:
    """Yield the libraries that are closer to another `group` than to their replicates.

    `group` and `individual` are indices (library,). Candidate groups exclude the library's
    individual: its other samples resemble the library even without a swap, and are the most likely
    counterpart of one.
    """
    order = np.argsort(group, kind="stable")
    pair_starts = np.flatnonzero(np.diff(group[order]) == 0)
    if not len(pair_starts) or len(log_expression) < _MIN_MARKER_GENES:
        return
    profiles = _scale_by_replicate_noise(log_expression, order[pair_starts], order[pair_starts + 1])
    gram = profiles @ profiles.T
    distances = gram.diagonal() - 2 * gram  # Squared distances, up to a constant in each row.

    for index in range(len(profiles)):
        is_same_group = group == group[index]
        is_other_individual = individual != individual[index]
        replicate_indices = np.flatnonzero(is_same_group & (np.arange(len(group)) != index))
        if not len(replicate_indices):
            continue
        # Most libraries are nearest to a replicate, and have no candidate groups.
        is_closer = distances[index] < distances[index, replicate_indices].min()
        closer_indices = np.flatnonzero(is_closer & ~is_same_group & is_other_individual)
        closer_indices = closer_indices[np.argsort(distances[index, closer_indices])]
        candidate_groups = list(dict.fromkeys(group[closer_indices].tolist()))
        if len(replicate_indices) == 1:
            # Add the replicate's nearest neighbor, so that its noise alone makes no marker genes.
            neighbor_indices = np.argsort(distances[replicate_indices[0]])
            neighbor_indices = neighbor_indices[~is_same_group[neighbor_indices]]
            replicate_indices = np.r_[replicate_indices, neighbor_indices[:1]]

        swaps = []
        for candidate_group in candidate_groups[:_MAX_CANDIDATE_GROUPS]:
            candidate_indices = np.flatnonzero((group == candidate_group) & is_other_individual)
            if swap := _score_swap(profiles, index, replicate_indices, candidate_indices):
                swaps.append(swap)
        best_swap = max(swaps, key=lambda swap: swap.supporting_fraction, default=None)
        if best_swap and best_swap.supporting_fraction >= _MIN_SUPPORTING_FRACTION:
            yield best_swap


def _scale_by_replicate_noise(
    log_expression: np.ndarray, first_indices: np.ndarray, second_indices: np.ndarray
) -> np.ndarray:
    """Return centered profiles (library, gene), in standard deviations between replicates.

    `first_indices` and `second_indices` are the libraries of pairs of replicates.
    """
    mad = np.median(
        abs(log_expression[:, first_indices] - log_expression[:, second_indices]), axis=1
    )
    noise_sd = np.maximum(mad, np.median(mad)) / _MAD_PER_SD + _NOISE_SD_OFFSET
    gene_means = log_expression.mean(axis=1, keepdims=True)
    return np.ascontiguousarray(((log_expression - gene_means) / noise_sd[:, None]).T)


def _score_swap(
    profiles: np.ndarray, index: int, replicate_indices: np.ndarray, candidate_indices: np.ndarray
) -> SampleSwap | None:
    """Compare library `index` with two groups. Return None if too few genes separate them."""
    candidate_median = np.median(profiles[candidate_indices], axis=0)
    replicate_median = np.median(profiles[replicate_indices], axis=0)
    direction = np.sign(replicate_median - candidate_median)
    gaps = (direction * (profiles[replicate_indices] - candidate_median)).min(axis=0)
    is_marker = gaps > _MIN_MARKER_GAP
    marker_gene_count = int(is_marker.sum())
    if marker_gene_count < _MIN_MARKER_GENES:
        return None
    profile = profiles[index]
    supports_swap = abs(profile - candidate_median) < abs(profile - replicate_median)
    supporting_fraction = float(supports_swap[is_marker].mean())
    return SampleSwap(index, int(candidate_indices[0]), marker_gene_count, supporting_fraction)
