"""What the default and the published variant of DyNB have in common."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from tsde.errors import InputError
from tsde.formatting import format_direction, format_pair_name, format_time
from tsde.methods.base import Method
from tsde.methods.columns.roles import ColumnRoles
from tsde.methods.dynb.settings import DynbSettings
from tsde.methods.dynb.table import TABLE_LAYOUT
from tsde.settings import Thresholds
from tsde.stats.count_statistics import CountStatistics
from tsde.stats.design import ConditionPair, Design, validate_time_overlap
from tsde.stats.dynb.model.knots import select_knots
from tsde.stats.time_scaling import (
    LONG_GAP_FRACTION,
    TimeScaling,
    get_series_conditions,
    list_anchor_candidates,
)
from tsde.store.schema import MISSING_DRAW, VariableSpec

_MAX_GENES_PER_CHUNK = 5120
_MAX_DRAW_VALUES_PER_CHUNK = 48_000_000
_MAX_COUNTS_PER_CHUNK = 1_200_000
_MAX_SERIES_PER_CHUNK = 16_000
_HYPERPARAMETERS_PER_DRAW = 4


class DynbVariant(Method[DynbSettings]):
    settings_class = DynbSettings
    table_layout = TABLE_LAYOUT

    @abstractmethod
    def select_curve_times(self, design: Design) -> np.ndarray:
        """Return the times at which curves and fold changes are stored."""

    def get_requested_covariates(self) -> tuple[str, ...]:
        return self.settings.covariates

    def resolve_settings(self, design: Design, column_roles: ColumnRoles) -> DynbSettings:
        return replace(
            super().resolve_settings(design, column_roles),
            covariates=design.covariate_names,
            knot_count=len(self.select_curve_times(design)) if design.has_scattered_times else None,
        )

    def validate_design(self, design: Design) -> None:
        validate_time_overlap(design.conditions, design.membership, design.time, design.pairs)
        if self.settings.time_scaling:
            if design.is_single_condition:
                raise InputError("time scaling needs two conditions. Leave out --time-scaling.")
            list_anchor_candidates(design, self.settings.anchor_replicate)  # raises if none

    def validate_counts(
        self,
        statistics: CountStatistics,
        design: Design,
        gene_ids: np.ndarray,
        library_names: tuple[str, ...],
    ) -> None:
        statistics.validate_libraries(library_names)
        statistics.validate_raw_counts(gene_ids, library_names)

    def describe_estimates(self, design: Design) -> Iterator[str]:
        """Yield the direction of the fold changes, and the range of any time scaling."""
        reference, *treatments = design.conditions
        if not treatments:
            yield format_direction(f"each time over time {format_time(design.time.min())}")
        else:
            prefix = "each of " if len(treatments) > 1 else ""
            yield format_direction(f"{prefix}{', '.join(treatments)} over {reference}")
        if self.settings.time_scaling:
            label = self.settings.anchor_replicate
            anchor = f"replicate {label}" if label else "the most typical replicate"
            yield (
                f"Time scaling: up to {TimeScaling(design).time_differences[-1]:.3g} either way, "
                f"against {anchor}; {self.settings.time_prior} prior"
            )

    def iterate_warnings(self, design: Design, test_count: int) -> Iterator[str]:
        times = np.unique(design.time)
        if self.settings.time_scaling and np.diff(times).max() > LONG_GAP_FRACTION * np.ptp(times):
            yield "Curves are unknown in the longest gap between times: time differences are rough."

    def compute_max_chunk_size(self, design: Design) -> int:
        from tsde.stats.dynb.mcmc.sampler import CHAIN_COUNT
        from tsde.stats.simd.lanes import LANE_COUNT

        series_count = len(design.series_labels) if self.settings.time_scaling else 0
        curve_value_count = len(design.conditions) * len(select_knots(design))
        values_per_draw = curve_value_count + series_count + _HYPERPARAMETERS_PER_DRAW
        max_size = min(
            _MAX_GENES_PER_CHUNK,
            _MAX_DRAW_VALUES_PER_CHUNK / (CHAIN_COUNT * self.settings.draws * values_per_draw + 1),
            _MAX_COUNTS_PER_CHUNK / len(design.time),
            _MAX_SERIES_PER_CHUNK / max(series_count, 1),
        )
        return max(int(max_size), LANE_COUNT)

    def get_coordinates(self, design: Design) -> dict[str, list[Any]]:
        from tsde.stats.dynb.mcmc.sampler import CHAIN_COUNT

        coordinates: dict[str, list[Any]] = {
            "contrast": list(design.conditions[1:] or design.conditions),
            "time": self.select_curve_times(design).tolist(),
        }
        if self.settings.draws:
            coordinates["chain"] = list(range(CHAIN_COUNT))
            coordinates["draw"] = list(range(self.settings.draws))
            coordinates["condition"] = list(design.conditions)
        if self.settings.time_scaling:
            series = zip(get_series_conditions(design), design.series_labels, strict=True)
            coordinates["series"] = [f"{design.conditions[i]} {label}" for i, label in series]
            coordinates["step"] = TimeScaling(design).time_differences.tolist()
        return coordinates

    def get_schema(self, design: Design) -> list[VariableSpec]:
        """Add to each variable of draws the value that a stored integer of 1 represents."""
        from tsde.stats.dynb.mcmc.chain_loop import DRAW_RESOLUTION

        scale_factors = {
            "log2_mean": DRAW_RESOLUTION,
            "log_dispersion": DRAW_RESOLUTION,
            "time_difference": float(np.diff(TimeScaling(design).time_differences)[0]),
        }
        schema = []
        for spec in super().get_schema(design):
            if spec.name in scale_factors:
                attributes = {"scale_factor": scale_factors[spec.name], "_FillValue": MISSING_DRAW}
                spec = replace(spec, attributes=attributes)
            schema.append(spec)
        return schema

    def format_significance_rule(self, thresholds: Thresholds, *, ascii_only: bool) -> str:
        factor = "BF" if ascii_only else "Bayes factor"
        return f"{factor} > {thresholds.bf:g}, fold change > {thresholds.fold_change:g}"

    def find_pair_label(self, dataset: xr.Dataset, pair: ConditionPair) -> str | None:
        label = format_pair_name(pair)
        return label if "pair" in dataset and label in dataset["pair"].to_numpy() else None
