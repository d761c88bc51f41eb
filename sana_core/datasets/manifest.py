"""metadata.jsonl, as Hugging Face's `imagefolder` reads it: a row for each picture in the folder."""

import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import BAD_JSON, log
from ..files.writing import link_or_copy, replacing
from ..records.fingerprints import digest
from ..records.picture_files import is_cut_off
from ..records.record import Record
from .ledger import STATE_FOLDER, Ledger

NAME = "metadata.jsonl"
_LAST_WRITTEN = "digest of the manifest"
_NAMES_A_SPLIT = re.compile(r"(^|[-._ \d])(train(ing)?|val(id|idation)?|dev|test(ing)?|eval(uation)?)[-._ \d]")
_TAKEN = ("text", "seed", "image")
_ROWS_THAT_SET_TYPES = 500  # `datasets` takes each column's type from the start of the file.
_LARGEST_INTEGER = 2**63 - 1


def entry_for(record: Record, extras: dict[str, Any]) -> dict[str, Any]:
    entry = {"text": record.get("prompt", ""), "seed": record["seed"]}
    for key, value in extras.items():
        is_taken = key in _TAKEN or key.endswith(("file_name", "file_names"))  # Those would be opened as pictures.
        entry[f"{key}_given" if is_taken else key] = value
    return entry


def recover_entries(folder: Path, ledger: Ledger) -> None:
    """Give a ledger that was rebuilt from the pictures the other columns, and own the manifest if it agrees with them.

    Whether those columns were edited cannot be told any more, so a copy is kept.
    """
    path = folder / NAME
    if not path.is_file():
        return
    with path.open("rb") as file:
        for line in file:
            try:
                row = json.loads(line)
                name, text, seed = (row.pop(key) for key in ("file_name", "text", "seed"))
                entry = ledger.entry(str(name))
            except BAD_JSON:
                return
            if entry is None:  # Its picture has been removed.
                continue
            if (text, str(seed)) != (entry["text"].encode(errors="replace").decode(), str(entry["seed"])):
                return
            ledger.replace_entry(name, entry | {key: value for key, value in row.items() if value not in (None, "")})
    link_or_copy(path, folder / STATE_FOLDER / f"{NAME}.before")
    ledger.note(_LAST_WRITTEN, str(digest(path, is_whole=True)))


def write_manifest(folder: Path, ledger: Ledger) -> None:
    path = folder / NAME
    types = _column_types(_entries(folder, ledger))
    if not types and not os.path.lexists(path):
        return

    def lines() -> Iterator[bytes]:
        for entry in _entries(folder, ledger):
            typed = {key: _as_type(entry.get(key), kind) for key, kind in types.items()}
            yield json.dumps(typed, ensure_ascii=False).encode(errors="replace") + b"\n"

    if os.path.lexists(path) and not _can_be_replaced(path, ledger, lines()):
        log.warning("%s was edited or is your own, so it is left as it is; remove it to get a new one", path)
        return
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.writelines(lines())
    ledger.note(_LAST_WRITTEN, str(digest(path, is_whole=True)))
    ledger.commit()
    if name := next((name for name, _ in ledger.pictures() if _NAMES_A_SPLIT.search(name)), None):
        log.warning('Hugging Face\'s datasets takes %s for a split; give it data_files="%s/*"', name, folder)


def _can_be_replaced(path: Path, ledger: Ledger, new_lines: Iterator[bytes]) -> bool:
    """Return whether the manifest is as we wrote it, or all its lines would stay in their order."""
    if (found := digest(path, is_whole=True)) is None:
        return False
    with path.open("rb") as file:
        return found == ledger.fact(_LAST_WRITTEN) or all(line in new_lines for line in file)


def _entries(folder: Path, ledger: Ledger) -> Iterator[dict[str, Any]]:
    for name, entry in ledger.pictures():
        if os.path.isfile(folder / name) and not is_cut_off(folder / name):
            yield {"file_name": name} | entry


def _column_types(entries: Iterator[dict[str, Any]]) -> dict[str, type]:
    """Return the one type of each column. A column that mixes types, or that begins late, is text."""
    types: dict[str, type] = {}
    for place, entry in enumerate(entries):
        for key, value in entry.items():
            kind = _type_of(value)
            so_far = types.setdefault(key, kind if place < _ROWS_THAT_SET_TYPES else str)
            if kind is not so_far:
                types[key] = float if {kind, so_far} == {int, float} else str
    return types


def _type_of(value: Any) -> type:
    if isinstance(value, float):
        return float if math.isfinite(value) else str
    return type(value) if isinstance(value, int) and abs(value) <= _LARGEST_INTEGER else str


def _as_type(value: Any, kind: type) -> Any:
    if value is None:
        return "" if kind is str else None
    if kind is str and not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return kind(value)
