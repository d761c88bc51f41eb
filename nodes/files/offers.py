"""The packages that a missing model file can be had from."""

import functools
from dataclasses import dataclass, replace

from ...sana_core.hub import catalogue
from ...sana_core.hub.catalogue import DEFAULT_PACKAGE, File, Package
from ...sana_core.hub.comfyui import MODEL_FOLDERS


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
        (own,) = (file for file in package.files if file not in usual)
        name = own.placed_name.removesuffix(".gguf")
        found[name] = Offer(replace(package, name=name, files=(own,)), f"{DEFAULT_PACKAGE} {flags}")
    return found


@functools.cache
def published_files(folder: str) -> list[tuple[File, Offer]]:
    """Return all that belong in one of ComfyUI's model folders."""
    found = []
    for offer in offers().values():
        found += [(file, offer) for file in offer.package.files if MODEL_FOLDERS[file.component] == folder]
    return found


def how_to_get(folder: str, name: str) -> str | None:
    """Say how to get a file of a named model, in whatever subfolder the workflow's author kept it."""
    for file, offer in published_files(folder):
        if f"/{name}".lower().endswith(f"/{file.placed_name}"):
            command = f'run "python -m sana_core download {offer.arguments}" in the pack\'s folder'
            return f"{command}, or get it from {file.url}" if file.repository else command
    return None
