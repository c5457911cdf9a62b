"""Match a study's samples to those of a stored study whose sample sheet had another row order."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import xarray as xr

SAMPLE_COLUMNS = ("sample", "condition", "library")
"""The columns of the stored sample sheet that `align_samples` needs."""


def align_samples(study: xr.Dataset, stored: Mapping[str, np.ndarray]) -> xr.Dataset:
    """Reorder `study` like the `stored` sheet. It is returned as it is if its samples differ.

    Two labels depend on the row order, and are taken from `stored`: `library` names the first copy
    of a shared sample, and the later rows of a repeated sample have the suffix " (condition)".
    """
    study_keys = _get_sample_keys(study["sample"].to_numpy(), study["condition"].to_numpy())
    stored_keys = _get_sample_keys(stored["sample"], stored["condition"])
    if sorted(study_keys) != sorted(stored_keys):
        return study
    index_by_key = {key: index for index, key in enumerate(study_keys)}
    order = np.array([index_by_key[key] for key in stored_keys])
    library_codes = pd.factorize(study["library"].to_numpy()[order])[0]
    if not np.array_equal(library_codes, pd.factorize(stored["library"])[0]):
        return study
    if (np.diff(order) != 1).any():  # indexing would copy the counts
        study = study.isel(sample=order)
    return study.assign_coords({name: ("sample", stored[name]) for name in ("sample", "library")})


def _get_sample_keys(names: Iterable[str], conditions: Iterable[str]) -> list[tuple[str, str, int]]:
    """Return a unique key for each row that does not depend on the row order."""
    rows = list(zip(names, conditions, strict=True))
    bases = [(_remove_suffixes(name, f" ({condition})"), condition) for name, condition in rows]
    # The rank separates samples that the user named both "A" and "A (condition)".
    name_lengths = pd.Series([len(name) for name, _ in rows])
    ranks = name_lengths.groupby(pd.Series(bases)).rank(method="first")
    return [(*base, int(rank)) for base, rank in zip(bases, ranks, strict=True)]


def _remove_suffixes(name: str, suffix: str) -> str:
    while name.endswith(suffix):
        name = name.removesuffix(suffix)
    return name
