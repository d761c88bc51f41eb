"""The one path from conditioning and a latent to a latent: batches, seeds, masks and guidance.

Latents are in the sampler's scale. Strength is in the levels, which `schedule` makes.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..models.conditioning import Conditioning
from ..models.denoiser import Denoiser
from ..runtime.devices import upload
from .control import Control, controlled
from .noise import Noise, Seed
from .samplers import Denoise, Sampler

StepCallback = Callable[[int, Tensor, Tensor], None]  # the step's number, its clean latent and its noisy one


@dataclass(frozen=True)
class Batch:
    """Pictures that run together."""

    start: Tensor
    mask: Tensor | None  # in cells
    levels: Sequence[float]
    noise: Noise
    pictures: range  # their places among all that were asked for

    def rows_of(self, tensor: Tensor) -> Tensor:
        return rows(tensor, self.pictures)

    def on(self, device: torch.device) -> "Batch":
        mask = None if self.mask is None else upload(self.mask, device)
        return replace(self, start=upload(self.start, device).contiguous(), mask=mask)

    def sample(
        self,
        sampler: Sampler,
        denoise: Denoise,
        on_step: StepCallback | None = None,
        *,
        noisy: Tensor | None = None,
        adjust_mask: Callable[[Tensor, int], Tensor] | None = None,
    ) -> Tensor:
        """`noisy` is the start under its first noise, where the caller has added that. A mask may change by step."""

        def masked(noisy: Tensor, step: int) -> Tensor:
            clean = denoise(noisy, step)
            if self.mask is not None:
                mask = adjust_mask(self.mask, step) if adjust_mask else self.mask
                clean = torch.lerp(self.start.to(clean), clean, mask.to(clean))
            if on_step:
                on_step(step, clean, noisy)
            return clean

        if noisy is None:
            noisy = self.noise.added_to(self.start, self.levels[0])
        return sampler(masked, noisy, self.levels, self.noise)


def blank(*shape: int) -> Tensor:
    """One empty latent, as a view of a single zero. A lone picture's is filled only when it goes to its device."""
    return torch.zeros((), dtype=torch.float32).expand(1, *shape)


def batches(
    start: Tensor, mask: Tensor | None, levels: Sequence[float], seeds: Sequence[Seed], size: int
) -> Iterator[Batch]:
    """A picture for each seed, `size` at a time. No picture depends on its batch.

    `start` and `mask` repeat if they have fewer rows than there are seeds.
    """
    if mask is None and levels[0] >= 1:
        start = blank(*start.shape[1:])  # Sprint's first level is just above 1, so a trace would be left
    for first in range(0, len(seeds), size):
        pictures = range(first, min(first + size, len(seeds)))
        yield Batch(
            start=rows(start, pictures),
            mask=None if mask is None else rows(mask, pictures),
            levels=levels,
            noise=Noise(seeds[pictures.start : pictures.stop]),
            pictures=pictures,
        )


def rows(tensor: Tensor, pictures: range) -> Tensor:
    """One for each picture, repeated if there are too few."""
    if pictures.stop <= len(tensor):
        return tensor[pictures.start : pictures.stop]
    return torch.stack([tensor[place % len(tensor)] for place in pictures])


def guided(
    denoiser: Denoiser, conditioning: Conditioning, levels: Sequence[float], controls: Sequence[Control] = ()
) -> Denoise:
    """With twice as many prompts as pictures, the second half are negatives, for classifier-free guidance."""

    def denoise(noisy: Tensor, step: int) -> Tensor:
        level = noisy.new_full((len(conditioning.text),), levels[step])
        if len(conditioning.text) == len(noisy):
            return controlled(denoiser, noisy, level, conditioning, controls)
        towards, away = controlled(denoiser, torch.cat([noisy, noisy]), level, conditioning, controls).chunk(2)
        return torch.lerp(away, towards, conditioning.guidance[: len(noisy)].view(-1, 1, 1, 1).to(away))

    return denoise
