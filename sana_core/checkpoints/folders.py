"""Finding a component in a file or a folder."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..errors import SanaError, explaining, log
from ..runtime.components import Component, MissingComponentError
from ..weights.formats import QuantizedWeight
from .checkpoint import Access, Checkpoint
from .kinds import components_in, is_sprint, looks_like_base_gemma, why_not
from .layouts import as_component
from .reading import INDEX, one_per_model, read_checkpoint, shards
from .taesana import is_taesana

MODEL_SUFFIXES = frozenset({".gguf", ".safetensors", ".sft", ".pth", ".pt", ".ckpt", ".bin"})
# Where repositories and model folders keep each component.
_SUBFOLDERS = {
    Component.DENOISER: ("transformer", "diffusion_models", "checkpoints"),
    Component.GEMMA: ("text_encoder", "text_encoders"),
    Component.VAE: ("vae",),
    Component.CONTROL_NET: ("controlnet", "checkpoints"),
}

Reader = Callable[[Path, Access], Checkpoint]


def open_component(
    location: str | Path, component: Component, access: Access = Access.COPY, read: Reader = read_checkpoint
) -> Checkpoint:
    """Return the component in a file or in a folder, under the project's tensor names.

    Choosing in a folder reads every header. Whoever opens several components can give a `read` that remembers.
    """
    path = _pick(Path(location), component, read) if os.path.isdir(Path(location)) else Path(location)
    return as_component(read(path, access), component)


def _model_files(folder: Path) -> list[Path]:
    with explaining(f"{folder}: cannot be listed", "check its permissions", OSError):
        names = sorted(entry.name for entry in folder.iterdir() if not entry.name.startswith("."))
    # An index whose shards are all absent is a leftover from another variant.
    indexes = {name: shards(folder / name) for name in names if INDEX.fullmatch(name)}
    indexed = {shard.name for listed in indexes.values() for shard in listed}
    loose = [name for name in names if Path(name).suffix.lower() in MODEL_SUFFIXES and name not in indexed]
    live = [name for name, listed in indexes.items() if any(shard.name in names for shard in listed)]
    return [folder / name for name in live + one_per_model(loose) if not (folder / name).is_dir()]


def _snapshot_in(folder: Path) -> Path:
    """Return the snapshot that refs/main names in the hub's cache, else the newest, else the folder itself."""
    with suppress(OSError, ValueError):
        snapshot = folder / "snapshots" / (folder / "refs" / "main").read_text("ascii").strip()
        if snapshot.is_dir():
            return snapshot
    snapshots = folder.glob("snapshots/*") if folder.name.startswith("models--") else ()
    return max(filter(os.path.isdir, snapshots), key=os.path.getmtime, default=folder)


def _pick(folder: Path, component: Component, read: Reader) -> Path:
    folder = _snapshot_in(folder)
    folder = next((folder / name for name in _SUBFOLDERS[component] if os.path.isdir(folder / name)), folder)
    files = _model_files(folder)
    if len(files) == 1 and folder.name in {known.diffusers_folder for known in Component}:
        return files[0]
    matches = []
    failures = []
    for path in files:
        try:
            checkpoint = read(path, Access.HEADER)
            if component in components_in(checkpoint):
                matches.append(checkpoint)
        except SanaError as error:
            failures.append(error)
    if not matches:
        if failures:
            raise failures[0]
        if len(files) == 1 and (cause := why_not(checkpoint)):
            raise checkpoint.error(cause)
        raise MissingComponentError(f"{folder}: holds no {component.label}; put one there, or name its file", component)
    best = max(matches, key=lambda checkpoint: _merit(checkpoint, component))
    for failure in failures:
        log.warning("Passed over %s", failure)
    if len(matches) > 1:
        log.info("%s holds %d files for the %s; using %s", folder, len(matches), component.label, best.path.name)
    return best.path


def _merit(checkpoint: Checkpoint, component: Component) -> tuple[bool, int, bool, bool, int]:
    """Prefer Sprint, the tuned Gemma and DC-AE; then the whole model, Q8_0, no variant suffix, the most bits."""
    tensors = components_in(checkpoint)[component]
    if component is Component.GEMMA:
        is_meant = not looks_like_base_gemma(checkpoint)
    else:
        is_meant = is_sprint(tensors) if component is Component.DENOISER else not is_taesana(tensors)
    quants = {weight.quant for weight in tensors.values() if isinstance(weight, QuantizedWeight)}
    is_default = component is Component.DENOISER and quants == {"Q8_0"}
    is_variant = any(f".{variant}" in checkpoint.path.name.lower() for variant in ("fp16", "bf16", "fp32"))
    return is_meant, len(tensors), is_default, not is_variant, sum(weight.data.nbytes for weight in tensors.values())
