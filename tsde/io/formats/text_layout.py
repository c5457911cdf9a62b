"""Detect the separator and the header line of delimited text from its first lines."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median_high, mode

type HeaderScorer = Callable[[Sequence[str]], float]
"""Returns the fraction of an expected header that a row of cells contains."""

_PRIMARY_SEPARATORS = "\t;,|"
_MAX_LINES_ABOVE_HEADER = 50
_NUMERIC_TEXT = re.compile(r"[\d.,\s]*")
_MAX_COINCIDENTAL_MATCHES = 8
"""The widest row of counts that might equal numeric sample names by coincidence."""


@dataclass(frozen=True)
class TextLayout:
    separator: str
    header: list[str]
    leading_line_count: int
    """The number of lines before the first data row."""


def split_fields(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # with the wrong separator, a long line exceeds csv's field size limit
        return [line]


def count_nonempty_cells(row: Sequence[str]) -> int:
    return len([cell for cell in row if cell.strip()])


def is_content_row(row: Sequence[str]) -> bool:
    """Return whether `row` is neither blank nor a comment."""
    return any(map(str.strip, row)) and not row[0].startswith("#")


def detect_layout(lines: list[str], score_header: HeaderScorer | None) -> TextLayout:
    """Return the layout of a file that starts with `lines`.

    If `score_header` is None the file has no header, and its columns are named "1", "2" and so on.
    """
    if score_header is None:
        first_index, separator = _find_header_by_shape(lines)
        column_count = max(len(split_fields(line, separator)) for line in lines[first_index:])
        return TextLayout(separator, [str(i + 1) for i in range(column_count)], first_index)

    header_location = _find_header_by_names(lines, score_header) or _find_header_by_shape(lines)
    header_index, separator = header_location
    header = [name.strip() for name in split_fields(lines[header_index], separator)]
    body_lines = lines[header_index + 1 : _MAX_LINES_ABOVE_HEADER + 1]
    body_rows = list(filter(is_content_row, (split_fields(line, separator) for line in body_lines)))
    if body_rows and all(len(row) == len(header) + 1 for row in body_rows):
        # R omits the header of its first column; other tools end rows with a separator.
        header = ["", *header] if any(row[-1].strip() for row in body_rows) else [*header, ""]
    return TextLayout(separator, header, header_index + 1)


def _find_header_by_names(lines: list[str], score_header: HeaderScorer) -> tuple[int, str] | None:
    """Return the line index and separator with the highest score, or None if all scores are 0.

    A space is tried only if no other separator scores, so that a title line cannot win with it.
    """
    for separators in _PRIMARY_SEPARATORS, " ":
        best_score = 0.0
        best_location = None
        for separator in separators:
            for line_index, score in _score_lines(lines, separator, score_header):
                if score > best_score:
                    best_score = score
                    best_location = line_index, separator
                if best_score == 1:
                    return best_location
        if best_location:
            return best_location
    return None


def _score_lines(
    lines: list[str], separator: str, score_header: HeaderScorer
) -> Iterator[tuple[int, float]]:
    """Yield the index and score of each line that may be the header.

    Counts can equal sample names such as 1, 2 and 3. So a numeric line below an equally full one
    scores only if it is wide, has no repeated cell, and matches completely.
    """
    max_cell_count = 0
    for line_index, line in enumerate(lines[:_MAX_LINES_ABOVE_HEADER]):
        if separator not in line:
            continue
        row = split_fields(line, separator)
        cell_count = count_nonempty_cells(row)
        is_first_full_row = max_cell_count < max(cell_count - 1, 2)
        if is_first_full_row or not _NUMERIC_TEXT.fullmatch("".join(row[1:])):
            yield line_index, score_header(row)
        elif cell_count > _MAX_COINCIDENTAL_MATCHES and len(set(row)) >= cell_count:
            yield line_index, float(score_header(row) == 1)
        if is_content_row(row):
            max_cell_count = max(max_cell_count, cell_count)


def _find_header_by_shape(lines: list[str]) -> tuple[int, str]:
    """Return a line index and a separator, judged by field counts alone.

    The separator is the first that splits at least half of the lines into the same number of
    fields. The line is the first with over half the median number of nonempty cells.
    """
    for separator in _PRIMARY_SEPARATORS + " ":
        rows = [split_fields(line, separator) for line in lines]
        content_rows = list(filter(is_content_row, rows))
        field_counts = [len(row) for row in content_rows] or [1]
        modal_field_count = mode(field_counts)
        if modal_field_count <= 1 or 2 * field_counts.count(modal_field_count) < len(field_counts):
            continue
        median_cell_count = median_high(map(count_nonempty_cells, content_rows))
        for line_index, row in enumerate(rows):
            cell_count = 1 + count_nonempty_cells(row[1:])  # a header's first cell may be empty
            is_full = 2 * cell_count > max(median_cell_count, 2)
            if is_full and (is_content_row(row) or len(row) == modal_field_count):
                return line_index, separator
        return 0, separator
    return next(index for index, line in enumerate(lines) if line.strip()), "\t"
