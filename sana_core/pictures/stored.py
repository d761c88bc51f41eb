"""Looking at a file that `writing` made: its notes, and whether it is all there."""

import json
import os
import struct
import warnings
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

from .parameters import KEY as PARAMETERS

_STARTS = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"RIFF")
_PNG_END, _JPEG_END = b"IEND\xaeB`\x82", b"\xff\xd9"
_UNREADABLE = (OSError, ValueError, SyntaxError, TypeError, RecursionError, struct.error, Image.DecompressionBombError)


def read_note(path: Path, key: str) -> Any:
    """Return None if the file has no such note, or cannot be read."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(path) as picture:
                if picture.format == "PNG":
                    return json.loads(picture.info.get(key, "null"))
                texts = (text for text in picture.getexif().values() if isinstance(text, str))
                return next((json.loads(text[len(key) + 1 :]) for text in texts if text.startswith(f"{key}:")), None)
    except _UNREADABLE:
        return None


def read_parameters(path: Path) -> str | None:
    try:
        with Image.open(path) as picture:
            comment = picture.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.UserComment, b"")
            return picture.info.get(PARAMETERS) or comment.partition(b"UNICODE\0")[2].decode("utf-16-be") or None
    except _UNREADABLE:
        return None


def is_cut_off(path: Path) -> bool:
    """A power cut or a broken copy leaves a file that starts as a picture, and stops short or ends in zeros."""
    try:
        with path.open("rb") as file:
            head, size = file.read(12), file.seek(0, os.SEEK_END)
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
    try:
        with Image.open(path) as picture:
            if picture.format == "PNG":
                picture.verify()
            elif _JPEG_END not in path.read_bytes() and picture.format == "JPEG":
                return False  # its decoder would make up the rest from zeros
            else:
                picture.load()
        return True
    except _UNREADABLE:
        return False
