"""Reading a file of prompts: one a line, or JSON Lines with settings for each picture."""

import codecs
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import SanaError

MAX_BYTES = 2**28
_NUMBER, _TEXT, _LIST = "a number", "text", "a list"
_TYPES: dict[str, tuple[type, ...]] = {_NUMBER: (int, float), _TEXT: (str,), _LIST: (list,)}
_KEYS = {
    "prompt": _TEXT,
    "negative_prompt": _TEXT,
    "seed": _NUMBER,
    "width": _NUMBER,
    "height": _NUMBER,
    "steps": _NUMBER,
    "guidance": _NUMBER,
    "strength": _NUMBER,
    "angles": _LIST,
    "image": _TEXT,
    "mask": _TEXT,
    "name": _TEXT,
    "negative_scale": _NUMBER,
    "variation_seed": _NUMBER,
    "variation_strength": _NUMBER,
    "control_image": _TEXT,
    "control_strength": _NUMBER,
}
_WHOLE = ("seed", "width", "height", "steps", "variation_seed")
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LOOKS_LIKE_JSON = re.compile(r"""\{\s*("|\S?prompt\S?\s*:|'\w+'\s*:)""")  # {red|blue} is a prompt


@dataclass(frozen=True)
class Line:
    number: int  # as an editor counts
    settings: dict[str, Any] = field(default_factory=dict)
    fault: str | None = None


def read_text(path: Path) -> str:
    """What cannot be decoded becomes U+FFFD."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SanaError(f"{path}: cannot be read ({error.strerror}); check the path") from error
    if len(data) > MAX_BYTES:
        raise SanaError(f"{path}: is larger than {MAX_BYTES // 2**20} MB; split it")
    return _decoded(data)


def read_prompts(path: Path) -> list[Line]:
    """The lines that are not blank, faulty ones included, so that mending one does not renumber the rest."""
    # Files that were joined have a BOM in the middle, and some exports end in Ctrl-Z or zeros.
    stripped = (line.strip().strip("\ufeff\x1a\0").strip() for line in re.split(r"\r*\n|\r", read_text(path)))
    lines = [(number, line) for number, line in enumerate(stripped, 1) if line]
    if not lines:
        raise SanaError(f"{path}: holds no prompt; write one on each line")
    if path.suffix.lower() == ".json" and not lines[0][1].endswith("}"):
        raise SanaError(f'{path}: is one JSON document; write JSON Lines, such as {{"prompt": "a fox"}} on each line')
    all_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    return [_parsed(number, line, all_json) for number, line in lines]


def _decoded(data: bytes) -> str:
    encoding = next((name for bom, name in _BOMS if data.startswith(bom)), "utf-8")
    lopsided = data[1::2].count(0) - data[::2].count(0)
    # In UTF-16 without a BOM, ASCII has a zero in every other byte. A few stray zeros are only padding.
    if encoding == "utf-8" and abs(lopsided) > 1 + len(data) // 8:
        encoding = "utf-16-le" if lopsided > 0 else "utf-16-be"
    return data.decode(encoding, errors="replace")


def _parsed(number: int, line: str, is_json: bool) -> Line:
    if "\ufffd" in line or "\0" in line:
        return Line(number, fault="it is not UTF-8 or UTF-16 text; save the file as UTF-8")
    if not (is_json or _LOOKS_LIKE_JSON.match(line)):
        return Line(number, {"prompt": line})
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError) as error:
        return Line(number, fault=f"it is not valid JSON ({getattr(error, 'msg', 'too large')})")
    if not isinstance(entry, dict) or entry.get("prompt") is None:
        return Line(number, fault='it has no prompt; write {"prompt": "a fox"}')
    settings = {key: value for key, value in entry.items() if value is not None}
    for key, value in settings.items():
        if key not in _KEYS:
            return Line(number, fault=f"the key {key[:40]!r} is unknown; use {', '.join(_KEYS)}")
        if not isinstance(value, _TYPES[_KEYS[key]]):
            return Line(number, fault=f"{key} must be {_KEYS[key]}, not {json.dumps(value)[:40]}")
        if key in _WHOLE and isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
            settings[key] = int(value)  # spreadsheets and pandas write 2 as 2.0
    return Line(number, settings)
