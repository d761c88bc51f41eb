"""Having ComfyUI run a loader again when a file that it read has changed."""

import functools
import hashlib
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from ...sana_core.checkpoints.shards import shards
from ...sana_core.checkpoints.taesana import other_half_places
from ...sana_core.errors import SanaError
from ...sana_core.files.versions import FileVersion
from ...sana_core.hub.comfyui import MODEL_FOLDERS
from ...sana_core.models.components import Component
from ...sana_core.text.tokenizer import tokenizer_places
from . import folders

_MOST_WATCHED = 32  # for each folder, as every job with a linked name looks at them all


class _Loaded:
    """The files of one folder that ComfyUI's cache may hold. A new `generation` makes that cache miss them all."""

    def __init__(self) -> None:
        self.fingerprints: dict[str, str] = {}
        self.generation = 0

    def start_over(self) -> None:
        self.fingerprints.clear()
        self.generation += 1


_loaded: defaultdict[str, _Loaded] = defaultdict(_Loaded)


def of(folder: str, name: str | None) -> str:
    """ComfyUI does not say which name another node will give, so then every file that was loaded counts."""
    if name is not None:
        return _of_file(folder, str(name))
    loaded = _loaded[folder]
    if any(_of_file(folder, each) != fingerprint for each, fingerprint in loaded.fingerprints.items()):
        loaded.start_over()
    return str(loaded.generation)


def watched_path(folder: str, name: str) -> Path:
    """Return the file that a loader is to open, which counts as loaded from now on."""
    name = str(name)
    path, fingerprint, loaded = folders.path(folder, name), _of_file(folder, name), _loaded[folder]
    earlier = loaded.fingerprints.get(name)
    if earlier != fingerprint and (earlier is not None or len(loaded.fingerprints) >= _MOST_WATCHED):
        loaded.start_over()
    loaded.fingerprints[name] = fingerprint
    return path


def _of_file(folder: str, name: str) -> str:
    files = []
    if model := folders.find(folder, name):
        files = [model, *_companions(folder, model)]
        with suppress(SanaError):
            files += shards(model)
    versions = [
        (str(each.path), each.identity, each.status, each.status_changed) for each in map(FileVersion.of, files)
    ]
    return hashlib.sha256(ascii(versions).encode()).hexdigest()[:16]


@functools.lru_cache(maxsize=4 * _MOST_WATCHED)
def _companions(folder: str, model: Path) -> list[Path]:
    """Return the other places that loading reads, whether or not a file is there."""
    places = [model.with_name("config.json"), model.with_name("adapter_config.json")]
    if folder == MODEL_FOLDERS[Component.GEMMA]:
        places += tokenizer_places(model)
    if folder == MODEL_FOLDERS[Component.VAE]:
        places += other_half_places(model)
    return places
