"""Noticing that a file has changed since it was read. Reading on in a mapped file that was rewritten can crash."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..errors import SanaError


@dataclass(frozen=True)
class FileVersion:
    path: Path
    identity: tuple[int, int, int] | None  # inode, size and modification time; None while there is no file
    status: tuple[int, ...] = ()  # links, permissions and owner
    status_changed: int = 0

    @classmethod
    def of(cls, path: Path) -> "FileVersion":
        path = path.absolute()
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return cls(path, None)
        identity = (status.st_ino, status.st_size, status.st_mtime_ns)
        return cls(path, identity, (status.st_nlink, status.st_mode, status.st_uid, status.st_gid), status.st_ctime_ns)

    def has_changed(self) -> bool:
        """A file that was removed has not: whoever has it open keeps its bytes."""
        now = FileVersion.of(self.path)
        if now.identity is None:
            return False
        # The status time catches a copy that put the old modification time back. A link or chmod moves it too.
        rewritten = now.status == self.status and now.status_changed != self.status_changed
        return now.identity != self.identity or rewritten


def require_unchanged(versions: Iterable[FileVersion]) -> None:
    for version in versions:
        if version.has_changed():
            raise SanaError(f"{version.path}: has changed since it was loaded; load it again")
