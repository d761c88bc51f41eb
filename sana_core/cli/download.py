"""Fetch a model into the Hugging Face cache, and put it where ComfyUI's workflows look for it."""

import argparse
import os
import shutil
from pathlib import Path

from ..errors import SanaError, log
from ..files import replacing
from ..hub import catalogue, download
from ..hub.catalogue import File


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "name",
        nargs="?",
        default=catalogue.DEFAULT_PACKAGE,
        choices=catalogue.NAMES,
        help="default: %(default)s, 3.0 GB",
    )
    add(
        "--comfyui", type=Path, metavar="DIR", help="ComfyUI's folder (default: the one that this pack lies in, if any)"
    )
    add("--quant", choices=catalogue.QUANTS, type=str.lower, help="of the GGUF denoiser (default: q8_0)")
    add("--decoder-only", action="store_true", help="the smaller GGUF DC-AE, which cannot do image-to-image")


def run(args: argparse.Namespace) -> None:
    package = catalogue.package(args.name, args.quant, args.decoder_only)
    models = _models_folder(args.comfyui) if args.comfyui else _surrounding_models_folder()
    if models is None:
        for path in download.fetch(package, package.files, lambda _: "in one folder").values():
            print(path)
        return
    targets = {file: models / file.component.comfy_folder / file.comfy_name for file in package.files}
    wanted = [file for file, target in targets.items() if not _is_there(file, target)]
    for file, source in download.fetch(package, wanted, lambda file: f"as {targets[file]}").items():
        _place(source, targets[file])
    for target in targets.values():
        print(target)
    log.info("In ComfyUI, press R to refresh the loaders' lists")


def _models_folder(comfyui: Path) -> Path:
    for folder in (comfyui, comfyui / "ComfyUI"):  # the portable install keeps ComfyUI one level down
        if any(os.path.isdir(folder / sign) for sign in ("models", "custom_nodes")):
            return folder / "models"
    raise SanaError(f"{comfyui}: has no models or custom_nodes folder; give ComfyUI's own folder")


def _surrounding_models_folder() -> Path | None:
    pack = Path(os.path.abspath(__file__)).parents[2]
    # If the pack is linked into custom_nodes, only the shell remembers the way in.
    shell = Path(os.environ.get("PWD", pack))
    for folder in (pack, shell) if shell.resolve() == pack.resolve() else (pack,):
        if folder.parent.name == "custom_nodes":
            return folder.parents[1] / "models"
    return None


def _is_there(file: File, target: Path) -> bool:
    """A file that is there is never replaced, so it must be the right kind and whole."""
    if not target.exists():
        return False
    from ..text.tokenizer import read_tokenizer
    from ..weights.folders import open_component
    from ..weights.safetensors_file import shards

    try:
        if file.is_tokenizer:
            read_tokenizer(target)
        elif all(shard.exists() for shard in shards(target)):
            open_component(target, file.component)
    except SanaError as error:
        raise SanaError(f"{error} (remove it, and run this command again)") from error
    return True


def _place(source: Path, target: Path) -> None:
    with replacing(target) as scratch:
        try:
            os.link(source.resolve(), scratch)  # costs no space
        except OSError:
            log.info("Copying %s", target.name)
            shutil.copyfile(source, scratch)
