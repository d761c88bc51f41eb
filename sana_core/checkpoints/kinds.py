"""What a file is, told from its tensors' names."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from ..errors import log
from ..runtime.components import Component
from ..weights.formats import Weight
from . import taesana
from .checkpoint import INNER_WRAPPERS, Checkpoint
from .lora import is_lora

SPIECE = "spiece_model"  # the tokenizer, as a tensor of bytes in ComfyUI's files

# Several signs for each component, so that a file which lacks one tensor is still known for what it is.
_SIGNS = {
    Component.DENOISER: r"transformer_blocks\.\d+\.ff\.conv_(depth|inverted)\.|blocks\.\d+\.mlp\.\w+_conv\.",
    Component.GEMMA: r"layers\.\d+\.p(re|ost)_feedforward_layernorm\.|blk\.\d+\.post_ffw_norm\.",
    Component.VAE: r"decoder\.(up_blocks\.\d+\.\d+\.(conv|conv1|attn)|stages\.\d+\.op_list)\.",
}


class _Kind(NamedTuple):
    sign: str
    name: str
    fix: str = "use a GGUF, BF16, F16, F32 or FP8 file"


# These have a component's tensors too.
_LOOKALIKES = [
    _Kind(r"quant_state\.bitsandbytes|absmax$", "a bitsandbytes 4-bit (bnb-4bit) model"),
    _Kind(r"SCB$", "a bitsandbytes 8-bit model"),
    _Kind(r"(wscales|wtscale|wcscales|smooth_orig)$", "a Nunchaku (SVDQuant) model"),
    _Kind(r"qzeros$", "a GPTQ or AWQ model"),
    _Kind(r"(scale_weight|weight_scale(_2|_inv)?|_scale)$", "an INT8, FP4 or microscaled model"),
    _Kind(r"hada_w|lokr_|oft_", "a LyCORIS or OFT adapter", "use a plain LoRA"),
    _Kind(r"(conv_temp|t_conv)\.", "a Sana Video model", "use one of Sana's picture models"),
    _Kind(r"self_attn\.q_norm\.|attn_q_norm\.", "another language model, such as Gemma 3", "use Gemma 2 2B IT"),
    _Kind(
        r"encoder\.(project_in\.conv|conv_in)\.conv\.|decoder\.(stages|up_blocks)\..*running_mean$",
        "a DC-AE for other models (-in or -mix)",
        "use dc-ae-f32c32-sana",
    ),
]
_OTHER_MODELS = [
    _Kind(r"controlnet[._]|input_hint_block\.", "a ControlNet for another model"),
    _Kind(r"(double_blocks|single_transformer_blocks)\.", "a Flux model"),
    _Kind(r"joint_blocks\.", "a Stable Diffusion 3 model"),
    _Kind(r"input_blocks\.|down_blocks\.\d+\.attentions\.", "a Stable Diffusion model"),
    _Kind(r"decoder\.(mid|mid_block)\.", "a Stable Diffusion or Flux VAE"),
    _Kind(r"(13|18)\.conv\.4\.", "a tiny autoencoder (TAESD) for another model"),
    _Kind(r"adaln_single\.|blocks\.\d+\.cross_attn\.kv_linear\.", "a PixArt model"),
    _Kind(r"(encoder\.block|enc\.blk)\.", "a T5 text encoder"),
    _Kind(r"text_model\.", "a CLIP text encoder"),
    _Kind(r"(layers\.\d+\.self_attn|blk\.\d+)\.", "another language model"),
]
_GEMMA_2B = re.compile(r"gemma[-_ .]?2[-_ .]?2b", re.IGNORECASE)
_TUNED = re.compile(r"(?<![a-z])(it|instruct|elm)(?![a-z])|2bit|sana", re.IGNORECASE)


def components_in(checkpoint: Checkpoint) -> dict[Component, dict[str, Weight]]:
    """Return each component's tensors, without the prefix that they lie under. One file can hold a whole model."""
    if is_lora(checkpoint):
        return {}
    tensors = {INNER_WRAPPERS.sub("", name): weight for name, weight in checkpoint.tensors.items()}
    prefixes = {component: _prefixes(tensors, sign) for component, sign in _SIGNS.items()}
    every_prefix = list(chain(*prefixes.values()))
    found = {}
    for component, candidates in prefixes.items():
        if candidates:
            selected = _under(tensors, _one_prefix(checkpoint, component, candidates), every_prefix)
            if not _first_match(selected, _LOOKALIKES):
                found[component] = selected
    if Component.DENOISER in found:
        found = _with_control_net(found.pop(Component.DENOISER)) | found
    if Component.VAE not in found and (halves := taesana.halves_in(tensors)):
        found[Component.VAE] = halves
    return found


def _with_control_net(tensors: dict[str, Weight]) -> dict[Component, dict[str, Weight]]:
    """Return the components that tensors with a denoiser's names make up.

    Diffusers' ControlNet is made of a denoiser's modules. NVIDIA's lies in one file with its denoiser.
    """
    if any(name.startswith("controlnet_blocks.") for name in tensors):
        return {Component.CONTROL_NET: tensors}
    denoiser = {name: weight for name, weight in tensors.items() if not name.startswith("controlnet.")}
    return {Component.DENOISER: denoiser} | ({Component.CONTROL_NET: tensors} if len(denoiser) < len(tensors) else {})


def _prefixes(names: Iterable[str], sign: str) -> list[str]:
    pattern = re.compile(rf"(?P<prefix>(?:[^.]+\.)*?)(?:{sign})")
    return sorted({match["prefix"] for match in map(pattern.match, names) if match})


def _one_prefix(checkpoint: Checkpoint, component: Component, prefixes: Sequence[str]) -> str:
    if len(prefixes) == 1:
        return prefixes[0]
    averaged = [prefix for prefix in prefixes if "ema" in re.split(r"[._]", prefix.lower())]
    if len(averaged) != 1:
        places = " and ".join(ascii(prefix[:60]) for prefix in prefixes[:2])
        raise checkpoint.error(f"it holds a {component.label} under both {places}; save the one that you want alone")
    log.info("%s: holds two copies of the %s; using the EMA one", checkpoint.path, component.label)
    return averaged[0]


def _under(tensors: dict[str, Weight], prefix: str, every_prefix: Sequence[str]) -> dict[str, Weight]:
    """Return what lies under `prefix`, less the other components that lie deeper."""
    deeper = {other.removeprefix(prefix).partition(".")[0] for other in every_prefix if other.startswith(prefix)}
    inside = {name.removeprefix(prefix): weight for name, weight in tensors.items() if name.startswith(prefix)}
    return {name: weight for name, weight in inside.items() if name.partition(".")[0] not in deeper}


def why_not(checkpoint: Checkpoint) -> str | None:
    """Return what a file is that we cannot use, and what to do, if it is of a kind that we know."""
    if lookalike := _first_match(checkpoint.tensors, _LOOKALIKES):
        return f"this is {lookalike.name}, which is not supported; {lookalike.fix}"
    if not components_in(checkpoint) and (other := _first_match(checkpoint.tensors, _OTHER_MODELS)):
        return f"this is {other.name}, and no part of Sana; choose another file"
    return None


def _first_match(names: Iterable[str], kinds: Sequence[_Kind]) -> _Kind | None:
    lines = "\n".join(names)
    return next((kind for kind in kinds if re.search(rf"(^|\.)({kind.sign})", lines, re.MULTILINE)), None)


def is_sprint(names: Iterable[str]) -> bool:
    # Only the distilled model takes the guidance as an input.
    return any("guidance_embedder." in name or "cfg_embedder." in name for name in names)


def has_qk_norm(names: Iterable[str]) -> bool:
    return any(".norm_q." in name for name in names)


def looks_like_base_gemma(checkpoint: Checkpoint) -> bool:
    """Judge by what the model is called and what it comes with, as the base model has the tuned one's shapes."""
    if any(".cap_embedder." in name for name in checkpoint.tensors):  # This is Lumina's whole checkpoint.
        return True
    header = (checkpoint.metadata.get(f"general.{key}") for key in ("name", "basename", "finetune"))
    path = checkpoint.path.absolute()
    labels = [str(label) for label in (path.name, checkpoint.config.get("_name_or_path"), *header) if label]
    if not any(map(_GEMMA_2B.search, labels)):
        labels.append(path.parent.name)
    is_tuned = "tokenizer.chat_template" in checkpoint.metadata or any(map(_TUNED.search, labels))
    return any(map(_GEMMA_2B.search, labels)) and not is_tuned
