"""The picture files that a run draws from. What is hashed for a record is what is drawn."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from ..pictures.reading import open_image, read_bytes
from ..pictures.transfer import to_images
from ..request import Request
from ..settings import PICTURE_KEYS, Settings
from .fingerprints import digest
from .records import Record


def picture_paths(settings: Settings) -> dict[str, Path]:
    return {key: getattr(settings, key) for key in PICTURE_KEYS if getattr(settings, key) is not None}


def as_they_are(settings: Settings) -> list[Image.Image]:
    """At strength 0 the results are the fitted inputs, and no model need be loaded."""
    return to_images(source.pixels for source in Request.checked(settings).sources or ())


class InputPictures:
    """Those that flags name are read once, and serve the whole run. A row's own are read when it is drawn."""

    def __init__(self, defaults: Settings) -> None:
        paths = picture_paths(defaults).values()
        self._contents = {os.path.abspath(path): read_bytes(path) for path in paths}
        self._hashes = {path: hashlib.sha256(data).hexdigest() for path, data in self._contents.items()}

    def hashes(self, settings: Settings) -> Record:
        return {
            f"{key}_sha256": self._hashes.get(os.path.abspath(path)) or digest(path, is_whole=True)
            for key, path in picture_paths(settings).items()
        }

    def opened(self, settings: Settings) -> tuple[Settings, Record]:
        """Return the settings with pictures in the place of paths, and the record's entries for those very pictures."""
        pictures: dict[str, Any] = {}
        hashes = {}
        for key, path in picture_paths(settings).items():
            data = self._contents.get(os.path.abspath(path)) or read_bytes(path)
            pictures[key], hashes[f"{key}_sha256"] = open_image(path, data), hashlib.sha256(data).hexdigest()
        return replace(settings, **pictures), hashes
