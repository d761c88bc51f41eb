"""metadata.jsonl, as Hugging Face's `imagefolder` reads it: a row for each picture in the folder."""

import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...errors import log
from ...files import replacing
from ...pictures.stored import is_cut_off
from ..records import Record
from .ledger import Ledger

NAME = "metadata.jsonl"
_IS_OURS = "writes the manifest"
_TAKEN = ("text", "seed", "image")
_ROWS_THAT_SET_TYPES = 500  # `datasets` takes each column's type from the start of the file
_LARGEST_INTEGER = 2**63 - 1


def entry_for(record: Record, extras: dict[str, Any]) -> dict[str, Any]:
    entry = {"text": record.get("prompt", ""), "seed": record["seed"]}
    for key, value in extras.items():
        is_taken = key in _TAKEN or key.endswith(("file_name", "file_names"))  # those would be opened as pictures
        entry[f"{key}_given" if is_taken else key] = value
    return entry


def write_manifest(folder: Path, ledger: Ledger) -> None:
    path = folder / NAME
    if os.path.lexists(path) and not ledger.knows(_IS_OURS):
        log.warning(
            "%s was not written for this folder's runs, so it is left as it is; remove it to get a new one", path
        )
        return
    types = _column_types(_entries(folder, ledger))
    if not types and not os.path.lexists(path):
        return
    ledger.note(_IS_OURS)
    ledger.commit()
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", errors="replace", newline="\n") as file:
        for entry in _entries(folder, ledger):
            typed = {key: _as_type(entry.get(key), kind) for key, kind in types.items()}
            file.write(json.dumps(typed, ensure_ascii=False) + "\n")


def _entries(folder: Path, ledger: Ledger) -> Iterator[dict[str, Any]]:
    for name, entry in ledger.pictures():
        if os.path.isfile(folder / name) and not is_cut_off(folder / name):
            yield {"file_name": name} | entry


def _column_types(entries: Iterator[dict[str, Any]]) -> dict[str, type]:
    """A column must keep one type. Where it would not, or where it begins late, it is text."""
    types: dict[str, type] = {}
    for place, entry in enumerate(entries):
        for key, value in entry.items():
            own = _type_of(value)
            both = {own, types.get(key, own if place < _ROWS_THAT_SET_TYPES else str)}
            types[key] = own if len(both) == 1 else float if both == {int, float} else str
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
