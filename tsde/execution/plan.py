"""The plan of an analysis: a design and resolved settings for each tissue."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from tsde.methods.base import Method
from tsde.methods.columns.roles import Sheet, apply_roles
from tsde.methods.design_builder import select_rows
from tsde.methods.design_description import describe_design
from tsde.methods.normalization import describe_normalization
from tsde.stats.design import Design
from tsde.store.analysis import AnalysisStore
from tsde.store.records import AnalysisRecord

_RECORDED_PACKAGES = ("tsde", "numpy", "numba", "zarr")


@dataclass(frozen=True, kw_only=True)
class TissuePlan:
    """One tissue's store, method and design. It is sent with every task, so it has no counts."""

    analysis_store: AnalysisStore
    method: Method[Any]
    design: Design
    library_names: tuple[str, ...]
    user_size_factors: np.ndarray | None
    """(library,)"""
    column_notes: tuple[str, ...]
    """What was done with each column of the sample sheet that had no role."""

    def sort_by_design(self, values: np.ndarray, design: Design) -> np.ndarray:
        """Reorder (library,) `values` like a stored `design`, whose sorting rule may be older."""
        return values[pd.Index(self.design.sample_indices).get_indexer(design.sample_indices)]

    def build_record(self, **values: Any) -> AnalysisRecord:
        """Return the attributes of the analysis's group, with the optional `values`."""
        return AnalysisRecord(
            method_name=self.method.settings.method_name,
            schema_version=self.method.schema_version,
            algorithm_version=self.method.algorithm_version,
            settings=self.method.settings.to_record(),
            input_hash=self.analysis_store.store.read_input_hash(),
            versions=_get_package_versions(),
            **values,
        )


@dataclass(frozen=True, kw_only=True)
class AnalysisPlan:
    analysis_store: AnalysisStore
    """The top group, which in a screen has a subgroup for each tissue."""
    sheet: Sheet
    gene_count: int
    conditions: tuple[str, ...]
    tissue_plans: Sequence[TissuePlan]
    """One, if the study has no tissues or a single one."""
    skipped_tissues: dict[str, str]
    """The reason, by tissue."""

    @property
    def method(self) -> Method[Any]:
        """With the first tissue's settings, which the top group of a screen records."""
        return self.tissue_plans[0].method

    @property
    def test_count(self) -> int:
        """The number of genes times the number of tissues."""
        return self.gene_count * len(self.tissue_plans)

    def declare_tissues(self) -> None:
        """In a screen, store which tissues will be analyzed."""
        if tissues := [
            plan.analysis_store.tissue for plan in self.tissue_plans if plan.analysis_store.tissue
        ]:
            record = self.tissue_plans[0].build_record(
                tissues=tissues, skipped_tissues=self.skipped_tissues
            )
            self.analysis_store.declare_screen(record)

    def describe_study(
        self, time_unit: str | None, normalization_variables: Collection[str]
    ) -> str:
        """Return the design as text. Tissues with the same description are listed together."""
        sample_count = len(self.sheet["sample"])
        library_count = len(set(self.sheet["library"]))
        heading = f"{self.gene_count:,} genes, {sample_count:,} samples"
        if library_count < sample_count:
            heading += f" ({library_count:,} distinct libraries)"
        if time_unit:
            heading += f"; time in {time_unit}"
        descriptions = (
            (plan, tuple(self._describe_tissue(plan, normalization_variables)))
            for plan in self.tissue_plans
        )
        lines = [heading]
        for description, tissue_list in _group_tissues(descriptions).items():
            if tissue_list:
                lines.append(tissue_list)
            lines += [f"  {line}" for line in description]
        return "\n".join(lines)

    def iterate_warnings(self) -> Iterator[str]:
        warnings = (
            (plan, warning)
            for plan in self.tissue_plans
            for warning in plan.method.iterate_warnings(plan.design, self.test_count)
        )
        for warning, tissue_list in _group_tissues(warnings).items():
            yield f"{tissue_list}: {warning}" if tissue_list else warning
        for tissue, reason in self.skipped_tissues.items():
            yield f"The tissue {tissue!r} is skipped: {reason}"

    def _describe_tissue(
        self, plan: TissuePlan, normalization_variables: Collection[str]
    ) -> Iterator[str]:
        method, design = plan.method, plan.design
        yield from describe_design(design)
        for condition in self.conditions:
            if condition not in design.conditions:
                yield f"{condition}: no samples, so that comparison is skipped"
        library_rows = select_rows(self.sheet, design.sample_indices)
        library_sheet = apply_roles(library_rows, method.settings.column_roles)
        yield from method.describe_effects(design, library_sheet)
        yield from method.describe_tests(design, library_sheet)
        yield from describe_normalization(
            method.settings.normalize, plan.user_size_factors, normalization_variables
        )
        yield from plan.column_notes


def _group_tissues[Text](texts: Iterable[tuple[TissuePlan, Text]]) -> dict[Text, str]:
    """Return the comma-separated tissues that have each text; "" outside a screen."""
    tissues_by_text: dict[Text, list[str]] = {}
    for plan, text in texts:
        tissues_by_text.setdefault(text, []).append(plan.analysis_store.tissue or "")
    return {text: ", ".join(tissues) for text, tissues in tissues_by_text.items()}


@cache
def _get_package_versions() -> dict[str, str]:
    return {package: version(package) for package in _RECORDED_PACKAGES}
