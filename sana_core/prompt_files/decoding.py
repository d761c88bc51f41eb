"""From a file's bytes to lines of text. An encoding is never guessed."""

import codecs
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from ..errors import SanaError

HEAD_BYTES = 2**22  # what the format and the encoding are told from
MAX_LINE_CHARACTERS = 2**28
_CHUNK_BYTES = 2**20
_DAMAGE = "\ufffd"
_BOMS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LINE_END = re.compile(r"\r*\n|\r")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_TWO_BYTES = re.compile("[\x80-\u07ff]")
_NO_ENGLISH = re.compile(r"(?<![A-Za-z\x80-\U0010ffff])[\x80-\U0010ffff]+(?![A-Za-z\x80-\U0010ffff])")
_AMONG_WORDS = re.compile("""[A-Za-z][ "'-]+[^\x00-\x7f]|[^\x00-\x7f][ "'-]+[A-Za-z]""")  # à la mode

Line = tuple[int, str]  # its number, as an editor counts, and its text

UNDECODED = (
    "it has bytes that are not UTF-8 or UTF-16 text; save the file as UTF-8, or give --encoding, such as gbk or cp1252"
    " (or utf-8, if it is that)"
)


def is_damaged(text: str) -> bool:
    return _DAMAGE in text or "\0" in text


def opened(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise SanaError(f"{path}: cannot be read ({error.strerror}); check the path") from error


def check_encoding(name: str) -> None:
    try:
        b"a".decode(name, errors="replace")
    except (LookupError, ValueError):
        raise SanaError(f"--encoding {name!r} is unknown; use a name such as utf-8, gbk or cp1252") from None


def text_chunks(head: bytes, rest: BinaryIO, encoding: str | None = None) -> Iterator[str]:
    """What cannot be decoded, or may have been decoded wrongly, becomes U+FFFD. A BOM wins over `encoding`."""
    known = next((name for bom, name in _BOMS if head.startswith(bom)), None) or encoding or _utf16_order(head)
    if known and codecs.lookup(known).name in ("utf-16", "utf-32") and not head.startswith(tuple(dict(_BOMS))):
        known = _utf16_order(head) or f"{codecs.lookup(known).name}-le"
    decoder = codecs.getincrementaldecoder(known or "utf-8")(errors="replace")
    is_suspect = known is None and _is_another_encoding(head)
    for data in chain([head], iter(lambda: rest.read(_CHUNK_BYTES), b""), [b""]):
        text = decoder.decode(data, final=not data)
        yield _NOT_ASCII.sub(_DAMAGE, text) if is_suspect else text


def _utf16_order(head: bytes) -> str | None:
    """Without a BOM, ASCII has a zero in every other byte. A few stray zeros are only padding."""
    lopsided = head[1::2].count(0) - head[::2].count(0)
    if abs(lopsided) <= 1 + len(head) // 8:
        return None
    return "utf-16-le" if lopsided > 0 else "utf-16-be"


def _is_another_encoding(head: bytes) -> bool:
    """Short lines of GBK are often valid UTF-8 by chance, so the file is judged as a whole."""
    lines = [line for line in codecs.utf_8_decode(head, "replace", False)[0].splitlines() if not line.isascii()]
    damaged = sum(_DAMAGE in line for line in lines)
    if damaged:
        plainly_utf8 = sum(_DAMAGE not in line and not _may_be_gbk(line) for line in lines)
        return damaged >= plainly_utf8
    return bool(lines) and all(map(_may_be_gbk, lines))


def _may_be_gbk(line: str) -> bool:
    """Whether it is Chinese as GBK, and no language as UTF-8. 小猫 would be read as letters of two scripts."""
    try:
        line.encode().decode("gb2312")
    except UnicodeError:
        return False
    letters = "".join(filter(str.isalpha, "".join(_NO_ENGLISH.findall(line))))
    if not _TWO_BYTES.search(letters):
        return False
    scripts = {unicodedata.name(letter, "").partition(" ")[0] for letter in letters}
    stands_alone = not _AMONG_WORDS.search(line)
    return len(scripts) > 1 or (stands_alone and (len(letters) == 1 or scripts == {"LATIN"}))


def lines_of(chunks: Iterable[str]) -> Iterator[Line]:
    """Files that were joined have a BOM in the middle, and some exports end in Ctrl-Z or zeros. Those are dropped."""
    number, unfinished = 0, ""
    for chunk in chain(chunks, ["\n"]):
        text = unfinished + chunk
        whole = text.rstrip("\r")  # its line feed may be in the next chunk
        *lines, unfinished = _LINE_END.split(whole) if "\r" in whole else whole.split("\n")
        unfinished += text[len(whole) :]
        if len(unfinished) > MAX_LINE_CHARACTERS:
            raise SanaError(f"line {number + 1} is longer than {MAX_LINE_CHARACTERS // 2**20} MB; is it text?")
        for line in lines:
            number += 1
            yield number, line.lstrip("\ufeff").rstrip("\ufeff\x1a\0")


def read_text(path: Path) -> str:
    """A small file, whole."""
    with opened(path) as file:
        head = file.read(HEAD_BYTES)
        if file.read(1):
            raise SanaError(
                f"{path}: is larger than {HEAD_BYTES // 2**20} MB; for a file of many prompts use --prompts"
            )
        text = "\n".join(line for _, line in lines_of(text_chunks(head, file))).rstrip("\n")
    if is_damaged(text):
        raise SanaError(f"{path}: is not UTF-8 or UTF-16 text; save it as UTF-8")
    return text
