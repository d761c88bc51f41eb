"""The hub's two kinds of hash: SHA-256 for a large file, and Git's for a small one."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path

_GIT_DIGITS = 40
_CHUNK_BYTES = 2**22


def is_hash(text: str | None) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", text or ""))


def has_hash(path: Path, expected: str, on_chunk: Callable[[], None] = lambda: None) -> bool:
    is_git = len(expected) == _GIT_DIGITS
    digest = hashlib.sha1(b"blob %d\0" % path.stat().st_size) if is_git else hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
            on_chunk()
    return digest.hexdigest() == expected
