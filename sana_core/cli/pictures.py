"""The command line's picture files: their names, and the records in them."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from ..errors import SanaError
from ..files import check_writable, replacing
from ..pictures import stored, writing
from .records import Record, with_defaults, without_defaults

RECORD_KEY = "sana_sprint"
FORMATS = {".png": "png", ".jpg": "jpg", ".jpeg": "jpg", ".webp": "webp"}


def output_paths(output: Path | None, file_format: str | None, count: int, inputs: Iterable[Path]) -> list[Path]:
    """fox.png, fox_2.png and so on, once it is clear that they can be written and that nothing is lost by it."""
    output = output or Path(f"output.{file_format or 'png'}")
    paths = numbered(output, count) if output.name else [output]
    check_writable(output)
    check_writable(paths[-1])
    if output.suffix.lower() not in FORMATS:
        raise SanaError(f"{output}: the name must end in {', '.join(FORMATS)}")
    if file_format not in (None, FORMATS[output.suffix.lower()]):
        raise SanaError(f"{output}: is not a name for --format {file_format}; end it in .{file_format}")
    for path in filter(os.path.exists, paths):
        if any(os.path.samefile(path, each) for each in inputs):
            raise SanaError(f"{path}: is also an input, and would be lost; choose another name with -o")
        if path != output and recorded_in(path) is None:
            raise SanaError(f"{path}: is there already and was not drawn by this command; move it, or change -o")
    return paths


def numbered(path: Path, count: int) -> list[Path]:
    return [path, *(path.with_stem(f"{path.stem}_{number}") for number in range(2, count + 1))]


def recorded_in(path: Path) -> Record | None:
    try:
        return without_defaults(stored.read_note(path, RECORD_KEY))
    except (KeyError, TypeError, AttributeError):
        return None


def save_picture(picture: Image.Image, path: Path, record: Record | None, default_steps: int | None) -> None:
    notes = {} if record is None else {RECORD_KEY: with_defaults(record, picture.size, default_steps)}
    data = writing.encode(np.asarray(picture), FORMATS[path.suffix.lower()], notes)
    with replacing(path) as scratch:
        scratch.write_bytes(data)
