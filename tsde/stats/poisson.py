"""Measure how far the differences between replicates exceed Poisson noise.

A pair's variance ratio (index of dispersion) is its variance as a multiple of the Poisson variance:
about 1 for two lanes of a library, and rarely below 1.5 for biological replicates.
"""

from dataclasses import dataclass

import numpy as np

_MIN_MEAN_COUNT = 20
_MIN_GENES, _MAX_GENES = 50, 1000
_MAX_ABUNDANCE_QUANTILE = 0.95
"""The most abundant genes are excluded, since they would dominate the variance ratio."""
_MIN_CLOSE_RATIO = 0.6
"""Below it, the samples are copies, or the values are not counts."""
_MAX_CLOSE_RATIO = 2.0
_MAX_POISSON_RATIO = 1.25
_MAX_POISSON_DISPERSION = 0.001
_TECHNICAL_BASE_RATIO = 1.1
_MAX_TECHNICAL_DISPERSION = 0.003
_MIN_BIOLOGICAL_FACTOR = 3.0
"""The variance ratio of biological replicates, relative to that of technical replicates."""
_MIN_CLUSTERED_FRACTION = 2 / 3


@dataclass(frozen=True)
class ReplicateNoise:
    """The variance ratios of all pairs of replicates."""

    cells: list[np.ndarray]
    """The sample indices of each combination of condition and time."""
    variance_ratios: list[np.ndarray]
    """(sample, sample) for each of `cells`, or NaN if too few genes are expressed."""
    mean_count: float

    @classmethod
    def from_counts(cls, counts: np.ndarray, cell: np.ndarray) -> ReplicateNoise:
        """Compare the samples of `counts` (gene, sample) that share an index in `cell`."""
        cells = [np.flatnonzero(cell == index) for index in np.unique(cell)]
        means = counts.mean(axis=1)
        gene_indices = np.flatnonzero(means >= _MIN_MEAN_COUNT)
        gene_indices = gene_indices[np.argsort(means[gene_indices], kind="stable")]
        start = len(gene_indices) // 3
        stop = int(_MAX_ABUNDANCE_QUANTILE * len(gene_indices))
        gene_indices = gene_indices[start:stop]
        if len(gene_indices) < _MIN_GENES:
            ratios = [np.full((len(indices), len(indices)), np.nan) for indices in cells]
            return cls(cells, ratios, np.nan)
        stride = 1 + len(gene_indices) // _MAX_GENES
        selected_counts = counts[gene_indices[::stride]].T.astype(float)
        ratios = [_compute_variance_ratios(selected_counts[indices]) for indices in cells]
        return cls(cells, ratios, float(selected_counts.mean()))

    def cluster_poisson_samples(self) -> np.ndarray:
        """Return labels (sample,) that replicates share if they differ by Poisson noise alone."""
        cluster = self._cluster_samples(_MAX_CLOSE_RATIO)
        singletons = np.arange(len(cluster))
        within = self._split_ratios(cluster)[0]
        # At low depth, biological replicates are close to Poisson too.
        if not len(within) or within.mean() - 1 > _MAX_POISSON_DISPERSION * self.mean_count:
            return singletons
        clustered_fraction = (np.bincount(cluster)[cluster] > 1).mean()
        is_regular = clustered_fraction >= _MIN_CLUSTERED_FRACTION and self.is_technical(cluster)
        return cluster if is_regular or within.mean() <= _MAX_POISSON_RATIO else singletons

    def cluster_close_samples(self) -> np.ndarray:
        """Return labels (sample,) that replicates share if they are far closer than most pairs."""
        pair_ratios = np.concatenate(
            [ratios[np.triu_indices(len(ratios), 1)] for ratios in self.variance_ratios]
        )
        return self._cluster_samples(np.quantile(pair_ratios, 0.75) / _MIN_BIOLOGICAL_FACTOR)

    def is_biological(self, groups: np.ndarray) -> bool:
        """Return whether samples vary within `groups` (sample,) about as much as between them."""
        within, between = self._split_ratios(groups)
        if not len(within) or not len(between):
            return False
        return bool(np.median(within) > max(_MAX_CLOSE_RATIO, np.median(between) / 2))

    def is_technical(self, groups: np.ndarray) -> bool:
        """Return whether samples vary little within `groups` (sample,), and far more between."""
        within, between = self._split_ratios(groups)
        if not len(within) or not len(between):
            return False
        median_ratio = np.median(within)
        max_ratio = _TECHNICAL_BASE_RATIO + _MAX_TECHNICAL_DISPERSION * self.mean_count
        is_small = _MIN_CLOSE_RATIO < median_ratio < max_ratio
        return bool(is_small and np.median(between) > _MIN_BIOLOGICAL_FACTOR * median_ratio)

    def _cluster_samples(self, max_ratio: float) -> np.ndarray:
        """Return cluster labels (sample,) that join replicates with a ratio below `max_ratio`.

        A cell is clustered only if that relation is transitive within it.
        """
        cluster = np.arange(sum(map(len, self.cells)))
        for sample_indices, ratios in zip(self.cells, self.variance_ratios, strict=True):
            is_close = (ratios > _MIN_CLOSE_RATIO) & (ratios < max_ratio)
            np.fill_diagonal(is_close, True)
            first_close = is_close.argmax(axis=1)
            if ((first_close[:, None] == first_close) == is_close).all():
                cluster[sample_indices] = sample_indices[first_close]
        return cluster

    def _split_ratios(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the ratios of the pairs of replicates within `groups`, and between them."""
        within, between = [], []
        for sample_indices, ratios in zip(self.cells, self.variance_ratios, strict=True):
            is_same_group = groups[sample_indices, None] == groups[sample_indices]
            within.append(ratios[np.triu(is_same_group, 1)])
            between.append(ratios[np.triu(~is_same_group, 1)])
        return np.concatenate(within), np.concatenate(between)


def _compute_variance_ratios(counts: np.ndarray) -> np.ndarray:
    """Return the variance ratios (sample, sample) of `counts` (sample, gene)."""
    depth = np.maximum(counts.sum(axis=1), 1)
    # Twice the square root of a Poisson count has variance 1.
    stabilized = 2 * np.sqrt(counts / depth[:, None])
    stabilized -= stabilized.mean(axis=0)
    gram = stabilized @ stabilized.T / counts.shape[1]
    squared_distance = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
    return squared_distance / (1 / depth[:, None] + 1 / depth)
