"""DyNB as Äijö et al. 2014 published it, as a Method."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tsde.errors import InputError, format_name_list
from tsde.methods.base import ChunkResult
from tsde.methods.columns.roles import Sheet
from tsde.methods.dynb.schema import PUBLISHED_VARIABLES
from tsde.methods.dynb.table import build_table
from tsde.methods.dynb.variant import DynbVariant
from tsde.methods.normalization import SizeFactorStage
from tsde.methods.stages import Artifacts, GeneChunk, Stage
from tsde.methods.table_builder import TissueDatasets
from tsde.settings import Thresholds
from tsde.stats.design import Design
from tsde.stats.published.variance import validate_replicates

_MAX_ITERATIONS_PER_CHUNK = 100_000_000
"""About 20 s of work, which is the most that an interrupted run loses."""


class PublishedMethod(DynbVariant):
    algorithm_version = 1
    variables = PUBLISHED_VARIABLES
    supported_roles = ("subject",)

    def select_curve_times(self, design: Design) -> np.ndarray:
        return np.unique(design.time)

    def validate_design(self, design: Design) -> None:
        super().validate_design(design)
        if design.covariate_names:
            raise InputError(
                "the published method has no covariates, and got "
                f"{format_name_list(design.covariate_names)}. Leave out --covariate or --method."
            )
        if design.is_single_condition or self.settings.pairs:
            raise InputError(
                "the published method compares all conditions, of two or more. Use the default one."
            )
        validate_replicates(design)

    def describe_tests(self, design: Design, sheet: Sheet) -> Iterator[str]:
        from tsde.stats.dynb.mcmc.sampler import CHAIN_COUNT

        iterations = self.settings.iterations
        yield f"As published: {CHAIN_COUNT} chains of {iterations:,} iterations for each curve"
        yield "It does not model donors, batches or outliers"
        yield from self.describe_estimates(design)

    def compute_max_chunk_size(self, design: Design) -> int:
        from tsde.stats.simd.lanes import LANE_COUNT

        assert self.settings.iterations
        time_limited_size = _MAX_ITERATIONS_PER_CHUNK // self.settings.iterations
        block_count = min(super().compute_max_chunk_size(design), time_limited_size) // LANE_COUNT
        return max(block_count, 1) * LANE_COUNT

    def get_stages(self) -> list[Stage]:
        from tsde.methods.dynb.published_fitting import DispersionStage

        return [SizeFactorStage(self.settings.normalize), DispersionStage(self)]

    def fit_chunk(self, chunk: GeneChunk, artifacts: Artifacts) -> ChunkResult:
        from tsde.methods.dynb.published_fitting import fit_chunk

        return fit_chunk(chunk, artifacts, self.settings)

    def build_table(self, datasets: TissueDatasets, thresholds: Thresholds) -> pd.DataFrame:
        return build_table(datasets, self.variables, thresholds, is_published=True)

    def summarize_table(self, table: pd.DataFrame) -> Iterator[str]:
        spread = table["log10_bf_spread"].median()
        yield f"Harmonic means are noisy: chains' log10 BFs typically differ by {spread:.2f}"
