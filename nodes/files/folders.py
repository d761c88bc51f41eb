"""The loaders' file lists, and the packages that a missing file can be had from."""

import functools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import folder_paths

from ...sana_core.checkpoints.folders import MODEL_SUFFIXES
from ...sana_core.checkpoints.reading import one_per_model
from ...sana_core.errors import SanaError, log
from ...sana_core.hub import catalogue
from ...sana_core.hub.catalogue import DEFAULT_PACKAGE, File, Package
from ...sana_core.hub.comfyui import MODEL_FOLDERS, TINY_VAE_FOLDER
from ...sana_core.runtime.components import Component

# Where else a loader looks. A file in checkpoints holds a whole model.
_OTHER_FOLDERS = {folder: ["checkpoints"] for folder in MODEL_FOLDERS.values()}
_OTHER_FOLDERS[MODEL_FOLDERS[Component.VAE]].append(TINY_VAE_FOLDER)
_OTHER_FOLDERS[MODEL_FOLDERS[Component.DENOISER]].append("sana")  # ComfyUI_ExtraModels downloads there.

_HUB_NAME = re.compile(r"diffusion_pytorch_model( ?\(\d+\)|[-_]\d+)?\.safetensors")  # A second download is numbered.
_listings: dict[str, tuple[list[str], dict[str, float | None]]] = {}  # A root's models, and its folders' times.


def _roots(folder: str) -> list[str]:
    # Keys of our own in ComfyUI's registry would list each model twice in its Model Library.
    if folder in folder_paths.folder_names_and_paths:
        return folder_paths.get_folder_paths(folder)
    return [os.path.join(folder_paths.models_dir, folder)]


def _modified(folder: str) -> float | None:
    return os.path.getmtime(folder) if os.path.isdir(folder) else None


def _models_under(root: str) -> list[str]:
    # ComfyUI asks for the lists several times in each job, so a root is searched only when it has changed.
    if root not in _listings or any(_modified(inner) != time for inner, time in _listings[root][1].items()):
        files, times = folder_paths.recursive_search(root, [".git"])
        models = [name.replace(os.sep, "/") for name in files if os.path.splitext(name)[1].lower() in MODEL_SUFFIXES]
        _listings[root] = one_per_model(models), times or {root: None}
    return _listings[root][0]


def _listed(folder: str) -> list[str]:
    # Names have forward slashes on every system, so that a workflow means the same wherever it was saved.
    return sorted({name for root in _roots(folder) for name in _models_under(root)})


def _inside(root: str, name: str) -> Path | None:
    root = os.path.abspath(root)
    found = Path(os.path.abspath(os.path.join(root, name.replace("\\", "/"))))
    return found if found.is_relative_to(root) and os.path.isfile(found) else None


def _in_folder(folder: str, name: str) -> Path | None:
    return next(filter(None, (_inside(root, name.lstrip("/")) for root in _roots(folder))), None)


def _stand_ins(folder: str, listed: list[str]) -> dict[str, str]:
    """Map our names to the published files that a browser saved under the hub's, which their sizes tell apart."""
    by_size = {file.size: file.placed_name for file, _ in _published_files(folder) if file.repository}
    saved = {name: _in_folder(folder, name) for name in filter(_HUB_NAME.fullmatch, listed)}
    found = {by_size.get(path.stat().st_size): name for name, path in saved.items() if path}
    return {ours: name for ours, name in found.items() if ours and ours not in listed}


def names(folder: str) -> list[str]:
    listed = _listed(folder)
    found = [*listed, *_stand_ins(folder, listed)]
    for other in _OTHER_FOLDERS.get(folder, ()):
        found += [name for name in _listed(other) if "sana" in name.lower()]
    # TAESANA's two files are one entry.
    return [name for name in dict.fromkeys(found) if not _is_a_second_half(name, found)]


def _is_a_second_half(name: str, listed: list[str]) -> bool:
    return "taesana_encoder" in name and name.replace("taesana_encoder", "taesana_decoder") in listed


def find(folder: str, name: str) -> Path | None:
    if found := _in_folder(folder, name):
        return found
    if stand_in := _stand_ins(folder, _listed(folder)).get(name.replace("\\", "/")):
        return _in_folder(folder, stand_in)
    return next(filter(None, (_in_folder(other, name) for other in _OTHER_FOLDERS.get(folder, ()))), None)


def find_all(folder: str, values: Iterable[Any]) -> Iterator[Path]:
    """Yield the files that inputs name. An input that comes from another node names none."""
    return filter(None, (find(folder, value) for value in values if isinstance(value, str)))


def path(folder: str, name: str) -> Path:
    """Find a file that must be there."""
    if (found := find(folder, str(name))) is None:
        raise SanaError(_missing(folder, str(name)))
    if found.name != Path(str(name).replace("\\", "/")).name:
        log.warning("%s is not in models/%s, so %s is taken for it", name, folder, found.name)
    return found


def validate(folder: str, name: str) -> bool | str:
    """Return True, or why not. ComfyUI's check refuses the other separator, and does not say where files come from."""
    return True if find(folder, str(name)) else _missing(folder, str(name))


def input_file(name: str) -> Path | None:
    """Return the file of that name in ComfyUI's input folder, which a name cannot lead out of."""
    return _inside(folder_paths.get_input_directory(), name)


def _missing(folder: str, name: str) -> str:
    return f"{name}: is not in models/{folder}; {_how_to_get(folder, name)}"


def _how_to_get(folder: str, name: str) -> str:
    """Say how to get a missing file, in whatever subfolder the workflow's author kept it."""
    ending = "/" + name.replace("\\", "/").lower()
    for listed in names(folder):
        if f"/{listed}".lower().endswith(ending) or ending.endswith(f"/{listed}".lower()):
            return f"choose {listed}, if that is the same file"
    for file, offer in _published_files(folder):
        if ending.endswith(f"/{file.placed_name}"):
            command = f'run "python -m sana_core download {offer.arguments}" in the pack\'s folder'
            return f"{command}, or get it from {file.url}" if file.repository else command
    return "put it there, or choose another file"


@dataclass(frozen=True)
class Offer:
    package: Package
    arguments: str  # of the download command that brings its files


@functools.cache
def offers() -> dict[str, Offer]:
    """Return the named models, and then each other file of the default one on its own."""
    found = {name: Offer(catalogue.package(name), name) for name in catalogue.NAMES + catalogue.AUTOENCODERS}
    usual = found[DEFAULT_PACKAGE].package.files
    variants = {f"--quant {quant}": catalogue.package(DEFAULT_PACKAGE, quant) for quant in catalogue.QUANTS[1:]}
    variants["--decoder-only"] = catalogue.package(DEFAULT_PACKAGE, decoder_only=True)
    for flags, package in variants.items():
        (variant,) = (file for file in package.files if file not in usual)
        name = variant.placed_name.removesuffix(".gguf")
        found[name] = Offer(replace(package, name=name, files=(variant,)), f"{DEFAULT_PACKAGE} {flags}")
    return found


@functools.cache
def _published_files(folder: str) -> list[tuple[File, Offer]]:
    """Return all that belong in one of ComfyUI's model folders."""
    published = [(file, offer) for offer in offers().values() for file in offer.package.files]
    return [(file, offer) for file, offer in published if MODEL_FOLDERS[file.component] == folder]
