"""One tissue of a stored analysis. Its variables, counts and draws are read on demand."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tsde.errors import InputError, make_damaged_error
from tsde.formatting import format_pair_name
from tsde.methods.base import Method
from tsde.methods.columns.roles import Sheet, apply_roles
from tsde.methods.design_builder import rebuild_unstored_design, select_rows, select_tissue_samples
from tsde.methods.design_description import describe_design
from tsde.methods.registry import restore_method
from tsde.methods.table_builder import read_coordinate, read_variable, validate_complete
from tsde.stats.design import Design, compute_peak_search_mask
from tsde.stats.posterior.interpolation import compute_span_mask
from tsde.stats.status import TESTED_STATUSES
from tsde.store.analysis import AnalysisStore
from tsde.store.gene_selection import StoredArrays
from tsde.store.records import AnalysisRecord
from tsde.summary.comparisons import FIRST_TIME_LABEL
from tsde.summary.study_reader import StudyReader

NO_DRAWS_MESSAGE = (
    "this analysis kept no draws. Run DyNB without `--draws 0`, into a new directory."
)


@dataclass(frozen=True)
class TissueResults:
    """One tissue's results. `name` is "" outside a screen. Gene indices refer to the study."""

    name: str
    dataset: xr.Dataset
    study: StudyReader
    selected_contrast: str | None = None
    """If set, the only key of `contrast_conditions`."""

    def __getitem__(self, name: str) -> np.ndarray:
        """Read a variable or coordinate. Raise StoreError if the tissue's fit is unfinished."""
        _ = self.is_tested  # validates that it is finished
        return self._read_variable(name)

    def has_variable(self, name: str) -> bool:
        """Return whether it stores `name`. Test for data with this, never for a method's name."""
        return name in self.dataset

    def select_contrast(self, contrast: str) -> TissueResults:
        return replace(self, selected_contrast=contrast)

    @cached_property
    def record(self) -> AnalysisRecord:
        record = AnalysisRecord.from_attributes(self.dataset.attrs)
        if record is None:
            raise make_damaged_error(f"the attributes of the tissue {self.name!r} are missing")
        return record

    @cached_property
    def method(self) -> Method[Any]:
        return restore_method(self.record)

    @cached_property
    def design(self) -> Design:
        """The design that it was fitted with. Its `sample_indices` refer to the study."""
        if self.record.design:
            return self.record.design.to_design()
        return rebuild_unstored_design(
            self.record.settings,
            self.study.sheet,
            self.name,
            sample_order=self.record.sample_order,
            anchor_label=self.record.anchor_label,
            has_pair_tests="pair" in self.dataset.sizes,
        )

    @cached_property
    def libraries(self) -> pd.DataFrame:
        """The sample sheet's row of each library."""
        return pd.DataFrame(self._library_sheet)

    @cached_property
    def design_description(self) -> tuple[str, ...]:
        return (
            *describe_design(self.design),
            *self.method.describe_effects(self.design, self._library_sheet),
            *(self.record.column_notes or ()),
        )

    @cached_property
    def arrays(self) -> StoredArrays:
        study = self.study
        path = AnalysisStore(study.store, self.method.settings.analysis_name, self.name).path
        has_offsets = "offset" in study.normalization_variables
        return StoredArrays(study.root, path, self.design.sample_indices, has_offsets)

    @property
    def has_draws(self) -> bool:
        return bool(self.record.settings.get("draws"))

    @cached_property
    def is_tested(self) -> np.ndarray:
        """(gene,)"""
        statuses = self._read_variable("status")
        scope = f" in the tissue {self.name!r}" if self.name else ""
        validate_complete(statuses, self.method.settings.analysis_name, scope)
        return np.isin(statuses, TESTED_STATUSES)

    @cached_property
    def knots(self) -> np.ndarray:
        """The times at which curves are stored; without curves, the sampled times."""
        if self.has_variable("log2fc"):
            return self["time"].astype(float)
        return np.unique(self.design.time)

    @cached_property
    def is_sampled(self) -> np.ndarray:
        """(condition, knot)"""
        return self.design.compute_sampled_mask(self.knots)

    @cached_property
    def contrast_conditions(self) -> dict[str, list[int]]:
        """By contrast: the indices of the denominator and the numerator; or of the only condition.

        The contrasts are each condition against the reference, then any other requested pairs.
        Without stored curves, only the contrasts that were tested are available.
        """
        design = self.design
        stored_contrasts = self["contrast"].tolist()
        if design.is_single_condition:
            return {stored_contrasts[0]: [0]}
        condition_indices = {}
        for pair in (*design.reference_pairs, *design.pairs):
            name = design.format_contrast_label(pair)
            is_reversed = pair[0] == design.conditions[0] and pair[1] in stored_contrasts
            is_available = self.has_variable("log2fc") or name in stored_contrasts or is_reversed
            if is_available and self.selected_contrast in (None, name):
                condition_indices[name] = list(map(design.conditions.index, pair[::-1]))
        return condition_indices

    def format_contrast_name(self, contrast: str) -> str:
        """Return `A_vs_B`, also for a key of `contrast_conditions` that omits the reference."""
        names = [self.design.conditions[index] for index in self.contrast_conditions[contrast]]
        denominator = FIRST_TIME_LABEL if self.design.is_single_condition else names[0]
        return format_pair_name((names[-1], denominator))

    @cached_property
    def log2fc(self) -> np.ndarray:
        """(contrast, knot, gene): posterior means."""
        return self._combine_contrasts(self["log2fc"], np.subtract)

    @cached_property
    def log2fc_sd(self) -> np.ndarray:
        """(contrast, knot, gene). A pair without the reference ignores the unstored covariance."""
        return self._combine_contrasts(self["log2fc_sd"], np.hypot)

    @cached_property
    def peak_search_mask(self) -> np.ndarray:
        """(contrast, knot): where the largest fold change is sought."""
        contrasts = self.contrast_conditions.values()
        return compute_peak_search_mask(
            np.array([self.is_sampled[c].all(axis=0) for c in contrasts])
        )

    def is_covered(self, condition_indices: list[int], times: np.ndarray) -> np.ndarray:
        """Return whether each time lies in the sampled range of all those conditions."""
        knots = self.knots[compute_span_mask(self.is_sampled[condition_indices]).all(axis=0)]
        return (knots.min(initial=np.inf) <= times) & (times <= knots.max(initial=-np.inf))

    def read_normalized_counts(self, gene_indices: np.ndarray) -> np.ndarray:
        """Return (gene, library) counts, divided by the size factors and offsets."""
        sorted_indices, inverse = np.unique(gene_indices, return_inverse=True)
        no_counts = np.empty((0, len(self.design.time)))
        counts = np.vstack([no_counts, *self.arrays.iterate_counts(sorted_indices)])
        if offsets := list(self.arrays.iterate_offsets(sorted_indices)):
            counts /= np.exp(np.vstack(offsets))
        return counts[inverse] / self["size_factor"]

    def summarize_draws(
        self,
        gene_indices: np.ndarray,
        summarize: Callable[[np.ndarray], np.ndarray],
        thinning: int = 1,
    ) -> np.ndarray:
        """Apply `summarize` to blocks of every `thinning`-th draw. Untested genes get NaN.

        It receives log2 means as (gene, condition, knot, draw), and returns (gene, ...).
        """
        if not self.has_draws:
            raise InputError(NO_DRAWS_MESSAGE)
        is_tested = self.is_tested[gene_indices]
        sorted_indices, inverse = np.unique(gene_indices[is_tested], return_inverse=True)
        blocks = list(map(summarize, self.arrays.iterate_draws(sorted_indices, thinning)))
        if not blocks:  # a placeholder gene gives the result's shape
            blocks = [summarize(np.zeros((1, *self.is_sampled.shape, 2), np.float32))]
        summaries = np.full((len(gene_indices), *blocks[0].shape[1:]), np.nan, blocks[0].dtype)
        summaries[is_tested] = np.concatenate(blocks)[inverse]
        return summaries

    @cached_property
    def _library_sheet(self) -> Sheet:
        """Roles apply to all the tissue's samples, since a missing value gets their mean."""
        sheet = self.study.sheet
        sample_indices = select_tissue_samples(sheet, self.name)
        tissue_sheet = apply_roles(
            select_rows(sheet, sample_indices), self.method.settings.column_roles
        )
        return select_rows(tissue_sheet, sample_indices.searchsorted(self.design.sample_indices))

    def _read_variable(self, name: str) -> np.ndarray:
        for spec in self.method.variables:
            if spec.name == name:
                return read_variable(self.dataset, spec).to_numpy()
        if not any(name in spec.dims for spec in self.method.variables):
            raise KeyError(name)
        return read_coordinate(self.dataset, name).to_numpy()

    def _combine_contrasts(self, stored: np.ndarray, combine: np.ufunc) -> np.ndarray:
        """`stored` is relative to the reference, whose own value is therefore 0."""
        if np.isnan(stored).any(axis=(0, 1))[self.is_tested].any():  # the fill of a lost chunk
            raise make_damaged_error("results of finished genes are missing")
        if self.design.is_single_condition:
            return stored
        by_condition = dict(zip(self["contrast"].tolist(), stored, strict=True))
        values = [0, *(by_condition[name] for name in self.design.conditions[1:])]
        return np.stack(
            [
                combine(values[numerator], values[denominator])
                for denominator, numerator in self.contrast_conditions.values()
            ]
        )
