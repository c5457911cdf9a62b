"""Size factors by DESeq's median of ratios (Anders and Huber 2010), in bounded memory."""

from collections.abc import Callable, Iterable

import numpy as np

MIN_NORMALIZATION_GENES = 10
"""With fewer, the median of ratios would remove the differences that are being tested."""

_MIN_ZERO_FREE_GENES = 20
"""The median of so few is noisy, but the positive-counts form underestimates depth differences."""
_MAX_RATIOS_PER_PASS = 2**24
_MIN_PSEUDOCOUNT_FRACTION = 0.01
_MIN_PSEUDOCOUNT_OCCURRENCES = 20


def estimate_size_factors(
    iterate_blocks: Callable[[], Iterable[np.ndarray]],
    min_gene_count: int = MIN_NORMALIZATION_GENES,
) -> np.ndarray | None:
    """Return size factors (library,), or None if fewer than `min_gene_count` genes have reads.

    Each call of `iterate_blocks` yields all counts, in blocks of (gene, library). NaN is ignored.
    If few genes are free of zeros, this uses DESeq2's positive-counts form ("poscounts").
    """
    nonzero_gene_count = zero_free_gene_count = library_count = 0
    for counts in iterate_blocks():
        nonzero_gene_count += int(_compute_usable_gene_mask(counts, allow_zeros=True).sum())
        zero_free_gene_count += int(_compute_usable_gene_mask(counts, allow_zeros=False).sum())
        library_count = counts.shape[1]
    if nonzero_gene_count < min_gene_count:
        return None
    allow_zeros = zero_free_gene_count < min(_MIN_ZERO_FREE_GENES, nonzero_gene_count / 2)
    usable_gene_count = nonzero_gene_count if allow_zeros else zero_free_gene_count

    log_factors = []
    libraries_per_pass = max(1, _MAX_RATIOS_PER_PASS // usable_gene_count)
    for start in range(0, library_count, libraries_per_pass):
        library_slice = slice(start, start + libraries_per_pass)
        ratio_blocks = [
            _compute_log_ratios(counts, library_slice, allow_zeros) for counts in iterate_blocks()
        ]
        for library_ratios in zip(*ratio_blocks, strict=True):
            log_factors.append(_compute_median(np.concatenate(library_ratios)))
    log_center = np.mean(log_factors) if allow_zeros else 0
    return np.exp(np.array(log_factors) - log_center)


def detect_pseudocount(blocks: Iterable[np.ndarray]) -> float:
    """Return the minimum of `blocks` if it is frequent enough to represent no reads, or else 0."""
    minimum = np.inf
    minimum_count = value_count = 0
    for block in blocks:
        block_minimum = np.fmin.reduce(block, axis=None)
        if block_minimum == 0:
            return 0.0
        if block_minimum < minimum:
            minimum = block_minimum
            minimum_count = 0
        minimum_count += int(np.count_nonzero(block == minimum))
        value_count += block.size
    threshold = max(_MIN_PSEUDOCOUNT_FRACTION * value_count, _MIN_PSEUDOCOUNT_OCCURRENCES)
    return float(minimum) if minimum_count > threshold else 0.0


def remove_pseudocount(values: np.ndarray, pseudocount: float) -> np.ndarray:
    """Replace `pseudocount` with 0 in `values`, so that dividing by size factors keeps the ties."""
    return np.where(values == pseudocount, 0, values) if pseudocount else values


def _compute_usable_gene_mask(counts: np.ndarray, allow_zeros: bool) -> np.ndarray:
    """Return (gene,): whether the gene has reads and, unless `allow_zeros`, no zero count."""
    has_reads = np.asarray((counts > 0).any(axis=1))
    return has_reads if allow_zeros else has_reads & ~(counts == 0).any(axis=1)


def _compute_log_ratios(counts: np.ndarray, library_slice: slice, allow_zeros: bool) -> np.ndarray:
    """Return (library, usable gene): log(count / geometric mean), or NaN for a count of 0."""
    counts = counts[_compute_usable_gene_mask(counts, allow_zeros)]
    is_positive = counts > 0
    log_counts = np.log(counts, out=np.zeros(counts.shape), where=is_positive)
    observed_count = (counts >= 0).sum(axis=1, keepdims=True)
    log_means = log_counts.sum(axis=1, keepdims=True) / observed_count
    log_ratios = log_counts[:, library_slice] - log_means
    log_ratios[~is_positive[:, library_slice]] = np.nan
    return log_ratios.T


def _compute_median(values: np.ndarray) -> float:
    """Return the median of `values` without NaN, or 0 if all are NaN."""
    values = np.sort(values)  # Faster than the partition in np.nanmedian.
    count = np.searchsorted(values, np.nan)
    return (values[(count - 1) // 2] + values[count // 2]) / 2 if count else 0.0
