"""The images, summary tables and warnings of the report. The template escapes all their text."""

import base64
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tsde.report.figures.diagnostics import build_convergence_figure, build_samples_figure
from tsde.report.figures.evidence import build_evidence_figure
from tsde.report.figures.hits import build_clusters_figure, build_heatmap_figure
from tsde.report.figures.noise import build_noise_figure
from tsde.report.figures.style import render_figure
from tsde.report.figures.time_scaling import build_time_differences_figure
from tsde.report.figures.tissues import build_tissues_figure
from tsde.report.views import get_view
from tsde.stats.posterior.response_shapes import RESPONSE_LABELS
from tsde.summary.analysis_results import AnalysisResults
from tsde.summary.formatting import describe_row_unit, format_count
from tsde.summary.noise import NoiseSummary
from tsde.summary.sample_qc import build_sample_qc_table
from tsde.summary.screen import tissue_summary
from tsde.summary.time_differences import build_replicate_table, iterate_anchor_warnings
from tsde.summary.tissue_results import TissueResults

_MAX_PLOTTED_TISSUES = 4
_MAX_PLOTTED_PAIRS = 4
_IMAGE_DPI = 160
_CSS_PIXELS_PER_INCH = 112
_FDR_LEVELS = (0.01, 0.05, 0.1, 0.25)


class EmbeddedImage(NamedTuple):
    png_base64: str
    width_px: int
    height_px: int

    @classmethod
    def from_figure(cls, figure: Figure) -> Self:
        png_base64 = base64.b64encode(render_figure(figure, "png", _IMAGE_DPI)).decode()
        width_px, height_px = figure.get_size_inches() * _CSS_PIXELS_PER_INCH
        return cls(png_base64, round(width_px), round(height_px))


@dataclass(frozen=True)
class Sections:
    """The content that `report.html` requests, computed only for the sections it includes."""

    results: AnalysisResults
    main_columns: pd.DataFrame
    """The gene table's columns for the main comparison."""
    cluster_count: int | None

    @property
    def has_omitted_tissues(self) -> bool:
        """Whether the page lacks the figures of a tissue."""
        return len(self.results.tissues) > _MAX_PLOTTED_TISSUES

    @property
    def has_omitted_pairs(self) -> bool:
        """Whether the page lacks the figures of a pair, or of a pair in one of its tissues."""
        pair_count = len(self.results.comparisons) - 1
        return pair_count > (0 if self.results.is_screen else _MAX_PLOTTED_PAIRS)

    def render_evidence_image(self) -> EmbeddedImage:
        return EmbeddedImage.from_figure(build_evidence_figure(self.results, None))

    def render_pair_evidence_images(self) -> Iterator[EmbeddedImage]:
        for pair_results in self._plotted_pairs:
            yield EmbeddedImage.from_figure(build_evidence_figure(pair_results, None))

    def render_tissues_image(self) -> EmbeddedImage:
        return EmbeddedImage.from_figure(build_tissues_figure(self.results))

    def render_convergence_image(self) -> EmbeddedImage:
        return EmbeddedImage.from_figure(build_convergence_figure(self.results.table))

    def render_cluster_images(self) -> Iterator[list[EmbeddedImage]]:
        """Yield rows of a heat map and, if there are hits, the cluster medians.

        The main comparison has a row for each plotted tissue, and each plotted pair has one for
        the tissue with its most hits.
        """
        main_results = self.results.select_comparison()
        for tissue in self._tissues_with_most_hits:
            yield self._render_cluster_row(main_results, tissue.name)
        for pair_results in self._plotted_pairs:
            hit_counts = _count_hits_by_tissue(pair_results)
            tissue_name = max(hit_counts, key=hit_counts.__getitem__)
            yield self._render_cluster_row(pair_results, tissue_name)

    def render_time_difference_images(self) -> Iterator[EmbeddedImage]:
        for tissue in self._tissues_with_most_hits:
            yield EmbeddedImage.from_figure(build_time_differences_figure(self.results, tissue))

    def render_sample_images(self) -> Iterator[EmbeddedImage]:
        """Yield the sample QC figures of the tissues with the most flagged samples."""
        flag_counts = {name: (qc["warning"] != "").sum() for name, qc in self._qc_tables.items()}
        for tissue in self._select_top_tissues(flag_counts):
            figure = build_samples_figure(self.results, tissue, self._qc_tables[tissue.name])
            yield EmbeddedImage.from_figure(figure)

    @cached_property
    def noise(self) -> NoiseSummary | None:
        return NoiseSummary.from_results(self.results)

    def render_noise_images(self) -> Iterator[EmbeddedImage]:
        """Yield the figures of the tissues with the most hidden factors and low weights."""
        tissues = self.noise.tissues if self.noise else {}
        counts = {name: item.factor_count + item.low_weight_count for name, item in tissues.items()}
        for tissue in self._select_top_tissues({name: n for name, n in counts.items() if n}):
            yield EmbeddedImage.from_figure(build_noise_figure(self.results, tissues[tissue.name]))

    def build_factor_table(self) -> pd.DataFrame:
        """Return a row for each hidden factor, with the sheet columns that it correlates with."""
        rows = []
        for name, noise in self.noise.tissues.items() if self.noise else ():
            for index, correlations in enumerate(noise.correlations):
                items = [f"{column} ({adjusted_r2:.2f})" for column, adjusted_r2 in correlations]
                row = {"tissue": name} if self.results.is_screen else {}
                rows.append(
                    {
                        **row,
                        "factor": index + 1,
                        "SD of scores (log₂)": round(
                            noise.factors[:, index].std() / math.log(2), 3
                        ),
                        "confounded": "yes" if noise.is_confounded(index) else "no",
                        "correlates with (adjusted R²)": ", ".join(items) or "no column",
                    }
                )
        return pd.DataFrame(rows)

    @cached_property
    def library_table(self) -> pd.DataFrame:
        """The QC values of all libraries. `warning` is empty unless the library is flagged."""
        tables = {
            name: qc.assign(**self._build_noise_columns(name))
            for name, qc in self._qc_tables.items()
        }
        table = pd.concat(tables, names=["tissue", None]).reset_index("tissue")
        table = table.drop(columns=["pc1", "pc2"])
        if not self.results.is_screen:
            table = table.drop(columns="tissue")
        return table.assign(depth=table["depth"].round().astype(int)).reset_index(drop=True)

    @cached_property
    def flagged_library_table(self) -> pd.DataFrame:
        is_flagged = self.library_table["warning"] != ""
        columns = ["tissue", "sample", "condition", "time", "weight", "warning"]
        return self.library_table[is_flagged].filter(columns)

    def group_tissues_by_design(self) -> dict[tuple[str, ...], list[str]]:
        """Return the tissue names for each distinct design description."""
        tissue_names: dict[tuple[str, ...], list[str]] = {}
        for tissue in self.results.tissues.values():
            tissue_names.setdefault(tissue.design_description, []).append(tissue.name)
        return tissue_names

    def build_tissue_table(self) -> pd.DataFrame:
        return tissue_summary(self.results.table).dropna(axis="columns", how="all").fillna("")

    def build_label_table(self) -> pd.DataFrame | None:
        """Count the listed hits by response label and direction. Return None without labels."""
        if "label" not in self.main_columns:
            return None
        counts = pd.crosstab(self.main_columns["label"], self.main_columns["direction"])
        counts = counts.reindex(index=RESPONSE_LABELS, columns=["up", "down"], fill_value=0)
        return counts.rename_axis(index="label", columns=None).reset_index()

    def build_replicate_timing_table(self) -> pd.DataFrame:
        """Return the time differences of all replicates except the anchor."""
        table = build_replicate_table(self.results, self.results.table)
        table = table[~table["anchor"]].filter(regex="^(?!hits_at|anchor)")
        percentages = {name: (100 * table[name]).round() for name in ("delayed", "ahead")}
        table = table.assign(**percentages).round(2)
        return table.rename(columns={name: f"% of genes {name}" for name in percentages})

    def build_status_table(self) -> pd.DataFrame:
        """Count the rows of the results table by status."""
        counts = self.results.table["status"].str.replace("_", " ").value_counts()
        return counts.reset_index(name=describe_row_unit(self.results.table))

    def build_fdr_table(self) -> pd.DataFrame:
        """Count the rows that pass each FDR level, alone and with each effect-size threshold."""
        table = self.results.table
        fdr_levels = sorted({*_FDR_LEVELS, table.attrs["fdr"]})
        fdr_mask = table["qvalue"].to_numpy() <= np.array(fdr_levels)[:, None]
        columns = {"q at most": fdr_levels, describe_row_unit(table): fdr_mask.sum(axis=1)}
        for heading, effect_mask in get_view(self.results).build_effect_masks(table).items():
            columns[heading] = (fdr_mask & effect_mask).sum(axis=1)
        return pd.DataFrame(columns)

    def iterate_warnings(self) -> Iterator[tuple[str, str]]:
        """Yield (id of the section with details, message) for the page's header."""
        table = self.results.table
        if flagged_count := len(self.flagged_library_table):
            yield "samples", f"{format_count(flagged_count, 'sample')} flagged by quality control."
        if self.noise and any(noise.confounded_count for noise in self.noise.tissues.values()):
            yield (
                "noise",
                "A hidden factor may be a broad response: effects along it are rarely called.",
            )
        if unconverged_count := ((table["status"] == "not_converged") & table["significant"]).sum():
            hit_count_text = format_count(unconverged_count, "hit")
            yield "convergence", f"The chains of {hit_count_text} did not converge."
        if failed_count := (table["status"] == "failed").sum():
            yield "fdr", f"The fit failed for {format_count(failed_count, 'gene')}."
        if skipped_tissues := table.attrs["skipped"]:
            yield "tissues", f"Skipped: {', '.join(skipped_tissues)}."
        if table.attrs.get("null_share", 1) < 0.5:
            yield "fdr", "Most genes differ at least slightly, so rank them by their fold change."
        for message in iterate_anchor_warnings(self.results):
            yield "scaling", message

    def _build_noise_columns(self, tissue_name: str) -> dict[str, np.ndarray]:
        """Return the libraries' weights, and their factor scores in log2."""
        if not self.noise:
            return {}
        noise = self.noise.tissues[tissue_name]
        scores = (noise.factors.T / math.log(2)).round(3) + 0.0  # adding 0.0 turns -0.0 into 0.0
        columns = {f"factor_{number}": row for number, row in enumerate(scores, start=1)}
        return {"weight": noise.weights.round(3), **columns}

    def _render_cluster_row(
        self, results: AnalysisResults, tissue_name: str
    ) -> list[EmbeddedImage]:
        tissue = results.tissues[tissue_name]
        figures = [build_heatmap_figure(results, tissue, self.cluster_count)]
        if len(results.get_hit_row_indices(tissue)):
            figures.append(build_clusters_figure(results, tissue, self.cluster_count))
        return [EmbeddedImage.from_figure(figure) for figure in figures]

    @cached_property
    def _plotted_pairs(self) -> list[AnalysisResults]:
        return self.results.split_by_comparison()[1 : 1 + _MAX_PLOTTED_PAIRS]

    @cached_property
    def _qc_tables(self) -> dict[str, pd.DataFrame]:
        tissues = self.results.tissues
        return {name: build_sample_qc_table(tissue) for name, tissue in tissues.items()}

    @property
    def _tissues_with_most_hits(self) -> list[TissueResults]:
        return self._select_top_tissues(_count_hits_by_tissue(self.results))

    def _select_top_tissues(self, scores: Mapping[str, int]) -> list[TissueResults]:
        """Return the tissues with the highest `scores`, in the study's order."""
        top_names = sorted(scores, key=scores.__getitem__, reverse=True)[:_MAX_PLOTTED_TISSUES]
        return [tissue for name, tissue in self.results.tissues.items() if name in top_names]


def _count_hits_by_tissue(results: AnalysisResults) -> dict[str, int]:
    return {
        name: len(results.get_hit_row_indices(tissue)) for name, tissue in results.tissues.items()
    }
