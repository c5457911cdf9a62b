"""Read delimited text in blocks of rows, with bounded memory."""

import io
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any, TextIO

import pandas as pd

from tsde.io.formats.text_layout import (
    HeaderScorer,
    TextLayout,
    count_nonempty_cells,
    detect_layout,
    is_content_row,
    split_fields,
)
from tsde.io.source_table import SourceTable, TableStream

type TextOpener = Callable[[], AbstractContextManager[TextIO]]

MAX_LINE_LENGTH = 2**22

_HEAD_LINE_COUNT = 150
_CHARACTERS_PER_BLOCK = 2**22
_CHARACTERS_PER_COLUMN = 2**13
"""Parsing a block has a fixed cost per column, so a wide table uses larger blocks."""
_MAX_BLOCK_CHARACTERS = 2**28
_MAX_PADDING_CELLS = 2**22
"""The number of empty cells that may be added to the short lines of one block."""


def open_text(
    name: str, open_file: TextOpener, score_header: HeaderScorer | None, row_noun: str
) -> TableStream:
    """Return a stream over the delimited text that `open_file` opens.

    If `score_header` is None the text has no header, and its columns are named "1", "2" and so on.
    """
    with open_file() as file:
        lines = _read_head_lines(file)
    layout = detect_layout(lines, score_header)
    column_count = len(layout.header)
    body_lines = lines[layout.leading_line_count :]
    first_line_number = layout.leading_line_count + 1
    _validate_padding(
        [line for line in body_lines if line.strip()], column_count, first_line_number
    )
    rows = {}
    for line_number, line in enumerate(body_lines, start=first_line_number):
        row = split_fields(line, layout.separator)
        if count_nonempty_cells(row):
            rows[line_number] = (row + [""] * column_count)[:column_count]
    head = pd.DataFrame(list(rows.values()), list(rows), layout.header, dtype=object)

    def iterate_blocks(
        numeric_indices: Collection[int], decimal_mark: str
    ) -> Iterator[pd.DataFrame]:
        block_length = max(_CHARACTERS_PER_BLOCK, _CHARACTERS_PER_COLUMN * column_count)
        block_length = min(block_length, _MAX_BLOCK_CHARACTERS)
        with open_file() as file:
            skipped_line_count = len(list(islice(file, layout.leading_line_count)))
            for text, line_numbers in _read_blocks(file, block_length, skipped_line_count + 1):
                # pandas pads each line to `column_count` cells. A nonempty cell takes at least two
                # characters, so a shorter text has blank or short lines.
                if 2 * (len(line_numbers) - 1) * column_count > len(text):
                    text, line_numbers = _drop_blank_lines(text, line_numbers[0], layout)
                yield _parse_block(text, line_numbers, layout, set(numeric_indices), decimal_mark)

    return TableStream(SourceTable(name, head, row_noun), iterate_blocks)


def iterate_lines(file: TextIO, max_line_count: int) -> Iterator[str]:
    """Yield up to `max_line_count` lines of `file`, split at MAX_LINE_LENGTH characters."""
    return islice(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), max_line_count)


def _read_head_lines(file: TextIO) -> list[str]:
    """Return the first lines of `file`. Raise ValueError if all are blank."""
    lines: list[str] = []
    total_length = 0
    for line in iterate_lines(file, _HEAD_LINE_COUNT):
        _validate_lines(line, len(lines) + 1)
        lines.append(line)
        total_length += len(line)
        if total_length > 2 * MAX_LINE_LENGTH:
            break
    if not any(line.strip() for line in lines):
        is_entire_file = len(lines) < _HEAD_LINE_COUNT
        raise ValueError(
            "the file is empty" if is_entire_file else f"its first {len(lines)} lines are blank"
        )
    return lines


def _read_blocks(
    file: TextIO, block_length: int, first_line_number: int
) -> Iterator[tuple[str, Sequence[int]]]:
    """Yield at least one block of complete lines, each with the range of its line numbers."""
    text = _read_complete_lines(file, block_length)
    while True:
        _validate_lines(text, first_line_number)
        last_line_number = first_line_number + text.count("\n")
        yield text, range(first_line_number, last_line_number + 1)
        first_line_number = last_line_number
        text = _read_complete_lines(file, block_length)
        if not text:
            return


def _read_complete_lines(file: TextIO, block_length: int) -> str:
    """Read `block_length` characters, then up to the end of the line and of any quoted cell."""
    text = file.read(block_length) + file.readline(MAX_LINE_LENGTH)
    if '"' in text and text.count('"') % 2:  # the text may end inside a multi-line cell
        for line in iterate_lines(file, _HEAD_LINE_COUNT):
            text += line
            if line.count('"') % 2 or len(text) > block_length + 2 * MAX_LINE_LENGTH:
                break
    return text


def _validate_lines(text: str, first_line_number: int) -> None:
    """Reject NUL, at which pandas truncates a cell, and a line of MAX_LINE_LENGTH characters."""
    if "\0" in text:
        raise UnicodeError
    start = 0
    while len(text) - start >= MAX_LINE_LENGTH:
        newline_index = text.rfind("\n", start, start + MAX_LINE_LENGTH)
        if newline_index < 0:
            line_number = first_line_number + text.count("\n", 0, start)
            raise ValueError(
                f"line {line_number} exceeds the limit of {MAX_LINE_LENGTH:,} characters"
            )
        start = newline_index + 1


def _drop_blank_lines(
    text: str, first_line_number: int, layout: TextLayout
) -> tuple[str, list[int]]:
    """Return the lines that hold more than separators and whitespace, and their line numbers."""
    lines, line_numbers = [], []
    line_number = first_line_number
    position = 0
    for content in re.finditer(rf"[^\s{re.escape(layout.separator)}].*", text):
        line_number += text.count("\n", position, content.start())
        position = content.end()
        lines.append(text[text.rfind("\n", 0, content.start()) + 1 : position])
        line_numbers.append(line_number)
    _validate_padding(lines, len(layout.header), first_line_number)
    return "".join(f"{line}\n" for line in lines), line_numbers


def _validate_padding(lines: Sequence[str], column_count: int, first_line_number: int) -> None:
    """Raise ValueError if padding `lines` to `column_count` cells exceeds _MAX_PADDING_CELLS."""
    if len(lines) * column_count - sum(map(len, lines)) > _MAX_PADDING_CELLS:
        raise ValueError(
            f"from line {first_line_number} on, {len(lines):,} lines have on average far fewer "
            f"than {column_count:,} fields"
        )


def _parse_block(
    text: str,
    line_numbers: Sequence[int],
    layout: TextLayout,
    numeric_indices: set[int],
    decimal_mark: str,
) -> pd.DataFrame:
    """Return the rows of `text` by line number. Columns outside `numeric_indices` stay text."""
    column_count = len(layout.header)
    last_numeric_index = max(numeric_indices, default=-1)

    def validate_field_counts() -> None:
        for line_number, line in zip(line_numbers, text.split("\n"), strict=False):
            row = split_fields(line, layout.separator)
            if len(row) > column_count or (len(row) <= last_numeric_index and is_content_row(row)):
                raise ValueError(f"line {line_number} has {len(row)} fields of {column_count}")

    # pandas takes the column count from the first row, so prepend a dummy row of full width.
    dummy_row = layout.separator.join("0" * column_count)
    content = f"{dummy_row}\n{text}".encode()
    # With `dtype` instead of `converters`, pandas would build a Series for each numeric column too.
    converters: dict[Any, Any] = {
        index: lambda cell: cell or None
        for index in range(column_count)
        if index not in numeric_indices
    }
    try:
        frame = pd.read_csv(
            io.BytesIO(content),
            sep=layout.separator,
            header=None,
            converters=converters,
            decimal=decimal_mark,
            na_values=[""],
            keep_default_na=False,  # NA is a valid gene id
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError:
        validate_field_counts()
        raise ValueError(f"a quote after line {line_numbers[0] - 1} is never closed") from None
    # The copy consolidates the numeric columns into one array, which speeds up later steps.
    frame = frame.copy().iloc[1:]
    frame.index = pd.Index(line_numbers[: len(frame)], dtype=int)
    if not numeric_indices:
        frame = frame.dropna(how="all")
    elif frame[last_numeric_index].isna().any():
        # pandas pads a short row, so its values would be read as missing or in the wrong columns.
        validate_field_counts()
        frame = frame.dropna(how="all")
    return frame.set_axis(layout.header, axis="columns")
