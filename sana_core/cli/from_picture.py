"""`generate --from`: a picture's record as the defaults of the flags."""

import argparse
import glob
import os
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..datasets.fingerprints import digest, lora_fingerprint
from ..datasets.picture_files import recorded_in
from ..datasets.records import CONTENTS, FILE_KEYS
from ..errors import SanaError
from ..hub import catalogue
from ..hub.comfyui import LORA_FOLDER, MODEL_FOLDERS
from ..settings import PICTURE_KEYS, Settings
from ..text.lora_tags import split_lora_tags

_FLAGS = {"image": "-i", "loras": "--lora"}
_COMFYUI_FOLDERS = {FILE_KEYS[part.setting]: folder for part, folder in MODEL_FOLDERS.items()}
_COMFYUI_FOLDERS |= {"loras": LORA_FOLDER, "noise_lora": LORA_FOLDER}


def recorded_defaults(args: argparse.Namespace) -> dict[str, Any]:
    """`args` are the flags as they were typed. Only a file that they do not give is looked for."""
    if not os.path.isfile(args.source):
        raise SanaError(f"{args.source}: there is no such file; check --from")
    if (record := recorded_in(args.source)) is None or not isinstance(record.get("prompt"), str):
        raise SanaError(f"{args.source}: holds no record to draw it from; `sana-sprint inspect` shows what it holds")
    try:
        return _settings(record, args) | _files(record, args)
    except (TypeError, ValueError):
        raise SanaError(f"{args.source}: its record is damaged; give the settings as flags") from None


def _settings(record: dict[str, Any], args: argparse.Namespace) -> dict[str, Any]:
    settings = {each.name: record[each.name] for each in fields(Settings) if each.name in record}
    if args.steps is not None or args.angles is not None:  # Either takes the place of the other.
        settings = {key: value for key, value in settings.items() if key not in ("steps", "angles")}
    seeds = {key: int(record[key]) for key in ("seed", "variation_seed") if key in record}
    return settings | seeds | {"native_side": record.get("native_size"), "dtype": record.get("dtype", "auto")}


def _files(record: dict[str, Any], args: argparse.Namespace) -> dict[str, Any]:
    files: dict[str, Any] = {}
    if args.model in catalogue.NAMES and "model" not in record:  # It takes the place of a model that was in parts.
        record = {key: value for key, value in record.items() if key not in ("diffusion_model", "llm", "vae")}
    for setting, key in (FILE_KEYS | {key: key for key in PICTURE_KEYS}).items():
        if key in record and getattr(args, setting) is None:
            is_a_name = record[key] in catalogue.NAMES + catalogue.AUTOENCODERS
            files[setting] = record[key] if is_a_name else _found(key, record[key], args, record.get(f"{key}_sha256"))
    if not args.loras:
        files["loras"] = list(_loras(record, args))
    return files


def _loras(record: dict[str, Any], args: argparse.Namespace) -> Iterator[tuple[Path | None, float]]:
    """A tag in a new prompt takes the place of the recorded LoRA of its name."""
    tagged = split_lora_tags(args.prompt or "", args.lora_folder)[1] if args.lora_folder else ()
    contents = (content for content, _ in dict(record.get(CONTENTS, {})).get("loras", ()))
    for name, strength in record.get("loras", ()):
        content = next(contents, None)
        if all(Path(file).name != name for file, _ in tagged):
            yield _found("loras", name, args, content), strength


def _content_of(key: str, path: Path) -> str | None:
    return lora_fingerprint(path) if key == "loras" else digest(path, is_whole=True)


def _found(key: str, name: str, args: argparse.Namespace, content: str | None = None) -> Path | None:
    """Return None to leave the part to -m, as the parts of a Diffusers folder share one name."""
    flag = _FLAGS.get(key, f"--{key.replace('_', '-')}")
    if Path(name).name != name or name in ("", ".."):
        raise ValueError
    for folder in _folders(key, args):
        found = [each for depth in ("", "*/") for each in folder.glob(depth + glob.escape(name))]
        found = [each for each in found if content is None or _content_of(key, each) == content]
        if len(found) == 1 or (found and (content or found[0].parent == folder)):
            return found[0]
        if found and key in FILE_KEYS.values() and folder == Path(args.model or os.devnull):
            return None
    lack = "no file of that name and content" if content else "no one file of that name"
    raise SanaError(f"{args.source} was drawn with {name}, and {lack} lies beside it or the given models; give {flag}")


def _folders(key: str, args: argparse.Namespace) -> Iterator[Path]:
    given = [Path(path) for path in (args.lora_folder, *(getattr(args, each) for each in FILE_KEYS)) if path]
    for path in filter(os.path.exists, given):
        folder = path if path.is_dir() else path.parent
        yield from (folder, folder.absolute().parent)
    yield from (args.source.parent, Path())
    if key in _COMFYUI_FOLDERS:  # ComfyUI keeps its models beside its output folder.
        yield from (each / "models" / _COMFYUI_FOLDERS[key] for each in list(args.source.absolute().parents)[1:4])
