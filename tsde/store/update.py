"""Update a stored study from the same input: restore damaged arrays, and replace symbols."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import xarray as xr
import zarr
from zarr.core.sync import sync

from tsde.errors import DamagedError, format_name_list
from tsde.store.arrays import delete_array, open_array, read_array
from tsde.store.digest import compute_hash_without_symbols
from tsde.store.study_arrays import get_coordinates_attribute, get_matrix_names, write_array

DATA_HASH_ATTRIBUTE = "data_hash"
"""The root attribute that identifies a study whose `input_hash` may cover replaced symbols."""

logger = logging.getLogger(__name__)


def get_changed_attributes(stored: Mapping[str, Any], study: xr.Dataset) -> dict[str, Any]:
    """Return the root attributes outside the hash whose values differ from the `stored` ones."""
    roles = list(study.attrs.get("empty_roles", ()))
    return {} if roles == stored.get("empty_roles", []) else {"empty_roles": roles}


def has_stored_symbols(root: zarr.Group) -> bool:
    """Return whether the stored study was given symbols, even if their array is now damaged."""
    with suppress(DamagedError):
        if "symbol" in str(open_array(root, "counts").attrs["coordinates"]).split():
            return True
    return sync(root.store.exists("symbol/zarr.json"))


def rewrite_arrays(
    root: zarr.Group, writable_root: zarr.Group, study: xr.Dataset, paths: Sequence[str]
) -> None:
    """Replace the arrays at `paths`, and log why. A call that is interrupted can be repeated.

    `root` is read-only, since only such a group reports a lost chunk.
    """
    symbol_message = _describe_new_symbols(root, study) if "symbol" in paths else None
    if "symbol" in paths:
        writable_root.attrs[DATA_HASH_ATTRIBUTE] = compute_hash_without_symbols(study)
        for name in set(get_matrix_names(study)) - set(paths):
            open_array(writable_root, name).update_attributes(get_coordinates_attribute(study))
    for path in paths:
        delete_array(writable_root, path)
        write_array(writable_root, study, path)
    if symbol_message:
        logger.warning("%s", symbol_message)
    restored_paths = [
        path for path in paths if not (symbol_message and path.split("/")[-1] == "symbol")
    ]
    if restored_paths:
        logger.warning(
            "Restored the damaged %s %s from the input. Finished analyses are kept.",
            "array" if len(restored_paths) == 1 else "arrays",
            format_name_list(restored_paths),
        )


def _describe_new_symbols(root: zarr.Group, study: xr.Dataset) -> str | None:
    """Return a log message, or None if the stored symbols are damaged."""
    symbols = study["symbol"].to_numpy()
    if not has_stored_symbols(root):
        return f"Added the symbols of {(symbols != '').sum():,} genes to the stored study."
    try:
        changed_count = (read_array(root, "symbol") != symbols).sum()
    except DamagedError:
        return None
    return f"Replaced the symbols of {changed_count:,} genes in the stored study."
