"""Summarize a count matrix to detect empty libraries and values that are not raw counts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from tsde.errors import InputError, format_name_list

_MIN_EXPRESSED_GENES = 50
"""With fewer, most checks are skipped as unreliable."""
_EXPRESSED_COUNT_THRESHOLD = 9
_MAX_LOG_VALUE = 30
_MAX_BELOW_HALF_FRACTION = 0.08
"""Of the positive values. In estimated counts it is up to 3%, and in FPKM mostly above 11%."""
_NONINTEGER_MAJORITY = 0.8
"""Of the positive values. Rounding to one decimal leaves 90% fractional."""
_MIN_FPKM_NONINTEGER_FRACTION = 0.9
_MIN_FILTERED_TPM_TOTAL = 0.9e6
_CPM_TOTAL_RANGE = 0.7e6, 1.1e6
"""For the geometric mean: normalization factors multiply to 1, and filtering lowers each total."""
_MIN_VARIANCE_RATIO = 0.5
_SHALLOW_VARIANCE_RATIO_RANGE = 0.8, 2.0
"""The variance ratios of raw counts with about a million reads per library."""

_MAX_SUBSAMPLE_GENES = 8192
_MAX_SUBSAMPLE_LIBRARIES = 48
_MIN_GENES_PER_PAIR = 200
_MIN_DEPTH_PROPORTION, _MAX_DEPTH_PROPORTION = 0.1, 0.9
_MAX_CHI_SQUARE = 4

_LATTICE_GAP_COUNT = 20
_LATTICE_GAP_TOLERANCE = 0.2
_MIN_REGULAR_GAP_FRACTION = 0.8
_MIN_RELATIVE_STEP_RANGE = 0.01


@dataclass(frozen=True)
class CountStatistics:
    """Summary statistics of a count matrix (gene, library)."""

    library_totals: np.ndarray
    """(library,): the column sums, or NaN if all values of the library are missing."""
    max_value: float
    expressed_gene_count: int
    """Genes without a zero or, while a library's running total is 0, with a count above 9."""
    noninteger_fraction: float
    """The fraction of the positive values that are not integers."""
    below_half_fraction: float
    """The fraction of the positive values that are below 0.5."""
    first_missing_index: tuple[int, int] | None
    """The (gene, library) index of the first NaN."""
    nonzero_gene_count: int
    """The number of genes with a positive value in at least one library."""
    subsample: np.ndarray
    """(gene, library): evenly spaced nonzero genes, in the first libraries."""

    @classmethod
    def from_blocks(cls, blocks: Iterable[np.ndarray]) -> CountStatistics:
        """Compute the statistics in one pass over `blocks`, each (gene, library)."""
        totals = np.full(1, np.nan)
        max_value = 0.0
        gene_count = expressed_gene_count = nonzero_gene_count = 0
        positive_count = noninteger_count = below_half_count = 0
        first_missing_index = None
        subsample = None
        stride = 1
        for counts in blocks:
            is_library_missing = np.zeros(counts.shape[1], bool)
            if counts.dtype.kind == "f":
                is_missing = np.isnan(counts)
                if is_missing.any():
                    if first_missing_index is None:
                        row, library_index = divmod(int(is_missing.argmax()), counts.shape[1])
                        first_missing_index = gene_count + row, library_index
                    counts = np.where(is_missing, 0, counts)
                    is_library_missing = is_missing.all(axis=0)
                nonzero_count = int(np.count_nonzero(counts))
                positive_count += nonzero_count
                noninteger_count += int(np.count_nonzero(counts != counts.round()))
                below_half_count += nonzero_count - int(np.count_nonzero(counts >= 0.5))

            updated_totals = np.nan_to_num(totals) + counts.sum(axis=0)
            totals = np.where(is_library_missing, totals, updated_totals)
            gene_maxima = counts.max(axis=1)
            max_value = max(max_value, gene_maxima.max())
            if totals.all():
                is_expressed = counts.all(axis=1)
            else:
                is_expressed = gene_maxima > _EXPRESSED_COUNT_THRESHOLD
            expressed_gene_count += int(np.sum(is_expressed))
            gene_count += len(counts)

            # Take one nonzero gene per `stride`, and double the stride when the subsample is full.
            rows = np.flatnonzero(gene_maxima)[-nonzero_gene_count % stride :: stride]
            sampled = counts[rows, :_MAX_SUBSAMPLE_LIBRARIES]
            subsample = sampled if subsample is None else np.vstack([subsample, sampled])
            while len(subsample) > _MAX_SUBSAMPLE_GENES:
                subsample = subsample[::2]
                stride *= 2
            nonzero_gene_count += int(np.count_nonzero(gene_maxima))
        return cls(
            library_totals=totals,
            max_value=max_value,
            expressed_gene_count=expressed_gene_count,
            noninteger_fraction=noninteger_count / max(positive_count, 1),
            below_half_fraction=below_half_count / max(positive_count, 1),
            first_missing_index=first_missing_index,
            nonzero_gene_count=nonzero_gene_count,
            subsample=np.array(subsample, float),
        )

    @cached_property
    def variance_ratio(self) -> float:
        """The variance of the subsample's low values, as a multiple of the Poisson variance."""
        return estimate_variance_ratio(self.subsample)

    def validate_libraries(self, library_names: Sequence[str]) -> None:
        """Raise InputError if all libraries are empty, or if any is while genes are expressed."""
        if not (self.library_totals > 0).any():
            raise InputError(
                f"every count is zero or missing in {format_name_list(library_names)}. Check the "
                "count table."
            )
        empty_names = np.array(library_names)[self.library_totals == 0]
        if len(empty_names) and self.expressed_gene_count >= _MIN_EXPRESSED_GENES:
            raise InputError(
                f"there are no reads at all in {format_name_list(empty_names)}. Remove empty "
                "samples from the sample sheet."
            )

    def validate_raw_counts(self, gene_ids: np.ndarray, library_names: Sequence[str]) -> None:
        """Raise InputError for NaN, logs, CPM, TPM or FPKM. Fractional estimated counts pass."""
        if self.first_missing_index:
            gene_index, library_index = self.first_missing_index
            raise InputError(
                f"the count of gene {gene_ids[gene_index]!r} in sample "
                f"{library_names[library_index]!r} is missing. Write 0 for no reads, or remove "
                "that gene or sample, or use JTK."
            )
        if description := self.describe_apparent_unit():
            raise InputError(
                f"the counts look like {description}. DyNB models the variance from read counts, "
                "so supply raw counts, or use JTK."
            )

    def describe_apparent_unit(self) -> str | None:
        """Return the values' apparent unit and the evidence, or None if they may be raw counts."""
        if self.noninteger_fraction and (description := self._describe_noninteger_values()):
            return description
        if self.expressed_gene_count < _MIN_EXPRESSED_GENES:
            return None
        is_noninteger = self.noninteger_fraction > _NONINTEGER_MAJORITY
        geometric_mean_total = np.exp(np.log(self.library_totals[self.library_totals > 0]).mean())
        is_per_million = _CPM_TOTAL_RANGE[0] < geometric_mean_total < _CPM_TOTAL_RANGE[1]
        if is_noninteger and is_per_million and _is_rescaled_lattice(self.subsample):
            return (
                "CPM: each sample's values are multiples of a sample-specific step, and sum to "
                "about a million"
            )
        if (is_noninteger or is_per_million) and self.variance_ratio < _MIN_VARIANCE_RATIO:
            return (
                "CPM, FPKM or TPM: the variance of low values between samples is "
                f"{self.variance_ratio:.0%} of the Poisson variance, the minimum for read counts"
            )
        return None

    def _describe_noninteger_values(self) -> str | None:
        """Return the unit that the totals, the maximum or the small values indicate, if any."""
        totals = self.library_totals
        has_enough_genes = self.expressed_gene_count >= _MIN_EXPRESSED_GENES
        # Subsampled estimated counts may sum to a million too, but many of them are integers.
        may_be_tpm = self.noninteger_fraction > _NONINTEGER_MAJORITY or not has_enough_genes
        if may_be_tpm and np.allclose(totals, 1e6, rtol=1e-3):
            return "TPM or CPM: some are fractional, and each sample sums to a million"
        if not has_enough_genes:
            return None
        if self.max_value < _MAX_LOG_VALUE:
            return f"logs: some are fractional, and none is above {_MAX_LOG_VALUE}"
        if self.noninteger_fraction < _MIN_FPKM_NONINTEGER_FRACTION:
            return None
        if ((totals > _MIN_FILTERED_TPM_TOTAL) & (totals <= 1e6)).all():
            min_ratio, max_ratio = _SHALLOW_VARIANCE_RATIO_RANGE
            if not min_ratio < self.variance_ratio < max_ratio:
                return "TPM or CPM: they are fractional, and each sample sums to nearly a million"
        if self.below_half_fraction > _MAX_BELOW_HALF_FRACTION:
            return (
                f"FPKM or TPM: {self.below_half_fraction:.0%} of the positive values are below 0.5"
            )
        return None


def estimate_variance_ratio(values: np.ndarray) -> float:
    """Return the variance of low `values` (gene, library) over the Poisson variance.

    Each library is compared with its most similar one, and the result is the median, or NaN if
    there are too few values. Read counts give about 1 or more. Counts divided by a factor k give
    about 1 / k, plus biological variance.
    """
    library_count = values.shape[1]
    ratios = np.full((library_count, library_count), np.inf)
    for i, j in combinations(range(library_count), 2):
        ratios[i, j] = ratios[j, i] = _compute_pair_variance_ratio(values[:, i], values[:, j])
    min_ratios = ratios.min(axis=1)
    return float(np.median(min_ratios)) if np.isfinite(min_ratios).any() else np.nan


def _compute_pair_variance_ratio(first_values: np.ndarray, second_values: np.ndarray) -> float:
    """Return the mean binomial chi-square of two libraries (gene,), or inf if it is undefined.

    Of the genes whose sum is at least 2, it uses the quarter with the lowest sums.
    """
    sums = first_values + second_values
    is_informative = sums >= 2
    if np.count_nonzero(is_informative) < _MIN_GENES_PER_PAIR:
        return np.inf
    is_low = is_informative & (sums <= np.quantile(sums[is_informative], 0.25))
    first_values = first_values[is_low]
    sums = sums[is_low]
    proportion = first_values.sum() / sums.sum()
    if not _MIN_DEPTH_PROPORTION < proportion < _MAX_DEPTH_PROPORTION:
        return np.inf
    chi_squares = (first_values - proportion * sums) ** 2 / (sums * proportion * (1 - proportion))
    # Clipping limits the effect of differential genes.
    ratio = float(np.minimum(chi_squares, _MAX_CHI_SQUARE).mean())
    return np.inf if ratio == 0 else ratio  # Identical libraries do not measure the variance.


def _is_rescaled_lattice(values: np.ndarray) -> bool:
    """Return whether most libraries' lowest distinct values are evenly spaced, by unequal steps."""
    steps = []
    for library_values in values.T:
        gaps = np.diff(np.unique(library_values[library_values > 0]))[:_LATTICE_GAP_COUNT]
        if len(gaps) == _LATTICE_GAP_COUNT:
            step = np.median(gaps)
            regular_fraction = np.mean(abs(gaps / step - 1) < _LATTICE_GAP_TOLERANCE)
            if regular_fraction >= _MIN_REGULAR_GAP_FRACTION:
                steps.append(step)
    is_majority = 2 * len(steps) > values.shape[1]
    # Rounding also makes a lattice, but with the same step in every library.
    return is_majority and np.ptp(steps) > _MIN_RELATIVE_STEP_RANGE * max(steps)
