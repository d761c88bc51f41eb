"""Hugging Face's cache, and our record of which files in it have been checked."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import SanaError
from ..files.writing import replacing
from .catalogue import File
from .hashes import has_hash, is_hash

_RECORD = "sana-sprint-checked.json"


def root() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def shortest_match(ending: str, paths: Iterable[str]) -> str | None:
    matches = (path for path in paths if f"/{path}".lower().endswith(f"/{ending}".lower()))
    return min(matches, key=len, default=None)


class RepositoryCache:
    def __init__(self, repository: str) -> None:
        self.folder = root() / f"models--{repository.replace('/', '--')}"

    def path_of(self, commit: str, path: str) -> Path:
        return self.folder / "snapshots" / commit / path

    def copies(self, file: File) -> list[Path]:
        """In every snapshot."""
        found = (self._find(snapshot, [file]).get(file) for snapshot in self.folder.glob("snapshots/*"))
        return [path for path in found if path]

    def best_snapshot(self, files: Sequence[File]) -> dict[File, Path]:
        """Shards must come from one snapshot, so this is the one with the most of the files, and the pinned if two."""
        snapshots = sorted(self.folder.glob("snapshots/*"), key=lambda each: each.name != files[0].revision)
        return max((self._find(snapshot, files) for snapshot in snapshots), key=len, default={})

    def _find(self, snapshot: Path, files: Sequence[File]) -> dict[File, Path]:
        paths = [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file()]
        matches = {file: shortest_match(file.path, paths) for file in files}
        return {file: snapshot / match for file, match in matches.items() if match}

    def known_hash(self, file: File, path: Path) -> str | None:
        """What the file at `path` should have, as far as that is known without asking the hub."""
        if file.hash and file.revision in path.parts:
            return file.hash
        blob = path.readlink().name if path.is_symlink() else None  # the hub's client names a blob by its hash
        recorded = self._record().get(self._key(path), {}).get("hash")
        return next(filter(is_hash, (recorded, blob, file.hash)), None)

    def is_sound(self, path: Path, expected: str, read_again: bool, on_chunk: Callable[[], None]) -> bool:
        """Hashing takes seconds, so a file that has not changed since it passed is trusted, unless `read_again`."""
        if not read_again and self._record().get(self._key(path)) == self._entry(path, expected):
            return True
        is_sound = has_hash(path, expected, on_chunk)
        self.note(path, expected, is_sound)
        return is_sound

    def note(self, path: Path, expected: str, is_sound: bool = True) -> None:
        record = self._record() | {self._key(path): self._entry(path, expected) if is_sound else {"hash": expected}}
        with suppress(SanaError), replacing(self.folder / _RECORD) as scratch:  # the cache may be read-only
            scratch.write_text(json.dumps(record, indent=1))

    def _key(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _entry(self, path: Path, expected: str) -> dict[str, Any]:
        status = path.stat()
        return {"hash": expected, "bytes": status.st_size, "modified": status.st_mtime_ns}

    def _record(self) -> dict[str, dict[str, Any]]:
        try:
            record = json.loads((self.folder / _RECORD).read_bytes())
            return {key: dict(entry) for key, entry in record.items()}
        except (OSError, ValueError, TypeError, AttributeError):
            return {}
