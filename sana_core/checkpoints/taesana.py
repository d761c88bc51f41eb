"""TAESANA's files: one for each half, whose tensors are named by their layer's position."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ..weights.formats import Weight
from .checkpoint import Checkpoint
from .reading import read_checkpoint

# The last block of each half. Video autoencoders have such blocks too, but not with the plain convolution named next.
_SIGNS = {"decoder": "28.conv.0.weight", "encoder": "16.conv.0.weight"}
_CONFIRMATIONS = {"decoder": "1.bias", "encoder": "2.bias"}
_SUFFIXES = (".pth", ".safetensors")


def halves_in(tensors: dict[str, Weight]) -> dict[str, Weight]:
    """Return the tensors under `decoder.` and `encoder.`, or nothing if this is no TAESANA."""
    found: dict[str, Weight] = {}
    for half, sign in _SIGNS.items():
        for prefix in (name.removesuffix(sign) for name in tensors if re.fullmatch(rf"(\w*{half}\.)?{sign}", name)):
            if prefix + _CONFIRMATIONS[half] in tensors:
                names = (name for name in tensors if name.startswith(prefix))
                found |= {f"{half}.{name.removeprefix(prefix)}": tensors[name] for name in names}
    return found


def is_taesana(names: Iterable[str]) -> bool:
    return any(f"{half}.{sign}" in names for half, sign in _SIGNS.items())


def other_half_places(path: Path) -> list[Path]:
    """Return where the other half of this file may lie."""
    if not (named := list(re.finditer("decoder|encoder", path.stem, re.IGNORECASE))):
        return [path.with_name(f"taesana_encoder{suffix}") for suffix in _SUFFIXES]
    last = named[-1]
    other = ("en" if last[0].lower() == "decoder" else "de") + last[0][2:]
    other = other.upper() if last[0].isupper() else other.capitalize() if last[0].istitle() else other
    start = path.stem[: last.start()] + other
    # A browser numbers a second download, perhaps of only one half.
    stems = (start + path.stem[last.end() :], start)
    return list(dict.fromkeys(path.with_name(stem + suffix) for stem in stems for suffix in (path.suffix, *_SUFFIXES)))


def lay_out(checkpoint: Checkpoint) -> None:
    """Add the other half from beside the file, and give a lone convolution a name within its stage."""
    other_half = next(filter(os.path.isfile, other_half_places(checkpoint.path)), None)
    if other_half and not all(checkpoint.has(half) for half in _SIGNS):
        _add_other_half(checkpoint, other_half)
    if not checkpoint.has("decoder."):
        raise checkpoint.error("this is TAESANA's encoder alone; put taesana_decoder.pth beside it, and choose that")
    checkpoint.rename(lambda name: [re.sub(r"^(\w+\.\d+)\.(weight|bias)$", r"\1.conv.\2", name)])


def _add_other_half(checkpoint: Checkpoint, path: Path) -> None:
    other = read_checkpoint(path, checkpoint.access)
    tensors = halves_in(other.tensors)
    if not tensors.keys() - checkpoint.tensors.keys():
        raise other.error(f"this is not the other half of {checkpoint.path.name}; replace it, or move it elsewhere")
    checkpoint.tensors = tensors | checkpoint.tensors
    checkpoint.sources = checkpoint.sources + other.sources
