"""What a model file is, in words. No weight is read."""

import math
import os
from collections import Counter
from pathlib import Path

from ..errors import SanaError
from ..models.building import outline
from ..models.dcae import Autoencoder
from ..models.denoiser import Denoiser
from ..models.gemma import Gemma
from ..weights.checkpoint import Checkpoint
from ..weights.components import Component
from ..weights.kinds import identify, looks_like_base_gemma, why_not
from ..weights.layouts import with_our_names
from ..weights.lora import ranks
from ..weights.reading import read_checkpoint
from ..weights.safetensors_file import shards

_NODES = {Component.DENOISER: "Denoiser", Component.GEMMA: "Gemma", Component.VAE: "VAE"}
_TYPES = {"torch.float64": "F64", "torch.float32": "F32", "torch.float16": "F16", "torch.bfloat16": "BF16"}


def describe(path: Path) -> dict[str, str]:
    """Lines by their labels. A file that would not load is an error that says why."""
    if os.path.isdir(path):
        raise SanaError(f"{path}: is a folder; name one of the files in it")
    checkpoint = read_checkpoint(path)
    if component := identify(checkpoint):
        kind, folder, node, flag = (
            _kind(with_our_names(checkpoint, component), component),
            component.comfy_folder,
            _NODES[component],
            component.flag,
        )
    elif found := ranks(checkpoint):
        kind, folder, node, flag = f"LoRA of rank {', '.join(map(str, found))}", "loras", "LoRA", "--lora"
    else:
        raise checkpoint.error(why_not(checkpoint) or "this is no part of Sana; check that you have the right file")
    files = [each for each in shards(path) if each.is_file()] or [path]
    size = f"{sum(each.stat().st_size for each in files) / 1e6:,.1f} MB"
    values = sum(math.prod(stored.shape) for stored in checkpoint.tensors.values())
    types = Counter(
        stored.quant or _TYPES.get(str(stored.data.dtype), str(stored.data.dtype).removeprefix("torch."))
        for stored in checkpoint.tensors.values()
    )
    return {
        "File": str(path),
        "Kind": kind,
        "Size": f"{size}{f' in {len(files)} shards' if files[1:] else ''}, {values / 1e6:,.1f} million values",
        "Types": ", ".join(f"{count} {name}" for name, count in types.most_common()),
        "Folder": f"ComfyUI/models/{folder}",
        "Loader": f"Sana Sprint {node} Loader, or {flag}",
    }


def _kind(checkpoint: Checkpoint, component: Component) -> str:
    network = outline(checkpoint, component)
    if isinstance(network, Denoiser):
        sizes = network.sizes
        family = "Sana Sprint" if sizes.is_sprint else "Sana 1.5" if sizes.norms_queries else "Sana"
        billions = sum(each.numel() for each in network.parameters()) / 1e9
        # The 4.8B model has 4.7 billion, so the published names go by shape.
        named = {(1152, 28): "0.6B", (2240, 20): "1.6B", (2240, 60): "4.8B"}.get((sizes.width, sizes.blocks))
        sampler = "Sana Sprint Sampler" if sizes.is_sprint else "KSampler"
        return f"{family} {named or f'{billions:.2g}B'} denoiser, {sizes.native_side} px, for the {sampler}"
    if isinstance(network, Gemma):
        doubt = "; it looks like the base model, and Sana needs gemma-2-2b-it" * looks_like_base_gemma(checkpoint)
        return f"{component.label}, {network.sizes.layers} layers, {network.sizes.width} wide{doubt}"
    assert isinstance(network, Autoencoder)
    return ("DC-AE-Lite" if network.sizes.shuffles else "DC-AE") + ("" if network.encoder else ", the decoder alone")
