"""Denoising under any number of ControlNets."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..models.conditioning import Conditioning
from ..models.control_net import ControlNet
from ..models.denoiser import Denoiser
from ..runtime.precision import at_least_float32


class Control(NamedTuple):
    net: ControlNet
    hint: Tensor  # the control picture's latent in the sampler's scale; it repeats over a larger batch
    strength: float


def controlled(
    denoiser: Denoiser, noisy: Tensor, level: Tensor, conditioning: Conditioning, controls: Sequence[Control]
) -> Tensor:
    """The clean latent."""
    residuals: list[Tensor] = []
    for net, hint, strength in controls:
        hints = hint[torch.arange(len(noisy), device=hint.device) % len(hint)]
        added = net.residuals(denoiser, noisy, level, conditioning, hints)
        residuals.append(strength * added.to(at_least_float32(added.dtype)))
    if not residuals:
        return denoiser.denoise(noisy, level, conditioning)
    total, *shorter = sorted(residuals, key=len, reverse=True)
    for each in shorter:
        total[: len(each)] += each
    return denoiser.denoise(noisy, level, conditioning, total)
