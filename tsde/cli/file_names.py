"""The paths of the files that `tsde hits` and `plot` write."""

import hashlib
from urllib.parse import quote

from tsde.store.directory import Directory, resolve_address
from tsde.store.study import StudyStore

_MAX_PART_LENGTH = 70
_DIGEST_LENGTH = 8


def resolve_output_directory(analysis_directory: str, out: str | None, default: str) -> Directory:
    """Return `out` or, for None, the subdirectory `default` of the analysis's directory."""
    if out is None:
        return StudyStore.from_directory(analysis_directory).directory / default
    return Directory(resolve_address(out))


def build_file_stem(*parts: str | None) -> str:
    """Join users' names into one safe path component. Empty parts are omitted."""
    return "_".join(_escape_part(part) for part in parts if part)


def _escape_part(part: str) -> str:
    """Percent-encode `part`. If that is too long, truncate it and append a hash."""
    escaped = quote(part, safe="")
    if len(escaped) <= _MAX_PART_LENGTH:
        return escaped
    digest = hashlib.sha256(part.encode()).hexdigest()[:_DIGEST_LENGTH]
    return f"{escaped[: _MAX_PART_LENGTH - _DIGEST_LENGTH - 1]}-{digest}"
