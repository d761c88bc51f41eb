"""CSV and TSV, as spreadsheets and pandas save them."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ..errors import SanaError, log
from .decoding import Line
from .rows import Columns, Row, folded, is_a_setting, is_comment

_DELIMITERS = ("\t", ",", ";", "|")
_ONE_COLUMN = "\x1f"  # a delimiter that no text holds
_LINES_IN_A_CELL = 200
_TITLE_LINES = 5
_SEPARATOR_HINT = re.compile(r'"?sep=.?"?[,;\t]*', re.IGNORECASE)  # Excel's
_NEVER_TAGS = {"seed", "steps", "guidance", "negativeprompt", "width", "height", "id", "filename"}
_USUAL_COLUMNS = {"", "index", "label"}
_HEADING = re.compile(r"\S+|(\S+ ){0,2}(prompts?|captions?|descriptions?|text)( \S+)?", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Header:
    line: int  # 0 if the file has none
    delimiter: str
    names: tuple[str, ...]


def find_header(first_lines: Sequence[Line], columns: Columns, is_named_a_table: bool) -> Header | None:
    """In a file of another name, only a first line that can hardly be a prompt makes a table."""
    lines = [(number, line) for number, line in first_lines if line.strip(" \t,;")]
    lines = [(number, line) for number, line in lines if not _stands_before_a_header(line, columns)]
    for place, (number, line) in enumerate(lines[: _TITLE_LINES if is_named_a_table else 1]):
        for delimiter in sorted(_DELIMITERS, key=lambda each: -line.count(each)):
            names = tuple(_split(line, delimiter))
            if not any(map(columns.names_the_prompt, names)) or (len(names) == 1 and _could_be_cells(line)):
                continue
            is_prose = delimiter == "," and ", " in line
            if (is_prose or not is_named_a_table) and not _is_surely_a_header(names, delimiter, is_prose, columns):
                continue
            titles = [_split(title, delimiter) for _, title in lines[:place]]
            if any(sum(map(bool, cells)) > max(1, len(names) - 1) for cells in titles):
                continue
            if titles:
                log.warning("Line %d is taken for the header, and what stands above it for a title", number)
            return Header(number, delimiter if len(names) > 1 else _ONE_COLUMN, names)
    return _no_header(lines[0][1], columns) if is_named_a_table and lines else None


def _stands_before_a_header(line: str, columns: Columns) -> bool:
    if line.startswith("#\t") and any(map(columns.names_the_prompt, line.split("\t"))):  # a column of numbers
        return False
    return is_comment(line) or _SEPARATOR_HINT.fullmatch(line) is not None


def _could_be_cells(line: str) -> bool:
    return any(delimiter in line for delimiter in _DELIMITERS)


def _is_surely_a_header(names: tuple[str, ...], delimiter: str, is_prose: bool, columns: Columns) -> bool:
    """A list of tags could hold "text", "caption" and "mask"."""
    keys = set(map(folded, names))
    if columns.asked_for or delimiter == "\t" or keys & _NEVER_TAGS:
        return True
    if keys & {"prompt", "prompts"} and not is_prose:
        return True
    return all(columns.names_the_prompt(key) or is_a_setting(key) or key in _USUAL_COLUMNS for key in keys)


def _no_header(line: str, columns: Columns) -> Header:
    """One column of sentences needs none."""
    cells = max((_split(line, delimiter) for delimiter in _DELIMITERS), key=len)
    is_a_sentence = len(cells) == 1 and not (cells[0].isascii() and _HEADING.fullmatch(cells[0].strip()))
    if is_a_sentence and not columns.asked_for and (" " in cells[0].strip() or len(cells[0]) > 4):
        return Header(0, _ONE_COLUMN, ("prompt",))
    raise SanaError(
        f"{columns.no_prompt_among(cells)}. If that first row is no header, add one such as prompt,seed;"
        " a file with only a prompt on each line can be named .txt"
    )


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return _parsed([line], delimiter)
    except csv.Error:
        return line.split(delimiter)


def _parsed(lines: Iterable[str], delimiter: str) -> list[str]:
    return next(csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True), [])


def table_rows(lines: Iterable[Line], header: Header, columns: Columns) -> Iterator[Row]:
    columns.meanings(header.names)  # a bad header is one error, not one for each row
    width = max(place for place, name in enumerate(header.names, 1) if name.strip())  # spreadsheets add empty columns
    for number, cells in _records((line for line in lines if line[0] > header.line), header.delimiter):
        if cells is None:
            yield Row(number)
        elif not any(map(str.strip, cells)) or (header.line and tuple(cells) == header.names):
            continue  # files that were joined repeat their header
        elif any(map(str.strip, cells[width:])):
            mend = f"put quotes around a cell that holds {header.delimiter!r}"
            yield Row(number, fault=f"it has {len(cells)} cells and the header {width}; {mend}")
        else:
            yield columns.table_row(number, header.names, cells)


def _records(lines: Iterator[Line], delimiter: str) -> Iterator[tuple[int, list[str] | None]]:
    """Cells, or None for a comment. A stray quote is text, and does not swallow the rows after it."""
    handed_back: deque[Line] = deque()
    taken: list[Line] = []

    def next_line() -> Line | None:
        return handed_back.popleft() if handed_back else next(lines, None)

    def continued(first: str) -> Iterator[str]:
        yield f"{first}\n"
        while len(taken) < _LINES_IN_A_CELL and (following := next_line()):
            taken.append(following)
            yield f"{following[1]}\n"

    while line := next_line():
        number, text = line
        taken.clear()
        try:
            yield number, None if is_comment(text) else _parsed(continued(text), delimiter)
        except csv.Error:
            handed_back.extendleft(reversed(taken))
            yield number, text.split(delimiter)
