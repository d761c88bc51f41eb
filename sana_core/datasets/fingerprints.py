"""Knowing a model's files and the input pictures by their content."""

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..checkpoints.access import Access
from ..checkpoints.folders import open_component
from ..checkpoints.lora import file_in
from ..errors import without_notices
from ..hub.locating import is_an_autoencoders_name, package_name
from ..models.components import Component
from ..settings import ModelSettings
from .records import FILE_KEYS

_HASHED_WHOLE_BYTES = 2**28
_SAMPLES, _SAMPLE_BYTES = 256, 2**16


def model_contents(model: ModelSettings) -> dict[str, str]:
    """Fingerprint the files that each setting leads to, but for a package, whose name stands for its files."""
    paths = model.paths()
    if package_name(model):
        paths.pop("model", None)
    files = {"tokenizer": {Path(model.tokenizer)}} if model.tokenizer else {}
    for component in Component:
        name = component.setting if component.setting in paths or component is Component.CONTROL_NET else "model"
        if name in paths and not (name == "vae" and is_an_autoencoders_name(model.vae)):
            with without_notices():  # Loading gives them.
                sources = open_component(paths[name], component, Access.HEADER).sources
            files.setdefault(FILE_KEYS[name], set()).update(source.path for source in sources)
    if model.noise_lora:
        files["noise_lora"] = {file_in(Path(model.noise_lora))}
    return {key: _fingerprint(each) for key, each in files.items()}


def lora_contents(loras: Iterable[tuple[str, float]]) -> list[list[Any]]:
    return [[lora_fingerprint(Path(file)), strength] for file, strength in loras]


def lora_fingerprint(path: Path) -> str:
    return _fingerprint([file_in(path)])


def _fingerprint(paths: Iterable[Path]) -> str:
    return hashlib.sha256(" ".join(sorted(str(digest(path)) for path in paths)).encode()).hexdigest()[:16]


def digest(path: Path, is_whole: bool = False) -> str | None:
    try:
        status = path.stat()
        return _digest_of_version(path, is_whole, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except (OSError, ValueError):
        return None  # opening it will say what is wrong


@functools.lru_cache(maxsize=256)  # many lines may share their files
def _digest_of_version(path: Path, is_whole: bool, size: int, *times: int) -> str:
    """A large file is sampled throughout, as reading gigabytes would take longer than loading them."""
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        if is_whole or size <= _HASHED_WHOLE_BYTES:
            while chunk := file.read(2**20):
                hasher.update(chunk)
        else:
            hasher.update(str(size).encode())
            for place in range(_SAMPLES):
                file.seek((size - _SAMPLE_BYTES) * place // (_SAMPLES - 1))
                hasher.update(file.read(_SAMPLE_BYTES))
    return hasher.hexdigest()
