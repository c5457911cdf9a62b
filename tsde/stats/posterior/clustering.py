"""Cluster genes by the shape of their differences, with deterministic spherical k-means."""

import math

import numpy as np

MAX_CLUSTERS = 12

_MIN_SIMILARITY_GAIN = 0.007
"""An added cluster must raise the mean cosine similarity of genes and centers by this much."""
_MIN_GENES_PER_CLUSTER = 4
"""On average. It limits the automatic number of clusters."""
_MAX_TRAINING_GENES = 3000
_MAX_CANDIDATE_CENTERS = 100
_MAX_ITERATIONS = 30
_MIN_NORM = 1e-12


def cluster_shapes(profiles: np.ndarray, cluster_count: int | None = None) -> np.ndarray:
    """Return cluster numbers (gene,) for `profiles` (gene, point), from 1 by decreasing size.

    Centers are added greedily: the candidate gene that most increases the total cosine similarity
    is added, and all centers are refined. If `cluster_count` is None, this stops when the gain
    falls below `_MIN_SIMILARITY_GAIN`.
    """
    if not len(profiles):
        return np.empty(0, int)
    shapes = _normalize_rows(profiles.astype(float))
    training_shapes = _subsample_rows(shapes, _MAX_TRAINING_GENES)
    candidates = _subsample_rows(training_shapes, _MAX_CANDIDATE_CENTERS)
    candidate_similarity = training_shapes @ candidates.T
    max_count = cluster_count or min(MAX_CLUSTERS, max(len(shapes) // _MIN_GENES_PER_CLUSTER, 2))

    centers = np.empty((0, shapes.shape[1]))
    similarity = np.full(len(training_shapes), -1.0)  # Of each gene and its nearest center.
    for _ in range(min(max_count, len(shapes))):
        best_index = np.maximum(candidate_similarity, similarity[:, None]).sum(axis=0).argmax()
        new_centers = _refine_centers(training_shapes, np.vstack([centers, candidates[best_index]]))
        new_similarity = (training_shapes @ new_centers.T).max(axis=1)
        gain = (new_similarity - similarity).mean()
        if not cluster_count and len(centers) and gain < _MIN_SIMILARITY_GAIN:
            break
        centers = new_centers
        similarity = new_similarity

    center_indices = (shapes @ centers.T).argmax(axis=1)
    size_ranks = np.argsort(np.argsort(-np.bincount(center_indices), kind="stable"))
    return 1 + size_ranks[center_indices]


def _refine_centers(shapes: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Run Lloyd's algorithm from `centers` (cluster, point). An empty cluster keeps its center."""
    for _ in range(_MAX_ITERATIONS):
        is_member = (shapes @ centers.T).argmax(axis=1) == np.arange(len(centers))[:, None]
        has_members = is_member.any(axis=1, keepdims=True)
        new_centers = np.where(has_members, _normalize_rows(is_member @ shapes), centers)
        if np.allclose(new_centers, centers):
            break
        centers = new_centers
    return centers


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Return `rows` scaled to unit Euclidean norm. A zero row stays zero."""
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), _MIN_NORM)


def _subsample_rows(rows: np.ndarray, max_count: int) -> np.ndarray:
    """Return up to `max_count` evenly spaced rows."""
    return rows[:: math.ceil(len(rows) / max_count)]
