"""Encode a table in the format that its file name specifies."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from tsde.errors import InputError
from tsde.extras import import_optional
from tsde.io.formats.text_writer import iterate_text_blocks

EXCEL_MAX_ROWS = 1_048_576
EXCEL_MAX_COLUMNS = 16_384

_COMPRESSORS: dict[str, Callable[[], Any]] = {
    ".gz": partial(zlib.compressobj, wbits=31),  # 31 selects the gzip container
    ".bz2": lambda: import_module("compression.bz2").BZ2Compressor(),
    ".xz": lambda: import_module("compression.lzma").LZMACompressor(preset=1),
    ".zst": lambda: import_module("compression.zstd").ZstdCompressor(),
}
_COMPRESSION_SUFFIXES = (*_COMPRESSORS, ".zip")
_MODULE_BY_BINARY_SUFFIX = {".xlsx": "openpyxl", ".parquet": "pyarrow.parquet"}
_UNSUPPORTED_FORMATS = """
    7z arrow avro bgz br bzip2 db doc docx dta duckdb feather fods gzip h5 h5ad hdf hdf5 htm html
    ipc jpeg jpg json jsonl loom lz4 lzma mat md mtx nc ndjson npy npz numbers ods orc parq pdf
    pickle pkl png pq qs rar rda rdata rds sas7bdat sav sqlite svg tar tbz2 tex tgz txz xls xlsb
    xlsm xltx xml yaml yml z zarr zstd
"""
_UNSUPPORTED_SUFFIXES = frozenset(f".{name}" for name in _UNSUPPORTED_FORMATS.split())
FORMAT_SUFFIXES = _UNSUPPORTED_SUFFIXES.union(
    _COMPRESSION_SUFFIXES, _MODULE_BY_BINARY_SUFFIX, [".csv", ".tsv"]
)
"""The suffixes that denote a specific format."""

_NEEDS_XML_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


@dataclass(frozen=True)
class TableFileName:
    """A file name, split into its parts. Suffixes keep their letter case."""

    stem: str
    format_suffix: str
    compression_suffix: str

    @classmethod
    def from_name(cls, name: str) -> TableFileName:
        """Split the file name `name`. An unknown suffix means TSV.

        Raise InputError if the format is unsupported or its library is missing.
        """
        path = PurePath(name)
        compression = ""
        if path.suffix.lower() in _COMPRESSION_SUFFIXES:
            compression = path.suffix
            path = PurePath(path.stem)
        suffix = path.suffix.lower()
        is_binary = suffix in _MODULE_BY_BINARY_SUFFIX
        is_unsupported = suffix in _UNSUPPORTED_SUFFIXES or suffix in _COMPRESSION_SUFFIXES
        if is_unsupported or (is_binary and compression):
            raise InputError(
                f"cannot write a table as {path.suffix}{compression} ({name}). End the name with "
                ".xlsx, .parquet or .h5ad; or with .tsv or .csv, optionally followed by one of "
                f"{', '.join(_COMPRESSION_SUFFIXES)}."
            )
        if is_binary:
            import_optional(_MODULE_BY_BINARY_SUFFIX[suffix], f"writing {suffix}")
        return cls(path.stem, path.suffix, compression)

    @property
    def name(self) -> str:
        return self.stem + self.format_suffix + self.compression_suffix

    @property
    def is_plain_tsv(self) -> bool:
        is_tsv = self.format_suffix.lower() not in (".csv", *_MODULE_BY_BINARY_SUFFIX)
        return is_tsv and not self.compression_suffix

    def encode(self, table: pd.DataFrame) -> Iterator[bytes]:
        """Yield the file content for `table` in blocks, which are computed on demand."""
        suffix = self.format_suffix.lower()
        compression = self.compression_suffix.lower()
        blocks = iterate_text_blocks(table, "," if suffix == ".csv" else "\t")
        if suffix == ".xlsx":
            yield _encode_workbook(table)
        elif suffix == ".parquet":
            yield table.to_parquet(index=False)
        elif compression == ".zip":
            yield _encode_archive(self.stem + self.format_suffix, blocks)
        elif compression:
            compressor = _COMPRESSORS[compression]()
            yield from map(compressor.compress, blocks)
            yield compressor.flush()
        else:
            yield from blocks


def _encode_archive(member_name: str, blocks: Iterable[bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(member_name), b"".join(blocks), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _encode_workbook(table: pd.DataFrame) -> bytes:
    openpyxl = import_optional("openpyxl", "writing .xlsx")
    if len(table) >= EXCEL_MAX_ROWS or table.shape[1] > EXCEL_MAX_COLUMNS:
        raise InputError(
            f"the table has {len(table):,} rows and {table.shape[1]:,} columns, and an Excel sheet "
            f"holds {EXCEL_MAX_ROWS - 1:,} and {EXCEL_MAX_COLUMNS:,}. Write it as .parquet, "
            ".tsv.gz or .csv."
        )
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("results")
    sheet.freeze_panes = "A2"

    def make_cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        escaped = _NEEDS_XML_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
        cell = openpyxl.cell.WriteOnlyCell(sheet, escaped)
        cell.data_type = "s"  # openpyxl would store "=1+1" as a formula, and "#N/A" as an error
        return cell

    sheet.append(list(map(make_cell, table.columns)))
    for row in zip(*(_list_cell_values(column) for _, column in table.items()), strict=True):
        sheet.append(list(map(make_cell, row)))
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def _list_cell_values(column: pd.Series) -> list[object]:
    """Return `column` as Python objects, with None for a missing value."""
    if column.dtype == np.float32:  # convert via text, so that 4.22 does not become 4.21999979
        column = pd.Series(column.to_numpy().astype(str).astype(float))
    return column.astype(object).where(column.notna(), None).tolist()
