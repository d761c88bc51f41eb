"""The SCM sampler. Trigflow's scalings cancel, which leaves a flow model that is noised afresh at every step."""

import zlib
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..limits import MAX_SEED
from ..runtime.devices import upload

Denoise = Callable[[Tensor, int], Tensor]  # the noisy latent and the step's number, to the clean latent


class Noise:
    """One CPU generator for each picture, so that a picture depends on its seed and not on its batch or device."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self._generators = [torch.Generator().manual_seed(int(seed) & MAX_SEED) for seed in seeds]

    @classmethod
    def following(cls, first: Tensor, seed: int) -> "Noise":
        """Generators for the steps after a first noise that someone else drew for a whole batch.

        The picture that got the seed's own first draw goes on with that seed. The others are seeded from their noise,
        so that their place in the batch does not matter.
        """
        first = first.cpu()
        own = cls([seed]).like(first[:1])[0]
        seeds = [
            seed if torch.equal(each, own) else zlib.crc32(each.numpy().tobytes()) + (0 if each.any() else seed + place)
            for place, each in enumerate(first)
        ]
        noise = cls(seeds)
        noise.like(first)
        return noise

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
