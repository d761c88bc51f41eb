"""From a source model to a GGUF file, and how far the file's output lies from the source's."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from ..checkpoints.building import build
from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.folders import open_component
from ..checkpoints.lora import read_lora
from ..checkpoints.taesana import is_taesana
from ..devices.hardware import CPU
from ..errors import SanaError, log
from ..models.sana import Denoiser
from ..runtime.components import Component
from ..runtime.int8 import small_calls
from ..runtime.runner import Runner
from ..weights.formats import QuantizedWeight
from .gguf_writer import plan, write_gguf

_FORK_HEADS = 16


def convert(
    source: Checkpoint,
    component: Component,
    recipe: str,
    target: Path,
    decoder_only: bool,
    lora_files: Sequence[tuple[str, float]],
    progress: Callable[[str, float], None],
) -> tuple[Counter[str], float]:
    """Write the file. Return how many tensors it has of each type, and the relative error of its output."""
    if is_taesana(source.tensors):
        raise source.error("this is TAESANA, which GGUF would make no smaller; use the file as it is")
    # The writer still needs the tensors that building takes out.
    runner = build(replace(source, tensors=dict(source.tensors)), component, dtype=torch.float32)
    network = runner.network
    entries = plan(network, source, recipe, decoder_only)
    loras = [read_lora(file, runner, strength) for file, strength in lora_files]
    for file in (*(version.path for version in source.sources), *(lora.path for lora in loras)):
        if target.exists() and target.samefile(file):
            raise SanaError(f"{target}: is a source, which is never overwritten; choose another name")
    kinds = [(source.tensors[entry.name], entry.kind) for entry in entries]
    if any(isinstance(weight, QuantizedWeight) and weight.quant != kind for weight, kind in kinds):
        log.warning(
            "%s is quantized already, and its error stays; an unquantized source gives a better file", source.path
        )
    if isinstance(network, Denoiser) and network.sizes.num_cross_heads != _FORK_HEADS:
        log.warning(
            "The stable-diffusion.cpp fork would draw wrongly from this file: it assumes %d cross-attention heads,"
            " and this model has %d. Only the 0.6B model suits it",
            _FORK_HEADS,
            network.sizes.num_cross_heads,
        )
    write_gguf(target, network, source, loras, entries, lambda done: progress("write", done))
    progress("check", 0)
    runner.use_loras(loras)
    expected = _probe(runner)
    del runner, network
    progress("check", 0.5)
    found = _probe(build(open_component(target, component), component, dtype=torch.float32))
    progress("check", 1)
    return Counter(entry.kind for entry in entries), float((found - expected).norm() / expected.norm())


@torch.inference_mode()
def _probe(runner: Runner) -> Tensor:
    with runner.loras.applied(CPU):
        return next(iter(small_calls(runner.network).values()))()
