"""`generate --from`: a picture's record as the defaults of the flags."""

import argparse
import glob
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import SanaError, log, refusing
from ..hub import catalogue
from ..hub.comfyui import LORA_FOLDER, MODEL_FOLDERS
from ..records.fingerprints import digest, lora_fingerprint, setting_fingerprint
from ..records.picture_files import recorded_in
from ..records.record import FILE_KEYS, SETTING_KEYS, Record
from ..settings import PICTURE_KEYS, ModelSettings
from ..text.habits import split_lora_tags
from .model_flags import flag_for

_PARTS = ("denoiser", "text_encoder", "vae")  # of a whole model
_FLAGS = {"image": "-i", "loras": "--lora"}
_COMFYUI_FOLDERS = {
    **{FILE_KEYS[part.setting]: folder for part, folder in MODEL_FOLDERS.items()},
    "loras": LORA_FOLDER,
    "noise_lora": LORA_FOLDER,
}


def recorded_defaults(args: argparse.Namespace) -> dict[str, Any]:
    """Return the recorded settings, and the recorded files that the typed flags in `args` do not replace."""
    if not os.path.isfile(args.source):
        raise SanaError(f"{args.source}: there is no such file; check --from")
    if (record := recorded_in(args.source)) is None or not isinstance(record.get("prompt"), str):
        raise SanaError(f"{args.source}: holds no record to draw it from; `sana-sprint inspect` shows what it holds")
    with refusing(f"{args.source}: its record is damaged; give the settings as flags", TypeError, ValueError):
        return _settings(record, args) | _files(record, args)


def _settings(record: Record, args: argparse.Namespace) -> dict[str, Any]:
    # A typed --steps or --sigmas takes the place of both.
    replaced = () if args.steps is None and args.angles is None else ("steps", "angles")
    settings = {key: record[key] for key in SETTING_KEYS if key in record and key not in replaced}
    seeds = {key: int(record[key]) for key in ("seed", "variation_seed") if key in record}
    dtype = record.precisions if record.get("dtype", "auto") == "auto" else record["dtype"]
    return settings | seeds | {"native_side": record.get("native_size"), "dtype": dtype}


def _files(record: Record, args: argparse.Namespace) -> dict[str, Any]:
    model = ModelSettings(**{setting: record[key] for setting, key in FILE_KEYS.items() if key in record})
    files = {setting: _model_file(model, setting, record, args) for setting in model.paths() if not vars(args)[setting]}
    for key in PICTURE_KEYS:
        if key in record and vars(args)[key] is None:
            files[key] = _find(key, record[key], record.get(f"{key}_sha256"), partial(digest, is_whole=True), args)
    return files if args.loras else files | {"loras": list(_loras(record, args))}


def _model_file(model: ModelSettings, setting: str, record: Record, args: argparse.Namespace) -> Path | str | None:
    """Return a recorded file or package, or None where the user's -m takes its place."""

    def fingerprint(path: Path) -> str | None:
        changed: dict[str, Any] = {setting: path.absolute()}
        with suppress(SanaError):  # Another kind of file may have the name.
            return setting_fingerprint(replace(model, **changed), setting)
        return None

    key = FILE_KEYS[setting]
    name = record[key]
    content = record.contents.get(key)
    is_replaceable = setting in _PARTS and args.model and "model" not in record
    if is_replaceable and args.model in catalogue.NAMES:
        return None
    if name in catalogue.NAMES + catalogue.AUTOENCODERS and content is None:
        return name
    if is_replaceable and (given := fingerprint(Path(args.model))):
        inside = (path for path in _named(Path(args.model), name) if content in (None, fingerprint(path)))
        if (found := next((path for path in inside if fingerprint(path)), None)) is None and given != content:
            log.warning("%s was drawn with %s, and %s takes its place", args.source, name, args.model)
        return found
    return _find(key, name, content, fingerprint, args)


def _loras(record: Record, args: argparse.Namespace) -> Iterator[tuple[Path, float]]:
    """Yield the recorded LoRAs, but for those that a tag in a new prompt replaces."""
    tagged = split_lora_tags(args.prompt or "", args.lora_folder)[1] if args.lora_folder else ()
    contents = (content for content, _ in record.contents.get("loras", ()))
    for name, strength in record.get("loras", ()):
        content = next(contents, None)
        if all(Path(file).name != name for file, _ in tagged):
            yield _find("loras", name, content, lora_fingerprint, args), strength


def _find(
    key: str, name: str, content: str | None, fingerprint: Callable[[Path], str | None], args: argparse.Namespace
) -> Path:
    """Return the file of that name and content. If the record has no content, all of that name must be alike."""
    found: dict[str | None, Path] = {}
    for path in _candidates(key, name, args):
        found.setdefault(fingerprint(path), path)
        if content and content in found:
            return found[content]
    paths = [path for its_content, path in found.items() if its_content] or list(found.values())
    if len(paths) == 1 and content is None:
        return paths[0]
    cause = f"no file of that name{' and content' if content else ''} lies beside it or the given models"
    if paths and content is None:
        cause = f"that could be {paths[0]} or {paths[1]}"
    raise SanaError(f"{args.source} was drawn with {name}, and {cause}; give {_FLAGS.get(key, flag_for(key))}")


def _candidates(key: str, name: str, args: argparse.Namespace) -> Iterator[Path]:
    typed = (args.lora_folder, *map(vars(args).get, FILE_KEYS))
    given = [Path(path) for path in typed if path and os.path.exists(path)]
    folders = [path if path.is_dir() else path.parent for path in given]
    for folder in (*folders, *(folder.absolute().parent for folder in folders), args.source.parent, Path()):
        yield from _named(folder, name)
    if key in _COMFYUI_FOLDERS:  # ComfyUI keeps its models beside its output folder.
        for home in list(args.source.absolute().parents)[1:4]:
            yield from _named(home / "models" / _COMFYUI_FOLDERS[key], name, deeper="*/**/")


def _named(folder: Path, name: str, deeper: str = "*/") -> list[Path]:
    if Path(name).name != name or name in ("", ".."):
        raise ValueError
    return [path for depth in ("", deeper) for path in folder.glob(depth + glob.escape(name))]
