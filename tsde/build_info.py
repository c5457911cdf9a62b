"""Identify an installation of tsde. Installations from git can differ within one version."""

import hashlib
from functools import cache
from pathlib import Path

import tsde
from tsde.errors import ClusterError


@cache
def get_build_id() -> str:
    """Return the version and a hash of all source files."""
    source_paths = sorted(Path(tsde.__file__).parent.rglob("*.py"), key=Path.as_posix)
    digest = hashlib.sha256("".join(path.read_text("utf-8") for path in source_paths).encode())
    return f"tsde {tsde.__version__} (build {digest.hexdigest()[:8]})"


def validate_build(expected_build: str, actual_build: str, process_name: str) -> None:
    if actual_build != expected_build:
        raise ClusterError(
            f"{process_name} has {actual_build}, and the client {expected_build}. Install the same "
            "tsde on the client, the scheduler and every worker, and restart them."
        )
