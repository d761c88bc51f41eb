"""Picture files that carry their record: naming and writing one, reading it back, and whether it is all there."""

import itertools
import json
import os
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from ..errors import SanaError, without_warnings
from ..files.writing import check_writable, write_new, write_whole
from ..pictures import writing
from ..pictures.writing import PARAMETERS, UNICODE
from .parameters import parameters_text
from .record import Record

RECORD_KEY = "sana_sprint"
SUFFIXES = {".png": "png", ".jpg": "jpg", ".jpeg": "jpg", ".webp": "webp"}
_STARTS = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"RIFF")
_PNG_END = b"IEND\xaeB`\x82"
_JPEG_END = b"\xff\xd9"
_UNREADABLE = (OSError, ValueError, SyntaxError, TypeError, RecursionError, struct.error, Image.DecompressionBombError)


def numbered(path: Path, number: int) -> Path:
    """Return fox.png for the first picture of a prompt, fox_2.png for the second, and so on."""
    return path if number == 1 else path.with_stem(f"{path.stem}_{number}")


def picture_file(
    picture: np.ndarray | Image.Image,
    file_format: str,
    record: Record | None,
    is_sprint: bool | None,
    notes: Mapping[str, Any] | None = None,
    quality: int = writing.DEFAULT_QUALITY,
) -> bytes:
    """Return the bytes of a picture with its record. `is_sprint` is None if no model drew it."""
    if record is None:
        return writing.encode(picture, file_format, notes or {}, quality)
    size = picture.size if isinstance(picture, Image.Image) else (picture.shape[1], picture.shape[0])
    stored = record.with_defaults(size, is_sprint)
    notes = dict(notes or {}) | ({RECORD_KEY: stored} if record.is_complete else {})
    parameters = "" if is_sprint is None else parameters_text(stored, is_sprint)
    return writing.encode(picture, file_format, notes, quality, parameters)


def recorded_in(path: Path) -> Record | None:
    """Return the settings that were asked for, or None if the file has no record."""
    try:
        return Record(read_note(path, RECORD_KEY)).without_defaults()
    except (KeyError, TypeError, ValueError):
        return None


def read_note(path: Path, key: str) -> Any:
    """Return a note's value, or None if the file has no such note or cannot be read."""
    with suppress(*_UNREADABLE), without_warnings(), Image.open(path) as picture:
        if picture.format == "PNG":
            return json.loads(picture.info.get(key, "null"))
        texts = (text for text in picture.getexif().values() if isinstance(text, str))
        return next((json.loads(text[len(key) + 1 :]) for text in texts if text.startswith(f"{key}:")), None)
    return None


def read_parameters(path: Path) -> str | None:
    with suppress(*_UNREADABLE), Image.open(path) as picture:
        comment = picture.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.UserComment, b"")
        return picture.info.get(PARAMETERS) or comment.partition(UNICODE)[2].decode("utf-16-be") or None
    return None


def is_cut_off(path: Path) -> bool:
    """Return whether a file starts as a picture and stops short or ends in zeros, as after a power cut."""
    try:
        with path.open("rb") as file:
            head = file.read(12)
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - 64))
            tail = file.read()
    except OSError:
        return False
    if head.startswith(b"RIFF"):
        return int.from_bytes(head[4:8], "little") + 8 > size or not any(tail)
    if tail.endswith((_PNG_END, _JPEG_END)):
        return False
    if not any(head):
        return not any(tail)
    return any(start.startswith(head[: len(start)]) for start in _STARTS) and not _has_more_after_its_end(path)


def _has_more_after_its_end(path: Path) -> bool:
    with suppress(*_UNREADABLE), Image.open(path) as picture:
        if picture.format == "PNG":
            picture.verify()
        elif picture.format == "JPEG" and _JPEG_END not in path.read_bytes():
            return False  # Its decoder would make up the rest from zeros.
        else:
            picture.load()
        return True
    return False


class OutputFiles:
    """fox.png, fox_2.png and so on. Making this checks that they can be written, and that nothing is lost."""

    def __init__(
        self, output: Path, file_format: str | None, records: Sequence[Record], inputs: Sequence[Path]
    ) -> None:
        check_writable(output)
        self.format = SUFFIXES.get(output.suffix.lower(), "")
        if not self.format:
            raise SanaError(f"{output}: the name must end in {', '.join(SUFFIXES)}")
        if file_format not in (None, self.format):
            raise SanaError(f"{output}: is not a name for --format {file_format}; end it in .{file_format}")
        self._paths = [numbered(output, number) for number in range(1, len(records) + 1)]
        self._spare_paths = (numbered(output, number) for number in itertools.count(len(records) + 1))
        self._replaceable = {output, *filter(os.path.exists, self._paths)}
        for place, (path, record) in enumerate(zip(self._paths, records, strict=True)):
            check_writable(path)
            if not os.path.exists(path):
                continue
            if any(os.path.samefile(path, given) for given in inputs):
                raise SanaError(f"{path}: is also an input, and would be lost; choose another name with -o")
            if place and not _is_an_earlier_try(recorded_in(path), place, recorded_in(output), record):
                raise SanaError(f"{path}: is there already and was not drawn by this command; move it, or change -o")

    def write(self, place: int, data: bytes) -> Path:
        """Save a picture and return its path. If another command has taken its number meanwhile, it gets a free one."""
        if (path := self._paths[place]) in self._replaceable:
            write_whole(path, data)
            return path
        return next(free for free in itertools.chain([path], self._spare_paths) if write_new(free, data))


def _is_an_earlier_try(stored: Record | None, place: int, first: Record | None, wanted: Record) -> bool:
    """Return whether a numbered file is the wanted picture, or has its prompt and came with the file of -o."""
    if stored is None or "prompt" in (changes := stored.differences(wanted)):
        return False
    if not changes or first is None:
        return not changes
    key = "variation_seed" if first.get("variation_strength") else "seed"
    return isinstance(first.get(key), int) and not stored.differences(first | {key: first[key] + place})
