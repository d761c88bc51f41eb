"""Finding a component in a folder: Diffusers' layout, ComfyUI's, or loose files."""

import os
from collections.abc import Iterable
from pathlib import Path

from ..errors import SanaError, log
from .checkpoint import Checkpoint
from .components import Component
from .kinds import identify, looks_like_base_gemma, why_not
from .layouts import as_component
from .reading import read_checkpoint
from .safetensors_file import INDEX, SHARD, shards

MODEL_SUFFIXES = frozenset({".gguf", ".safetensors", ".sft", ".pth", ".pt", ".ckpt", ".bin"})


def open_component(location: str | Path, component: Component) -> Checkpoint:
    """The component in a file or in a folder, under the project's tensor names."""
    path = Path(location)
    return as_component(_pick(path, component) if os.path.isdir(path) else read_checkpoint(path), component)


def one_per_model(names: Iterable[str]) -> list[str]:
    """The names, with each sharded model standing once, as the first shard that is there."""
    firsts: dict[str, str] = {}
    for name in sorted(names):
        match = SHARD.fullmatch(name)
        firsts.setdefault(match["stem"] + match["tail"] if match else name, name)
    return list(firsts.values())


def _model_files(folder: Path) -> list[Path]:
    try:
        names = sorted(entry.name for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        raise SanaError(f"{folder}: cannot be listed ({error.strerror}); check its permissions") from error
    # An index whose shards are all absent is a leftover from another variant.
    indexes = {name: shards(folder / name) for name in names if INDEX.fullmatch(name)}
    indexed = {shard.name for listed in indexes.values() for shard in listed}
    loose = [name for name in names if Path(name).suffix.lower() in MODEL_SUFFIXES and name not in indexed]
    live = [name for name, listed in indexes.items() if any(shard.name in names for shard in listed)]
    return [folder / name for name in live + one_per_model(loose) if not (folder / name).is_dir()]


def _snapshot_in(folder: Path) -> Path:
    """The hub's cache keeps a repository's files under the commit that refs/main names."""
    try:
        snapshot = folder / "snapshots" / (folder / "refs" / "main").read_text("ascii").strip()
    except (OSError, ValueError):
        return folder
    return snapshot if snapshot.is_dir() else folder


def _pick(folder: Path, component: Component) -> Checkpoint:
    folder = _snapshot_in(folder)
    names = [component.diffusers_folder, component.comfy_folder, *["checkpoints"] * (component is Component.DENOISER)]
    folder = next((folder / name for name in names if os.path.isdir(folder / name)), folder)
    readable, failures = [], []
    for path in _model_files(folder):
        try:
            readable.append(read_checkpoint(path))
        except SanaError as error:
            failures.append(error)
    matches = [checkpoint for checkpoint in readable if identify(checkpoint) is component]
    if not matches:
        if failures:
            raise failures[0]
        is_a_parts_folder = folder.name in {other.diffusers_folder for other in Component}
        if len(readable) == 1 and (is_a_parts_folder or why_not(readable[0])):
            return readable[0]  # as_component says what it is
        raise SanaError(f"{folder}: holds no {component.label}; put one there, or name its file with {component.flag}")
    best = max(matches, key=_merit)
    for failure in failures:
        log.warning("Passed over %s", failure)
    if len(matches) > 1:
        log.info("%s holds %d files for the %s; using %s", folder, len(matches), component.label, best.path.name)
    return best


def _merit(checkpoint: Checkpoint) -> tuple[bool, int, bool, bool, int]:
    """Sprint and the tuned Gemma first; then the whole model, the default Q8_0, no variant suffix, the most bits."""
    tensors = checkpoint.tensors.values()
    component = identify(checkpoint)
    is_sprint = any("guidance_embedder." in name or "cfg_embedder." in name for name in checkpoint.tensors)
    is_meant = is_sprint or (component is Component.GEMMA and not looks_like_base_gemma(checkpoint))
    is_default = component is Component.DENOISER and {stored.quant for stored in tensors} == {None, "Q8_0"}
    is_variant = any(f".{variant}" in checkpoint.path.name.lower() for variant in ("fp16", "bf16", "fp32"))
    return is_meant, len(tensors), is_default, not is_variant, sum(stored.data.nbytes for stored in tensors)
