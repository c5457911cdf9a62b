"""A stored analysis with its study: the only reader for tables, plots and the report."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from tsde.errors import InputError, format_name_list
from tsde.methods.base import Method
from tsde.methods.registry import restore_method
from tsde.methods.table_builder import TissueDatasets, is_screen
from tsde.settings import AnalysisSettings, Thresholds
from tsde.store.analysis import AnalysisStore, get_tissue_datasets
from tsde.store.records import AnalysisRecord
from tsde.summary.comparisons import (
    Comparison,
    extract_comparison,
    find_comparison,
    list_comparisons,
)
from tsde.summary.gene_lookup import GeneLookup
from tsde.summary.study_reader import StudyReader
from tsde.summary.tissue_results import TissueResults

type ThresholdValues = Mapping[str, float | None]
"""By the name of a field of Thresholds. None selects the default."""


def resolve_thresholds(record: AnalysisRecord | None, explicit: ThresholdValues) -> Thresholds:
    """Return each threshold from `explicit`, else from `record`, else tsde's default."""
    stored = record.thresholds if record and record.thresholds else {}
    return Thresholds().override_values(stored).override_values(explicit)


@dataclass(frozen=True)
class AnalysisResults:
    """The results of a stored analysis. All but the metadata is read on first use, and cached."""

    tree: xr.DataTree
    record: AnalysisRecord
    thresholds: Thresholds
    parent: AnalysisResults | None = None
    """Set by `select_comparison`, as is `selected_comparison`."""
    selected_comparison: Comparison | None = None

    @classmethod
    def from_tree(cls, tree: xr.DataTree, thresholds: ThresholdValues | None = None) -> Self:
        record = AnalysisRecord.from_attributes(tree.attrs)
        if record is None:
            raise InputError(
                "fit is not a tsde analysis. Give the result of `tsde.dynb` or `tsde.jtk`."
            )
        return cls(tree, record, resolve_thresholds(record, thresholds or {}))

    @classmethod
    def from_store(cls, analysis: AnalysisStore, thresholds: ThresholdValues | None = None) -> Self:
        return cls.from_tree(analysis.open_tree(draws=False), thresholds)

    @cached_property
    def method(self) -> Method[Any]:
        """In a screen, its settings are those of the first tissue."""
        return restore_method(self.record)

    @property
    def settings(self) -> AnalysisSettings:
        return self.method.settings

    @property
    def name(self) -> str:
        return self.settings.analysis_name

    @property
    def full_results(self) -> AnalysisResults:
        """The whole analysis, with all its comparisons."""
        return self.parent or self

    @cached_property
    def study(self) -> StudyReader:
        return self.parent.study if self.parent else StudyReader(self.tree)

    @property
    def gene_lookup(self) -> GeneLookup:
        return self.study.gene_lookup

    @cached_property
    def time_unit(self) -> str | None:
        time_unit = self.study.root.attrs.get("time_unit")
        return str(time_unit) if time_unit else None

    @property
    def normalization_variables(self) -> frozenset[str]:
        """Those of `size_factor`, `spike_in` and `offset` that the study has."""
        return self.study.normalization_variables

    @cached_property
    def datasets(self) -> TissueDatasets:
        """The variables of all tissues, whichever comparison is selected."""
        return self.parent.datasets if self.parent else get_tissue_datasets(self.tree)

    @cached_property
    def tissues(self) -> Mapping[str, TissueResults]:
        """With a selected pair: the tissues that tested it, each with that contrast alone."""
        if self.parent is None:
            datasets = self.datasets.items()
            return {name: TissueResults(name, dataset, self.study) for name, dataset in datasets}
        if self.comparison.is_overall:
            return self.parent.tissues
        contrast = self.comparison.condition
        return {
            name: tissue.select_contrast(contrast)
            for name, tissue in self.parent.tissues.items()
            if contrast in tissue.contrast_conditions
        }

    @property
    def is_screen(self) -> bool:
        return is_screen(self.datasets)

    @property
    def has_draws(self) -> bool:
        return all(tissue.has_draws for tissue in self.full_results.tissues.values())

    def has_variable(self, name: str) -> bool:
        """Return whether it stores `name`. Test for data with this, never for a method's name."""
        return all(tissue.has_variable(name) for tissue in self.full_results.tissues.values())

    @cached_property
    def table(self) -> pd.DataFrame:
        """What `tsde.results` returns; or, with a selected comparison, that comparison's table."""
        if self.parent:
            return self._selected_rows.reset_index(drop=True)
        table = self.method.build_table(self.datasets, self.thresholds)
        table.attrs = {
            **self.applicable_thresholds,
            **table.attrs,
            "analysis": self.name,
            "skipped": self.record.skipped_tissues or {},
            "time_scaling": self.record.settings.get("time_scaling"),
        }
        return table

    @property
    def applicable_thresholds(self) -> dict[str, float]:
        """The thresholds that the method uses, by name."""
        return self.thresholds.select_values(self.settings.threshold_names)

    @cached_property
    def comparisons(self) -> tuple[Comparison, ...]:
        """The selected one; or else all, the main one first."""
        if self.selected_comparison:
            return (self.selected_comparison,)
        return list_comparisons(self.method, self.datasets)

    @property
    def comparison(self) -> Comparison:
        """The one whose values are in the unsuffixed columns of `table`."""
        return self.comparisons[0]

    @property
    def has_pair_tests(self) -> bool:
        """Whether the analysis has comparisons besides the main one."""
        return len(self.full_results.comparisons) > 1

    def select_comparison(self, name: str | None = None) -> AnalysisResults:
        """Return the results of one comparison, by default `self.comparison`.

        Its `table` has that comparison's values, and its tissues only that contrast. So every table
        and figure that is derived from it describes that comparison.
        """
        root = self.full_results
        comparison = self.comparison if name is None else find_comparison(root.comparisons, name)
        if comparison not in root._selections:
            selection = replace(root, parent=root, selected_comparison=comparison)
            root._selections[comparison] = selection
        return root._selections[comparison]

    def split_by_comparison(self) -> list[AnalysisResults]:
        return [self.select_comparison(comparison.name) for comparison in self.comparisons]

    @property
    def full_row_indices(self) -> np.ndarray:
        """The index in `full_results.table` of each row of `table`."""
        return self._selected_rows.index.to_numpy() if self.parent else np.arange(len(self.table))

    @cached_property
    def conditions(self) -> list[str]:
        """Those of all tissues, the reference first."""
        tissues = self.full_results.tissues.values()
        return list(dict.fromkeys(name for tissue in tissues for name in tissue.design.conditions))

    @cached_property
    def line_names(self) -> list[str]:
        """The conditions, then the other contrasts. The index selects a line's style in figures."""
        tissues = self.full_results.tissues.values()
        contrasts = (name for tissue in tissues for name in tissue.contrast_conditions)
        return list(dict.fromkeys([*self.conditions, *contrasts]))

    @cached_property
    def gene_indices(self) -> np.ndarray:
        """The index in the study of each row's gene."""
        if self.parent:
            return self.parent.gene_indices[self.full_row_indices]
        return pd.Index(self.study.gene_ids).get_indexer(self.table["gene"])

    def get_row_indices(self, tissue: TissueResults) -> np.ndarray:
        """Return the indices of a tissue's rows in `table`, best first."""
        return self._rows_by_tissue[tissue.name]

    def get_hit_row_indices(self, tissue: TissueResults) -> np.ndarray:
        rows = self.get_row_indices(tissue)
        return rows[self.table["significant"].to_numpy()[rows]]

    def select_tissues(self, name: str | None) -> list[TissueResults]:
        """Return the tissue `name` or, for None, all tissues."""
        if name is None:
            return list(self.tissues.values())
        if not self.is_screen:
            raise InputError(f"this study has no tissues, and got {name!r}. Leave out the tissue.")
        if name not in self.tissues:
            scope = f" in {self.comparison.name}" if name in self.full_results.tissues else ""
            choices = format_name_list(self.tissues, 20)
            raise InputError(f"{name!r} is not a tested tissue{scope}. Choose {choices}.")
        return [self.tissues[name]]

    def select_tissue(self, name: str | None) -> TissueResults:
        """Return the tissue `name` or, for None, the only one."""
        tissues = self.select_tissues(name)
        if len(tissues) > 1:
            raise InputError(f"tissue is required. Choose {format_name_list(self.tissues, 20)}.")
        return tissues[0]

    def build_label_columns(
        self, tissue: TissueResults, gene_indices: np.ndarray
    ) -> dict[str, Any]:
        """Return the first columns of a table that has a row for each of `gene_indices`."""
        lookup = self.gene_lookup
        columns: dict[str, Any] = {"gene": pd.array(lookup.ids[gene_indices], "str")}
        if lookup.symbols is not None:
            symbols = lookup.symbols[gene_indices]
            columns["symbol"] = pd.array(np.where(symbols == "", None, symbols), "str")
        if self.is_screen:
            columns["tissue"] = tissue.name
        return columns

    @cached_property
    def _selections(self) -> dict[Comparison, AnalysisResults]:
        return {}

    @cached_property
    def _selected_rows(self) -> pd.DataFrame:
        """The selected comparison's table, with the index of `full_results.table`."""
        table = extract_comparison(
            self.full_results.table, self.comparison, self.method.table_layout
        )
        if self.is_screen and len(self.tissues) < len(self.full_results.tissues):
            table = table[table["tissue"].isin(list(self.tissues))]
        return table

    @cached_property
    def _rows_by_tissue(self) -> Mapping[Any, np.ndarray]:
        if self.is_screen:
            return self.table.groupby("tissue").indices
        return {"": np.arange(len(self.table))}
