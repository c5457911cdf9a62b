"""Select a stratified sample of genes from which to estimate the prior.

Only genes that differ between conditions inform the difference's prior, and a simple random sample
contains few of them. So all genes with a top screening score are included, along with a subsample
of the remainder. Inverse-probability weights remove the selection bias, whatever the score.
"""

import numpy as np

from tsde.stats.design import Design
from tsde.stats.dynb.model.gene_blocks import compute_log_mean_count

MIN_TRAINING_MEAN_COUNT = 1.0
"""Genes with a lower mean count carry almost no information about the hyperparameters."""

_MIN_CANDIDATE_GENES = 1000
_MAX_CANDIDATE_GENES = 24_000
_MAX_CANDIDATE_MATRIX_SIZE = 4_000_000
_TOP_GENE_COUNT = 1536
_BACKGROUND_GENE_COUNT = 2560
_GENES_PER_STRATUM = 500
_MEDIAN_SCORE_EPSILON = 1e-9


def compute_max_candidates(library_count: int) -> int:
    """Return the number of genes to sample from: a whole genome, subject to a memory limit."""
    memory_limited_count = _MAX_CANDIDATE_MATRIX_SIZE // library_count
    return max(_MIN_CANDIDATE_GENES, min(_MAX_CANDIDATE_GENES, memory_limited_count))


def select_training_sample(
    design: Design, counts: np.ndarray, exposure: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sampled genes' indices, and their weights, which have mean 1.

    `counts` and `exposure` are (gene, library), and the genes must be in pseudorandom order.
    """
    gene_count = len(counts)
    if gene_count <= _TOP_GENE_COUNT + _BACKGROUND_GENE_COUNT:
        return np.arange(gene_count), np.ones(gene_count)
    scores = _compute_screening_scores(design, counts, exposure)
    top_indices = np.argsort(-scores, kind="stable")[:_TOP_GENE_COUNT]
    background_indices = np.delete(np.arange(gene_count), top_indices)
    gene_indices = np.r_[top_indices, background_indices[:_BACKGROUND_GENE_COUNT]]
    background_weight = len(background_indices) / _BACKGROUND_GENE_COUNT
    gene_weights = np.repeat([1, background_weight], [_TOP_GENE_COUNT, _BACKGROUND_GENE_COUNT])
    return gene_indices, gene_weights / gene_weights.mean()


def _compute_screening_scores(
    design: Design, counts: np.ndarray, exposure: np.ndarray
) -> np.ndarray:
    """Return each gene's extra sum of squares of M1 over M0, on the log scale.

    Scores are relative to the median among genes with a similar mean count.
    """
    log_mean_count = compute_log_mean_count(counts, exposure)
    log_counts = np.log((counts + 1) / (exposure + np.exp(-log_mean_count)[:, None]))
    null_groups = np.zeros(len(design.time)) if design.is_single_condition else design.time
    alternative_sum_of_squares = _compute_explained_sum_of_squares(log_counts, design.cell_indices)
    null_sum_of_squares = _compute_explained_sum_of_squares(log_counts, null_groups)
    scores = alternative_sum_of_squares - null_sum_of_squares

    sorted_indices = np.argsort(log_mean_count, kind="stable")
    for stratum_indices in np.array_split(sorted_indices, len(counts) // _GENES_PER_STRATUM):
        scores[stratum_indices] /= np.median(scores[stratum_indices]) + _MEDIAN_SCORE_EPSILON
    return scores


def _compute_explained_sum_of_squares(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the uncentered sum of squares of `values`, (gene, library), due to group means."""
    is_member = groups[:, None] == np.unique(groups)
    return ((values @ is_member) ** 2 / is_member.sum(axis=0)).sum(axis=1)
