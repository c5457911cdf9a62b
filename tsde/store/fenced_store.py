"""The zarr store through which every read and write passes."""

import asyncio
import builtins
import json
import re
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Self

from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, MemoryStore

from tsde.errors import make_damaged_error
from tsde.store.directory import (
    REQUEST_TIMEOUT_SECONDS,
    STORAGE_OPTIONS,
    Directory,
    is_url,
    translate_storage_errors,
)
from tsde.store.lease import HEARTBEAT_INTERVAL_SECONDS, JobLease
from tsde.store.mounts import get_cache_timeout, revalidate_parents

_DATA_CHUNK_KEY = re.compile(r"(?<!/status)/c(/\d+)+$")
"""Matches the key of any chunk but a completion marker, whose absence is normal."""


class FencedStore(Store):
    """Validates the job's lease before writes, translates remote errors, and detects lost chunks.

    It is not a `WrapperStore`, which forwards every method that is not overridden, including those
    of later zarr releases. `Store` builds its other methods from the ones defined here.
    """

    supports_writes = supports_deletes = supports_listing = True

    requires_all_chunks = False
    """Whether to raise for a missing chunk, which zarr would read as the fill value."""

    def __init__(self, store: Store, address: str, lease: JobLease | None) -> None:
        super().__init__(read_only=store.read_only)
        self._store = store
        self._address = address
        self._lease = lease
        self._validation_time = 0.0

    @classmethod
    def from_address(
        cls, address: str | MemoryStore, lease: JobLease | None, *, write: bool
    ) -> Self:
        if isinstance(address, MemoryStore):
            return cls(address.with_read_only(not write), "", None)
        with translate_storage_errors(address):
            store = (
                FsspecStore.from_url(address, STORAGE_OPTIONS, read_only=not write)
                if is_url(address)
                else LocalStore(address, read_only=not write)
            )
        return cls(store, address, lease)

    def with_read_only(self, read_only: bool = False) -> Self:
        copy = type(self)(self._store.with_read_only(read_only), self._address, self._lease)
        copy.requires_all_chunks = self.requires_all_chunks
        return copy

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FencedStore) and self._store == other._store

    def __str__(self) -> str:
        return str(self._store)

    async def _open(self) -> None:
        with translate_storage_errors(self._address):
            await self._store._ensure_open()
        self._is_open = True

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        is_first_request = key == "zarr.json" and is_url(self._address)
        with translate_storage_errors(self._address):
            async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS if is_first_request else None):
                buffer = await self._store.get(key, prototype, byte_range)
        if buffer is None and self._is_file_system and get_cache_timeout(self._address):
            await asyncio.to_thread(revalidate_parents, self._address, key)
            buffer = await self._store.get(key, prototype, byte_range)
        if buffer is None and self.requires_all_chunks and _DATA_CHUNK_KEY.search(key):
            raise make_damaged_error(f"{key} is missing")
        if buffer is not None and key == "zarr.json":
            return prototype.buffer.from_bytes(_remove_consolidated_metadata(buffer.to_bytes()))
        return buffer

    async def get_partial_values(
        self, prototype: Any, key_ranges: Iterable[tuple[str, Any]]
    ) -> builtins.list[Any]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        with translate_storage_errors(self._address):
            return await self._store.exists(key)

    def list(self) -> AsyncIterator[str]:
        return self._iterate_keys(self._store.list())

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        return self._iterate_keys(self._store.list_prefix(prefix))

    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        return self._iterate_keys(self._store.list_dir(prefix))

    async def set(self, key: str, value: Any) -> None:
        await self._apply_write(self._store.set, key, value)

    async def set_if_not_exists(self, key: str, value: Any) -> None:
        if self._is_file_system:  # LocalStore uses a hard link, which exFAT, SMB and FUSE may lack
            await self._apply_write(
                asyncio.to_thread, Directory(self._address).create_file, key, value.to_bytes()
            )
        else:
            await self._apply_write(self._store.set_if_not_exists, key, value)

    async def delete(self, key: str) -> None:
        await self._apply_write(self._store.delete, key)

    async def delete_dir(self, prefix: str) -> None:
        await self._apply_write(self._store.delete_dir, prefix)

    @property
    def _is_file_system(self) -> bool:
        return isinstance(self._store, LocalStore)

    async def _iterate_keys(self, keys: AsyncIterator[str]) -> AsyncIterator[str]:
        with translate_storage_errors(self._address):
            names = [name async for name in keys]
        for name in names:
            yield name

    async def _apply_write(self, write_method: Any, *arguments: Any) -> None:
        self._check_writable()
        now = time.time()  # not the monotonic clock, which pauses while a laptop is suspended
        if self._lease and abs(now - self._validation_time) > HEARTBEAT_INTERVAL_SECONDS:
            await asyncio.to_thread(self._lease.validate)
            self._validation_time = now
        with translate_storage_errors(self._address):
            await write_method(*arguments)


@lru_cache(maxsize=2)
def _remove_consolidated_metadata(document: bytes) -> bytes:
    """Remove the copy of all metadata: a megabyte in a screen, which every task would parse."""
    with suppress(ValueError, TypeError):  # zarr reports the invalid document
        return json.dumps(json.loads(document) | {"consolidated_metadata": None}).encode()
    return document
