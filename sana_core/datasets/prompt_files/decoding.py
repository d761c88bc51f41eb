"""From a file's bytes to lines of text."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import webencodings

from ...errors import SanaError, explaining, refusing

_MAX_LINE_CHARACTERS = 2**28
_MAX_PROMPT_BYTES = 2**22
_CHUNK_BYTES = 2**20
_LINE_END = re.compile(r"\r*\n|\r")  # Python's csv module can end a line in \r\r\n on Windows.
_AS_NUL = "sana_core.nul"  # The usual mark for bad bytes, U+FFFD, also occurs in valid captions.
codecs.register_error(_AS_NUL, lambda error: ("\0", error.end))

Line = tuple[int, str]  # The number is the one that an editor shows.
UNDECODED = "it has a NUL or bytes that do not decode; save it as UTF-8, or give --encoding, such as gbk or utf-16-le"


def opened(path: Path) -> BinaryIO:
    with explaining(f"{path}: cannot be read", "check the path", OSError):
        return path.open("rb")


def check_encoding(name: str) -> None:
    with refusing(f"--encoding {name!r} is unknown; use a name such as utf-8, gbk or cp1252", LookupError, ValueError):
        b"a".decode(name, errors="replace")


def text_chunks(file: BinaryIO, encoding: str | None) -> Iterator[str]:
    """Decode a file in pieces. Bytes that do not decode become NUL, so that they spoil only their own row."""
    if encoding:
        with io.TextIOWrapper(file, encoding, _AS_NUL, newline="") as text:
            yield from iter(lambda: text.read(_CHUNK_BYTES), "")
    else:
        yield from webencodings.iter_decode(iter(lambda: file.read(_CHUNK_BYTES), b""), "utf-8", _AS_NUL)[0]


def lines_of(chunks: Iterable[str]) -> Iterator[Line]:
    number = 0
    unfinished = ""
    for chunk in chain(chunks, ["\n"]):
        text = unfinished + chunk
        whole = text.rstrip("\r")  # The line feed may be in the next chunk.
        *lines, unfinished = _LINE_END.split(whole) if "\r" in whole else whole.split("\n")
        unfinished += text[len(whole) :]
        if len(unfinished) > _MAX_LINE_CHARACTERS:
            raise SanaError(f"line {number + 1} is longer than {_MAX_LINE_CHARACTERS // 2**20} MB; give a text file")
        for line in lines:
            number += 1
            yield number, line.strip("\ufeff")  # Files that were joined have a BOM in the middle.


def read_text(path: Path) -> str:
    with opened(path) as file:
        data = file.read(_MAX_PROMPT_BYTES + 1)
    if len(data) > _MAX_PROMPT_BYTES:
        raise SanaError(f"{path}: is larger than {_MAX_PROMPT_BYTES // 2**20} MB; for many prompts use --prompts")
    text, _ = webencodings.decode(data, "utf-8", _AS_NUL)
    if "\0" in text:
        raise SanaError(f"{path}: has a NUL or bytes that do not decode; save it as UTF-8")
    return _LINE_END.sub("\n", text).rstrip("\n")
