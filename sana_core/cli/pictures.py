"""The names of the pictures that one prompt gives."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..datasets.picture_files import SUFFIXES, numbered, recorded_in
from ..datasets.records import Record, differences
from ..errors import SanaError
from ..files.writing import check_writable


def output_paths(
    output: Path | None, file_format: str | None, records: Sequence[Record], inputs: Iterable[Path]
) -> list[Path]:
    """Return fox.png, fox_2.png and so on, once it is clear that they can be written and nothing is lost."""
    output, inputs = output or Path(f"output.{file_format or 'png'}"), list(inputs)
    paths = numbered(output, len(records)) if output.name else [output]
    check_writable(output)
    check_writable(paths[-1])
    if output.suffix.lower() not in SUFFIXES:
        raise SanaError(f"{output}: the name must end in {', '.join(SUFFIXES)}")
    if file_format not in (None, SUFFIXES[output.suffix.lower()]):
        raise SanaError(f"{output}: is not a name for --format {file_format}; end it in .{file_format}")
    for place, (path, record) in enumerate(zip(paths, records, strict=True)):
        if not os.path.exists(path):
            continue
        check_writable(path)
        if any(os.path.samefile(path, each) for each in inputs):
            raise SanaError(f"{path}: is also an input, and would be lost; choose another name with -o")
        if place and not _is_an_earlier_try(recorded_in(path) or {}, place, recorded_in(output) or {}, record):
            raise SanaError(f"{path}: is there already and was not drawn by this command; move it, or change -o")
    return paths


def _is_an_earlier_try(stored: Record, place: int, first: Record, wanted: Record) -> bool:
    """A numbered file may go if it is the wanted picture, or has its prompt and came with the file of -o."""
    changes = differences(stored, wanted)
    if not changes or "prompt" in changes:
        return not changes
    key = "variation_seed" if first.get("variation_strength") else "seed"
    return isinstance(first.get(key), int) and not differences(stored, first | {key: first[key] + place})
