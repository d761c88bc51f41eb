"""Seeded noise."""

import zlib
from collections.abc import Sequence

import torch
from torch import Tensor

from ..limits import MAX_SEED
from ..runtime.devices import upload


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
        own_draw = cls([seed]).like(first[:1])[0]
        seeds = []
        for place, draw in enumerate(first):
            checksum = zlib.crc32(draw.numpy().tobytes())
            if torch.equal(draw, own_draw):
                seeds.append(seed)
            elif draw.any():
                seeds.append(checksum)
            else:  # no noise was added, so it cannot tell the pictures apart
                seeds.append(checksum + seed + place)
        noise = cls(seeds)
        noise.like(first)  # the first draw is spent
        return noise

    def like(self, latent: Tensor) -> Tensor:
        draws = [torch.randn(latent.shape[1:], generator=each, dtype=torch.float32) for each in self._generators]
        return upload(torch.stack(draws), latent.device)

    def added_to(self, clean: Tensor, level: float) -> Tensor:
        return (1 - level) * clean + level * self.like(clean)
