"""The errors that a user can fix, and helpers that format their messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class TsdeError(Exception):
    """The message names the cause and the remedy. The command line prints it without traceback."""


class InputError(TsdeError, ValueError):
    """The counts, the sample sheet or a setting is invalid."""


class StoreError(TsdeError):
    """An output directory is missing or unfinished, or has other content."""


class UnreachableError(StoreError):
    """The storage does not respond. The failure may be temporary."""


class DamagedError(StoreError):
    """Part of a store is missing, or fails its checksum."""


class ClusterError(TsdeError):
    """A scheduler or worker is unreachable, or cannot run the job."""


class JobError(TsdeError):
    """A job ended before it was finished."""


class StoppedError(JobError):
    """A job was cancelled, or another job took over its lease."""


def make_damaged_error(cause: object) -> DamagedError:
    return DamagedError(
        f"the store is damaged ({cause}). To repair it, run `tsde dynb COUNTS SAMPLES --out DIR` "
        "(or `tsde jtk`) again with the original input files and options; intact results are kept. "
        "If this error remains, use a new output directory."
    )


def make_unfinished_error(analysis_name: str, progress: str) -> StoreError:
    return StoreError(
        f"this analysis is unfinished: {progress}. If `tsde status` shows that it has stopped, "
        f"run the same `tsde {analysis_name}` command again to finish it."
    )


def describe_os_error(error: OSError) -> str:
    prefix = f"{error.filename}: " if error.filename else ""
    return (
        f"{prefix}{error.strerror or error}. Check the path, its permissions and the free space, "
        "then run the same command again."
    )


@contextmanager
def translate_read_errors() -> Iterator[None]:
    """Raise DamagedError for the errors of zarr and its codecs on a missing or corrupt array.

    Those are built-in exception types, so the block must contain nothing but the read itself.
    """
    try:
        yield
    except (KeyError, RuntimeError, ValueError) as error:
        raise make_damaged_error(f"{type(error).__name__}: {error}") from error


def format_name_list(names: Iterable[object], max_count: int = 5) -> str:
    """Quote the first `max_count` names, and count the rest."""
    quoted_names = [repr(str(name)) for name in names]
    omitted_count = len(quoted_names) - max_count
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(quoted_names[:max_count]) + suffix
