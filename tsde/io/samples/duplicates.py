"""Find samples that are the same library: a baseline listed or copied under several conditions."""

import numpy as np
import pandas as pd
import xarray as xr

from tsde.io.counts.disk_array import iterate_gene_blocks
from tsde.io.source_table import SourceTable, build_name_key

_MIN_SURPRISAL = 15.0
"""Minus the natural log of the probability that two independent libraries have equal counts.
Equal columns below it are not copies: with one or two genes, equality is a likely coincidence."""


def find_original_samples(sheet: SourceTable, counts: xr.Variable) -> np.ndarray:
    """Return, for each sample of `counts`, (gene, sample), the first index of the same library."""
    rows = sheet.rows
    original_indices = np.arange(counts.shape[1])
    original_by_copy = _find_duplicate_columns(counts)
    times = rows["time"].to_numpy()
    first_index_by_key: dict[str, int] = {}
    for index, name in enumerate(rows["sample"]):
        first_index = first_index_by_key.setdefault(build_name_key(name), index)
        original_index = original_by_copy.get(index, first_index)
        if times[original_index] != times[index]:
            raise sheet.make_error(
                f"the sample {name!r} has exactly the counts of "
                f"{rows['sample'].iloc[original_index]!r}, which is from another time. Remove the "
                "copy, or correct the count table.",
                rows.index[index],
            )
        original_indices[index] = original_index
    _validate_copies_are_baseline(sheet, original_indices)
    return original_indices


def _validate_copies_are_baseline(sheet: SourceTable, original_indices: np.ndarray) -> None:
    """Reject a copy after the first time, unless all libraries up to its time are shared."""
    rows = sheet.rows
    tissue = rows.get("tissue", pd.Series("", rows.index))
    is_shared = rows["condition"].groupby([original_indices, tissue]).transform("nunique") > 1
    is_copy = pd.MultiIndex.from_arrays([original_indices, tissue]).duplicated()
    first_time = rows["time"].groupby(tissue).transform("min")
    first_unshared_time = rows["time"].mask(is_shared).groupby(tissue).transform("min")
    is_invalid = is_copy & (rows["time"] > first_time) & (rows["time"] >= first_unshared_time)
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise sheet.make_error(
            f"the sample {rows['sample'].iloc[index]!r} has exactly the counts of "
            f"{rows['sample'].iloc[original_indices[index]]!r}, but is not a baseline that "
            "conditions share. Restore its counts in the count table, or remove its row.",
            rows.index[index],
        )


def _find_duplicate_columns(counts: xr.Variable) -> dict[int, int]:
    """Map the index of each column that equals an earlier one to the first such index.

    Groups of equal columns are refined block by block. The first block usually leaves none.
    """
    groups = [list(range(counts.shape[1]))]
    surprisal = np.zeros(counts.shape[1])
    for block in iterate_gene_blocks(counts):
        subgroups: dict[tuple[int, bytes], list[int]] = {}
        for group in groups:
            for index in group:
                subgroups.setdefault((group[0], block[:, index].tobytes()), []).append(index)
        groups = [group for group in subgroups.values() if len(group) > 1]
        if not groups:
            break
        for group in groups:
            # Two Poisson counts of mean m are equal with probability about (1 + 4 pi m) ** -0.5.
            surprisal[group] += np.nansum(np.log1p(4 * np.pi * block[:, group[0]])) / 2
    return {
        index: group[0]
        for group in groups
        for index in group[1:]
        if surprisal[index] > _MIN_SURPRISAL
    }
