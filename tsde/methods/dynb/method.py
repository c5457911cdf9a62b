"""The default variant of DyNB as a Method."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tsde.methods.base import ChunkResult
from tsde.methods.columns.roles import Sheet
from tsde.methods.design_description import describe_effects, format_time_list
from tsde.methods.dynb.noise_stage import NoiseStage
from tsde.methods.dynb.schema import DEFAULT_VARIABLES, GRID_TERMS
from tsde.methods.dynb.table import build_table, format_differing_fraction
from tsde.methods.dynb.variant import DynbVariant
from tsde.methods.normalization import SizeFactorStage
from tsde.methods.stages import Artifacts, GeneChunk, Stage
from tsde.methods.table_builder import TissueDatasets, format_fdr_rule
from tsde.settings import Thresholds
from tsde.stats.design import Design
from tsde.stats.dynb.model.knots import select_knots
from tsde.stats.hypotheses import list_secondary_hypotheses


class DynbMethod(DynbVariant):
    algorithm_version = 2
    variables = DEFAULT_VARIABLES
    supported_roles = ("subject", "factor", "slope")

    def select_curve_times(self, design: Design) -> np.ndarray:
        return select_knots(design)

    def list_default_covariates(self, sheet: Sheet) -> tuple[str, ...]:
        return ("batch",) if "batch" in sheet else ()

    def describe_effects(self, design: Design, sheet: Sheet) -> Iterator[str]:
        return describe_effects(design, sheet)

    def describe_tests(self, design: Design, sheet: Sheet) -> Iterator[str]:
        knots = select_knots(design)
        if len(knots) < len(np.unique(design.time)):
            yield f"Curves are linear between {len(knots)} times: {format_time_list(knots)}"
        if design.is_single_condition:
            yield "One condition: testing a changing course against a flat one"
        if design.pairs:
            pairs = ", ".join(map(" against ".join, design.pairs))
            yield f"Testing any difference, and also {pairs}"
        yield from self.describe_estimates(design)

    def get_coordinates(self, design: Design) -> dict[str, list[Any]]:
        coordinates = super().get_coordinates(design)
        if hypotheses := list_secondary_hypotheses(design):
            coordinates["pair"] = [hypothesis.name for hypothesis in hypotheses]
        if self.settings.draws:
            coordinates["term"] = list(GRID_TERMS)
        return coordinates

    def get_stages(self) -> list[Stage]:
        from tsde.methods.dynb.fitting import PriorStage

        return [
            SizeFactorStage(self.settings.normalize),
            NoiseStage(self.settings),
            PriorStage(self),
        ]

    def fit_chunk(self, chunk: GeneChunk, artifacts: Artifacts) -> ChunkResult:
        from tsde.methods.dynb.fitting import fit_chunk

        return fit_chunk(chunk, artifacts, self.settings)

    def build_table(self, datasets: TissueDatasets, thresholds: Thresholds) -> pd.DataFrame:
        return build_table(datasets, self.variables, thresholds, is_published=False)

    def summarize_table(self, table: pd.DataFrame) -> Iterator[str]:
        if table["significant"].any():
            false_fraction = table.attrs["expected_false_share"]
            yield f"Expected share of false calls among them: {false_fraction:.1%}"
        if percentage := format_differing_fraction(table):
            yield f"Estimated share of all genes that differ at all: {percentage}"
        else:
            yield "Too little evidence to estimate the share of genes that differ"

    def format_significance_rule(self, thresholds: Thresholds, *, ascii_only: bool) -> str:
        rule = super().format_significance_rule(thresholds, ascii_only=ascii_only)
        return f"{rule}, {format_fdr_rule(thresholds.fdr, ascii_only=ascii_only)}"
