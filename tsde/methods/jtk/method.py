"""JTK as a Method."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tsde.errors import InputError, format_name_list
from tsde.formatting import format_pair_name
from tsde.methods.base import ChunkResult, Method
from tsde.methods.columns.roles import Sheet
from tsde.methods.design_description import format_time_list
from tsde.methods.jtk.schema import NULL_DISTRIBUTION_ARRAYS, VARIABLES
from tsde.methods.jtk.settings import JtkSettings
from tsde.methods.jtk.table import TABLE_LAYOUT, build_table
from tsde.methods.normalization import SizeFactorStage
from tsde.methods.stages import Artifacts, GeneChunk, Stage
from tsde.methods.table_builder import TissueDatasets, format_fdr_rule
from tsde.settings import DEFAULT_FDR, Thresholds
from tsde.stats.count_statistics import CountStatistics
from tsde.stats.design import ConditionPair, Design
from tsde.stats.jtk.contrast import build_contrasts, list_condition_pairs

_MAX_COUNTS_PER_CHUNK = 2**22


class JtkMethod(Method[JtkSettings]):
    settings_class = JtkSettings
    algorithm_version = 1
    variables = VARIABLES
    table_layout = TABLE_LAYOUT

    def validate_design(self, design: Design) -> None:
        build_contrasts(design)  # raises for conditions that have too few times in common

    def validate_counts(
        self,
        statistics: CountStatistics,
        design: Design,
        gene_ids: np.ndarray,
        library_names: tuple[str, ...],
    ) -> None:
        statistics.validate_libraries(library_names)
        has_values = ~np.isnan(statistics.library_totals) & ~design.shared_baseline_mask
        is_measured = design.membership[has_values].any(axis=0)
        if not is_measured.all():
            conditions = format_name_list(np.array(design.conditions)[~is_measured])
            raise InputError(f"every value of {conditions} is missing. Check the count table.")

    def describe_tests(self, design: Design, sheet: Sheet) -> Iterator[str]:
        for contrast in build_contrasts(design):
            test = "the order test" if contrast.is_replicated else "p_tau, for lack of replicates"
            line = f"{' against '.join(contrast.pair)}: {test}, at {len(contrast.times)} times"
            _, pair_design = design.select_conditions(contrast.pair)
            unmatched_times = np.setdiff1d(pair_design.time, contrast.times)
            if len(unmatched_times):
                line += f"; only one of them has {format_time_list(unmatched_times)}"
            yield line
        if len(set(sheet.get("batch", ()))) > 1:
            yield "JTK does not adjust for batch. If batches follow time, use DyNB"

    def iterate_warnings(self, design: Design, test_count: int) -> Iterator[str]:
        contrasts = build_contrasts(design)
        tested_pairs = [contrast.pair for contrast in contrasts]
        skipped_pairs = [pair for pair in list_condition_pairs(design) if pair not in tested_pairs]
        if skipped_pairs:
            names = format_name_list(map(design.format_contrast_label, skipped_pairs))
            yield f"Left out, with under two times in common: {names}."
        best = min(contrasts, key=lambda contrast: contrast.min_p_value)
        # Benjamini-Hochberg needs this many genes at the smallest possible p-value to call any.
        min_hit_count = math.ceil(best.min_p_value * len(contrasts) * test_count / DEFAULT_FDR)
        limit = f"with {len(best.times)} times, no p-value is below {best.min_p_value:.2g}"
        if min_hit_count > test_count:
            yield f"Too few times for any gene to be significant: {limit}. Tau still ranks them."
        elif min_hit_count > 1:
            yield (
                f"Too few times for a gene to be significant on its own: {limit}, so q <= "
                f"{DEFAULT_FDR} takes {min_hit_count:,} or more reversals. The table still ranks "
                "them."
            )

    def compute_max_chunk_size(self, design: Design) -> int:
        from tsde.stats.simd.lanes import LANE_COUNT

        return max(_MAX_COUNTS_PER_CHUNK // len(design.time), LANE_COUNT)

    def get_coordinates(self, design: Design) -> dict[str, list[Any]]:
        from tsde.stats.jtk.fit import list_complete_layouts
        from tsde.stats.jtk.order_null import NULL_POINT_COUNT

        contrasts = build_contrasts(design)
        coordinates: dict[str, list[Any]] = {"contrast": [contrast.label for contrast in contrasts]}
        if layouts := list_complete_layouts(contrasts):
            coordinates["layout"] = [" ".join(map(str, layout)) for layout in layouts]
            coordinates["null_part"] = list(NULL_DISTRIBUTION_ARRAYS)
            coordinates["point"] = list(range(NULL_POINT_COUNT))
        return coordinates

    def get_stages(self) -> list[Stage]:
        from tsde.methods.jtk.fitting import NullDistributionStage, PseudocountStage

        return [
            PseudocountStage(self.settings.normalize),
            SizeFactorStage(self.settings.normalize),
            NullDistributionStage(self.settings.seed),
        ]

    def fit_chunk(self, chunk: GeneChunk, artifacts: Artifacts) -> ChunkResult:
        from tsde.methods.jtk.fitting import fit_chunk

        return fit_chunk(chunk, artifacts, self.settings.seed)

    def build_table(self, datasets: TissueDatasets, thresholds: Thresholds) -> pd.DataFrame:
        return build_table(datasets, thresholds)

    def format_significance_rule(self, thresholds: Thresholds, *, ascii_only: bool) -> str:
        return format_fdr_rule(thresholds.fdr, ascii_only=ascii_only)

    def find_pair_label(self, dataset: xr.Dataset, pair: ConditionPair) -> str | None:
        # The test is symmetric, so a pair with the reference is stored in one orientation.
        treatments = [name for name in pair if name != self.settings.reference]
        label = format_pair_name(pair) if len(treatments) == 2 else treatments[0]
        return label if label in dataset["contrast"].to_numpy() else None
