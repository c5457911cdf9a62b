"""A compile cache that workers with different CPUs can fill concurrently on a shared file system.

numba's cache keeps an index of numbered files, and two concurrent writers can leave one CPU's entry
pointing at the other's code. This cache has no index: a file name is a hash of all its inputs.
"""

import hashlib
import pickle
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba

from tsde.stats.simd.numba_compat import serialize_compile_result

_DIGEST_LENGTH = 24


def _compute_source_digest() -> str:
    """Hash all of tsde.stats, since numba ignores edits to callees and constants in other files."""
    source_paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in source_paths)).hexdigest()


_BUILD_KEY = _compute_source_digest(), numba.__version__, sys.implementation.cache_tag


class HashedFileStorage:
    """A `CacheStorage` for one function, with one atomically written file per key."""

    def __init__(self, directory: Path, function_name: str) -> None:
        self.directory = directory
        self.function_name = function_name

    def load(self, key: Any) -> Any:
        """Return the compile result under `key`, or None if its file is missing or truncated."""
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return pickle.loads(self._build_path(key).read_bytes())
        return None

    def save(self, key: Any, compile_result: Any) -> None:
        """Write `compile_result`. Ignore I/O errors, which only cost the next process a compile."""
        temporary_path = self.directory / f"{uuid.uuid4().hex}.partial"
        with suppress(OSError):
            try:
                temporary_path.write_bytes(serialize_compile_result(compile_result))
                temporary_path.replace(self._build_path(key))
            finally:
                temporary_path.unlink(missing_ok=True)

    def _build_path(self, key: Any) -> Path:
        digest = hashlib.sha256(repr((key, _BUILD_KEY)).encode()).hexdigest()[:_DIGEST_LENGTH]
        return self.directory / f"{self.function_name}-{digest}.nbc"
