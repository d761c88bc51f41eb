"""Parquet, where pyarrow is installed."""

from collections.abc import Iterator
from itertools import count
from typing import Any, BinaryIO

from ...errors import SanaError, first_line, log
from .rows import Columns, Row

_ROWS_AT_ONCE = 1024


def parquet_rows(file: BinaryIO, columns: Columns) -> Iterator[Row]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise SanaError("Parquet needs pyarrow; run pip install pyarrow, or save the file as CSV") from None
    try:
        table = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        names = tuple(field.name for field in table.schema_arrow if not _holds_bytes(field.type))
        if left_out := [name for name in table.schema_arrow.names if name not in names]:
            log.warning("The columns that hold files or bytes are not read: %s", ", ".join(left_out))
        columns.meanings(names)  # A bad header is one error, and not one for each row.
        numbers = count(1)
        for batch in table.iter_batches(_ROWS_AT_ONCE, columns=list(names), use_threads=False):
            for cells in zip(*(batch[name].to_pylist() for name in names), strict=True):
                yield columns.table_row(next(numbers), names, cells)
    except (pyarrow.ArrowException, OSError, ValueError, KeyError) as error:
        raise SanaError(f"it cannot be read as Parquet ({first_line(error)}); save it again") from error


def _holds_bytes(kind: Any) -> bool:
    from pyarrow import types

    is_bytes = types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind)
    return is_bytes or any(_holds_bytes(kind.field(place).type) for place in range(kind.num_fields))
