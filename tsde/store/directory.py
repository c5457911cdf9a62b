"""The plain files of an output directory, on a file system or at a URL.

It calls fsspec directly, because universal-pathlib passes no timeout to a listing or a read.
"""

import errno
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import fsspec

from tsde.errors import InputError, StoreError, TsdeError, UnreachableError
from tsde.extras import describe_missing_storage_library
from tsde.paths import expand_home

Location = str | os.PathLike[str]

REQUEST_TIMEOUT_SECONDS = 6
"""The timeout of a small request. The storage library alone would retry for minutes."""

STORAGE_OPTIONS = {"use_listings_cache": False}
"""Other processes write to the same directory."""

_READ_BLOCK_BYTES = 2**22


def resolve_address(location: Location) -> str:
    """Return an absolute path or a URL, which identifies the same directory on every worker."""
    address = os.fspath(location).removeprefix("file://")
    if not address.strip():
        raise InputError(
            f"the path {os.fspath(location)!r} is empty. Give a path or a URL; the current "
            "directory is '.'."
        )
    if not is_url(address):
        return str(expand_home(address).resolve())
    host_and_path = address.partition("://")[2]
    if "::" in host_and_path and not host_and_path.startswith("["):  # "[" starts an IPv6 address
        raise InputError("a URL cannot contain '::', which chains fsspec protocols. Rename it.")
    if urlsplit(address).query or ":" in host_and_path.rpartition("@")[0]:
        raise InputError(
            "a URL must hold no password or token, since it is stored and logged. Put credentials "
            "in the environment, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return address.rstrip("/")


def is_url(address: str) -> bool:
    return "://" in address


@contextmanager
def translate_storage_errors(address: str) -> Iterator[None]:
    """Raise StoreError for an error of remote storage, without its text, which may quote a key."""
    try:
        yield
    except Exception as error:
        if isinstance(error, TsdeError) or not is_url(address):
            raise
        raise _translate_error(address, error) from None


def _translate_error(address: str, error: Exception) -> StoreError:
    error_name = type(error).__name__
    protocol = address.partition("://")[0]
    if protocol not in fsspec.available_protocols():
        return StoreError(f"{address}: {protocol}:// is not a known protocol. Did you mean s3://?")
    if isinstance(error, ImportError):
        return StoreError(describe_missing_storage_library(address, error))
    if isinstance(error, PermissionError) or "Credential" in error_name:
        return StoreError(
            f"no access to {address} ({error_name}). Check the credentials in the environment, "
            "such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and that they may read, write "
            "and list."
        )
    if isinstance(error, FileNotFoundError):
        return StoreError(f"the bucket of {address} does not exist. Create it, or correct the URL.")
    return UnreachableError(
        f"{address} cannot be reached ({error_name}). Check the URL, the network, and "
        "AWS_ENDPOINT_URL for a self-hosted server. Then run the same command again to resume."
    )


@dataclass(frozen=True)
class Directory:
    address: str

    def __str__(self) -> str:
        return self.address

    def __truediv__(self, name: str) -> Directory:
        return Directory(f"{self.address}/{name}")

    @classmethod
    def from_file_address(cls, address: str) -> tuple[Directory, str]:
        """Return the directory of a file, and the file's name."""
        parent, name = os.path.split(address)
        return cls(parent), name

    def list_names(self) -> list[str]:
        """Return the names of its entries; none if the directory does not exist."""
        with self._resolve_path("") as (file_system, path, timeout), suppress(FileNotFoundError):
            return [Path(entry).name for entry in file_system.ls(path, detail=False, **timeout)]
        return []

    def read_file(self, name: str) -> bytes | None:
        """Return the content of a small file, or None if it does not exist."""
        with self._resolve_path(name) as (file_system, path, timeout):
            try:
                return file_system.cat_file(path, **timeout)
            except OSError as error:
                # ESTALE: another NFS client removed or replaced the file after it was opened.
                if isinstance(error, FileNotFoundError) or error.errno == errno.ESTALE:
                    return None
                raise

    def iterate_line_blocks(self, name: str) -> Iterator[bytes]:
        """Yield a large file in blocks of whole lines."""
        with (
            self._resolve_path(name) as (file_system, path, _),
            file_system.open(path, "rb") as file,
        ):
            while block := file.read(_READ_BLOCK_BYTES) + file.readline():
                yield block

    def create_file(self, name: str, content: bytes) -> bool:
        """Create a file exclusively. Return False if it exists."""
        if not is_url(self.address):
            return _create_exclusively(Path(self.address, name), content)
        try:
            with self._resolve_path(name) as (file_system, path, timeout):
                file_system.pipe_file(path, content, mode="create", **timeout)
        except UnreachableError:  # servers differ in how they report an existing object
            if name not in self.list_names():
                raise
            return False
        return True

    def replace_file(self, name: str, content: bytes) -> None:
        """Replace a small file atomically. At a URL this is one request, with a timeout."""
        if is_url(self.address):
            with self._resolve_path(name) as (file_system, path, timeout):
                file_system.pipe_file(path, content, **timeout)
        else:
            self.write_blocks(name, [content])

    def write_blocks(self, name: str, blocks: Iterable[bytes]) -> None:
        with self.open_atomic(name) as file:
            for block in blocks:
                file.write(block)

    @contextmanager
    def open_atomic(self, name: str) -> Iterator[Any]:
        """Open a binary file for writing. It appears complete or not at all."""
        with self._resolve_path(name) as (file_system, path, _):
            is_remote = is_url(self.address)
            writer = _open_upload(file_system, path) if is_remote else _open_replacement(Path(path))
            with writer as file:
                yield file

    def remove_file(self, name: str) -> None:
        with self._resolve_path(name) as (file_system, path, timeout), suppress(FileNotFoundError):
            file_system.rm_file(path, **timeout)

    @contextmanager
    def _resolve_path(self, name: str) -> Iterator[tuple[Any, str, dict[str, int]]]:
        """Yield the fsspec file system, the path of `name`, and the keyword that sets a timeout."""
        with translate_storage_errors(self.address):
            url = self.address if is_url(self.address) else "file://"
            file_system = fsspec.url_to_fs(url, **STORAGE_OPTIONS)[0]
            timeout = {"timeout": REQUEST_TIMEOUT_SECONDS} if file_system.async_impl else {}
            yield file_system, f"{self.address}/{name}", timeout


def _create_exclusively(path: Path, content: bytes) -> bool:
    """Use O_EXCL: it needs no hard links, and an NFS client always sends it to the server."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError), path.open("xb") as file:
        file.write(content)
        return True
    return False


@contextmanager
def _open_upload(file_system: Any, path: str) -> Iterator[Any]:
    file = file_system.open(path, "wb", autocommit=False)
    try:
        with file:
            yield file
    except BaseException:
        file.discard()
        raise
    file.commit()


@contextmanager
def _open_replacement(path: Path) -> Iterator[Any]:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with temporary_path.open("wb") as file:
            yield file
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
