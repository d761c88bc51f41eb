"""What a model file is, in words."""

import math
import os
from collections import Counter
from pathlib import Path

from ..checkpoints.building import outline
from ..checkpoints.checkpoint import Access, Checkpoint
from ..checkpoints.kinds import components_in, looks_like_base_gemma, why_not
from ..checkpoints.layouts import as_component
from ..checkpoints.lora import NOISE_LOADER, is_lora, kind_of_lora, refuse_hypernoise
from ..checkpoints.reading import read_checkpoint
from ..checkpoints.variants import PUBLISHED_SIZES
from ..errors import SanaError
from ..hub.comfyui import LOADERS, LORA_FOLDER, MODEL_FOLDERS
from ..models.autoencoder import Autoencoder
from ..models.gemma import Gemma
from ..models.sana import ControlNet, Denoiser
from ..runtime.components import Component
from ..text.tokenizer import read_tokenizer
from .model_flags import FLAGS


def describe(path: Path) -> dict[str, str]:
    """Return lines by their labels. A file that would not load is an error that says why."""
    if os.path.isdir(path):
        raise SanaError(f"{path}: is a folder; name one of the files in it")
    if path.name.endswith(("tokenizer.json", "tokenizer.model")):
        return {
            "File": str(path),
            "Kind": f"tokenizer of {read_tokenizer(path).size:,} tokens",
            "Folder": "beside the text encoder, or name it with --tokenizer",
        }
    checkpoint = read_checkpoint(path, Access.HEADER)
    if components := list(components_in(checkpoint)):
        kind = "; ".join(_kind(checkpoint, component) for component in components)
        folder = MODEL_FOLDERS[components[0]] if len(components) == 1 else "checkpoints"
        loader = "; ".join(f"{LOADERS[component]}, or {FLAGS[component]}" for component in components)
    elif is_lora(checkpoint):
        kind = kind_of_lora(checkpoint)
        folder = LORA_FOLDER
        loader = f"{LOADERS[None]}, or --lora"
        try:
            refuse_hypernoise(path)
        except SanaError:
            loader = NOISE_LOADER
    else:
        raise checkpoint.error(why_not(checkpoint) or "this is no part of Sana; check that you have the right file")
    files = [version.path for version in checkpoint.sources]
    size = f"{sum(file.stat().st_size for file in files) / 1e6:,.1f} MB"
    if len(files) > 1:
        size += f" in {len(files)} shards"
    values = sum(math.prod(weight.shape) for weight in checkpoint.tensors.values())
    types = Counter(weight.type_name for weight in checkpoint.tensors.values())
    return {
        "File": str(path),
        "Kind": kind,
        "Size": f"{size}, {values / 1e6:,.1f} million values",
        "Types": ", ".join(f"{count} {name}" for name, count in types.most_common()),
        "Folder": f"ComfyUI/models/{folder}",
        "Loader": loader,
    }


def _kind(checkpoint: Checkpoint, component: Component) -> str:
    match outline(as_component(checkpoint, component), component):
        case Denoiser() as denoiser:
            return _denoiser_kind(denoiser)
        case ControlNet(sizes=sizes) as control_net:
            form = "NVIDIA's" if control_net.follows_first_block else "Diffusers'"
            return f"{component.label} in {form} form, {sizes.num_blocks} blocks, {sizes.hidden_size} wide"
        case Gemma() as gemma:
            kind = f"{component.label}, {gemma.sizes.num_layers} layers, {gemma.sizes.hidden_size} wide"
            is_base = looks_like_base_gemma(checkpoint)
            return f"{kind}; it looks like the base model, and Sana needs gemma-2-2b-it" if is_base else kind
        case vae:
            assert isinstance(vae, Autoencoder)
            return vae.kind if vae.encoder_stages else f"{vae.kind}, the decoder alone"


def _denoiser_kind(denoiser: Denoiser) -> str:
    sizes = denoiser.sizes
    if sizes.is_sprint:
        family = "Sana Sprint"
    elif not sizes.has_qk_norm:
        family = "Sana"
    else:
        family = "Sana Sprint teacher" if math.isclose(sizes.time_scale, 1) else "Sana 1.5"
    billions = sum(weight.numel() for weight in denoiser.parameters()) / 1e9
    # The 4.8B model has 4.7 billion, so the published names go by shape.
    size = PUBLISHED_SIZES.get((sizes.hidden_size, sizes.num_blocks), f"{billions:.2g}B")
    sampler = "Sana Sprint Sampler" if sizes.is_sprint else "KSampler"
    return f"{family} {size} denoiser, {sizes.native_side} px, for the {sampler}"
