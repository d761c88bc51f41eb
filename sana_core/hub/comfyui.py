"""Placing a package where ComfyUI's loaders look. What the user put there is never lost."""

import filecmp
import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import SanaError, explaining, log
from ..files.writing import link_or_copy
from ..runtime.components import Component
from . import cache, catalogue
from .catalogue import File, Package
from .download import Observer, fetch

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


def place_among(roots: Sequence[Path], file: File) -> Path:
    """Return where a file lies among the folders of its component, or else where it should go."""
    # Shards stay together, and the optional tokenizer stays beside its Gemma.
    leader = _gemma_of(catalogue.package(catalogue.DEFAULT_PACKAGE)) if file.is_optional else file
    holding = (root for root in roots if (root / leader.placed_name.partition("/")[0]).exists())
    named_so = (root for root in roots if root.name == MODEL_FOLDERS[file.component])  # An older name is "unet".
    return next(itertools.chain(holding, named_so, roots)) / file.placed_name


def install(package: Package, place_of: Callable[[File], Path], observer: Observer) -> list[Path]:
    """Fetch what is missing or wrong, and place it. Return the package's files, where they now lie."""

    def is_in_place(file: File) -> bool:
        return cache.has_hash(targets[file], file.hash, file.size, observer.checking)

    targets = {file: place_of(file) for file in package.files}
    wanted = []
    for file in package.files:
        if is_in_place(file):
            continue
        if file.placed_name == "tokenizer.json" and targets[file].exists():  # Many models use this name.
            from ..text.tokenizer import own_tokenizer_path

            targets[file] = own_tokenizer_path(targets[_gemma_of(package)])
            if is_in_place(file):
                continue
        elif _is_the_users_own(file, targets[file]):
            log.warning("%s is not the published file. It opens, so it is left as it is", targets[file])
            continue
        wanted.append(file)

    for file, source in fetch(package, wanted, observer, place_by_hand=lambda file: f"as {targets[file]}").items():
        target = targets[file]
        if target.exists():
            if _same_bytes(source, target):
                continue
            _set_aside(target)  # Even if we placed it, the user may have copied a fine-tune over it.
        observer.update(f"Placing {target.name}")
        # Overwriting a bundled file through a link would spoil the installed package.
        link_or_copy(source, target, may_link=file.repository is not None)
    return [target for target in targets.values() if target.exists()]


def _gemma_of(package: Package) -> File:
    return next(file for file in package.files if file.component is Component.GEMMA)


def _same_bytes(one: Path, other: Path) -> bool:
    filecmp.clear_cache()
    return one.samefile(other) or filecmp.cmp(one, other, shallow=False)


def _is_the_users_own(file: File, target: Path) -> bool:
    """Return whether it opens and has another size, as a user's conversion does and a spoilt copy does not."""
    sizes = {file.size, *(copy.stat().st_size for copy in cache.copies(file).values())}
    if not target.is_file() or target.stat().st_size in sizes:
        return False
    from ..checkpoints.checkpoint import Access
    from ..checkpoints.reading import read_file
    from ..text.tokenizer import read_tokenizer

    with suppress(SanaError):
        return bool(read_tokenizer(target) if file.is_tokenizer else read_file(target, Access.HEADER))
    return False


def _set_aside(target: Path) -> None:
    names = (f"{target.name}.replaced{number or ''}" for number in itertools.count())
    aside = next(path for path in map(target.with_name, names) if not path.exists())
    with explaining(f"{target}: cannot be replaced", "close what has it open", OSError):
        target.rename(aside)
    log.warning("%s was not the published file. It is kept as %s", target, aside.name)
