"""The picture files that a run draws from. What is hashed for a record is what is drawn."""

import hashlib
import os
from pathlib import Path
from typing import Any

from ..pictures.reading import open_image, read_bytes
from .records import PICTURE_KEYS, Record, digest


class InputPictures:
    """Those that flags name are read once, and serve the whole run. A row's own are read when it is drawn."""

    def __init__(self, defaults: dict[str, Any]) -> None:
        paths = [defaults[key] for key in PICTURE_KEYS if defaults[key]]
        self._contents = {os.path.abspath(path): read_bytes(path) for path in paths}
        self._hashes = {path: hashlib.sha256(data).hexdigest() for path, data in self._contents.items()}

    def hashes(self, settings: dict[str, Any]) -> Record:
        """The record's entries for the files as they are now."""
        paths = {key: settings[key] for key in PICTURE_KEYS if settings[key]}
        return {
            f"{key}_sha256": self._hashes.get(os.path.abspath(path)) or digest(path, is_whole=True)
            for key, path in paths.items()
        }

    def opened(self, settings: dict[str, Any]) -> tuple[dict[str, Any], Record]:
        """The settings with pictures in the place of paths, and the record's entries for those very pictures."""
        pictures, hashes = {}, {}
        for key in filter(settings.get, PICTURE_KEYS):
            path: Path = settings[key]
            data = self._contents.get(os.path.abspath(path)) or read_bytes(path)
            pictures[key], hashes[f"{key}_sha256"] = open_image(path, data), hashlib.sha256(data).hexdigest()
        return settings | pictures, hashes
