"""Answers to what people do out of habit from other models. Settings are never overruled, only explained."""

import math
import re
from typing import Any

import comfy.latent_formats
import torch
from torch import Tensor

from ...sana_core.limits import CELL
from ...sana_core.models.denoiser import Denoiser
from ...sana_core.pictures.sizes import untrained_area_notice
from . import current_prompt
from .control import check_controls
from .notices import say

HAS_WORDS = "sana_has_words"  # in the extras of a conditioning whose prompt was not blank

_LORA_TAG = re.compile(r"<lora:[^<>]+>", re.IGNORECASE)
_PLACING_KEYS = {"area", "mask", "start_percent", "end_percent"}
_RENOISING_SAMPLERS = ("sample_scm", "sample_lcm")
_STOCK_EMPTY_LATENTS = ("EmptyLatentImage", "EmptySD3LatentImage")
_STOCK_CELL = 8
_HOST_RESIZES_EMPTY_LATENTS = hasattr(comfy.latent_formats.LatentFormat, "spacial_downscale_ratio")


def check_prompt(text: str) -> None:
    if _LORA_TAG.search(text):
        say("<lora:name:0.8> in a prompt is read as text. Load the file with the Sana Sprint LoRA Loader.")


def check_negative(cond: dict[str, Any]) -> None:
    check_conditioning({key: value for key, value in cond.items() if key != "area"})
    if cond.keys() & _PLACING_KEYS or cond.get("strength", 1) != 1:
        say("The negative prompt acts on the whole picture in every step. Its area, range and strength are ignored.")


def check_mask(cells: Tensor) -> None:
    if not cells.any():
        say("The mask is empty, so nothing is repainted. Right-click Load Image and paint one in the mask editor.")


def check_size(denoiser: Denoiser, latent: Tensor) -> None:
    height, width = (side * CELL for side in latent.shape[-2:])
    if notice := untrained_area_notice(width, height, denoiser.sizes.native_side):
        say(f"{notice} Draw near that area and scale the picture afterwards; for a photo, set Encode's fit to trained.")


def length_mark(text: Tensor) -> Tensor:
    """Stands as the pooled output, which Sana lacks. ConditioningAverage blends it, and so betrays unequal lengths."""
    return torch.tensor([[float(text.shape[1])]])


def around_sampling(
    executor: Any, noise: Tensor, latent: Tensor, sampler: Any, sigmas: Tensor,
    *args: Any, **kwargs: Any,
) -> Tensor:  # fmt: skip
    """All that runs in ComfyUI's sampling loop passes through here, while its tensors are still on the CPU."""
    guider, node = executor.class_obj, current_prompt.running_node()
    denoiser = guider.model_patcher.model.diffusion_model
    for conds in guider.conds.values():
        for cond in conds:
            check_conditioning(cond)
            check_controls(cond)
    if node.get("class_type") != "SanaSprintSampler":
        if (
            not _HOST_RESIZES_EMPTY_LATENTS
            and current_prompt.source_of(node, "latent_image").get("class_type") in _STOCK_EMPTY_LATENTS
        ):
            height, width = (max(1, round(side * _STOCK_CELL / CELL)) for side in latent.shape[2:])
            noise, latent = noise[..., :height, :width], latent[..., :height, :width]
        if denoiser.sizes.is_sprint:
            _check_guidance(guider)
            _check_sampler(sampler, len(sigmas) - 1)
            _check_denoise(node, latent, sigmas)
    check_size(denoiser, latent)
    return executor(noise, latent, sampler, sigmas, *args, **kwargs)


def check_conditioning(cond: dict[str, Any]) -> None:
    if "area" in cond and cond["area"][0] != "percentage":
        say("Conditioning (Set Area) counts in cells of 8 px, and Sana's have 32. Use the one with percentages.")
    mark, text = cond.get("pooled_output"), cond.get("cross_attn")
    length = mark.item() if mark is not None and mark.numel() == 1 else 0
    is_uneven = length and text is not None and abs(length - text.shape[1]) > 1e-3
    if is_uneven and any(node.get("class_type") == "ConditioningAverage" for node in current_prompt.graph().values()):
        say(
            "ConditioningAverage blends token by token, and these prompts differ in length, so the second is cut"
            " or padded. Word them alike, or use Conditioning (Combine)."
        )


def _check_guidance(guider: Any) -> None:
    positive = [cond.get("cross_attn") for cond in guider.conds.get("positive", ())]
    if not math.isclose(getattr(guider, "cfg", 1.0), 1.0):
        say(
            "Sana Sprint has its guidance built in, so a cfg other than 1 applies it twice and doubles the work."
            " Set cfg to 1, and set guidance with FluxGuidance or the Sana Sprint Sampler."
        )
    elif any(_is_a_real_negative(cond, positive) for cond in guider.conds.get("negative", ())):
        say("At cfg 1 the negative prompt has no effect. Connect it to the Sana Sprint Sampler, where it does.")


def _is_a_real_negative(cond: dict[str, Any], positive: list[Tensor]) -> bool:
    """And not a blank prompt, a zeroed one or the positive one, connected only to fill the socket."""
    if not cond.get(HAS_WORDS):
        return False
    text = cond["cross_attn"]
    return bool(text.any()) and not any(text is each for each in positive)


def _check_sampler(sampler: Any, steps: int) -> None:
    name = getattr(getattr(sampler, "sampler_function", None), "__name__", None)
    if steps > 1 and name not in _RENOISING_SAMPLERS:
        say(
            "Sana Sprint was trained to get fresh noise at each step, not for euler and its kin."
            " Choose the lcm sampler, the simple scheduler and 2 steps, or use the Sana Sprint Sampler."
        )


def _check_denoise(node: current_prompt.Node, latent: Tensor, sigmas: Tensor) -> None:
    denoise = (current_prompt.source_of(node, "sigmas") or node).get("inputs", {}).get("denoise", 1)
    if denoise != 1 and sigmas[0] > 0.999 and latent.any():
        steps = len(sigmas) - 1
        say(
            f"denoise drops whole steps: with steps at {steps}, anything above {steps / (steps + 1):.3f} discards"
            " the picture. Lower it, or use the Sana Sprint Sampler, whose strength has no such jumps."
        )
