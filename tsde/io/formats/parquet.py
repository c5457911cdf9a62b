"""Read a Parquet table in batches of rows."""

from collections.abc import Iterator

import fsspec
import pandas as pd

from tsde.extras import import_optional
from tsde.io.source_table import HEAD_ROW_COUNT, SourceTable, TableStream, number_rows

_PARQUET_SUFFIXES = (".parquet", ".pq")
_VALUES_PER_BATCH = 2**20
_MIN_BATCH_ROWS = 1000


def is_parquet(path: str) -> bool:
    return path.lower().endswith(_PARQUET_SUFFIXES)


def open_parquet(path: str) -> TableStream:
    """Return a stream over `path`. Its columns are typed, so it needs no decimal mark."""
    parquet = import_optional("pyarrow.parquet", f"{path}: Parquet")

    def iterate_batches(batch_row_count: int | None = None) -> Iterator[pd.DataFrame]:
        with fsspec.open(path) as file:
            reader = parquet.ParquetFile(file, pre_buffer=False)
            if not reader.metadata.num_rows:
                raise ValueError("it has no rows")
            if batch_row_count is None:
                column_count = reader.metadata.num_columns
                batch_row_count = max(_VALUES_PER_BATCH // column_count, _MIN_BATCH_ROWS)
            first_row_number = 1
            for batch in reader.iter_batches(batch_row_count):
                yield number_rows(batch.to_pandas(), first_row_number)
                first_row_number += len(batch)

    head = SourceTable(path, next(iterate_batches(HEAD_ROW_COUNT)), "row")
    return TableStream(head, lambda _numeric_indices, _decimal_mark: iterate_batches())
