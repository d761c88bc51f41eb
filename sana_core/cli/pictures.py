"""Where the command line's pictures go, and the settings that they record."""

import argparse
import functools
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..errors import SanaError
from ..files import check_writable, replacing
from ..hub.catalogue import DEFAULT_PACKAGE
from ..pictures import writing
from ..sampling.schedule import DEFAULT_STRENGTH

RECORD_KEY = "sana_sprint"
PICTURE_KEYS = ("image", "mask", "control_image")
_RECORDED_CHARACTERS = 2**15  # more than the model reads, and less than PNG readers refuse
_FORMATS = {".png": "png", ".jpg": "jpg", ".jpeg": "jpg", ".webp": "webp"}


def output_paths(output: Path, count: int) -> list[Path]:
    """fox.png, fox_2.png and so on, once it is clear that they can be written."""
    paths = numbered(output, count) if output.name else [output]
    check_writable(output)
    check_writable(paths[-1])
    if output.suffix.lower() not in _FORMATS:
        raise SanaError(f"{output}: the name must end in {', '.join(_FORMATS)}")
    return paths


def numbered(path: Path, count: int) -> list[Path]:
    return [path, *(path.with_stem(f"{path.stem}_{number}") for number in range(2, count + 1))]


def record_of(settings: dict[str, Any], args: argparse.Namespace) -> dict[str, Any]:
    """What a picture was drawn from. Files go by name alone, as pictures get shared and folders get moved."""

    def name_of(path: str | Path | None) -> str | None:
        return None if path is None else os.path.basename(os.path.abspath(path))

    files = {flag: name_of(getattr(args, flag)) for flag in ("model", "diffusion_model", "llm", "vae")}
    if not any(files.values()):
        files["model"] = DEFAULT_PACKAGE
    record: dict[str, Any] = settings | files | {key: name_of(settings[key]) for key in PICTURE_KEYS}
    record |= {key: record[key][:_RECORDED_CHARACTERS] for key in ("prompt", "negative_prompt") if key in record}
    record["loras"] = [[name_of(file), strength] for file, strength in args.lora + settings["loras"]]
    record["cfg_scale"] = args.cfg_scale
    record |= {"tokenizer": name_of(args.tokenizer), "native_size": args.native_size, "dtype": args.dtype}
    record["control_net"] = name_of(args.control_net)
    for key in PICTURE_KEYS:
        record[f"{key}_sha256"] = settings[key] and _digest(settings[key])
    return {key: value for key, value in record.items() if key == "prompt" or value not in (None, "", [])}


@functools.lru_cache(maxsize=len(PICTURE_KEYS))  # many lines may share their pictures
def _digest_of_version(path: Path, *version: float) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()


def _digest(path: Path) -> str | None:
    try:
        status = path.stat()
        return _digest_of_version(path, status.st_mtime_ns, status.st_size)
    except (OSError, ValueError):
        return None  # opening it as a picture will say what is wrong


def recorded_in(path: Path) -> dict[str, Any] | None:
    """The record as it was asked for, without the defaults that were filled in."""
    try:
        with Image.open(path) as picture:
            record = json.loads(picture.info[RECORD_KEY])
        return {key: value for key, value in record.items() if key not in ("defaults", *record["defaults"])}
    except (OSError, KeyError, ValueError, TypeError, AttributeError):
        return None


def _with_defaults(record: dict[str, Any], picture: Image.Image, default_steps: int | None) -> dict[str, Any]:
    usual = {"width": picture.width, "height": picture.height, "steps": None if "angles" in record else default_steps}
    usual_strength = {"strength": DEFAULT_STRENGTH} if "image" in record else {}
    defaults = {key: value for key, value in (usual | usual_strength).items() if value and key not in record}
    return record | defaults | {"defaults": list(defaults)}


def save_picture(picture: Image.Image, path: Path, record: dict[str, Any] | None, default_steps: int | None) -> None:
    notes = {} if record is None else {RECORD_KEY: _with_defaults(record, picture, default_steps)}
    data = writing.encode(np.asarray(picture), _FORMATS[path.suffix.lower()], notes)
    with replacing(path) as scratch:
        scratch.write_bytes(data)
