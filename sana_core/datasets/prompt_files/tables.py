"""Tables: CSV and TSV as spreadsheets and pandas save them, and Parquet where pyarrow is installed."""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, BinaryIO

from ...errors import SanaError, explaining, log, refusing
from .decoding import Line
from .rows import Columns, Row, is_comment

_DELIMITERS = "\t,;|"
_ONE_COLUMN = "\x1f"  # No text holds this delimiter, so commas in a lone column need no quotes.
_LINES_IN_A_ROW = 201
_LINES_UP_TO_THE_HEADER = 6

Header = tuple[int, str, tuple[str, ...]]  # These are its line, its delimiter and its names.


def find_header(lines: Iterable[Line], columns: Columns, is_needed: bool) -> Header | None:
    """Return a table's header, or None if the lines are no table.

    A list of tags can hold "text", so in a text file a header with commas must have a column named prompt.
    """
    filled = (line for line in lines if line[1].strip(" \t,;") and (line[1][:2] == "#\t" or not is_comment(line[1])))
    candidates = list(islice(filled, _LINES_UP_TO_THE_HEADER if is_needed else 1))
    for place, (number, text) in enumerate(candidates):
        for delimiter in sorted(_DELIMITERS, key=text.count, reverse=True):
            names = tuple(_cells([(number, text)], delimiter)[0])
            may_be_a_header = is_needed or "\t" in text or text.isalpha() or "prompt" in text.lower().split(delimiter)
            if may_be_a_header and any(map(columns.names_the_prompt, names)):
                if place:
                    log.warning("Line %d is taken for the header, and what stands above it for a title", number)
                return number, delimiter if len(names) > 1 else _ONE_COLUMN, names
    if is_needed and candidates:
        names = tuple(_cells(candidates[:1], max(_DELIMITERS, key=candidates[0][1].count))[0])
        raise SanaError(f"{columns.no_prompt_among(names)}. If the file has no header, add one such as prompt,seed")
    return None


def table_rows(lines: Iterable[Line], header: Header, columns: Columns) -> Iterator[Row]:
    header_line, delimiter, names = header
    columns.meanings(names)  # A bad header is one error, and not one for each row.
    width = max(place for place, name in enumerate(names, 1) if name.strip())  # Spreadsheets add empty columns.
    body = (line for line in lines if line[0] > header_line)
    ahead = list(islice(body, _LINES_IN_A_ROW))
    while ahead:
        number, text = ahead[0]
        cells, line_count = _cells(ahead, delimiter)
        if is_comment(text) and not any(map(str.strip, cells[1:])):
            yield Row(number)
        elif any(map(str.strip, cells[width:])):
            fix = f"put quotes around a cell that holds {delimiter!r}"
            yield Row(number, fault=f"it has {len(cells)} cells and the header {width}; {fix}")
        elif any(map(str.strip, cells)) and tuple(cells) != names:  # Files that were joined repeat their header.
            yield columns.table_row(number, names, cells)
        del ahead[:line_count]
        ahead.extend(islice(body, line_count))


def _cells(lines: Iterable[Line], delimiter: str) -> tuple[list[str], int]:
    """Return the first row and how many lines it spans. A stray quote is text, and swallows no other row."""
    reader = csv.reader((f"{text}\n" for _, text in lines), delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return next(iter(lines))[1].split(delimiter), 1


def parquet_rows(file: BinaryIO, columns: Columns) -> Iterator[Row]:
    with refusing("Parquet needs pyarrow; run pip install pyarrow, or save the file as CSV", ImportError):
        import pyarrow
        import pyarrow.parquet
    with explaining(
        "it cannot be read as Parquet", "save it again", pyarrow.ArrowException, OSError, ValueError, KeyError
    ):
        table = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        names = tuple(field.name for field in table.schema_arrow if not _holds_bytes(field.type))
        if left_out := [name for name in table.schema_arrow.names if name not in names]:
            log.warning("The columns that hold files or bytes are not read: %s", ", ".join(left_out))
        columns.meanings(names)  # A bad header is one error, and not one for each row.
        batches = table.iter_batches(batch_size=1024, columns=list(names), use_threads=False)
        rows = (cells for batch in batches for cells in zip(*(batch[name].to_pylist() for name in names), strict=True))
        yield from (columns.table_row(number, names, cells) for number, cells in enumerate(rows, 1))


def _holds_bytes(kind: Any) -> bool:
    from pyarrow import types

    is_bytes = types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind)
    return is_bytes or any(_holds_bytes(kind.field(place).type) for place in range(kind.num_fields))
