"""Open the root group of a store, and validate its format."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import zarr
from zarr.storage import MemoryStore

from tsde.errors import StoreError
from tsde.store.directory import Directory
from tsde.store.fenced_store import FencedStore
from tsde.store.lease import JobLease
from tsde.store.schema import FORMAT_VERSION

type StoreAddress = str | MemoryStore

_HAS_EVERY_CHUNK = "has_every_chunk"
"""A store without this attribute omits chunks that hold only the fill value."""


def describe_address(address: StoreAddress) -> str:
    return address if isinstance(address, str) else "the store in memory"


def create_root(
    address: StoreAddress, lease: JobLease | None, attributes: Mapping[str, Any]
) -> zarr.Group:
    """Create an empty root. Its format is written first, so an interrupted import is recognized."""
    format_attributes = {"tsde_format": FORMAT_VERSION, _HAS_EVERY_CHUNK: True}
    return _open_group(address, lease, "w", attributes={**format_attributes, **attributes})


def find_root(address: StoreAddress, lease: JobLease | None, *, write: bool) -> zarr.Group | None:
    """Return None if `address` is empty. Raise StoreError if it has anything but a tsde store."""
    mode = "r+" if write else "r"
    root = None
    try:
        root = _open_group(address, lease, mode)
    except FileNotFoundError:
        if not _has_files(address):
            return None
        with suppress(FileNotFoundError):  # another process may have created it meanwhile
            root = _open_group(address, lease, mode)
    except ValueError:  # its metadata are not those of a zarr 3 group
        pass
    if root is None or "tsde_format" not in root.attrs:
        raise StoreError(
            f"{describe_address(address)} is not a tsde store, or is damaged, and was left as it "
            "is. Choose another output directory."
        )
    if root.attrs["tsde_format"] != FORMAT_VERSION:
        raise StoreError(
            f"{describe_address(address)} has format {root.attrs['tsde_format']}, and this tsde "
            f"reads format {FORMAT_VERSION}. Upgrade tsde."
        )
    return root


def _open_group(
    address: StoreAddress, lease: JobLease | None, mode: Any, **options: Any
) -> zarr.Group:
    store = FencedStore.from_address(address, lease, write=mode != "r")
    root = zarr.open_group(store, mode=mode, use_consolidated=False, zarr_format=3, **options)
    store.requires_all_chunks = mode == "r" and _HAS_EVERY_CHUNK in root.attrs
    return root


def _has_files(address: StoreAddress) -> bool:
    if isinstance(address, MemoryStore):
        return False
    return any(not name.endswith(".partial") for name in Directory(address).list_names())
