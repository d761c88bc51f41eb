"""Finding files in Hugging Face's cache, and checking them against their hashes."""

import hashlib
import itertools
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import SanaError
from ..files.writing import replacing
from .catalogue import BUNDLED, File

_RECORD = "sana-sprint-checked.json"
_GIT_DIGITS = 40


def root() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def folder_of(repository: str | None) -> Path:
    return root() / f"models--{repository}".replace("/", "--")


def shortest_match(ending: str, paths: Iterable[str]) -> str | None:
    return min((path for path in paths if f"/{path}".lower().endswith(f"/{ending}".lower())), key=len, default=None)


def copies(file: File) -> dict[Path, Path]:
    """Return the file's unchecked copies by snapshot, the pinned snapshot first."""
    folders = [folder_of(repository) for repository in (file.repository, file.also_in) if repository]
    # Without a hash, only its revision shows that a file is the pinned one.
    pattern = "snapshots/*" if file.hash or file.revision == "main" else f"snapshots/{file.revision}"
    snapshots = [snapshot for folder in folders for snapshot in folder.glob(pattern)]
    found = {}
    for snapshot in sorted(snapshots, key=lambda snapshot: snapshot.name != file.revision):
        if match := shortest_match(file.path, (path.as_posix() for path in snapshot.rglob("*") if path.is_file())):
            found[snapshot] = Path(match)
    return found


def find(files: Sequence[File], read_again: bool, on_chunk: Callable[[Path], None]) -> dict[File, Path]:
    """Return the bundled files, and the cached ones that have their hashes."""
    found = {file: BUNDLED / file.path for file in files if file.repository is None}
    published = (file for file in files if file.repository)
    for _, group in itertools.groupby(published, key=lambda file: (file.repository, file.component)):
        held = {file: copies(file) for file in group}
        for snapshot in dict.fromkeys(itertools.chain(*held.values())):
            here = {file: paths[snapshot] for file, paths in held.items() if snapshot in paths}
            valid = {file: path for file, path in here.items() if is_valid(file, snapshot, path, read_again, on_chunk)}
            # Shards must lie together, and a download completes only the pinned snapshot.
            if len(valid) == len(held) or any(file.revision == snapshot.name for file in valid):
                found |= valid
            if len(valid) == len(held):
                break
    return found


def is_valid(file: File, snapshot: Path, path: Path, read_again: bool, on_chunk: Callable[[Path], None]) -> bool:
    """Return whether a copy has its hash. One that is unchanged since it passed is trusted, unless `read_again`."""
    folder = snapshot.parents[1]
    status = path.stat()
    record: dict[str, dict[str, Any]] = {}
    with suppress(OSError, ValueError):
        record = json.loads((folder / _RECORD).read_bytes())
    key = path.relative_to(folder).as_posix()
    blob = path.readlink().name if path.is_symlink() else None  # The hub's client names a blob by its hash.
    expected = file.hash or record.get(key, {}).get("hash") or blob
    entry = {"hash": expected, "bytes": status.st_size, "modified": status.st_mtime_ns}
    if record.get(key) == entry and not read_again:
        return True
    passes = has_hash(path, expected, file.size, on_chunk)
    with suppress(SanaError), replacing(folder / _RECORD) as scratch:  # The cache may be read-only.
        scratch.write_text(json.dumps(record | {key: entry if passes else {"hash": expected}}, indent=1))
    return passes


def has_hash(path: Path, expected: str | None, size: int | None, on_chunk: Callable[[Path], None]) -> bool:
    """Return whether a file matches. The hub gives SHA-256 for a large file, and Git's hash for a small one."""
    if expected is None or not path.is_file() or size not in (None, path.stat().st_size):
        return False
    digest = hashlib.sha1(b"blob %d\0" % path.stat().st_size) if len(expected) == _GIT_DIGITS else hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**22):
            digest.update(chunk)
            on_chunk(path)
    return digest.hexdigest() == expected
