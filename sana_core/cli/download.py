"""Fetch a model into the Hugging Face cache, and put it where ComfyUI's workflows look for it."""

import argparse
import os
from contextlib import closing
from pathlib import Path

from ..errors import SanaError, log
from ..hub import catalogue, comfyui
from ..hub.download import Download


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, names = parser.add_argument, catalogue.NAMES + catalogue.AUTOENCODERS
    add("name", nargs="?", default=catalogue.DEFAULT_PACKAGE, choices=names, help="default: %(default)s")
    add("--comfyui", type=Path, metavar="DIR", help="ComfyUI's folder (default: the one that this pack lies in)")
    add("--quant", choices=catalogue.QUANTS, type=str.lower, help="of the GGUF denoiser (default: q8_0)")
    add("--decoder-only", action="store_true", help="the smaller GGUF DC-AE, which cannot do image-to-image")


def run(args: argparse.Namespace) -> None:
    from .progress import DownloadBar

    package = catalogue.package(args.name, args.quant, args.decoder_only)
    models = _models_folder(args.comfyui) if args.comfyui else _surrounding_models_folder()
    with closing(DownloadBar()) as bar:
        if models is None:
            paths = list(Download(package, bar, lambda _: "in one folder").fetch(package.files, thorough=True).values())
        else:
            folders = {component: models / name for component, name in comfyui.MODEL_FOLDERS.items()}
            paths = comfyui.install(package, lambda file: folders[file.component] / file.placed_name, bar)
    for path in paths:
        print(path)
    if models is not None:
        log.info("In ComfyUI, press R to refresh the loaders' lists")


def _models_folder(given: Path) -> Path:
    for folder in (given, given / "ComfyUI"):  # the portable install keeps ComfyUI one level down
        if any(os.path.isdir(folder / sign) for sign in ("models", "custom_nodes")):
            return folder / "models"
    raise SanaError(f"{given}: has no models or custom_nodes folder; give ComfyUI's own folder")


def _surrounding_models_folder() -> Path | None:
    pack = Path(os.path.abspath(__file__)).parents[2]
    # If the pack is linked into custom_nodes, only the shell remembers the way in.
    shell = Path(os.environ.get("PWD", pack))
    for folder in (pack, shell) if shell.resolve() == pack.resolve() else (pack,):
        if folder.parent.name == "custom_nodes":
            return folder.parents[1] / "models"
    return None
