"""Picture files that carry their record."""

from pathlib import Path

import numpy as np
from PIL import Image

from ..files.writing import replacing
from ..pictures import stored, writing
from .records import Record, with_defaults, without_defaults

RECORD_KEY = "sana_sprint"
SUFFIXES = {".png": "png", ".jpg": "jpg", ".jpeg": "jpg", ".webp": "webp"}


def numbered(path: Path, count: int) -> list[Path]:
    return [path, *(path.with_stem(f"{path.stem}_{number}") for number in range(2, count + 1))]


def recorded_in(path: Path) -> Record | None:
    try:
        return without_defaults(stored.read_note(path, RECORD_KEY))
    except (KeyError, TypeError, AttributeError):
        return None


def save_picture(picture: Image.Image, path: Path, record: Record | None, default_steps: int | None) -> None:
    notes = {} if record is None else {RECORD_KEY: with_defaults(record, picture.size, default_steps)}
    data = writing.encode(np.asarray(picture), SUFFIXES[path.suffix.lower()], notes)
    with replacing(path) as scratch:
        scratch.write_bytes(data)
