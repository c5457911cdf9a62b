"""The views of DyNB and of its published variant: Bayes factors and fold changes."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, override

import numpy as np
import pandas as pd

from tsde.methods.dynb.table import NORMAL_95_HALF_WIDTH, format_differing_fraction
from tsde.report.formatting import format_label
from tsde.report.palette import DOWN_COLOR, GUIDE_STYLE, UP_COLOR, LineStyle
from tsde.report.responses import Response, build_response_columns
from tsde.report.views.base import ChartAxis, ColorScale, ColumnSpec, MethodView, PointGroup
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.comparisons import Comparison
from tsde.summary.curves import mask_uncovered_times
from tsde.summary.formatting import describe_direction, describe_row_unit
from tsde.summary.hits import build_response_table
from tsde.summary.tissue_results import TissueResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from tsde.report.figures.gene_panels import GenePanels

_LOG10_BF_TICKS = (-20, -10, -5, -2, -1, 0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000)
_COLOR_LIMIT_QUANTILE = 0.95


class DynbView(MethodView):
    title = "DyNB"
    citation = (
        "Äijö T et al. (2014). Methods for time series analysis of RNA-seq data with "
        "application to human Th17 cell differentiation. Bioinformatics 30(12):i113-i120."
    )
    table_columns: ClassVar[Mapping[str, ColumnSpec]] = {
        "log10_bf": ColumnSpec("log₁₀ BF", 66, "0.0"),
        "max_log2fc": ColumnSpec("log₂ FC", 62, "0.00"),
    }
    notebook_columns = ("log10_bf", "max_log2fc", "contrast")
    effect_column = "max_log2fc"
    difference_label = "log₂ fold change"
    has_replicate_effects = True

    @override
    def iterate_method_sentences(
        self, settings: Mapping[str, Any], table: pd.DataFrame
    ) -> Iterator[str]:
        yield self._describe_model(settings)
        if settings.get("covariates"):
            yield f"The model adjusted for {', '.join(settings['covariates'])}."
        if settings.get("time_scaling"):
            prior = settings["time_scaling"]
            yield f"Each replicate had a time-scaling factor, under the {prior} prior."
        if settings["draws"]:
            yield f"For every gene, two chains stored {settings['draws']:,} draws each."

    def _describe_model(self, settings: Mapping[str, Any]) -> str:
        return (
            "Counts were modeled as negative binomial around Gaussian-process curves (DyNB; Äijö "
            "et al. 2014), with a log link, a dispersion for each gene, random effects where "
            "replicates were followed through time, and a prior learned across genes. Bayes "
            "factors came from Laplace approximations, and q-values from the posterior "
            "probabilities of no difference."
        )

    @override
    def describe_error_rate(self, table: pd.DataFrame) -> str:
        sentences = []
        if hit_count := table["significant"].sum():
            false_fraction = table.attrs["expected_false_share"]
            percentage = f"{false_fraction:.1%}" if false_fraction >= 0.001 else "under 0.1%"
            sentences.append(f"Of the {hit_count:,} hits, {percentage} are expected to be false.")
        rows = f"the tested {describe_row_unit(table)}"
        if estimate := format_differing_fraction(table):
            sentences.append(f"The estimated share of {rows} that differ at all is {estimate}.")
        else:
            sentences.append(f"There is too little evidence to estimate how many of {rows} differ.")
        return " ".join(sentences)

    @override
    def format_statistics(self, row: Mapping[Any, Any]) -> str:
        return f"log₁₀ BF = {row['log10_bf']:.1f}"

    @override
    def describe_comparison(self, comparison: Comparison) -> str:
        direction = describe_direction(comparison)
        return f"{super().describe_comparison(comparison)} {direction}, at its largest."

    @override
    def compute_evidence_coordinates(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return table["max_log2fc"].to_numpy(), table["log10_bf"].to_numpy()

    @override
    def group_hits(self, effect_sizes: np.ndarray, hit_mask: np.ndarray) -> list[PointGroup]:
        return [
            PointGroup("down", hit_mask & (effect_sizes < 0), DOWN_COLOR),
            PointGroup("up", hit_mask & (effect_sizes > 0), UP_COLOR),
        ]

    @override
    def configure_evidence_axes(self, axes: Axes, results: AnalysisResults) -> None:
        thresholds = results.table.attrs
        for sign in -1, 1:
            axes.axvline(sign * math.log2(thresholds["fold_change"]), **GUIDE_STYLE)
        if 0 < thresholds["bf"] < math.inf:
            axes.axhline(math.log10(thresholds["bf"]), **GUIDE_STYLE)
        axes.set_yscale("asinh", linear_width=2)
        axes.update_datalim([(0, -1), (0, 2)])  # always include Bayes factors from 0.1 to 100
        axes.margins(y=0.07)
        y_min, y_max = axes.get_ylim()
        axes.set_yticks([tick for tick in _LOG10_BF_TICKS if y_min <= tick <= y_max])
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        x_limit = max(map(abs, axes.get_xlim()))
        axes.set(ylabel="log₁₀ Bayes factor", xlim=(-x_limit, x_limit))
        direction = format_label(results.comparison.ratio_description, 50)
        axes.set_xlabel(f"Largest log₂ fold change, {direction}")

    @override
    def build_effect_scale(self, effect_sizes: np.ndarray, comparison: Comparison) -> ColorScale:
        limit = float(np.quantile(abs(np.nan_to_num(effect_sizes)), _COLOR_LIMIT_QUANTILE))
        label = f"Largest log₂ fold change\n{format_label(comparison.ratio_description)}"
        return ColorScale(label, limit or 1, is_reversed=False, extend="both")

    @override
    def draw_lower_panel(self, axes: Axes, panels: GenePanels) -> dict[str, LineStyle]:
        return panels.draw_fold_changes(axes)

    @override
    def list_responses(
        self, results: AnalysisResults, tissue: TissueResults, hit_rows: np.ndarray
    ) -> list[Response]:
        return list(build_response_table(results, tissue, hit_rows).to_dict("records"))

    @override
    def build_derived_columns(
        self, results: AnalysisResults, row_indices: np.ndarray
    ) -> pd.DataFrame:
        log2fc = results.table["max_log2fc"].iloc[row_indices]
        columns = pd.DataFrame({"direction": np.sign(log2fc).map({1: "up", -1: "down"})})
        return columns.join(build_response_columns(results, row_indices))

    @override
    def build_effect_masks(self, table: pd.DataFrame) -> dict[str, np.ndarray]:
        fold_change = table.attrs["fold_change"]
        exceeds_threshold = abs(table["max_log2fc"].to_numpy()) > np.log2(fold_change)
        return {f"with fold change > {fold_change:g}": exceeds_threshold}

    @override
    def build_chart_axis(self, table: pd.DataFrame) -> ChartAxis:
        return ChartAxis("log₂ fold change", threshold=math.log2(table.attrs["fold_change"]))

    @override
    def describe_chart_lines(self, direction: str) -> str:
        return f"the log₂ fold change, {direction}, given that the gene differs"

    @override
    def get_chart_line_indices(
        self, results: AnalysisResults, tissue: TissueResults, upper_line_indices: list[int]
    ) -> list[int]:
        return [results.line_names.index(contrast) for contrast in tissue.contrast_conditions]

    @override
    def compute_chart_lines(
        self, tissue: TissueResults, gene_indices: np.ndarray, replicate_means: np.ndarray
    ) -> np.ndarray:
        """Return each contrast's log2 fold change, with a normal 95% interval."""
        mean = np.moveaxis(tissue.log2fc[..., gene_indices, None], -2, 0)
        sd = np.moveaxis(tissue.log2fc_sd[..., gene_indices, None], -2, 0)
        bands = mean + NORMAL_95_HALF_WIDTH * sd * np.array([0, -1, 1])
        contrasts = tissue.contrast_conditions.values()
        return mask_uncovered_times(bands, tissue, contrasts, tissue.knots)


class PublishedDynbView(DynbView):
    """The variant that follows the paper: harmonic-mean evidence and no FDR control."""

    @override
    def _describe_model(self, settings: Mapping[str, Any]) -> str:
        return (
            "DyNB (Äijö et al. 2014) was run as published, with chains of "
            f"{settings['iterations']:,} iterations and the harmonic mean as the evidence."
        )

    @override
    def describe_error_rate(self, table: pd.DataFrame) -> str:
        return (
            "The published rule does not control the false discovery rate, "
            "and its Bayes factors vary between chains."
        )


VIEWS = {"dynb": DynbView(), "published": PublishedDynbView()}
