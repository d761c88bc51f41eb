"""Placing a package where ComfyUI's loaders look. What the user put there is never lost."""

import filecmp
import itertools
import shutil
from collections.abc import Callable
from pathlib import Path

from ..errors import SanaError, log
from ..files.writing import link_or_copy, replacing
from ..weights.components import Component
from .cache import RepositoryCache
from .catalogue import File, Package
from .download import Download, Observer
from .hashes import has_hash

MODEL_FOLDERS = {
    Component.DENOISER: "diffusion_models",
    Component.GEMMA: "text_encoders",
    Component.VAE: "vae",
    Component.CONTROL_NET: "controlnet",
}
LOADERS = {
    Component.DENOISER: "Sana Sprint Denoiser Loader",
    Component.GEMMA: "Sana Sprint Gemma Loader",
    Component.VAE: "Sana Sprint VAE Loader",
    Component.CONTROL_NET: "Sana Sprint ControlNet Loader",
    None: "Sana Sprint LoRA Loader",
}
TINY_VAE_FOLDER = "vae_approx"
LORA_FOLDER = "loras"


def install(package: Package, place_of: Callable[[File], Path], observer: Observer) -> list[Path]:
    """Fetch what is missing or wrong, and place it. Returns the package's files, where they now lie."""
    targets = {file: place_of(file) for file in package.files}
    wanted = []
    for file in package.files:
        if _is_published(file, targets[file], observer):
            continue
        if _is_another_tokenizer(file, targets[file]):
            targets[file] = _own_tokenizer_path(package, targets)
            if _is_published(file, targets[file], observer):
                continue
        elif _is_the_users_own(file, targets[file]):
            log.warning("%s is not the published file. It opens, so it is left as it is", targets[file])
            continue
        wanted.append(file)

    sources = Download(package, observer, lambda file: f"as {targets[file]}").fetch(wanted, thorough=True)
    for file, source in sources.items():
        target = targets[file]
        if target.exists():
            if _same_bytes(source, target):
                continue
            _set_aside(target)  # even one that we placed: the user may have copied a fine-tune over it
        observer.update(f"Placing {target.name}")
        _place(file, source, target)
    return [target for target in targets.values() if target.exists()]


def _is_published(file: File, target: Path, observer: Observer) -> bool:
    if not (file.hash and target.is_file() and file.size in (None, target.stat().st_size)):
        return False
    return has_hash(target, file.hash, observer.checking(target))


def _is_as_in_the_cache(file: File, target: Path) -> bool:
    is_as_large = target.is_file() and target.stat().st_size == (file.size or target.stat().st_size)
    return is_as_large and any(_same_bytes(copy, target) for copy in _cached_copies(file))


def _same_bytes(one: Path, other: Path) -> bool:
    filecmp.clear_cache()
    return one.samefile(other) or filecmp.cmp(one, other, shallow=False)


def _is_another_tokenizer(file: File, target: Path) -> bool:
    """Many models call theirs tokenizer.json. Only in a folder that we named is that name ours."""
    is_in_a_shared_folder = file.is_tokenizer and "/" not in file.placed_name
    return is_in_a_shared_folder and target.exists() and not _is_as_in_the_cache(file, target)


def _own_tokenizer_path(package: Package, targets: dict[File, Path]) -> Path:
    from ..text.tokenizer import own_tokenizer_path

    gemma = next(file for file in package.files if file.component is Component.GEMMA)
    return own_tokenizer_path(targets[gemma])


def _is_the_users_own(file: File, target: Path) -> bool:
    """A file that opens and has another size, such as the user's own conversion, is no spoilt copy of ours."""
    from ..text.tokenizer import read_tokenizer
    from ..weights.access import Access
    from ..weights.reading import read_file

    sizes = {file.size, *(copy.stat().st_size for copy in _cached_copies(file))}
    if not target.is_file() or target.stat().st_size in sizes:
        return False
    try:
        if file.is_tokenizer:
            read_tokenizer(target)
        else:
            read_file(target, Access.HEADER)
    except SanaError:
        return False
    return True


def _cached_copies(file: File) -> list[Path]:
    return RepositoryCache(file.repository).copies(file) if file.repository else []


def _set_aside(target: Path) -> None:
    names = (f"{target.name}.replaced{number or ''}" for number in itertools.count())
    aside = next(path for path in map(target.with_name, names) if not path.exists())
    try:
        target.rename(aside)
    except OSError as error:
        raise SanaError(f"{target}: cannot be replaced ({error.strerror}); close what has it open") from error
    log.warning("%s was not the published file. It is kept as %s", target, aside.name)


def _place(file: File, source: Path, target: Path) -> None:
    if file.repository is not None:
        link_or_copy(source, target)
        return
    with replacing(target) as scratch:  # through a link, overwriting it would spoil the installed package
        shutil.copyfile(source, scratch)
