"""The interface that every statistical method implements. A method does no I/O."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from tsde.methods.columns.roles import ColumnRole, ColumnRoles, Sheet
from tsde.methods.stages import Artifacts, GeneChunk, Stage
from tsde.methods.table_builder import TableLayout, TissueDatasets
from tsde.settings import AnalysisSettings, Thresholds
from tsde.stats.count_statistics import CountStatistics
from tsde.stats.design import ConditionPair, Design
from tsde.stats.status import STATUS_LABELS
from tsde.store.schema import VariableSpec

COMMON_VARIABLES = (
    VariableSpec("size_factor", ("library",), "float64", "Relative sequencing depth."),
    VariableSpec(
        "status",
        ("gene",),
        "uint8",
        "Outcome of the gene's fit; 0 until it is fitted.",
        fill=0,
        attributes={
            "flag_values": list(range(len(STATUS_LABELS))),
            "flag_meanings": " ".join(STATUS_LABELS),
        },
    ),
    VariableSpec("mean_count", ("gene",), "float32", "Mean normalized count."),
)
"""The variables that every method stores."""


@dataclass(frozen=True)
class ChunkResult:
    """The per-gene variables of one chunk, by name. Genes are the last axis of each array."""

    gene_values: Mapping[str, Any]
    """Arrays over all genes of the chunk, or scalars."""
    tested_indices: np.ndarray | None = None
    tested_values: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Arrays over the genes `tested_indices`, and then padding. Other genes get the fill value."""

    def validate_names(self, schema: list[VariableSpec]) -> None:
        """Raise ValueError for an undeclared variable, or a declared one that is missing."""
        declared_names = {spec.name for spec in schema if spec.is_per_gene}
        names = {*self.gene_values, *self.tested_values}
        if undeclared_names := names - declared_names:
            raise ValueError(f"the schema does not declare {sorted(undeclared_names)}")
        is_all_untested = self.tested_indices is not None and not len(self.tested_indices)
        if not is_all_untested and (missing_names := declared_names - names):
            raise ValueError(f"the chunk's result lacks {sorted(missing_names)}")

    def get_values(self, spec: VariableSpec) -> Any:
        """Return a variable for all genes of the chunk."""
        if self.tested_indices is None or spec.name not in self.tested_values:
            return self.gene_values.get(spec.name, spec.fill)
        source_indices = np.full(len(self.gene_values["status"]), -1)
        source_indices[self.tested_indices] = np.arange(len(self.tested_indices))
        values = self.tested_values[spec.name].take(source_indices, axis=-1)
        values[..., source_indices < 0] = spec.fill
        return values


@dataclass(frozen=True)
class Method[Settings: AnalysisSettings](ABC):
    """A statistical method with its settings. It is sent with every task, so it holds no data.

    Commands that only read results import its module too, and must not load numba. So a method
    imports its compiled code inside the functions that plan and fit.
    """

    settings_class: ClassVar[type[AnalysisSettings]]
    algorithm_version: ClassVar[int]
    """Increase it when the same input and settings give other results. Resuming checks it."""
    variables: ClassVar[tuple[VariableSpec, ...]]
    """Every variable that it can store."""
    table_layout: ClassVar[TableLayout]
    supported_roles: ClassVar[tuple[ColumnRole, ...]] = ()
    """The roles that its model can give to the sample sheet's unused columns."""

    settings: Settings

    @property
    def schema_version(self) -> int:
        return max(spec.first_schema_version for spec in self.variables)

    # Planning

    def get_requested_covariates(self) -> tuple[str, ...]:
        """Return the headers of the columns that the user asked to adjust for."""
        return ()

    def list_default_covariates(self, sheet: Sheet) -> tuple[str, ...]:
        """Return the columns that the method adjusts for by default."""
        return ()

    def resolve_settings(self, design: Design, column_roles: ColumnRoles) -> Settings:
        """Return the settings that describe `design`, one tissue's."""
        has_default_pairs = design.pairs == design.reference_pairs
        return replace(
            self.settings,
            reference=design.conditions[0],
            pairs=() if has_default_pairs else tuple(map(":".join, design.pairs)),
            shared_baseline=design.has_reassigned_baseline,
            column_roles=column_roles,
        )

    @abstractmethod
    def validate_design(self, design: Design) -> None:
        """Raise InputError if the method cannot analyze `design` with its settings."""

    @abstractmethod
    def validate_counts(
        self,
        statistics: CountStatistics,
        design: Design,
        gene_ids: np.ndarray,
        library_names: tuple[str, ...],
    ) -> None:
        """Raise InputError for counts that the method would misinterpret."""

    def describe_effects(self, design: Design, sheet: Sheet) -> Iterator[str]:
        """Yield a line per kind of effect in the model. `sheet` has one row per library."""
        yield from ()

    @abstractmethod
    def describe_tests(self, design: Design, sheet: Sheet) -> Iterator[str]:
        """Yield lines that describe the planned tests. `sheet` has one row per library."""

    def iterate_warnings(self, design: Design, test_count: int) -> Iterator[str]:
        """Yield the limitations of `design`, in a run of `test_count` genes times tissues."""
        yield from ()

    @abstractmethod
    def compute_max_chunk_size(self, design: Design) -> int:
        """Return the maximum number of genes per task, which bounds its memory use."""

    # Fitting

    @abstractmethod
    def get_coordinates(self, design: Design) -> dict[str, list[Any]]:
        """Return the labels of each stored dimension, other than `gene` and `library`."""

    def get_schema(self, design: Design) -> list[VariableSpec]:
        """Return the variables to store: those whose dimensions all have coordinates."""
        dims = {"gene", "library", *self.get_coordinates(design)}
        return [spec for spec in self.variables if dims.issuperset(spec.dims)]

    @abstractmethod
    def get_stages(self) -> list[Stage]:
        """Return the steps that run once for each tissue, in order, before any chunk is fitted."""

    @abstractmethod
    def fit_chunk(self, chunk: GeneChunk, artifacts: Artifacts) -> ChunkResult:
        """Fit each gene. No gene's result may depend on the other genes of the chunk."""

    # Reading

    @abstractmethod
    def build_table(self, datasets: TissueDatasets, thresholds: Thresholds) -> pd.DataFrame:
        """Return a row for each gene and tissue, best first."""

    def summarize_table(self, table: pd.DataFrame) -> Iterator[str]:
        """Yield the lines that follow the number of hits in the terminal."""
        yield from ()

    @abstractmethod
    def format_significance_rule(self, thresholds: Thresholds, *, ascii_only: bool) -> str:
        """Return what makes a gene significant, such as "q ≤ 0.05"."""

    @abstractmethod
    def find_pair_label(self, dataset: xr.Dataset, pair: ConditionPair) -> str | None:
        """Return the label under which `dataset` has a test of `pair`, or None if it has none."""
