"""Opening the source of the rows: a folder of pictures, or a file whose suffix and header choose its reader."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

from ...errors import SanaError, explaining, refusing
from ...files.versions import read_one_version
from ...records.picture_files import SUFFIXES
from ...settings import Settings
from .decoding import UNDECODED, lines_of, opened, text_chunks
from .json_documents import json_rows
from .plain import plain_rows
from .rows import FILE_NAME, Columns, Row, is_comment
from .tables import find_header, parquet_rows, table_rows

_SAVE_AS = "save the prompts as plain text, CSV or JSON"
_OTHER_FORMATS = re.compile(r"\.(xls[xmb]?|od[st]|docx?|rtf|pdf|ya?ml|html?|xml|zip|gz|arrow|png|jpe?g)")
_JSON_DOCUMENT = re.compile(r'\[\s*\{\s*"|[\[{]\n"')
# Those that Pillow cannot read here are listed too, so that each gets an error and none is passed over.
_PICTURES = (*SUFFIXES, ".avif", ".bmp", ".dng", ".gif", ".heic", ".heif", ".jfif", ".jxl", ".tif", ".tiff")


def picture_rows(folder: Path, target: Path, defaults: Settings, file_format: str | None) -> Iterator[Row]:
    """Yield a row for each picture. All have the same seed, so that the frames of a clip do not flicker."""
    if target.exists() and target.samefile(folder):
        raise SanaError(f"{target}: holds the inputs, which would be lost; choose another folder with -o")
    with explaining(f"{folder}: cannot be read", "check its permissions", OSError):
        paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in _PICTURES and path.name[0] != ".")
    if not paths:
        raise SanaError(f"{folder}: holds no picture; name the folder that the pictures lie in directly")
    for number, path in enumerate(paths, 1):
        own_suffix = path.suffix if path.suffix.lower() in SUFFIXES else ".png"
        name = path.with_suffix(f".{file_format}" if file_format else own_suffix).name
        image = f"{folder.name}/{path.name}"
        yield Row(number, {"prompt": defaults.prompt, "seed": defaults.seed, "image": image, FILE_NAME: name})


def read_rows(path: Path, encoding: str | None = None, prompt_column: str | None = None) -> Iterator[Row]:
    """Yield the rows. A bad one comes with its fault, and only a fault of the whole file raises an error."""
    has_a_prompt = False
    with (
        explaining(f"{path}: cannot be read", "check its drive", OSError),
        refusing(f"{path}: {UNDECODED}", UnicodeError),  # Python's utf-16 refuses a file that has no BOM.
        _snapshot(path) if path.is_file() else opened(path) as file,  # A pipe has only one version.
    ):
        try:
            for row in _rows(file, path.suffix.lower(), encoding, Columns(prompt_column)):
                has_a_prompt = has_a_prompt or bool(row.settings or row.fault)
                yield row
        except SanaError as error:
            raise SanaError(f"{path}: {error}") from error
    if not has_a_prompt:
        raise SanaError(f"{path}: holds no prompt; write one on each line")


@contextmanager
def _snapshot(path: Path) -> Iterator[BinaryIO]:
    """Yield a private copy, as a run reads for hours and the file may be saved meanwhile."""

    def copy() -> None:
        snapshot.seek(0)
        with opened(path) as file:
            shutil.copyfileobj(file, snapshot)
        snapshot.truncate()
        snapshot.seek(0)

    with tempfile.TemporaryFile() as snapshot:
        with explaining(f"{path}: cannot be copied to {tempfile.gettempdir()}", "make room there", OSError):
            read_one_version(path, copy)
        yield snapshot


def _rows(file: BinaryIO, suffix: str, encoding: str | None, columns: Columns) -> Iterator[Row]:
    if _OTHER_FORMATS.fullmatch(suffix):
        raise SanaError(f"{suffix} files are not read; {_SAVE_AS}")
    if suffix == ".parquet":
        return parquet_rows(file, columns)
    chunks = text_chunks(file, encoding)
    head = next(chunks, "")
    chunks = chain([head], chunks)
    content = (line.strip() for _, line in lines_of([head]) if line.strip() and not is_comment(line, in_json=True))
    start = "\n".join(islice(content, 3))
    if start.lower().startswith(("<!doctype html", "{\\rtf1")):
        raise SanaError(f"it is a web page or RTF; {_SAVE_AS}")
    is_json = suffix in (".json", ".jsonl", ".ndjson")
    opens_an_object = suffix == ".json" and start[:1] == "{" and not start.split("\n")[0].endswith(("}", "},"))
    if _JSON_DOCUMENT.match(start) or opens_an_object or (is_json and start[:1] == "["):
        return json_rows(chunks, columns)
    if not is_json and not start.startswith('{"'):
        needs_a_header = suffix in (".csv", ".tsv", ".tab") or bool(columns.asked_for)
        if header := find_header(lines_of([head]), columns, needs_a_header):
            return table_rows(lines_of(chunks), header, columns)
    return plain_rows(lines_of(chunks), columns, is_json)
