"""Samplers. Each walks from `noisy`, which is at the first of the sigmas, to the last sigma."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from .noise import Noise

Denoise = Callable[[Tensor, int], Tensor]  # from the noisy latent and the step's number to the clean latent
Sampler = Callable[[Denoise, Tensor, Sequence[float], Noise], Tensor]


def scm(denoise: Denoise, noisy: Tensor, sigmas: Sequence[float], noise: Noise) -> Tensor:
    """Sprint samples as sCM does (Lu and Song, arXiv 2410.11081; Chen et al., arXiv 2503.09641).

    TrigFlow's scalings cancel, which leaves a flow model that is noised afresh at every step.
    """
    for step, next_sigma in enumerate(sigmas[1:]):
        clean = denoise(noisy, step)
        noisy = noise.added_to(clean, next_sigma) if next_sigma > 0 else clean
    return noisy


def euler(denoise: Denoise, noisy: Tensor, sigmas: Sequence[float], noise: Noise) -> Tensor:
    """Sana and Sana 1.5 are not distilled, and take Euler steps along the flow."""
    for step, (sigma, next_sigma) in enumerate(pairwise(sigmas)):
        noisy = torch.lerp(denoise(noisy, step), noisy, next_sigma / sigma)
    return noisy
