"""Simulate a study of a control and a treated condition, with known truth."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tsde.errors import InputError
from tsde.formatting import format_time
from tsde.io.normalization.user_normalization import NormalizationOptions
from tsde.io.study import read_study
from tsde.stats.jtk.simulate import simulate_jtk_counts
from tsde.stats.simulate import NO_DIFFERENCE, simulate_counts

_DEFAULT_TIMES = {"donors": (0, 6, 12, 24, 48, 72), "jtk": range(16)}
"""By simulation model."""
_DEFAULT_DONOR_SD = 0.15
_DEFAULT_DISPERSION = 0.05
_MAX_DISPERSION = 5


def simulate_study(
    *,
    model: str,
    genes: int,
    times: Sequence[float] | None,
    replicates: int,
    differing: float,
    donor_sd: float | None,
    delay: float,
    noise: float | None,
    seed: int,
) -> xr.Dataset:
    """Return a simulated study. The parameters are those of `tsde.simulate`."""
    if model not in _DEFAULT_TIMES:
        raise InputError(f"model must be 'donors' or 'jtk', got {model!r}.")
    has_donors = model == "donors"
    has_foreign_option = noise is not None if has_donors else donor_sd is not None or delay
    if has_foreign_option:
        raise InputError("donor_sd and delay belong to the model 'donors', and noise to 'jtk'.")
    donor_sd = _DEFAULT_DONOR_SD if donor_sd is None else donor_sd
    noise = _DEFAULT_DISPERSION if noise is None else noise
    unique_times = np.unique(np.asarray(_DEFAULT_TIMES[model] if times is None else times, float))
    if genes < 1 or replicates < 1 or len(unique_times) < 2 or not np.isfinite(unique_times).all():
        raise InputError(
            "a simulation needs at least one gene, one replicate and two times; got "
            f"genes={genes}, replicates={replicates} and times={unique_times.tolist()}."
        )
    _validate_range("differing", differing, 1)
    _validate_range("donor_sd", donor_sd, 1)
    _validate_range("noise, a dispersion,", noise, _MAX_DISPERSION)
    if seed < 0:
        raise InputError(f"seed must not be negative, got {seed}.")
    if not abs(delay) < np.ptp(unique_times):
        raise InputError(
            f"delay must be shorter than the experiment, {format_time(np.ptp(unique_times))}; "
            f"got {delay:g}."
        )

    sheet = _build_sheet(unique_times, replicates)
    rng = np.random.default_rng(seed)
    layout: dict[str, Any] = {
        "gene_count": genes,
        "is_treated": (sheet["condition"] == "treated").to_numpy(),
        "time": sheet["time"].to_numpy(),
        "differing_fraction": differing,
    }
    if has_donors:
        donor_indices = sheet["replicate"].to_numpy() - 1
        truth = simulate_counts(rng, **layout, donor=donor_indices, donor_sd=donor_sd, delay=delay)
    else:
        truth = simulate_jtk_counts(rng, **layout, noise=noise)
    gene_ids = [f"gene{number:0{len(str(genes))}}" for number in range(1, genes + 1)]
    study = read_study(
        pd.DataFrame(truth.counts, gene_ids, sheet["sample"]),
        sheet,
        columns={},
        stages=(),
        time_of={},
        orthologs=None,
        tx2gene=None,
        strand=None,
        normalization=NormalizationOptions(None, None, None, None),
        allow_missing=True,
    )
    return study.assign(
        differs=("gene", truth.kind != NO_DIFFERENCE),
        kind=("gene", truth.kind),
        family=("gene", truth.family),
        true_log2_mean=(("gene", "sample"), truth.log2_mean),
    )


def _validate_range(name: str, value: float, maximum: float) -> None:
    if not 0 <= value <= maximum:
        raise InputError(f"{name} must be between 0 and {maximum}, got {value:g}.")


def _build_sheet(times: np.ndarray, replicate_count: int) -> pd.DataFrame:
    sheet = pd.MultiIndex.from_product(
        [["control", "treated"], times, range(1, replicate_count + 1)],
        names=["condition", "time", "replicate"],
    ).to_frame(index=False)
    sample_names = [
        f"{condition}_t{format_time(time)}_r{replicate}"
        for condition, time, replicate in sheet.to_numpy()
    ]
    sheet.insert(0, "sample", sample_names)
    return sheet
