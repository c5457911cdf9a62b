"""Write TSV and CSV as R does, with an apostrophe before labels that look like formulas.

`DataFrame.to_csv` is several times too slow for a screen. Instead, each distinct value of a column
is formatted once and padded to a fixed width, so that numpy can assemble the lines.
"""

import re
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pandas as pd

from tsde.formatting import TIME_COLUMNS, format_time

_BYTES_PER_BLOCK = 2**24
_PADDING_BYTE = b"\xff"
"""Never occurs in UTF-8."""
_NUMBER_FORMAT = b"%13.6g"
_NUMBER_WIDTH = 14
"""In bytes, including the separator."""
_QUOTED_CHARACTERS = {"\t": '\t\r\n"', ",": '\t\r\n",;'}
"""By separator: the characters that need quotes. Some spreadsheets split CSV at semicolons."""
_NEEDS_ESCAPE = {
    separator: re.compile(rf"^ *[=+\-@]|[{characters}]")
    for separator, characters in _QUOTED_CHARACTERS.items()
}
_MAY_NEED_ESCAPE = {
    separator: re.compile(rf"[=+\-@{characters}]")
    for separator, characters in _QUOTED_CHARACTERS.items()
}
"""A prefilter for _NEEDS_ESCAPE that is applied to the concatenated labels of a column."""
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def encode_tsv(table: pd.DataFrame) -> bytes:
    """Return `table` as UTF-8 TSV."""
    return b"".join(iterate_text_blocks(table))


def encode_text_line(cells: Iterable[object], separator: str = "\t") -> bytes:
    return (separator.join(_format_cell(cell, separator) for cell in cells) + "\n").encode()


def iterate_text_blocks(
    table: pd.DataFrame, separator: str = "\t", time_columns: Collection[str] = TIME_COLUMNS
) -> Iterator[bytes]:
    """Yield `table` in blocks of lines. Floats outside `time_columns` have 6 significant digits."""
    yield encode_text_line(table.columns, separator)
    label_widths = (
        column.str.len().max()
        for _, column in table.items()
        if column.dtype == "str" and column.count()
    )
    estimated_line_width = int(_NUMBER_WIDTH * table.shape[1] + sum(label_widths))
    rows_per_block = 1 + _BYTES_PER_BLOCK // estimated_line_width
    for start in range(0, len(table), rows_per_block):
        columns = table.iloc[start : start + rows_per_block].items()
        lines = np.hstack(
            [_encode_column(column, separator, name in time_columns) for name, column in columns]
        )
        lines[:, -1] = ord("\n")
        yield lines.tobytes().translate(None, _PADDING_BYTE)


def _encode_column(column: pd.Series, separator: str, is_time: bool) -> np.ndarray:
    """Return a uint8 array (row, byte), whose rows hold padding, the cell and `separator`."""
    codes, distinct_values = pd.factorize(column)
    missing_cell = f"NA{separator}".encode()
    if column.dtype.kind == "f" and not is_time:
        # -0.0 and 0.0 share a code. Adding 0.0 removes the sign, whichever came first.
        numbers = tuple((distinct_values + 0.0).tolist())
        template = (_NUMBER_FORMAT + separator.encode()) * len(numbers)
        width = _NUMBER_WIDTH
        padded_cells = (template % numbers).replace(b" ", _PADDING_BYTE)
    else:
        labels = distinct_values.tolist()
        if column.dtype.kind == "f":
            labels = map(format_time, labels)
        elif column.dtype != "str" or _MAY_NEED_ESCAPE[separator].search("".join(labels)):
            labels = [_format_cell(label, separator) for label in labels]
        cells = [f"{label}{separator}".encode() for label in labels]
        width = max([len(missing_cell), *map(len, cells)])
        padded_cells = b"".join([cell.rjust(width, _PADDING_BYTE) for cell in cells])
    lookup_table = np.frombuffer(padded_cells + missing_cell.rjust(width, _PADDING_BYTE), np.uint8)
    return lookup_table.reshape(-1, width).take(codes, axis=0)  # a missing value's code is -1


def _format_cell(value: object, separator: str) -> str:
    if isinstance(value, str):
        return _escape_label(value, separator) if _NEEDS_ESCAPE[separator].search(value) else value
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value).upper() if isinstance(value, bool) else str(value)


def _escape_label(label: str, separator: str) -> str:
    """Return `label` with an apostrophe if it starts like a formula, and quoted if necessary."""
    if label.lstrip(" ").startswith(_FORMULA_PREFIXES):
        label = f"'{label}"
    if set(label) & set(_QUOTED_CHARACTERS[separator]):
        label = '"' + label.replace('"', '""') + '"'
    return label
