"""Picture files that carry their record."""

from pathlib import Path

import numpy as np
from PIL import Image

from ..files.writing import replacing
from ..pictures import stored, writing
from ..pictures.parameters import parameters_text
from ..sampling.schedule import default_steps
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


def save_picture(picture: Image.Image, path: Path, record: Record | None, is_sprint: bool | None) -> None:
    """`is_sprint` is None if no model drew the picture."""
    notes, parameters = {}, ""
    if record is not None:
        notes[RECORD_KEY] = with_defaults(record, picture.size, None if is_sprint is None else default_steps(is_sprint))
        parameters = "" if is_sprint is None else parameters_text(notes[RECORD_KEY], is_sprint)
    data = writing.encode(np.asarray(picture), SUFFIXES[path.suffix.lower()], notes, parameters=parameters)
    with replacing(path) as scratch:
        scratch.write_bytes(data)
