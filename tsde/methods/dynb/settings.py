"""The options of `tsde dynb`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tsde.errors import InputError
from tsde.settings import DEFAULT_DRAWS, AnalysisSettings, convert_to_names, declare_option

MIN_DRAWS = 10
MAX_DRAWS = 20_000
DEFAULT_ITERATIONS = 100_000
MAX_ITERATIONS = 10_000_000
MAX_FACTORS = 20


def _convert_factor_count(value: int | str) -> int | str:
    return value if value == "auto" else int(value)


@dataclass(frozen=True, kw_only=True)
class DynbSettings(AnalysisSettings):
    analysis_name = "dynb"
    threshold_names = ("bf", "fold_change", "fdr")

    covariates: tuple[str, ...] = declare_option(
        (),
        convert_to_names,
        key="covariates",
        always_stored=True,
        flag="--covariate",
        metavar="COLUMN",
        help="Adjust for this column of the sample sheet. Repeatable.",
    )
    factors: int | Literal["auto"] = declare_option(
        "auto",
        _convert_factor_count,
        key="factors",
        metavar="auto|N",
        help="Number of hidden factors to adjust for, such as unrecorded batches; 0 for none.",
    )
    library_weights: str = declare_option(
        "auto",
        str,
        key="library_weights",
        choices=("auto", "none"),
        help="auto: give less weight to libraries that are noisier than the others.",
    )
    composition: str = declare_option(
        "auto",
        str,
        key="composition",
        choices=("auto", "none"),
        help="auto: correct estimated size factors if many genes change in one direction.",
    )
    draws: int = declare_option(
        DEFAULT_DRAWS,
        int,
        key="draws",
        always_stored=True,
        help="Posterior draws stored from each of two chains; 0 runs no chains.",
    )
    time_scaling: bool = declare_option(
        False,
        bool,
        key="time_scaling",
        help="Estimate a time scale for each replicate, in each gene and condition.",
    )
    anchor_replicate: str | None = declare_option(
        None,
        lambda label: str(label).strip(),
        key="anchor_replicate",
        metavar="LABEL",
        help="Replicate whose time scale is fixed.  [default: the most typical one]",
    )
    time_prior: str = declare_option(
        "symmetric",
        str,
        choices=("symmetric", "informative"),
        help="informative: estimate from all genes whether a replicate is ahead or delayed.",
    )
    method: str = declare_option(
        "default",
        str,
        key="method",
        choices=("default", "published"),
        help="published: the paper's Algorithm 1 and harmonic mean estimator.",
    )
    iterations: int | None = declare_option(
        None,
        int,
        key="iterations",
        help=f"Iterations of each chain of --method published.  [default: {DEFAULT_ITERATIONS}]",
    )
    knot_count: int | None = declare_option(None, int, key="knots")
    """The number of curve knots if the design has scattered times, and otherwise None."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.draws and not MIN_DRAWS <= self.draws <= MAX_DRAWS:
            raise InputError(
                f"draws must be 0, or between {MIN_DRAWS} and {MAX_DRAWS:,}; got {self.draws:,}."
            )
        if self.factors != "auto" and not 0 <= self.factors <= MAX_FACTORS:
            raise InputError(
                f"factors must be 'auto', or between 0 and {MAX_FACTORS}; got {self.factors}."
            )
        has_scaling_options = self.anchor_replicate is not None or self.time_prior != "symmetric"
        if has_scaling_options and not self.time_scaling:
            raise InputError("--anchor-replicate and --time-prior need --time-scaling. Add it.")
        if self.method == "published":
            self._resolve_iterations()
            if self.factors not in ("auto", 0):
                raise InputError("the published method has no hidden factors. Leave out --factors.")
        elif self.iterations is not None:
            raise InputError(
                "iterations requires --method published. For the default method, use --draws."
            )

    @property
    def method_name(self) -> str:
        return self.analysis_name if self.method == "default" else self.method

    @property
    def factor_count(self) -> int | None:
        """None if it is estimated. Under time scaling, factors would absorb a replicate's delay."""
        if self.factors == "auto":
            return 0 if self.time_scaling else None
        return self.factors

    @property
    def has_library_weights(self) -> bool:
        """False under time scaling, where a delayed replicate would be taken for a noisy one."""
        return self.library_weights == "auto" and not self.time_scaling

    def to_record(self) -> dict[str, Any]:
        record = super().to_record()
        if self.time_scaling:  # one key holds both options
            record["time_scaling"] = self.time_prior
        return record

    @classmethod
    def decode_record(cls, record: Mapping[str, Any]) -> dict[str, Any]:
        values = super().decode_record(record)
        if time_prior := record.get("time_scaling"):
            values["time_prior"] = time_prior
        return values

    def _resolve_iterations(self) -> None:
        iterations = DEFAULT_ITERATIONS if self.iterations is None else self.iterations
        min_iterations = 2 * max(self.draws, DEFAULT_DRAWS)
        if not min_iterations <= iterations <= MAX_ITERATIONS:
            raise InputError(
                f"iterations must be between {min_iterations:,} and {MAX_ITERATIONS:,}; got "
                f"{iterations:,}."
            )
        object.__setattr__(self, "iterations", iterations)
