"""A row of a prompt file, and what its keys or columns mean."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import SanaError, log
from . import values
from .decoding import UNDECODED, is_damaged

_COMMENT = re.compile(r"\s*(#+(\s|$)|```\w*\s*$)")  # or the fence around a chatbot's answer
_INDEX_COLUMN = re.compile(r"(unnamed: \d+|__index_level_\d+__|)", re.IGNORECASE)  # that pandas adds
_TOTALS = ("total", "totals", "grand total", "subtotal", "sum", "合计", "总计")
_NAMES_IN_A_NOTICE = 8


@dataclass(frozen=True)
class Row:
    """It has settings, a fault or neither, as a comment has. Each kind takes a picture's number."""

    line: int
    settings: dict[str, Any] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)  # the columns that are not settings
    fault: str | None = None


def is_comment(line: str) -> bool:
    """`#1 dad mug` is not one."""
    return _COMMENT.match(line) is not None


@functools.lru_cache(maxsize=1024)
def folded(key: str) -> str:
    """Negative Prompt, negativePrompt and negative_prompt are one key."""
    return "".join(filter(str.isalnum, values.clean(key).casefold()))


_SETTINGS = {folded(name): name for name in values.READERS}


def is_a_setting(key: str) -> bool:
    return folded(key) in _SETTINGS


class Columns:
    """Turns keys and their values into rows."""

    def __init__(self, prompt_column: str | None) -> None:
        self.asked_for = prompt_column
        self._prompt_names = (
            [[folded(prompt_column)]] if prompt_column else [["prompt"], ["text", "caption", "prompts"]]
        )
        self._has_named_extras = False
        self.meanings = functools.lru_cache(maxsize=256)(self._meanings)

    def names_the_prompt(self, key: str) -> bool:
        return any(folded(key) in names for names in self._prompt_names)

    def no_prompt_among(self, keys: Iterable[str]) -> str:
        found = ", ".join(repr(key[:30]) for key in list(keys)[:_NAMES_IN_A_NOTICE]) or "none"
        if self.asked_for:
            return f"it has no column {self.asked_for!r}; its columns are {found}"
        return f"it has no prompt, text or caption among its columns ({found}); name one with --prompt-column"

    def row(self, line: int, entry: Any) -> Row:
        """`entry` is a prompt, or a mapping of keys to values."""
        try:
            if isinstance(entry, str):
                return self._row(line, [("prompt", "prompt", entry)])
            if not isinstance(entry, Mapping):
                raise SanaError('it has no prompt; write {"prompt": "a fox"}')
            return self._row(line, zip(self.meanings(tuple(entry)), entry, entry.values(), strict=True))
        except SanaError as error:
            return Row(line, fault=str(error))

    def table_row(self, line: int, header: tuple[str, ...], cells: Sequence[Any]) -> Row:
        """In a table, an empty cell is no value."""
        filled = [None if isinstance(cell, str) and not cell.strip() else cell for cell in cells]
        try:
            row = self._row(line, zip(self.meanings(header), header, filled, strict=False))
        except SanaError as error:
            return Row(line, fault=str(error))
        is_a_sum = row.settings["prompt"].casefold().rstrip(":") in _TOTALS and len(row.settings) + len(row.extras) > 1
        return Row(line, fault="it looks like a spreadsheet's row of totals; remove it") if is_a_sum else row

    def _row(self, line: int, fields: Iterable[tuple[str | None, str, Any]]) -> Row:
        settings, extras = {}, {}
        for meaning, key, value in fields:
            if meaning is None or values.is_missing(value):
                continue
            if isinstance(value, str) and is_damaged(value):
                raise SanaError(UNDECODED)
            if not meaning:
                extras[values.clean(key)] = value
            elif (read := values.READERS[meaning](meaning, value)) is not None:
                settings[meaning] = read
        if "prompt" not in settings:
            raise SanaError("its prompt is empty; write one, or remove the row")
        return Row(line, settings, extras)

    def _meanings(self, keys: tuple[str, ...]) -> list[str | None]:
        """For each key, its setting; or "" if it only goes into the manifest, and None if it is dropped."""
        candidates = ([key for key in keys if folded(key) in names] for names in self._prompt_names)
        prompt_keys = next(filter(None, candidates), None)
        if prompt_keys is None:
            raise SanaError(UNDECODED if any(map(is_damaged, keys)) else self.no_prompt_among(keys))
        if self.asked_for in prompt_keys:
            prompt_keys = [key for key in prompt_keys if key == self.asked_for]
        if len(prompt_keys) > 1:
            raise SanaError(f"{prompt_keys[0]!r} and {prompt_keys[1]!r} could both be the prompt; give --prompt-column")
        meanings: list[str | None] = []
        for key in keys:
            setting = _SETTINGS.get(folded(key), "")
            if key == prompt_keys[0] or setting == "prompt":
                setting = "prompt" if key == prompt_keys[0] else ""
            if setting and setting in meanings:
                raise SanaError(f"it has {setting} twice; remove one")
            meanings.append(None if _INDEX_COLUMN.fullmatch(key.strip()) else setting)
        self._name_extras([key for key, meaning in zip(keys, meanings, strict=True) if meaning == ""])
        return meanings

    def _name_extras(self, keys: list[str]) -> None:
        if keys and not self._has_named_extras:
            self._has_named_extras = True
            named = ", ".join(repr(key[:30]) for key in keys[:_NAMES_IN_A_NOTICE])
            log.warning(
                "Columns that are not settings, such as %s, only go into metadata.jsonl. The settings are %s",
                named,
                ", ".join(values.READERS),
            )
