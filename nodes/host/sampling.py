"""The SCM sampler inside ComfyUI's sampling loop, which brings masks, progress, previews and cancel."""

from collections.abc import Callable, Sequence
from typing import Any

import comfy.sample
import comfy.samplers
import comfy.utils
import latent_preview
import torch
import torch.nn.functional as F
from torch import Tensor

from ...sana_core.errors import SanaError
from ...sana_core.sampling import scm
from . import notices
from .model import SanaModel


def _check_is_sprint(model: Any) -> None:
    if not isinstance(model, SanaModel):
        raise SanaError("this MODEL is not Sana Sprint; connect the Sana Sprint Denoiser Loader")
    if not model.diffusion_model.sizes.is_sprint:
        raise SanaError("this MODEL is plain Sana, not Sprint; use KSampler with euler, simple, 20 steps and cfg 4.5")


def scm_sampler(noise: scm.Noise | None = None) -> Any:
    """A SAMPLER. `noise` continues the generators that made the first noise, where those are ours."""

    def sample_scm(
        model: Any, x: Tensor, sigmas: Tensor, extra_args: dict[str, Any], callback: Callable[..., None], **_: Any
    ) -> Tensor:
        _check_is_sprint(model.inner_model.inner_model)
        source = noise or scm.Noise.following(model.noise, extra_args.get("seed") or 0)

        def denoise(noisy: Tensor, step: int) -> Tensor:
            if step and extra_args.get("denoise_mask") is not None:
                # ComfyUI blends in the input under the first noise, and two noises blended by a soft mask are too weak.
                # `noisy` holds the input already: name the noise that leaves it as it is.
                model.noise = (noisy - (1 - sigmas[step]) * model.latent_image) / sigmas[step]
            clean = model(noisy, sigmas[step].expand(len(noisy)), **extra_args)
            callback({"x": noisy, "i": step, "sigma": sigmas[step], "sigma_hat": sigmas[step], "denoised": clean})
            return clean

        return scm.sample(denoise, x, sigmas.tolist(), source)

    return comfy.samplers.KSAMPLER(sample_scm)


def sample(
    model: Any, positive: list[Any], latent: dict[str, Any], levels: Sequence[float], seeds: Sequence[int]
) -> Tensor:
    _check_is_sprint(model.model)
    start, mask = latent["samples"].float(), latent.get("noise_mask")
    if mask is not None:
        mask = _cells(mask, start)
    elif levels[0] >= 1:
        start = torch.zeros_like(start)
    # Pictures do not depend on their batch, so it can be cut to what fits.
    room = model.model.diffusion_model.pictures_at_once(start[0, 0].numel(), model.load_device) if len(start) > 1 else 1
    shares = [slice(first, first + room) for first in range(0, len(start), room)]
    steps = len(levels) - 1
    report = latent_preview.prepare_callback(model, steps * len(shares))
    results: list[Tensor] = []
    for share in shares:
        noise = scm.Noise(seeds[share])
        results.append(
            comfy.sample.sample_custom(
                model,
                noise.like(start[share]),
                1.0,
                scm_sampler(noise),
                torch.tensor(levels),
                [[_share_of(text, len(start), share), extras] for text, extras in positive],
                [],
                start[share],
                noise_mask=None if mask is None else _share_of(mask, len(start), share),
                callback=lambda step, clean, x, _: report(len(results) * steps + step, clean, x, steps * len(shares)),
                seed=seeds[share.start],
            )
        )
    return torch.cat(results)


def _cells(mask: Tensor, latent: Tensor) -> Tensor:
    """Each cell takes its strongest pixel. The stock resize reads only its centre, and would miss a thin stroke."""
    cells = F.adaptive_max_pool2d(mask.reshape(-1, 1, *mask.shape[-2:]).float(), latent.shape[2:]).clamp_(0, 1)
    if not cells.any():
        notices.say(
            "The mask is empty, so nothing is repainted. Right-click Load Image and paint one in the mask editor."
        )
    return cells


def _share_of(batch: Tensor, size: int, share: slice) -> Tensor:
    return batch if len(batch) == 1 else comfy.utils.repeat_to_batch_size(batch, size)[share]
