"""Describe an analysis's hidden factors, library weights and composition correction."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from tsde.errors import format_name_list
from tsde.formatting import format_time
from tsde.methods.dynb.settings import DynbSettings
from tsde.stats.noise.estimation import MAX_LIBRARY_COUNT, MIN_GENE_COUNT
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.factor_correlations import (
    ColumnCorrelation,
    EncodedColumn,
    encode_columns,
    find_correlations,
)
from tsde.summary.formatting import format_count
from tsde.summary.tissue_results import TissueResults

logger = logging.getLogger(__name__)

_MAX_LISTED_NAMES = 3
_MIN_GROUP_SIZE = 3
_MIN_LOW_WEIGHT_FRACTION = 0.75
"""A condition or time is reported as a whole if this fraction of its libraries has low weights."""
_MAX_OTHER_LOW_WEIGHT_FRACTION = 0.5
"""The fraction among all other libraries must be below this."""
_CONFOUNDING_NOTE = (
    "cannot be told from a broad response in this design, so effects along {pronoun} "
    "are rarely called. --factors 0 turns that off."
)


@dataclass(frozen=True)
class TissueNoise:
    """What the noise stage stored for one tissue."""

    tissue: TissueResults
    columns: list[EncodedColumn]
    """Those of the sample sheet. Empty if no tissue has factors."""

    @property
    def factors(self) -> np.ndarray:
        """(library, factor): scores in natural logs for a typical gene."""
        design = self.tissue.design
        no_factors = np.empty((len(design.time), 0))
        return no_factors if design.hidden_factors is None else design.hidden_factors

    @property
    def factor_count(self) -> int:
        return self.factors.shape[1]

    @property
    def confounded_count(self) -> int:
        """The number of last factors that the design cannot distinguish from a response."""
        return int(self.tissue.dataset.attrs.get("confounded_factors", 0))

    def is_confounded(self, factor_index: int) -> bool:
        return factor_index >= self.factor_count - self.confounded_count

    @cached_property
    def correlations(self) -> list[list[ColumnCorrelation]]:
        """For each factor."""
        sample_indices = self.tissue.design.sample_indices
        return [
            find_correlations(scores, self.columns, sample_indices) for scores in self.factors.T
        ]

    @cached_property
    def weights(self) -> np.ndarray:
        """(library,)"""
        return self.tissue["library_weight"]

    @property
    def low_weight_count(self) -> int:
        return int(np.count_nonzero(self.weights < 1))

    @cached_property
    def composition_change(self) -> float:
        """The largest relative change of a size factor, in either direction: 0.1 for 1.1-fold."""
        return math.expm1(abs(self.tissue["composition_shift"]).max())

    @property
    def skip_reason(self) -> str | None:
        """Why neither factors nor weights could be estimated, if that was so."""
        if len(self.weights) > MAX_LIBRARY_COUNT:
            return f"more than {MAX_LIBRARY_COUNT:,} libraries"
        if self.tissue.dataset.attrs.get("noise_genes", MIN_GENE_COUNT) < MIN_GENE_COUNT:
            return f"fewer than {MIN_GENE_COUNT:,} well-expressed genes"
        return None


@dataclass(frozen=True)
class NoiseSummary:
    """The noise estimates of all tissues of an analysis."""

    results: AnalysisResults
    tissues: Mapping[str, TissueNoise]

    @classmethod
    def from_results(cls, results: AnalysisResults) -> NoiseSummary | None:
        """Return None if the analysis stores no noise estimates."""
        if not results.has_variable("library_weight"):
            return None
        tissues = results.full_results.tissues
        has_factors = any(tissue.design.hidden_factors is not None for tissue in tissues.values())
        columns = encode_columns(results.study.sheet) if has_factors else []
        return cls(results, {name: TissueNoise(item, columns) for name, item in tissues.items()})

    @cached_property
    def settings(self) -> DynbSettings:
        return DynbSettings.from_record(self.results.record.settings)

    @property
    def requested_factor_count(self) -> int | None:
        """None if it was estimated."""
        return self.settings.factor_count

    @property
    def is_weighting_enabled(self) -> bool:
        return self.settings.has_library_weights

    @property
    def is_composition_enabled(self) -> bool:
        """Whether the setting is on, and the size factors were estimated from all genes."""
        return (
            self.settings.composition != "none"
            and self.settings.normalize != "none"
            and self.results.normalization_variables.isdisjoint({"size_factor", "spike_in"})
        )

    def describe_adjustments(self) -> list[str]:
        """Return ASCII lines, apart from users' names. Details start with two spaces."""
        if self.results.is_screen:
            lines = list(_describe_screen(self.tissues))
        else:
            (noise,) = self.tissues.values()
            lines = [*_describe_factors(noise), *_describe_weights(noise)]
            if noise.composition_change:
                lines.append(
                    f"Composition: size factors corrected by up to {noise.composition_change:.0%}, "
                    "since many genes change in one direction."
                )
        lines += self._describe_limits()
        return lines or list(self._describe_no_adjustment())

    def _describe_limits(self) -> Iterator[str]:
        """Yield what was requested and could not be estimated."""
        requested_count = self.requested_factor_count
        estimates = ["hidden factors"] * (requested_count != 0)
        estimates += ["library weights"] * self.is_weighting_enabled
        names_by_reason: dict[str, list[str]] = {}
        short_counts = {}
        for name, noise in self.tissues.items():
            if noise.skip_reason:
                names_by_reason.setdefault(noise.skip_reason, []).append(name)
            elif noise.factor_count < (requested_count or 0):
                short_counts[name] = noise.factor_count
        for reason, names in names_by_reason.items() if estimates else ():
            scope = self._format_scope(names)
            yield f"No {' or '.join(estimates)} were estimated{scope}: there are {reason}."
        if short_counts:
            yield (
                f"--factors {requested_count} was requested, but the samples allow at most "
                f"{max(short_counts.values())}{self._format_scope(list(short_counts))}."
            )

    def _describe_no_adjustment(self) -> Iterator[str]:
        """Name only the adjustments that were enabled."""
        is_enabled = {
            "hidden factors": self.requested_factor_count != 0,
            "noisy libraries": self.is_weighting_enabled,
            "composition bias": self.is_composition_enabled,
        }
        if names := [name for name in is_enabled if is_enabled[name]]:
            alternatives = " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
            yield f"No evidence of {alternatives}."

    def _format_scope(self, tissue_names: list[str]) -> str:
        if not self.results.is_screen:
            return ""
        return f" in {format_name_list(tissue_names, _MAX_LISTED_NAMES)}"


def describe_noise(results: AnalysisResults) -> list[str]:
    """Return the lines of a run's summary; none if the analysis stores no noise estimates."""
    summary = NoiseSummary.from_results(results)
    return summary.describe_adjustments() if summary else []


def log_noise(fit: xr.DataTree) -> None:
    """Log the lines of `describe_noise` for a finished `fit`, at the level INFO."""
    if logger.isEnabledFor(logging.INFO):
        for line in describe_noise(AnalysisResults.from_tree(fit)):
            logger.info("%s", line)


def _describe_factors(noise: TissueNoise) -> Iterator[str]:
    count = noise.factor_count
    if not count:
        return
    has_correlations = any(noise.correlations)
    suffix = "" if has_correlations else " No column of the sample sheet correlates with {}."
    suffix = suffix.format("it" if count == 1 else "them")
    yield f"Adjusted for {format_count(count, 'hidden factor')}.{suffix}"
    for number, correlations in enumerate(noise.correlations, start=1):
        if correlations:
            items = [f"{name!r} (R2 {adjusted_r2:.2f})" for name, adjusted_r2 in correlations]
            yield f"  Factor {number} correlates with {_format_items(items)}."
    if has_correlations and not all(noise.correlations):
        yield "  No column correlates with the rest."
    if noise.confounded_count == 1:
        yield f"  Factor {count} {_CONFOUNDING_NOTE.format(pronoun='it')}"
    elif noise.confounded_count:
        first_number = count - noise.confounded_count + 1
        numbers = f"{first_number} {'and' if noise.confounded_count == 2 else 'to'} {count}"
        yield f"  Factors {numbers} {_CONFOUNDING_NOTE.format(pronoun='them')}"


def _describe_weights(noise: TissueNoise) -> Iterator[str]:
    """Name the conditions and times whose weights are low, then the lowest other libraries."""
    if not noise.low_weight_count:
        return
    weights, design = noise.weights, noise.tissue.design
    masks = {
        f"condition {name!r}": membership == 1
        for name, membership in zip(design.conditions, design.membership.T, strict=True)
    }
    masks |= {f"time {format_time(time)}": design.time == time for time in np.unique(design.time)}
    is_unlisted = weights < 1
    items = []
    for label, mask in masks.items():
        if (
            _MIN_GROUP_SIZE <= mask.sum() < len(mask)
            and is_unlisted[mask].mean() >= _MIN_LOW_WEIGHT_FRACTION
            and is_unlisted[~mask].mean() < _MAX_OTHER_LOW_WEIGHT_FRACTION
        ):
            items.append(f"{label} (median {np.median(weights[mask]):.2g})")
            is_unlisted &= ~mask
    names = noise.tissue.libraries["sample"].to_numpy()
    order = np.argsort(weights, kind="stable")
    library_items = [f"{names[i]!r} ({weights[i]:.2g})" for i in order[is_unlisted[order]]]
    text = ", ".join(filter(None, [*items, _format_items(library_items)]))
    yield f"Low weights for {noise.low_weight_count:,} of {len(weights):,} libraries: {text}."


def _describe_screen(tissues: Mapping[str, TissueNoise]) -> Iterator[str]:
    """Yield at most five lines, whatever the number of tissues."""

    def describe_largest(values: Mapping[str, float], format_spec: str) -> str:
        names = sorted(filter(values.__getitem__, values), key=lambda name: -values[name])
        items = [f"{name!r} ({values[name]:{format_spec}})" for name in names]
        return f"in {len(names):,} of {len(tissues):,} tissues: {_format_items(items)}."

    factor_counts = {name: noise.factor_count for name, noise in tissues.items()}
    if any(factor_counts.values()):
        yield f"Adjusted for hidden factors {describe_largest(factor_counts, 'd')}"
    tissue_counts = Counter(
        column
        for noise in tissues.values()
        for column in dict.fromkeys(item.column for items in noise.correlations for item in items)
    )
    if tissue_counts:
        items = [
            f"{name!r} ({format_count(n, 'tissue')})" for name, n in tissue_counts.most_common()
        ]
        yield f"  They correlate with {_format_items(items)}."
    if names := [name for name, noise in tissues.items() if noise.confounded_count]:
        scope = format_name_list(names, _MAX_LISTED_NAMES)
        yield f"  In {scope}, some {_CONFOUNDING_NOTE.format(pronoun='them')}"
    low_weight_counts = {name: noise.low_weight_count for name, noise in tissues.items()}
    if any(low_weight_counts.values()):
        yield f"Libraries with low weights {describe_largest(low_weight_counts, ',')}"
    changes = {name: noise.composition_change for name, noise in tissues.items()}
    if any(changes.values()):
        yield f"Size factors corrected for composition {describe_largest(changes, '.0%')}"


def _format_items(items: list[str]) -> str:
    """Join the first `_MAX_LISTED_NAMES` of `items`, and count the rest."""
    omitted_count = len(items) - _MAX_LISTED_NAMES
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(items[:_MAX_LISTED_NAMES]) + suffix
