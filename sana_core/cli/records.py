"""The settings that a picture records, and whether two records are of the same picture."""

import argparse
import functools
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..hub.catalogue import DEFAULT_PACKAGE
from ..prompt_files.values import clean
from ..sampling.schedule import DEFAULT_STRENGTH

Record = dict[str, Any]

PICTURE_KEYS = ("image", "mask", "control_image")
CONTENTS = "contents"  # fingerprints of the model's files, by flag
_TEXT_KEYS = ("prompt", "negative_prompt")
_RECORDED_CHARACTERS = 2**15  # more than the model reads, and less than PNG readers refuse
_HASHED_WHOLE_BYTES = 2**28
_SAMPLES, _SAMPLE_BYTES = 256, 2**16


def record_of(
    settings: dict[str, Any], args: argparse.Namespace, hashes: Record, contents: dict[str, Any] | None = None
) -> Record:
    """What a picture was drawn from. Files go without their folders, as pictures get shared and folders get moved."""

    def name_of(path: str | Path | None) -> str | None:
        return None if path is None else os.path.basename(os.path.abspath(path))

    files = {flag: name_of(getattr(args, flag)) for flag in ("model", "diffusion_model", "llm", "vae")}
    if not any(files.values()):
        files["model"] = DEFAULT_PACKAGE
    record: Record = settings | files | hashes | {key: name_of(settings[key]) for key in PICTURE_KEYS}
    record |= {key: record[key][:_RECORDED_CHARACTERS] for key in _TEXT_KEYS if key in record}
    record["loras"] = [[name_of(file), strength] for file, strength in args.lora + settings["loras"]]
    record |= {"tokenizer": name_of(args.tokenizer), "native_size": args.native_size, "dtype": args.dtype}
    record["control_net"] = name_of(args.control_net)
    record[CONTENTS] = contents or None
    return {key: value for key, value in record.items() if key == "prompt" or value not in (None, "", [])}


def with_defaults(record: Record, size: tuple[int, int], default_steps: int | None) -> Record:
    usual = {"width": size[0], "height": size[1], "steps": None if "angles" in record else default_steps}
    usual_strength = {"strength": DEFAULT_STRENGTH} if "image" in record else {}
    defaults = {key: value for key, value in (usual | usual_strength).items() if value and key not in record}
    return record | defaults | {"defaults": list(defaults)}


def without_defaults(record: Record) -> Record:
    """As it was asked for."""
    return {key: value for key, value in record.items() if key not in ("defaults", *record["defaults"])}


def differences(stored: Record, wanted: Record) -> list[str]:
    """The keys that differ. Files go by their content, or by name in a record that has no fingerprints."""
    by_content = CONTENTS in stored and CONTENTS in wanted
    stored, wanted = _comparable(stored, by_content), _comparable(wanted, by_content)
    return sorted(key for key in stored.keys() | wanted.keys() if stored.get(key) != wanted.get(key))


def _comparable(record: Record, by_content: bool) -> Record:
    record = dict(record)
    contents = record.pop(CONTENTS, {})
    if by_content and isinstance(contents, dict):
        record |= contents
    for key in PICTURE_KEYS:
        if f"{key}_sha256" in record:
            record[key] = record.pop(f"{key}_sha256")
    return record | {key: clean(str(record.get(key, ""))) for key in _TEXT_KEYS}


def fingerprint(paths: Iterable[Path]) -> str:
    return hashlib.sha256(" ".join(sorted(str(digest(path)) for path in paths)).encode()).hexdigest()[:16]


def digest(path: Path, is_whole: bool = False) -> str | None:
    try:
        status = path.stat()
        return _digest_of_version(
            path,
            is_whole or status.st_size <= _HASHED_WHOLE_BYTES,
            status.st_size,
            status.st_mtime_ns,
            status.st_ctime_ns,
        )
    except (OSError, ValueError):
        return None  # opening it will say what is wrong


@functools.lru_cache(maxsize=256)  # many lines may share their files
def _digest_of_version(path: Path, is_whole: bool, size: int, *times: int) -> str:
    """A large file is sampled throughout, as reading gigabytes would take longer than loading them."""
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        if is_whole:
            while chunk := file.read(2**20):
                hasher.update(chunk)
        else:
            hasher.update(str(size).encode())
            for place in range(_SAMPLES):
                file.seek((size - _SAMPLE_BYTES) * place // (_SAMPLES - 1))
                hasher.update(file.read(_SAMPLE_BYTES))
    return hasher.hexdigest()
