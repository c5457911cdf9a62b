"""Read a table from an Excel or OpenDocument workbook."""

import io
from functools import partial

import fsspec
import pandas as pd

from tsde.errors import InputError, format_name_list
from tsde.extras import import_optional
from tsde.io.formats.delimited import open_text
from tsde.io.formats.text_layout import HeaderScorer
from tsde.io.source_table import TableStream

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_WORKBOOK_SIGNATURES = (b"\xd0\xcf\x11\xe0", b"PK\x03\x04", b"<")
"""The first bytes of the OLE, ZIP and XML or HTML files that are named .xls."""


def is_workbook(path: str) -> bool:
    """Return whether `path` is a workbook, by its extension or, for .xls, by its first bytes.

    Sequencing providers deliver tab-separated text with the extension .xls.
    """
    if not path.lower().endswith(".xls"):
        return path.lower().endswith(_WORKBOOK_SUFFIXES)
    with fsspec.open(path) as file:
        return file.read(4).startswith(_WORKBOOK_SIGNATURES)


def open_workbook(path: str, description: str, score_header: HeaderScorer | None) -> TableStream:
    """Return a stream over the worksheet with the best header. Raise InputError on a tie.

    Worksheets are converted to tab-separated text, so that they are parsed like text files.
    """
    calamine = import_optional("python_calamine", f"{path}: a workbook")
    with fsspec.open(path) as file:
        try:
            worksheets = pd.read_excel(
                file, None, header=None, dtype=object, na_filter=False, engine="calamine"
            )
        except calamine.CalamineError as error:
            raise ValueError(f"this is not a workbook ({error})") from None
    streams = {
        title: open_text(path, partial(io.StringIO, _format_as_tsv(cells)), score_header, "row")
        for title, cells in worksheets.items()
        if not cells.empty
    }
    if not streams:
        raise ValueError("the workbook is empty")
    scores = {
        title: score_header(list(stream.head.rows.columns)) if score_header else 0
        for title, stream in streams.items()
    }
    best_titles = [title for title, score in scores.items() if score == max(scores.values())]
    if len(best_titles) > 1:
        raise InputError(
            f"{path}: any of the worksheets {format_name_list(best_titles)} could be "
            f"{description}. Save the right one as a separate file."
        )
    return streams[best_titles[0]]


def _format_as_tsv(cells: pd.DataFrame) -> str:
    return cells.to_csv(sep="\t", header=False, index=False, lineterminator="\n")
