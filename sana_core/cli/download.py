"""Fetch a model into the Hugging Face cache, and put it where ComfyUI's workflows look for it."""

import argparse
import os
from contextlib import closing
from pathlib import Path

from ..errors import SanaError, explaining, log
from ..hub import catalogue, comfyui
from ..hub.download import fetch
from ..runtime.components import Component
from .progress import DownloadBar

# ComfyUI searches these folders, in this order, and takes either name as a key of extra_model_paths.yaml.
_STOCK_FOLDERS = {
    Component.DENOISER: ("unet", "diffusion_models"),
    Component.GEMMA: ("text_encoders", "clip"),
    Component.VAE: ("vae",),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    names = catalogue.NAMES + catalogue.AUTOENCODERS
    add("name", nargs="?", default=catalogue.DEFAULT_PACKAGE, choices=names, help="default: %(default)s")
    add("--comfyui", type=Path, metavar="DIR", help="ComfyUI's folder (default: the one that this pack lies in)")
    add("--quant", choices=catalogue.QUANTS, type=str.lower, help="of the GGUF denoiser (default: q8_0)")
    add("--decoder-only", action="store_true", help="the smaller GGUF DC-AE, which cannot do image-to-image")


def run(args: argparse.Namespace) -> None:
    package = catalogue.package(args.name, args.quant, args.decoder_only)
    home = _comfyui_folder(args.comfyui) if args.comfyui else _surrounding_comfyui()
    with closing(DownloadBar()) as bar:
        if home is None:
            paths = list(fetch(package, package.files, bar).values())
        else:
            paths = comfyui.install(package, lambda file: comfyui.place_among(_model_folders(home, file), file), bar)
    print(*paths, sep="\n")
    if home is not None:
        log.info("In ComfyUI, press R to refresh the loaders' lists")


def _comfyui_folder(given: Path) -> Path:
    for folder in (given, given / "ComfyUI"):  # The portable install keeps ComfyUI one level down.
        if any(os.path.isdir(folder / sign) for sign in ("models", "custom_nodes")):
            return folder
    raise SanaError(f"{given}: has no models or custom_nodes folder; give ComfyUI's own folder")


def _surrounding_comfyui() -> Path | None:
    pack = Path(os.path.abspath(__file__)).parents[2]
    # If the pack is linked into custom_nodes, only the shell remembers the way in.
    shell = Path(os.environ.get("PWD", pack))
    ways_in = (pack, shell) if shell.resolve() == pack.resolve() else (pack,)
    return next((folder.parents[1] for folder in ways_in if folder.parent.name == "custom_nodes"), None)


def _model_folders(home: Path, file: catalogue.File) -> list[Path]:
    """List the folders that ComfyUI searches for such a file, reading extra_model_paths.yaml as it does."""
    import yaml

    config = home / "extra_model_paths.yaml"
    names = _STOCK_FOLDERS[file.component]
    folders = [home / "models" / name for name in names]
    fix = f"write it like {config.name}.example"
    with explaining(f"{config}: cannot be read", fix, OSError, yaml.YAMLError, AttributeError, TypeError):
        sections = yaml.safe_load(config.read_bytes()) if config.is_file() else None
        for section in filter(None, (sections or {}).values()):
            base = home / os.path.expandvars(os.path.expanduser(section.get("base_path", "")))
            for line in (line for key, text in section.items() if key in names for line in text.splitlines() if line):
                folders.insert(0 if section.get("is_default") else len(folders), Path(os.path.normpath(base / line)))
    return folders
