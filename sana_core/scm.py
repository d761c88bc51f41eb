"""The SCM sampler. Trigflow's scalings cancel, which leaves a flow model that is noised afresh at every step."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .devices import upload
from .limits import MAX_SEED

Denoise = Callable[[Tensor, int], Tensor]  # the noisy latent and the step's number, to the clean latent


class Noise:
    """One CPU generator for each picture, so that a picture depends on its seed and not on its batch or device."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self._generators = [torch.Generator().manual_seed(int(seed) & MAX_SEED) for seed in seeds]

    def like(self, latent: Tensor) -> Tensor:
        draws = [torch.randn(latent.shape[1:], generator=each, dtype=torch.float32) for each in self._generators]
        return upload(torch.stack(draws), latent.device)


def add_noise(clean: Tensor, level: float, noise: Noise) -> Tensor:
    return (1 - level) * clean + level * noise.like(clean)


def sample(denoise: Denoise, noisy: Tensor, levels: Sequence[float], noise: Noise) -> Tensor:
    """Walk from `noisy`, which is at the first level, to the last level."""
    for step, next_level in enumerate(levels[1:]):
        clean = denoise(noisy, step)
        noisy = add_noise(clean, next_level, noise) if next_level > 0 else clean
    return noisy
