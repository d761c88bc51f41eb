"""Guidance, samplers and schedules in ComfyUI's own sampling loop."""

import math
from typing import Any

import comfy.latent_formats
from torch import Tensor

from ....sana_core.errors import SanaError
from ....sana_core.limits import CELL
from .. import current_prompt
from ..control import prepare_controls
from ..notices import say
from . import latents, patches
from .conditioning import check_positive, has_words

_STOCK_EMPTY_LATENTS = ("EmptyLatentImage", "EmptySD3LatentImage")
_HOST_RESIZES_EMPTY_LATENTS = hasattr(comfy.latent_formats.LatentFormat, "spacial_downscale_ratio")
_IDLE_LEVEL = 0.05  # of the first level; a step from so little noise changes nothing


def around_sampling(
    executor: Any, noise: Tensor, latent: Tensor, sampler: Any, sigmas: Tensor, mask: Tensor | None = None,
    *args: Any, **kwargs: Any,
) -> Tensor:  # fmt: skip
    """All that runs in ComfyUI's sampling loop passes through here, while its tensors are still on the CPU."""
    guider, node = executor.class_obj, current_prompt.running_node()
    guider.model_patcher.check_lora_was_added()
    sizes = guider.model_patcher.model.diffusion_model.sizes
    is_our_node = node.get("class_type") in ("SanaSprintSampler", "SanaSprintLive")
    if not is_our_node:
        source = current_prompt.source_of(node, "latent_image")
        if not _HOST_RESIZES_EMPTY_LATENTS and source.get("class_type") in _STOCK_EMPTY_LATENTS:
            height, width = (max(1, round(side * latents.STOCK_CELL / CELL)) for side in latent.shape[2:])
            noise, latent = noise[..., :height, :width], latent[..., :height, :width]
        _check_sampler(sampler, sigmas, sizes.is_sprint)
        if sizes.is_sprint:
            _check_guidance(guider)
        if len(sigmas) > 1 and not _check_denoise(node, latent, sigmas):
            latents.check_start(latent, mask, float(sigmas[0]))
        latents.check_stock_mask(mask)
        latents.check_size(latent, sizes.native_side)
    for conds in guider.conds.values():
        for cond in conds:
            check_positive(cond, latent.shape[2:])
            prepare_controls(cond, latent)
            _start_from_the_first_step(cond)
    patches.check_model(guider.model_patcher, has_own_schedule=is_our_node or _has_our_schedule(node))
    with patches.watching(guider):
        return executor(noise, latent, sampler, sigmas, mask, *args, **kwargs)


def _has_our_schedule(node: current_prompt.Node) -> bool:
    return current_prompt.source_of(node, "sigmas").get("class_type") == "SanaSprintSchedule"


def _start_from_the_first_step(cond: dict[str, Any]) -> None:
    """Sprint's first level is a hair above 1, which ComfyUI would take for earlier than 0 percent."""
    if not cond.get("start_percent") and not cond.get("clip_start_percent"):
        cond.pop("start_percent", None)
        if "clip_start_percent" in cond:
            cond["end_percent"] = min(cond.get("end_percent", 1.0), cond.pop("clip_end_percent", 1.0))
            del cond["clip_start_percent"]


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
    text = cond.get("cross_attn")
    return text is not None and has_words(text, cond) and not any(text is each for each in positive)


def _check_sampler(sampler: Any, sigmas: Tensor, is_sprint: bool) -> None:
    name, steps = getattr(getattr(sampler, "sampler_function", None), "__name__", None), len(sigmas) - 1
    if name == "sample_scm":
        raise SanaError("the scm sampler of ComfyUI_ExtraModels needs that pack's MODEL; use the Sana Sprint Sampler")
    if not is_sprint or steps < 2:
        return
    if name not in ("sample_sana_sprint", "sample_lcm"):
        say(
            "Sana Sprint was trained to get fresh noise at each step, not for euler and its kin."
            " Choose the lcm sampler, the simple scheduler and 2 steps, or use the Sana Sprint Sampler."
        )
    idle = int((sigmas[:-1] < _IDLE_LEVEL * sigmas[0]).sum())
    if 4 * idle >= steps:
        say(f"This scheduler spends {idle} of {steps} steps where there is no noise left. Choose the simple scheduler.")


def _check_denoise(node: current_prompt.Node, latent: Tensor, sigmas: Tensor) -> bool:
    """Whether it has said that the picture is discarded."""
    denoise = (current_prompt.source_of(node, "sigmas") or node).get("inputs", {}).get("denoise", 1)
    if denoise == 1 or sigmas[0] < latents.FULL_NOISE or not latent.any():
        return False
    steps = len(sigmas) - 1
    say(
        f"denoise drops whole steps: with steps at {steps}, anything above {steps / (steps + 1):.3f} discards"
        " the picture. Lower it, or use the Sana Sprint Sampler, whose strength has no such jumps."
    )
    return True
