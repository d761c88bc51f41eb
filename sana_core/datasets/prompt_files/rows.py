"""A row of a prompt file, and what its keys or columns mean."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...errors import SanaError, log
from ...text.habits import clean
from .decoding import UNDECODED
from .values import READERS, is_missing

FILE_NAME = "file_name"  # Only the rows of a folder of pictures have it: the whole name of the result.
_COMMENT = re.compile(r"\s*(#+(\s|$)|```\w*\s*$)")  # A code fence comes along when a file is copied from a chat.
_PANDAS_INDEX = re.compile(r"(unnamed: \d+|__index_level_\d+__|)", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    """A row has settings or a fault, and a comment has neither. Each takes a picture's number."""

    line: int
    settings: dict[str, Any] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)  # These columns only go into the manifest.
    fault: str | None = None


def is_comment(line: str, in_json: bool = False) -> bool:
    return _COMMENT.match(line) is not None or (in_json and line.lstrip().startswith("//"))


def _folded(key: str) -> str:
    """Return one form for Negative Prompt, negativePrompt and negative_prompt."""
    return "".join(filter(str.isalnum, clean(key).casefold()))


def _listed(keys: Sequence[str]) -> str:
    return ", ".join(repr(key[:30]) for key in keys[:8]) or "none"


class Columns:
    def __init__(self, prompt_column: str | None) -> None:
        self.asked_for = prompt_column
        self._prompt_names = [_folded(prompt_column)] if prompt_column else ["prompt", "text", "caption", "prompts"]
        self.prompt_key = prompt_column or "prompt"
        self._has_named_extras = False
        self.meanings = functools.lru_cache(maxsize=256)(self._meanings)

    def names_the_prompt(self, key: str) -> bool:
        return _folded(key) in self._prompt_names

    def no_prompt_among(self, keys: Sequence[str]) -> str:
        wanted = repr(self.asked_for) if self.asked_for else "prompt, text or caption"
        cause = f"it has no {wanted} among its columns ({_listed(keys)}); name one with --prompt-column"
        return UNDECODED if "\0" in "".join(keys) else cause

    def row(self, line: int, entry: Any) -> Row:
        if not isinstance(entry, str | dict):
            return Row(line, fault='it has no prompt; write {"prompt": "a fox"}')
        entry = {self.prompt_key: entry} if isinstance(entry, str) else entry
        return self._row(line, tuple(entry), list(entry.values()))

    def table_row(self, line: int, header: tuple[str, ...], cells: Sequence[Any]) -> Row:
        return self._row(line, header, [None if isinstance(cell, str) and not cell.strip() else cell for cell in cells])

    def _row(self, line: int, keys: tuple[str, ...], values: Sequence[Any]) -> Row:
        if any(isinstance(value, str) and "\0" in value for value in values):
            return Row(line, fault=UNDECODED)
        settings = {}
        extras = {}
        try:
            for meaning, key, value in zip(self.meanings(keys), keys, values, strict=False):
                if meaning is None or is_missing(meaning, value):
                    continue
                if not meaning:
                    extras[clean(key)] = value
                elif (setting := READERS[meaning](meaning, value)) is not None:
                    settings[meaning] = setting
        except SanaError as error:
            return Row(line, fault=str(error))
        if "prompt" not in settings:
            return Row(line, fault="its prompt is empty; write one, or remove the row")
        return Row(line, settings, extras)

    def _meanings(self, keys: tuple[str, ...]) -> list[str | None]:
        """Return each key's setting, or "" if it only goes into the manifest, or None if it is dropped."""
        named = list(filter(self.names_the_prompt, keys))
        named = [key for key in named if (key if self.asked_for else _folded(key)) == self.prompt_key] or named
        if not named or "\0" in "".join(keys):
            raise SanaError(self.no_prompt_among(keys))
        if len(named) > 1:
            raise SanaError(f"{named[0]!r} and {named[1]!r} could both be the prompt; give --prompt-column")
        settings = {_folded(name): name for name in READERS if name != "prompt"}
        meanings: list[str | None] = []
        for key in keys:
            setting = "prompt" if key == named[0] else settings.get(_folded(key), "")
            if setting and setting in meanings:
                raise SanaError(f"it has {setting} twice; remove one")
            meanings.append(None if _PANDAS_INDEX.fullmatch(key.strip()) else setting)
        extras = [key for key, meaning in zip(keys, meanings, strict=True) if meaning == ""]
        if extras and not self._has_named_extras:
            self._has_named_extras = True
            log.warning(
                "Columns that are not settings, such as %s, only go into metadata.jsonl. The settings are %s",
                _listed(extras),
                ", ".join(READERS),
            )
        return meanings
