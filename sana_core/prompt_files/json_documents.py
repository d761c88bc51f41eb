"""JSON that spans lines. An array is read an entry at a time, so it can have any length."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from ..errors import SanaError
from .rows import Columns, Row, folded, is_a_setting

MAX_VALUE_CHARACTERS = 2**26
_BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff\x1a\0]+|(?:#|//|```)[^\n]*\n)*")
_DECODER = json.JSONDecoder(strict=False)


class _Scanner:
    def __init__(self, chunks: Iterable[str]) -> None:
        self._chunks, self._text, self._at = chain(chunks, ["\n"]), "", 0
        self.line = 1

    def next_character(self) -> str:
        """Past blanks, commas and comments; "" at the end of the file."""
        while True:
            skipped = _BETWEEN_VALUES.match(self._text, self._at)
            self._move_to(skipped.end() if skipped else self._at)
            character = self._text[self._at : self._at + 1]
            may_be_cut_off = character in "#/`" and self._text.find("\n", self._at) < 0  # also true of no character
            if not (may_be_cut_off and self._read_more()):
                return character

    def skip(self) -> None:
        self._at += 1

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                line = self.line + self._text.count("\n", self._at, error.pos)
                is_cut_off = error.msg.startswith("Unterminated") or len(self._text) - error.pos < 16
                if not (is_cut_off and self._read_more()):
                    raise SanaError(f"line {line} is not valid JSON ({error.msg}); mend it") from None
            except (ValueError, RecursionError):
                raise SanaError(f"line {self.line} is nested too deeply, or has too long a number; mend it") from None
            else:
                self._move_to(end)
                return value

    def _move_to(self, place: int) -> None:
        self.line += self._text.count("\n", self._at, place)
        self._at = place

    def _read_more(self) -> bool:
        """At least as much again, so that a long value is not parsed over and over."""
        pieces = [self._text[self._at :]]
        if len(pieces[0]) > MAX_VALUE_CHARACTERS:
            limit = MAX_VALUE_CHARACTERS // 2**20
            raise SanaError(
                f"the JSON object at line {self.line} is over {limit} MB; save it as JSON Lines or an array"
            )
        added = 0
        while added <= len(pieces[0]) and (chunk := next(self._chunks, None)) is not None:
            pieces.append(chunk)
            added += len(chunk)
        self._text, self._at = "".join(pieces), 0
        return added > 0


def json_rows(chunks: Iterable[str], columns: Columns) -> Iterator[Row]:
    scanner, is_in_array = _Scanner(chunks), False
    while character := scanner.next_character():
        line = scanner.line
        if character == ("]" if is_in_array else "["):
            scanner.skip()
            is_in_array = not is_in_array
        elif is_in_array:
            yield columns.row(line, scanner.value())
        else:
            yield from (columns.row(line, entry) for entry in _entries(scanner.value(), columns))
    if is_in_array:
        raise SanaError("it ends before its JSON array does; was it cut short?")


def _entries(document: Any, columns: Columns) -> Iterable[Any]:
    """A lone row, the list inside a wrapper, or any of the shapes in which pandas writes a table."""
    if not isinstance(document, dict):
        return [document]
    prompts = next((value for key, value in document.items() if columns.names_the_prompt(key)), None)
    if isinstance(prompts, str):
        return [document]
    if isinstance(prompts, dict) and all(isinstance(column, dict) for column in document.values()):
        return ({key: column.get(index) for key, column in document.items()} for index in prompts)
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    if isinstance(prompts, list) and not any(isinstance(each, dict) for each in prompts):
        whole = {key: value for key, value in lists.items() if len(value) == len(prompts) and key != "angles"}
        return (document | {key: column[place] for key, column in whole.items()} for place in range(len(prompts)))
    if lists.keys() >= {"columns", "data"} and all(isinstance(cells, list) for cells in lists["data"]):
        return (dict(zip(map(str, lists["columns"]), cells, strict=False)) for cells in lists["data"])
    if len(lists) == 1:
        (entries,) = lists.values()
        shared = {key: value for key, value in document.items() if is_a_setting(key) and folded(key) != "name"}
        if len(document) == 1 or any(isinstance(each, dict) for each in entries):  # and not a row's list of tags
            return (_with_defaults(each, shared) for each in entries)
    is_indexed = bool(document) and all(isinstance(each, dict) for each in document.values())
    if is_indexed and any(map(columns.names_the_prompt, next(iter(document.values())))):
        return document.values()
    return [document]


def _with_defaults(entry: Any, shared: dict[str, Any]) -> Any:
    if not shared or not isinstance(entry, dict | str):
        return entry
    own = {"prompt": entry} if isinstance(entry, str) else entry
    own_keys = set(map(folded, own))
    return {key: value for key, value in shared.items() if folded(key) not in own_keys} | own
