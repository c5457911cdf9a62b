"""Tables that record their source for error messages, and conversions of their cells."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

import pandas as pd

from tsde.errors import InputError

NUMBER_PATTERN = r"[+-]?[\d.,]+([eE][+-]?\d+)?|NA"
HEAD_ROW_COUNT = 100
_MAX_ROWS = 5_000_000
_MAX_ROWS_MESSAGE = f"it has over {_MAX_ROWS:,} rows, which is the limit. Filter it."

# Does not match 1,234, whose comma may be a thousands separator.
_DECIMAL_COMMA = re.compile(r"-?(\d+,(\d\d?|\d{4,})|(0|\d{4,}),\d+|\d,\d+[eE][+-]?\d+)")


@dataclass(frozen=True)
class SourceTable:
    """A data frame with the source name and line numbers that error messages need."""

    name: str
    rows: pd.DataFrame
    """Indexed by line number. Column names are the source's, so they may repeat."""
    row_noun: str = "line"
    """The term for a row in the source: "line", "row", "column" or "variable"."""

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, name: str, row_noun: str = "row") -> SourceTable:
        """Return `frame` as a table whose rows are numbered from 1."""
        return cls(name, number_rows(frame, 1), row_noun)

    def make_error(self, message: str, line_number: object = None) -> InputError:
        """Return an InputError that prefixes `message` with the source and `line_number`."""
        if line_number is None:
            return InputError(f"{self.name}: {message}")
        return InputError(f"{self.name}, {self.row_noun} {line_number}: {message}")


@dataclass(frozen=True)
class TableStream:
    """A table that is read in blocks of rows, since it may not fit in memory."""

    head: SourceTable
    """The header and the first rows."""
    iterate_blocks: Callable[[Collection[int], str], Iterator[pd.DataFrame]]
    """Yields all rows. Takes the indices of the numeric columns and their decimal mark."""

    @classmethod
    def from_table(cls, table: SourceTable) -> TableStream:
        """Return a stream that yields `table` as one block."""
        head = SourceTable(table.name, table.rows.head(HEAD_ROW_COUNT), table.row_noun)
        return cls(head, lambda _numeric_indices, _decimal_mark: iter([table.rows]))

    def read_table(
        self,
        numeric_indices: Collection[int] = (),
        decimal_mark: str = ".",
        *,
        max_rows: int = _MAX_ROWS,
        limit_message: str = _MAX_ROWS_MESSAGE,
    ) -> SourceTable:
        """Read all rows. Raise InputError with `limit_message` once they exceed `max_rows`."""
        blocks: list[pd.DataFrame] = []
        for block in self.iterate_blocks(numeric_indices, decimal_mark):
            blocks.append(block)
            if sum(map(len, blocks)) > max_rows:
                raise self.head.make_error(limit_message)
        return SourceTable(self.head.name, pd.concat(blocks), self.head.row_noun)


def number_rows(frame: pd.DataFrame, first_number: int) -> pd.DataFrame:
    """Return `frame` indexed from `first_number`. An index of labels becomes the first column."""
    has_default_index = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
    frame = frame.reset_index(drop=has_default_index or frame.index.name in frame.columns)
    return frame.set_axis(range(first_number, first_number + len(frame)))


def build_name_key(name: object) -> str:
    """Return a comparison key for `name` that ignores letter case and surrounding whitespace."""
    return unicodedata.normalize("NFC", str(name)).strip().casefold()


def convert_to_text(column: pd.Series) -> pd.Series:
    """Return `column` as stripped strings, with "" for a missing value."""
    if column.dtype != "str":
        column = column.astype(object).where(column.notna(), "").astype(str)
    return column.fillna("").str.strip()


def has_non_numeric_cell(column: pd.Series) -> bool:
    """Return whether any cell of `column` is neither empty nor a number."""
    cells = convert_to_text(column)
    return bool(pd.to_numeric(cells[cells != ""], errors="coerce").isna().any())


def is_mostly_numeric(column: pd.Series) -> bool:
    """Return whether at least half of the nonempty cells of `column` are numbers."""
    cells = convert_to_text(column)
    return 2 * cells.str.fullmatch(NUMBER_PATTERN).sum() >= max((cells != "").sum(), 1)


def detect_frame_decimal_mark(frame: pd.DataFrame) -> str:
    """Return the decimal mark of the text columns of `frame`."""
    return detect_decimal_mark(frame.select_dtypes(exclude="number").to_numpy().ravel().tolist())


def detect_decimal_mark(cells: Iterable[object]) -> str:
    """Return "," if any of `cells` has an unambiguous decimal comma, and "." otherwise."""
    comma_cells = (cell.strip() for cell in cells if isinstance(cell, str) and "," in cell)
    return "," if any(map(_DECIMAL_COMMA.fullmatch, comma_cells)) else "."


def normalize_decimal_mark(text: pd.Series, decimal_mark: str) -> pd.Series:
    """Return `text` with points as decimal marks.

    If `decimal_mark` is ",", an existing point may be a thousands separator. It becomes a comma,
    so that the cell fails to parse as a number.
    """
    return text.str.translate(str.maketrans(",.", ".,")) if decimal_mark == "," else text
