"""The view of JTK: Kendall's tau, p-values and ranks."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, override

import numpy as np
import pandas as pd

from tsde.report.formatting import format_label
from tsde.report.palette import UP_COLOR, LineStyle
from tsde.report.views.base import (
    ChartAxis,
    ColorScale,
    ColumnSpec,
    MethodView,
    PointGroup,
    add_missing_bounds,
)
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.comparisons import Comparison
from tsde.summary.curves import compute_ranks
from tsde.summary.tissue_results import TissueResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from tsde.report.figures.gene_panels import GenePanels

_MAX_UNSCALED_RANK = 300


class JtkView(MethodView):
    title = "JTK"
    citation = (
        "Iuchi H, Hamada M (2021). Jonckheere-Terpstra-Kendall-based non-parametric analysis of "
        "temporal differential gene expression. NAR Genomics and Bioinformatics 3(1), lqab021."
    )
    table_columns: ClassVar[Mapping[str, ColumnSpec]] = {
        "tau": ColumnSpec("τ", 50, "0.00"),
        "pvalue": ColumnSpec("p", 68, "p"),
    }
    notebook_columns = ("tau", "contrast", "pvalue")
    effect_column = "tau"
    difference_label = "Difference of z-scores"

    @override
    def iterate_method_sentences(
        self, settings: Mapping[str, Any], table: pd.DataFrame
    ) -> Iterator[str]:
        yield (
            "The order of each gene's time points was compared between conditions by Kendall's "
            "tau (JTK; Iuchi and Hamada 2021). P-values came from tsde's rank test of a change in "
            "order where there were replicates, and otherwise from permutations of tau."
        )
        if "tissue" in table:
            yield (
                "Genes were selected by Benjamini-Hochberg on their Simes p-values over the "
                "tissues, and their tissues at the level adjusted for that selection "
                "(Benjamini-Bogomolov)."
            )
        else:
            yield "They were adjusted by Benjamini-Hochberg."

    @override
    def describe_error_rate(self, table: pd.DataFrame) -> str:
        return (
            "JTK calls only genes whose time points clearly change rank order. "
            "On short series it ranks genes, but has little power to call them."
        )

    @override
    def format_statistics(self, row: Mapping[Any, Any]) -> str:
        return f"τ = {row['tau']:.2f}, p = {row['pvalue']:.2g}"

    @override
    def compute_evidence_coordinates(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return table["tau"].to_numpy(), -np.log10(table["pvalue"].to_numpy())

    @override
    def group_hits(self, effect_sizes: np.ndarray, hit_mask: np.ndarray) -> list[PointGroup]:
        return [PointGroup("significant", hit_mask, UP_COLOR)]

    @override
    def configure_evidence_axes(self, axes: Axes, results: AnalysisResults) -> None:
        comparison = results.comparison
        contrast = "strongest contrast" if comparison.is_overall else comparison.description
        axes.set_xlabel(f"Kendall's τ, {format_label(contrast, 50)}")
        axes.set_ylabel("\N{MINUS SIGN}log₁₀ p")
        axes.set(xlim=(-1.08, 1.08), ymargin=0.07)

    @override
    def build_effect_scale(self, effect_sizes: np.ndarray, comparison: Comparison) -> ColorScale:
        return ColorScale("Kendall's τ", 1, is_reversed=True, extend="neither")

    @override
    def draw_lower_panel(self, axes: Axes, panels: GenePanels) -> dict[str, LineStyle]:
        panels.draw_ranks(axes)
        return {}

    @override
    def build_chart_axis(self, table: pd.DataFrame) -> ChartAxis:
        return ChartAxis("Rank of the mean", has_integer_ticks=True)

    @override
    def describe_chart_lines(self, direction: str) -> str:
        return "their ranks, which JTK compares"

    @override
    def get_chart_line_indices(
        self, results: AnalysisResults, tissue: TissueResults, upper_line_indices: list[int]
    ) -> list[int]:
        return upper_line_indices

    @override
    def compute_chart_lines(
        self, tissue: TissueResults, gene_indices: np.ndarray, replicate_means: np.ndarray
    ) -> np.ndarray:
        """Return the ranks over time of each condition's `replicate_means`."""
        return add_missing_bounds(compute_ranks(replicate_means) / self.get_chart_divisor(tissue))

    @override
    def get_chart_divisor(self, tissue: TissueResults) -> int:
        return 1 if len(tissue.knots) <= _MAX_UNSCALED_RANK else 10


VIEWS = {"jtk": JtkView()}
