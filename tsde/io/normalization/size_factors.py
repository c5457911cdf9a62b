"""Read user-supplied size factors from a sample sheet column or a separate table."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from tsde.errors import format_name_list
from tsde.io.formats.sources import Source, open_table
from tsde.io.samples.column_roles import normalize_header
from tsde.io.samples.name_matching import match_names
from tsde.io.source_table import (
    SourceTable,
    convert_to_text,
    detect_decimal_mark,
    normalize_decimal_mark,
)

type SizeFactors = Source | Mapping[str, float] | pd.Series

_MAX_ROWS = 100_000
_SIZE_FACTOR_HEADER = re.compile(r"size_?factors?")
_MAX_GEOMETRIC_MEAN = 10
"""Factors are rescaled unless their geometric mean is between this and its reciprocal."""

logger = logging.getLogger(__name__)


def parse_size_factors(table: SourceTable, cells: pd.Series) -> pd.Series:
    """Return the text `cells` of `table` as positive floats, rescaled if they are far from 1."""
    text = normalize_decimal_mark(cells, detect_decimal_mark(cells))
    is_invalid = ~pd.to_numeric(text, errors="coerce").between(0, np.inf, "neither")
    if is_invalid.any():
        raise table.make_error(
            f"the size factor {cells[is_invalid].iloc[0]!r} is not a positive number. Give the "
            "divisor of the sample's counts, not its log.",
            is_invalid.idxmax(),
        )
    factors = text.map(float)  # `float` rounds correctly; pandas' parser does not
    geometric_mean = np.exp(np.log(factors).mean())
    if 1 / _MAX_GEOMETRIC_MEAN < geometric_mean < _MAX_GEOMETRIC_MEAN:
        return factors
    # They may be library sizes. The model needs normalized counts on the scale of counts.
    logger.info("The size factors are divided by their geometric mean, %.3g.", geometric_mean)
    return factors / geometric_mean


def read_size_factors(source: SizeFactors, sheet: SourceTable) -> np.ndarray:
    """Return the size factor of each row of `sheet`, from `source`, which has a row per sample."""
    if isinstance(source, Mapping | pd.Series):
        source = pd.Series(source).rename_axis("sample").to_frame("size_factor")
    table = _read_factor_table(source)
    sample_names = list(sheet.rows["sample"])
    columns = [convert_to_text(column) for _, column in table.rows.items()]
    column_matches = [match_names(sample_names, list(column)) for column in columns]
    name_index = int(np.argmax([len(matches.indices_by_key) for matches in column_matches]))
    matches = column_matches[name_index]
    missing_names = sheet.rows["sample"][~matches.is_matched(sheet)]
    if len(missing_names):
        raise table.make_error(
            f"it has no row for {format_name_list(missing_names)}. Give a row for each sample, "
            "with its name and its size factor."
        )
    for first_index, *repeat_indices in matches.indices_by_key.values():
        if repeat_indices:
            raise table.make_error(
                f"{columns[name_index].iloc[first_index]!r} is listed again. Keep one row.",
                table.rows.index[repeat_indices[0]],
            )
    cells = columns[_find_factor_column(table, name_index)].iloc[matches.get_indices(sheet)]
    return parse_size_factors(table, cells).to_numpy(float)


def _read_factor_table(source: Source) -> SourceTable:
    """Read `source`. A header that contains a number is also returned as the first row."""
    limit_message = f"it has over {_MAX_ROWS:,} rows. Give a table with a row for each sample."
    stream = open_table(source, "the table of size factors", lambda _row: 0)
    table = stream.read_table(max_rows=_MAX_ROWS, limit_message=limit_message)
    header = table.rows.columns
    has_numeric_header = any(re.fullmatch(r"[\d.,eE+-]*\d", str(label)) for label in header)
    if table.rows.empty or not has_numeric_header:
        return table
    first_row = pd.DataFrame([header], [table.rows.index[0] - 1], header)
    return replace(table, rows=pd.concat([first_row, table.rows]))


def _find_factor_column(table: SourceTable, name_index: int) -> int:
    """Return the index of the column `size_factor`, or of the only one besides `name_index`."""
    headers = {
        index: normalize_header(header)
        for index, header in enumerate(table.rows.columns)
        if index != name_index
    }
    factor_indices = [index for index in headers if _SIZE_FACTOR_HEADER.fullmatch(headers[index])]
    if "norm_factors" in headers.values() and not factor_indices:
        raise table.make_error(
            "edgeR's norm.factors exclude the sequencing depth. Give lib.size times norm.factors, "
            "in a column called size_factor."
        )
    candidate_indices = factor_indices or list(headers)
    if len(candidate_indices) != 1:
        raise table.make_error(
            f"it has the columns {format_name_list(table.rows.columns)}. Give one column of sample "
            "names, and one called size_factor."
        )
    return candidate_indices[0]
