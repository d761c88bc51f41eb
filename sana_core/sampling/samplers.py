"""Samplers. Each walks from `noisy`, which is at the first of the levels, to the last level."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ..models.transformer import DenoiserSizes
from .noise import Noise

Denoise = Callable[[Tensor, int], Tensor]  # from the noisy latent and the step's number to the clean latent
Sampler = Callable[[Denoise, Tensor, Sequence[float], Noise], Tensor]


def scm(denoise: Denoise, noisy: Tensor, levels: Sequence[float], noise: Noise) -> Tensor:
    """Sprint's. Trigflow's scalings cancel, which leaves a flow model that is noised afresh at every step."""
    for step, next_level in enumerate(levels[1:]):
        clean = denoise(noisy, step)
        noisy = noise.added_to(clean, next_level) if next_level > 0 else clean
    return noisy


def euler(denoise: Denoise, noisy: Tensor, levels: Sequence[float], noise: Noise) -> Tensor:
    """For Sana and Sana 1.5, which are not distilled."""
    for step, (level, next_level) in enumerate(pairwise(levels)):
        noisy = torch.lerp(denoise(noisy, step), noisy, next_level / level)
    return noisy


def sampler_for(model: DenoiserSizes) -> Sampler:
    return scm if model.is_sprint else euler
