"""Seeded noise."""

import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..devices.hardware import upload
from ..limits import MAX_SEED


class Seed(NamedTuple):
    """A picture's noise: that of `value`, turned some of the way towards that of `variation`."""

    value: int
    variation: int = 0
    variation_strength: float = 0.0


def seeds_for(first: int, places: Sequence[int], variation: int = 0, variation_strength: float = 0.0) -> list[Seed]:
    """Each picture of a prompt takes the next seed. Variations share it, and take the next variation."""
    if variation_strength == 0:
        return [Seed((first + place) & MAX_SEED) for place in places]
    return [Seed(first & MAX_SEED, (variation + place) & MAX_SEED, variation_strength) for place in places]


def idle_variation_notice(seeds: Sequence[Seed]) -> str | None:
    if any(seed.variation_strength and seed.variation == seed.value for seed in seeds):
        return "A variation seed is the seed itself, so that picture does not vary. Choose another variation seed."
    return None


def _draw(shape: Sequence[int], seed: Seed, generator: torch.Generator, variation: torch.Generator) -> Tensor:
    plain = torch.randn(shape, generator=generator, dtype=torch.float32)
    if not seed.variation_strength or seed.variation == seed.value:
        return plain
    varied = torch.randn(shape, generator=variation, dtype=torch.float32)
    angle = seed.variation_strength * math.pi / 2  # A turn keeps the variance, which a plain blend would halve.
    return varied if seed.variation_strength == 1 else math.cos(angle) * plain + math.sin(angle) * varied


class Noise:
    """One CPU generator for each picture, so that a picture depends on its seed and not on its batch or device."""

    def __init__(self, seeds: Sequence[Seed]) -> None:
        self._sources = [
            (seed, torch.Generator().manual_seed(seed.value), torch.Generator().manual_seed(seed.variation))
            for seed in seeds
        ]

    @classmethod
    def following(cls, first: Tensor, seed: int) -> "Noise":
        """Return generators for the steps after a first noise that someone else drew for a whole batch.

        The picture that got the seed's own first draw goes on with that seed. The others are seeded from their noise,
        so that their place in the batch does not matter.
        """
        first = first.cpu()
        seeds_draw = cls([Seed(seed & MAX_SEED)]).like(first[:1])[0]

        def seed_of(draw: Tensor, place: int) -> int:
            if torch.equal(draw, seeds_draw):
                return seed
            checksum = zlib.crc32(draw.numpy().tobytes())
            # Where no noise was added, it cannot tell the pictures apart.
            return checksum if draw.any() else checksum + seed + place

        noise = cls([Seed(seed_of(draw, place) & MAX_SEED) for place, draw in enumerate(first)])
        noise.like(first)  # The first draw is spent.
        return noise

    def like(self, latent: Tensor) -> Tensor:
        return upload(torch.stack([_draw(latent.shape[1:], *source) for source in self._sources]), latent.device)
