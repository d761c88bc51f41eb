"""Telling what kind of file it is. Its content counts for more than its name."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

from ..errors import SanaError
from ..files.versions import read_one_version
from . import decoding
from .json_documents import json_rows
from .parquet import parquet_rows
from .plain import plain_rows
from .rows import Columns, Row, is_comment
from .tables import find_header, table_rows
from .values import clean

_FIRST_LINES = 100
_AS_TEXT = "save it as plain text, CSV or JSON"
_OTHER_FILES = {
    b"PK\x03\x04": "is a spreadsheet, a document or a ZIP archive; save it as CSV (UTF-8) or plain text",
    b"\xd0\xcf\x11\xe0": "is an Excel or Word file; save it as CSV (UTF-8) or plain text",
    b"\x1f\x8b": "is compressed with gzip; unpack it",
    b"%PDF-": f"is a PDF; {_AS_TEXT}",
    b"\x89PNG": "is a picture; give a file of prompts",
    b"\xff\xd8\xff": "is a picture; give a file of prompts",
    b"ARROW1": "is an Arrow file; save it as Parquet",
    b"{\\rtf": "is RTF; save it as plain text (in TextEdit: Format, Make Plain Text)",
}
_WEB_PAGE = re.compile(r"<(!doctype|html|\?xml)", re.IGNORECASE)
_YAML = re.compile(r"---$|%YAML|- |(?i:prompts?):( |$)|(text|caption):( |$)")  # a prompt could begin Text: "OPEN"
_YAML_KEY = re.compile(r"\w+:")
_JSON_DOCUMENT = re.compile(r"""\[\s*(\{\s*["}]|"(\\.|[^"\\])*"\s*(,|\]\s*$)|\])|\{\s*\n\s*"|\[\s*\n""")


def read_rows(path: Path, encoding: str | None = None, prompt_column: str | None = None) -> Iterator[Row]:
    """All that are not blank. A fault in one row is that row's; one in the file as a whole is an error."""
    has_a_prompt = False
    with _snapshot(path) as file:
        try:
            for row in _rows(file, path.suffix.lower(), encoding, Columns(prompt_column)):
                has_a_prompt = has_a_prompt or bool(row.settings or row.fault)
                yield row
        except SanaError as error:
            raise SanaError(f"{path}: {error}") from error
        except OSError as error:
            raise SanaError(f"{path}: cannot be read ({error.strerror})") from error
    if not has_a_prompt:
        raise SanaError(f"{path}: holds no prompt; write one on each line")


@contextmanager
def _snapshot(path: Path) -> Iterator[BinaryIO]:
    """A private copy, as a run reads on for hours and the file may be saved meanwhile. A pipe has only one version."""
    if not path.is_file():
        with decoding.opened(path) as pipe:
            yield pipe
        return

    def copy() -> None:
        snapshot.seek(0)
        with decoding.opened(path) as file:
            shutil.copyfileobj(file, snapshot)
        snapshot.truncate()
        snapshot.seek(0)

    with tempfile.TemporaryFile() as snapshot:
        try:
            read_one_version(path, copy)
        except OSError as error:
            place = tempfile.gettempdir()
            raise SanaError(f"{path}: cannot be copied to {place} ({error.strerror}); make room there") from error
        yield snapshot


def _rows(file: BinaryIO, suffix: str, encoding: str | None, columns: Columns) -> Iterator[Row]:
    head = file.read(decoding.HEAD_BYTES)
    if suffix == ".parquet" or (head.startswith(b"PAR1") and not head[4:5].isalnum() and b"\0" in head):
        return parquet_rows(file, columns)
    if cause := next((cause for start, cause in _OTHER_FILES.items() if head.startswith(start)), None):
        raise SanaError(cause)
    chunks = decoding.text_chunks(head, file, encoding)
    start = next(chunks)
    chunks = chain([start], chunks)
    first_lines = list(islice(decoding.lines_of([start]), _FIRST_LINES))
    content = [text for _, line in first_lines if (text := clean(line)) and not is_comment(text) and text[:2] != "//"]
    _refuse_markup(content, suffix)
    if _is_a_json_document(content, suffix):
        return json_rows(chunks, columns)
    starts_as_json = bool(content) and content[0].startswith('{"')
    is_json = suffix in (".jsonl", ".ndjson", ".json")
    is_named_a_table = suffix in (".csv", ".tsv", ".tab")
    may_be_a_table = not (is_json or starts_as_json)
    if may_be_a_table and (header := find_header(first_lines, columns, is_named_a_table or bool(columns.asked_for))):
        return table_rows(decoding.lines_of(chunks), header, columns)
    return plain_rows(decoding.lines_of(chunks), columns, is_json)


def _refuse_markup(content: list[str], suffix: str) -> None:
    first = content[0] if content else ""
    if _WEB_PAGE.match(first):
        raise SanaError(f"is a web page or XML; {_AS_TEXT}")
    starts_as_yaml = _YAML.match(first) or (_YAML_KEY.match(first) and any(line[:2] == "- " for line in content))
    if suffix in (".yaml", ".yml") or (starts_as_yaml and suffix not in (".csv", ".tsv")):
        raise SanaError(f"looks like YAML or a list with dashes, whose markup would be drawn; {_AS_TEXT}")


def _is_a_json_document(content: list[str], suffix: str) -> bool:
    """And not JSON Lines, where a broken line harms no other. `[cat:dog:0.5]` is a prompt."""
    if not content or content[0][0] not in "[{":
        return False
    if _JSON_DOCUMENT.match("\n".join(line[: 2**16] for line in content[:3])):
        return True
    if content[0][0] == "[":
        return suffix == ".json"
    if len(content) == 1:  # as pandas writes a whole table
        return suffix == ".json" or (content[0].startswith('{"') and _is_json(content[0]))
    return content[0].startswith('{"') and (content[1].startswith('"') or content[0].endswith(("[", "{")))


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
