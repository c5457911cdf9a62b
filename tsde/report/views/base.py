"""The interface through which figures and pages obtain everything that depends on the method."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd

from tsde.report.palette import LineStyle
from tsde.report.responses import Response
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.comparisons import Comparison
from tsde.summary.tissue_results import TissueResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from tsde.report.figures.gene_panels import GenePanels

_MIN_DISPLAYED_QVALUE = 1e-99


class ColumnSpec(NamedTuple):
    """A column of the page's gene table."""

    title: str
    min_width_px: int
    number_format: str | None = None
    """A Numbro format such as "0.00", "p" for a probability, or None for text."""


class PointGroup(NamedTuple):
    """The points of the evidence figure that share a color and a legend entry."""

    label: str
    mask: np.ndarray
    color: str


class ColorScale(NamedTuple):
    """A diverging color scale from -`limit` (blue, unless `is_reversed`) to `limit`."""

    label: str
    limit: float
    is_reversed: bool
    extend: Literal["both", "neither"]
    """The ends of the color bar that values can exceed."""


class ChartAxis(NamedTuple):
    """The y axis of the lower panel of the page's chart."""

    label: str
    threshold: float | None = None
    """If set, guide lines are drawn at 0 and at ±`threshold`."""
    has_integer_ticks: bool = False


class MethodView(ABC):
    """The labels, axes, columns and text of one method. Instances have no state."""

    title: ClassVar[str]
    citation: ClassVar[str]
    table_columns: ClassVar[Mapping[str, ColumnSpec]]
    """The test statistics in the page's gene table, by column of the results table."""
    notebook_columns: ClassVar[tuple[str, ...]]
    """The columns of a notebook's preview, between a gene's labels and its q-value."""
    effect_column: ClassVar[str]
    """The column of the results table that holds the effect size."""
    difference_label: ClassVar[str]
    """The axis label for the values of `compute_difference_profiles`."""
    has_replicate_effects: ClassVar[bool] = False
    """Whether the model follows replicates through time. If so, each gets a marker shape."""

    # Text

    @abstractmethod
    def iterate_method_sentences(
        self, settings: Mapping[str, Any], table: pd.DataFrame
    ) -> Iterator[str]:
        """Yield the sentences of the methods paragraph that describe the model and the test."""

    @abstractmethod
    def describe_error_rate(self, table: pd.DataFrame) -> str:
        """Return the page's paragraph on the reliability of the calls in the results `table`."""

    @abstractmethod
    def format_statistics(self, row: Mapping[Any, Any]) -> str:
        """Return the test statistics of a tested gene's `row` of the results table."""

    def format_evidence(self, row: Mapping[Any, Any]) -> str:
        """Return the statistics, q-value and status of a `row` of the results table."""
        qvalue = row["qvalue"]
        if pd.isna(qvalue):
            return f"Not tested: {row['status'].replace('_', ' ')}"
        clauses = [self.format_statistics(row)]
        if qvalue >= _MIN_DISPLAYED_QVALUE:
            clauses.append(f"q = {qvalue:.2g}")
        else:
            clauses.append(f"q < {_MIN_DISPLAYED_QVALUE}")
        if not row["significant"]:
            clauses.append("not significant")
        if row["status"] == "not_converged":
            clauses.append("chains not converged")
        return ", ".join(clauses)

    def describe_comparison(self, comparison: Comparison) -> str:
        """Return the note above the page's gene table while it shows `comparison`."""
        return f"Test of {comparison.description}."

    # Figures

    @abstractmethod
    def compute_evidence_coordinates(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return x (effect size) and y (evidence) of each row of `table`, both `(row,)`."""

    @abstractmethod
    def group_hits(self, effect_sizes: np.ndarray, hit_mask: np.ndarray) -> list[PointGroup]:
        """Partition the hits of the evidence figure by color. Both arrays are `(row,)`."""

    @abstractmethod
    def configure_evidence_axes(self, axes: Axes, results: AnalysisResults) -> None:
        """Set the scales, labels and guide lines of `axes`, which already holds the points."""

    @abstractmethod
    def build_effect_scale(self, effect_sizes: np.ndarray, comparison: Comparison) -> ColorScale:
        """Return the color scale for `effect_sizes`, the `(gene, tissue)` of `effect_column`."""

    @abstractmethod
    def draw_lower_panel(self, axes: Axes, panels: GenePanels) -> dict[str, LineStyle]:
        """Draw the panel below a gene's counts on `axes`, and return its legend entries."""

    def list_responses(
        self, results: AnalysisResults, tissue: TissueResults, hit_rows: np.ndarray
    ) -> list[Response]:
        """Return the responses of the `hit_rows` of `results.table`, if the method has any."""
        return []

    # The page's tables

    def build_derived_columns(
        self, results: AnalysisResults, row_indices: np.ndarray
    ) -> pd.DataFrame:
        """Return further columns of the gene table, indexed by `row_indices` of `results.table`."""
        return pd.DataFrame(index=row_indices)

    def build_effect_masks(self, table: pd.DataFrame) -> dict[str, np.ndarray]:
        """Return, by column heading, the `(row,)` mask of each threshold on the effect size."""
        return {}

    # The lower panel of the page's chart

    @abstractmethod
    def build_chart_axis(self, table: pd.DataFrame) -> ChartAxis:
        """Return the y axis, under the thresholds of the results `table`."""

    @abstractmethod
    def describe_chart_lines(self, direction: str) -> str:
        """Return the caption's description of the lines. `direction` is such as "A over B"."""

    @abstractmethod
    def get_chart_line_indices(
        self, results: AnalysisResults, tissue: TissueResults, upper_line_indices: list[int]
    ) -> list[int]:
        """Return the lines below `upper_line_indices`. Both index `results.line_names`."""

    @abstractmethod
    def compute_chart_lines(
        self, tissue: TissueResults, gene_indices: np.ndarray, replicate_means: np.ndarray
    ) -> np.ndarray:
        """Return the lines of genes charted without draws, divided by `get_chart_divisor`.

        `replicate_means` is `(gene, condition, knot)`. The result is `(gene, line, knot, 3)`: the
        estimate and its lower and upper bound, with NaN for missing values.
        """

    def get_chart_divisor(self, tissue: TissueResults) -> int:
        """Return the divisor that keeps the lines within ±327, the range of the page's encoding."""
        return 1


def add_missing_bounds(estimates: np.ndarray) -> np.ndarray:
    """Return `estimates` with a last axis of (estimate, NaN, NaN): chart lines without a band."""
    return estimates[..., None] + np.array([0, np.nan, np.nan])
