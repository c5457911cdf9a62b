"""Optional dependencies, and the command that installs a missing one."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from tsde.errors import InputError

type ErrorFactory = Callable[[str], BaseException]

_CLUSTER_REQUIREMENTS = ("distributed>=2027.1.0,<2027.7",)
EXTRAS = {
    "anndata": ("anndata>=0.14.0", "h5py>=3.16.0"),
    "cluster": _CLUSTER_REQUIREMENTS,
    "excel": ("openpyxl>=3.1.5", "python-calamine>=0.12.0"),
    "parquet": ("pyarrow>=27.0.0",),
    "s3": ("s3fs>=2026.9.0",),
    "slurm": (
        *_CLUSTER_REQUIREMENTS,
        "cryptography>=51.0.1",
        "dask-jobqueue>=0.9.0",
        "pyyaml>=6.0.5",
    ),
    "transcripts": ("pytximport>=0.13.0",),
}
"""As in pyproject.toml. Commands name these, since tsde itself is on no package index."""

_EXTRA_BY_MODULE = {
    "anndata": "anndata",
    "distributed": "cluster",
    "h5py": "anndata",
    "openpyxl": "excel",
    "pyarrow.parquet": "parquet",
    "python_calamine": "excel",
    "pytximport": "transcripts",
}

_H5PY_EXTRAS = ("anndata", "transcripts")
_H5PY_HAS_WHEEL = sys.version_info < (3, 15)
"""As in the environment marker of the extra `formats`."""

H5PY_UNAVAILABLE = "depends on h5py, which has no wheel for this version of Python"


def import_optional(module: str, purpose: str, error_class: ErrorFactory = InputError) -> Any:
    with require_extra(_EXTRA_BY_MODULE[module], purpose, error_class):
        return import_module(module)


@contextmanager
def require_extra(
    extra: str, purpose: str, error_class: ErrorFactory = InputError
) -> Iterator[None]:
    """Turn an ImportError of `extra` into `error_class`, with the command that installs it."""
    try:
        yield
    except ImportError as error:
        if extra in _H5PY_EXTRAS and not _H5PY_HAS_WHEEL and not find_spec("h5py"):
            raise error_class(
                f"{purpose} {H5PY_UNAVAILABLE}. Use Python 3.14: in the clone of tsde, run "
                f"`python3.14 -m venv --clear .venv && .venv/bin/pip install -e '.[{extra}]'`."
            ) from None
        raise error_class(_format_install_hint(purpose, error, EXTRAS[extra])) from None


def describe_missing_storage_library(address: str, error: ImportError) -> str:
    """Return the error message for a URL whose fsspec implementation is not installed."""
    from fsspec.registry import known_implementations

    protocol = address.partition("://")[0]
    package = known_implementations[protocol]["class"].partition(".")[0]
    if package == "fsspec":
        package = f"fsspec[{'http' if protocol == 'https' else protocol}]"
    packages = EXTRAS["s3"] if package == "s3fs" else [package]
    return _format_install_hint(f"storage at {protocol}://", error, packages)


def _format_install_hint(purpose: str, error: ImportError, packages: Sequence[str]) -> str:
    """Name this interpreter in the command: a bare `pip` may belong to another environment."""
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    install = f"{python} -m pip install" if find_spec("pip") else f"uv pip install -p {python}"
    quoted_packages = " ".join(f'"{package}"' for package in packages)
    return f"{purpose} needs a library ({error}). Run: {install} {quoted_packages}"
