"""Read the sample descriptions of a GEO series matrix as a sample sheet."""

import csv
import logging
import os
from collections import defaultdict
from itertools import chain, count

import fsspec
import pandas as pd

from tsde.io.formats.delimited import MAX_LINE_LENGTH, iterate_lines
from tsde.io.formats.sources import Source, translate_source_errors
from tsde.io.samples.column_roles import normalize_header
from tsde.io.source_table import SourceTable

_SIGNATURE = b"!Series_"
_MAX_LINE_COUNT = 10_000
_MAX_TOTAL_LENGTH = 2**27
_HEADER_BY_FIELD = {
    "!Sample_geo_accession": "sample",
    "!Sample_title": "title",
    "!Sample_source_name_ch1": "source_name",
    "!Sample_description": "description",
    "!Sample_instrument_model": "instrument_model",
}

logger = logging.getLogger(__name__)


def read_series_matrix(source: Source | SourceTable) -> SourceTable | None:
    """Return a row for each sample, or None if `source` is not a series matrix."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = os.fspath(source)
    with translate_source_errors(path, "the sample sheet"):
        with fsspec.open(path, compression="infer") as file:
            if _SIGNATURE not in file.read(2 * len(_SIGNATURE)):
                return None
        rows = _read_sample_rows(path)

    records: dict[int, dict[str, str]] = defaultdict(dict)
    for field, *cells in rows:
        for column_number, cell in enumerate(cells, start=2):
            header = _HEADER_BY_FIELD.get(field)
            value = cell
            if field.startswith("!Sample_characteristics") and ":" in cell:
                header, value = cell.split(":", 1)
            if header and value:
                record = records[column_number]
                base_name = normalize_header(header)
                names = chain([base_name], (f"{base_name}_{number}" for number in count(2)))
                unused_name = next(name for name in names if name not in record)
                record[unused_name] = value.strip()
    table = SourceTable(
        path, pd.DataFrame.from_dict(records, orient="index").sort_index(), "column"
    )
    if "sample" not in table.rows:
        raise table.make_error(
            "this GEO series matrix has no line !Sample_geo_accession. Download it again."
        )
    logger.info("%s is a GEO series matrix: its characteristics are read as columns.", path)
    return table


def _read_sample_rows(path: str) -> list[list[str]]:
    """Return the cells of the lines that start with !Sample_."""
    rows = []
    total_length = 0
    with fsspec.open(path, "rt", compression="infer", encoding="utf-8-sig") as file:
        for line in iterate_lines(file, _MAX_LINE_COUNT):
            if "!series_matrix_table_begin" in line:
                break
            total_length += len(line)
            if len(line) == MAX_LINE_LENGTH or total_length > _MAX_TOTAL_LENGTH:
                raise ValueError("its header is too large for a GEO series matrix")
            if line.startswith("!Sample_"):
                try:
                    rows.append(next(csv.reader([line], delimiter="\t")))
                except csv.Error as error:
                    raise ValueError(error) from None
    return rows
