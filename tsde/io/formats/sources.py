"""Open a table from delimited text, a workbook, Parquet or a data frame."""

import os
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from lzma import LZMAError
from zipfile import BadZipFile

import fsspec
import pandas as pd

from tsde.errors import InputError
from tsde.extras import describe_missing_storage_library
from tsde.io.formats.delimited import open_text
from tsde.io.formats.excel import is_workbook, open_workbook
from tsde.io.formats.parquet import is_parquet, open_parquet
from tsde.io.formats.text_layout import HeaderScorer
from tsde.io.source_table import SourceTable, TableStream

type Source = str | os.PathLike[str] | pd.DataFrame


def open_table(
    source: Source | SourceTable, description: str, score_header: HeaderScorer | None
) -> TableStream:
    """Return a stream over `source`, which error messages call `description`.

    `score_header` finds the header among title rows. If it is None, text and workbooks are read
    as having no header.
    """
    if isinstance(source, SourceTable):
        return TableStream.from_table(source)
    if isinstance(source, pd.DataFrame):
        return TableStream.from_table(SourceTable.from_frame(source, description))
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"give {description} as a path or a DataFrame, not as {type(source).__name__}."
        )
    path = os.fspath(source)
    with translate_source_errors(path, description):
        if is_workbook(path):
            stream = open_workbook(path, description, score_header)
        elif is_parquet(path):
            stream = open_parquet(path)
        else:
            open_file = partial(fsspec.open, path, "rt", compression="infer", encoding="utf-8-sig")
            stream = open_text(path, open_file, score_header, "line")

    def iterate_blocks(
        numeric_indices: Collection[int], decimal_mark: str
    ) -> Iterator[pd.DataFrame]:
        with translate_source_errors(path, description):
            yield from stream.iterate_blocks(numeric_indices, decimal_mark)

    return TableStream(stream.head, iterate_blocks)


@contextmanager
def translate_source_errors(path: str, description: str) -> Iterator[None]:
    """Convert the errors of reading `path` to an InputError that names it and `description`."""
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        if path.partition("://")[0] not in fsspec.available_protocols():
            raise
        raise InputError(describe_missing_storage_library(path, error)) from None
    except IsADirectoryError:
        raise InputError(f"{path}: this is a directory. Give {description} as one file.") from None
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path of {description}.") from None
    except UnicodeError:
        raise InputError(
            f"{path}: this is not UTF-8 text. Save {description} as tab-separated text or as "
            "'CSV UTF-8'; any other format needs its file extension, such as .gz or .xlsx."
        ) from None
    except (OSError, EOFError, zlib.error, LZMAError, BadZipFile, ValueError) as error:
        if isinstance(error, PermissionError | ConnectionError | TimeoutError) and "://" in path:
            raise _make_remote_error(path, error) from None
        cause = str(error).strip().rstrip(".")
        raise InputError(
            f"{path}: {cause}. Check that {description} is complete, and is a table."
        ) from None
    except Exception as error:
        if "://" not in path:
            raise
        # The exception classes of storage clients have no common base.
        raise _make_remote_error(path, error) from None


def _make_remote_error(url: str, error: Exception) -> InputError:
    """Return an error that names only the class of `error`, whose message may quote a key."""
    error_class = type(error).__name__
    if isinstance(error, PermissionError) or "Credential" in error_class:
        cause = "access is denied"
        hint = "Check the credentials in the environment."
        s3_hint = (
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY to credentials that may read it, or "
            "FSSPEC_S3_ANON=true for a public bucket."
        )
    else:
        cause = "the request failed"
        hint = "Check the URL and the network."
        s3_hint = "Check the URL, the network and AWS_ENDPOINT_URL."
    is_s3 = url.startswith(("s3://", "s3a://"))
    return InputError(f"{url}: {cause} ({error_class}). {s3_hint if is_s3 else hint}")
