"""Where the command line's pictures go, and the settings that they record."""

import argparse
import json
import os
from pathlib import Path
from typing import Any

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ..errors import SanaError
from ..files import check_writable, replacing
from ..packages import DEFAULT_PACKAGE

RECORD_KEY = "sana_sprint"
_RECORDED_CHARACTERS = 2**15  # more than the model reads, and less than PNG readers refuse
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


def output_paths(output: Path, count: int) -> list[Path]:
    """fox.png, fox_2.png and so on, once it is clear that they can be written."""
    if output.suffix.lower() not in _FORMATS and not output.is_dir():
        raise SanaError(f"{output}: the name must end in {', '.join(_FORMATS)}")
    check_writable(output)
    return numbered(output, count)


def numbered(path: Path, count: int) -> list[Path]:
    return [path, *(path.with_stem(f"{path.stem}_{number}") for number in range(2, count + 1))]


def record_of(settings: dict[str, Any], args: argparse.Namespace) -> dict[str, Any]:
    """What a picture was drawn from. Files go by name alone, as pictures get shared and folders get moved."""

    def name_of(path: str | Path | None) -> str | None:
        return None if path is None else os.path.basename(os.path.abspath(path))

    files = {flag: name_of(getattr(args, flag)) for flag in ("model", "diffusion_model", "llm", "vae")}
    if not any(files.values()):
        files["model"] = DEFAULT_PACKAGE
    record: dict[str, Any] = (
        settings
        | files
        | {
            "image": name_of(settings["image"]),
        }
    )
    record |= {key: record[key][:_RECORDED_CHARACTERS] for key in ("prompt", "negative_prompt") if key in record}
    record |= {"loras": [[name_of(file), strength] for file, strength in args.lora], "cfg_scale": args.cfg_scale}
    return {key: value for key, value in record.items() if key == "prompt" or value not in (None, "", [])}


def recorded_in(path: Path) -> dict[str, Any] | None:
    try:
        with Image.open(path) as picture:
            return json.loads(picture.info[RECORD_KEY])
    except (OSError, KeyError, ValueError):
        return None


def save_picture(picture: Image.Image, path: Path, record: dict[str, Any]) -> None:
    notes = PngInfo()
    notes.add_text(RECORD_KEY, json.dumps(record))
    with replacing(path) as scratch:
        # Harder PNG compression would take many times as long as drawing the picture.
        picture.save(scratch, _FORMATS[path.suffix.lower()], quality=95, compress_level=2, pnginfo=notes)
