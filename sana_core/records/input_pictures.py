"""The picture files that a run draws from. What is hashed for a record is what is drawn."""

import hashlib
import os
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from PIL import Image

from ..errors import log, without_notices
from ..jobs import passes
from ..jobs.request import Request
from ..pictures.reading import open_image, read_bytes
from ..pictures.transfer import to_images
from ..settings import PICTURE_KEYS, Settings
from .fingerprints import digest


def picture_paths(settings: Settings) -> dict[str, Path]:
    return {key: getattr(settings, key) for key in PICTURE_KEYS if getattr(settings, key) is not None}


def fitted_inputs(settings: Settings) -> list[Image.Image]:
    """Return the results at strength 0, for which no model need be loaded."""
    if settings.source_prompt is not None:
        log.warning("%s", passes.IDLE_EDIT)
    return to_images(chain.from_iterable(passes.results(Request.checked(settings), lambda _: iter(()))))


class InputPictures:
    """A run's input pictures. Those that flags name are read once, and a row's own when it is drawn."""

    def __init__(self, defaults: Settings) -> None:
        self._contents = {os.path.abspath(path): read_bytes(path) for path in picture_paths(defaults).values()}
        self._hashes = {path: hashlib.sha256(data).hexdigest() for path, data in self._contents.items()}
        self._last_opened: dict[str, Path] = {}  # A picture that many rows share gives its notices once.

    def hashes(self, settings: Settings) -> dict[str, Any]:
        return {
            f"{key}_sha256": self._hashes.get(os.path.abspath(path)) or digest(path, is_whole=True)
            for key, path in picture_paths(settings).items()
        }

    def opened(self, settings: Settings) -> tuple[Settings, dict[str, Any]]:
        """Return the settings with pictures in the place of paths, and the record's entries for those very pictures."""
        pictures: dict[str, Any] = {}
        hashes = {}
        for key, path in picture_paths(settings).items():
            data = self._contents.get(os.path.abspath(path)) or read_bytes(path)
            hashes[f"{key}_sha256"] = hashlib.sha256(data).hexdigest()
            with without_notices() if self._last_opened.get(key) == path else nullcontext():
                pictures[key] = open_image(path, data)
            self._last_opened[key] = path
        return replace(settings, **pictures), hashes
