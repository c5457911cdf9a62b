"""Naive reference implementations of JTK's statistics and null distributions."""

from collections import Counter
from functools import cache
from itertools import combinations, product
from math import comb, prod

import numpy as np
from scipy.stats import rankdata


def compute_score(x, y):
    """Return concordant minus discordant pairs of `x` and `y`, both of shape (time,)."""
    pairs = combinations(range(len(x)), 2)
    return sum(np.sign(x[j] - x[i]) * np.sign(y[j] - y[i]) for i, j in pairs)


def compute_tau(x, y):
    return compute_score(x, y) / comb(len(x), 2)


def compute_p_tau(x, y):
    """Return the exact p-value, by enumerating assignments of y values to the tie groups of x."""
    x_group_sizes, y_group_sizes = (
        tuple(np.unique(side, return_counts=True)[1].tolist()) for side in (x, y)
    )

    @cache
    def count_scores(x_group, available_counts):
        """Count permutations by score, from `x_group` on, with `available_counts` per y value."""
        if x_group == len(x_group_sizes):
            return Counter({0: 1})
        group_size = x_group_sizes[x_group]
        score_counts = Counter()
        count_ranges = [range(min(count, group_size) + 1) for count in available_counts]
        for assigned_counts in product(*count_ranges):
            if sum(assigned_counts) != group_size:
                continue
            count_pairs = list(zip(available_counts, assigned_counts, strict=True))
            remaining_counts = tuple(available - assigned for available, assigned in count_pairs)
            group_score = sum(
                count * (sum(remaining_counts[i + 1 :]) - sum(remaining_counts[:i]))
                for i, count in enumerate(assigned_counts)
            )
            multiplicity = prod(comb(available, assigned) for available, assigned in count_pairs)
            for later_score, count in count_scores(x_group + 1, remaining_counts).items():
                score_counts[group_score + later_score] += multiplicity * count
        return score_counts

    null_counts = count_scores(0, y_group_sizes)
    observed_score = compute_score(x, y)
    tail_count = sum(count for score, count in null_counts.items() if score <= observed_score)
    return tail_count / null_counts.total()


def compute_reversal_statistic(ranks, replicate_counts, opposite_means):
    """Return the statistic of `ranks` (permutation, sample), whose samples are sorted by time.

    `replicate_counts` has shape (time,), and `opposite_means` has shape (permutation, time).
    """
    sample_count = ranks.shape[1]
    time_count = len(replicate_counts)
    time_starts = np.cumsum(replicate_counts) - replicate_counts
    means = np.add.reduceat(ranks, time_starts, axis=1) / replicate_counts
    between_sum_squares = ((means - (sample_count + 1) / 2) ** 2 * replicate_counts).sum(axis=1)
    total_sum_squares = np.var(np.arange(sample_count)) * sample_count
    variance = (total_sum_squares - between_sum_squares) / (sample_count - time_count)
    statistic = np.zeros(len(ranks))
    for i, j in combinations(range(time_count), 2):
        standard_error = np.sqrt(variance * (1 / replicate_counts[i] + 1 / replicate_counts[j]))
        t = (means[:, i] - means[:, j]) / standard_error
        is_reversed = t * (opposite_means[:, i] - opposite_means[:, j]) < 0
        statistic += np.where(is_reversed, abs(t) ** 5, 0)
    return statistic


def compute_reversal_statistics(x, y):
    """Return both sides' statistics for one gene. `x` and `y` list the replicates of each time."""
    ranks = [rankdata(np.concatenate(side)) for side in (x, y)]
    replicate_counts = [np.array([len(values) for values in side]) for side in (x, y)]
    mean_ranks = [
        np.array([values.mean() for values in np.split(side_ranks, np.cumsum(counts)[:-1])])
        for side_ranks, counts in zip(ranks, replicate_counts, strict=True)
    ]
    return [
        compute_reversal_statistic(ranks[i][None], replicate_counts[i], mean_ranks[1 - i][None])[0]
        for i in range(2)
    ]


def sample_order_null(rng, replicate_counts, permutation_count):
    """Return the statistics of independent random permutations, against random orders of times."""
    ranks = rankdata(rng.random((permutation_count, sum(replicate_counts))), axis=1)
    random_orders = rng.random((permutation_count, len(replicate_counts)))
    return compute_reversal_statistic(ranks, np.array(replicate_counts), random_orders)
