"""Trains the denoiser to draw in one step.

Plain flow matching would answer pure noise with the mean of all pictures. Here the noise itself names a position and a
size, so each input has one right answer. Below pure noise, the answer lies between the picture under the noise and
the one that the prompt and the noise ask for, which makes strength continuous.
"""

import torch
import torch.nn.functional as F
from diffusers import SanaTransformer2DModel
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from tools.training import shapes
from tools.training.latent import CELL, CHANNELS, to_latent
from tools.training.optimize import fit
from tools.training.shapes import PALETTE, SIDE
from tools.training.text import PromptBank

BATCH = 16
STRIDE = 2  # the latent holds only low frequencies, so half the resolution gives almost the same one
GRID = SIDE // CELL
SCHEDULE_ANGLES = torch.tensor([1.3, 1.3, 1.0472, 0.5236, 1.1781, 0.7854, 0.3927])  # later steps of two, three and four


def chance(count: int, probability: float) -> Tensor:
    return torch.rand(count, 1) < probability


def noise_levels(count: int) -> Tensor:
    """Values of s as (count, 1): pure noise, the schedules' other steps, and anything that strength can ask for."""
    angles = SCHEDULE_ANGLES[torch.randint(len(SCHEDULE_ANGLES), (count, 1))]
    scheduled = angles.sin() / (angles.sin() + angles.cos())
    return torch.where(chance(count, 0.25), 1.0, torch.where(chance(count, 0.5), scheduled, torch.rand(count, 1)))


def draw(background: Tensor, colour: Tensor, kind: Tensor, unit: Tensor) -> Tensor:
    cover = shapes.coverage(shapes.place(unit), kind, SIDE, STRIDE)
    return to_latent(shapes.paint(background[..., None, None], colour, cover), STRIDE)


def examples(labels: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
    """Noisy latents, and the clean ones that the denoiser should answer with."""
    count = len(labels)
    asked = PALETTE[labels[:, 0]], PALETTE[labels[:, 1]], shapes.one_hot(labels[:, 2])
    # A later step of text-to-image meets a picture that agrees with the prompt; img2img may meet any.
    agrees = chance(count, 0.55)
    others = shapes.random_colours(count), shapes.random_colours(count), shapes.random_kinds(count)
    given = [torch.where(agrees | chance(count, 0.2), a, other) for a, other in zip(asked, others, strict=True)]
    given_unit = torch.randn(count, 3).tanh() * torch.where(agrees, 1.0, 1.4)
    cluttered = (~agrees & chance(count, 0.2))[..., None, None]
    clutter = to_latent(shapes.clutter(count, SIDE, 8, layers=3, washed=0.7), 8)
    source = torch.where(cluttered, clutter, draw(given[0], given[1], given[2], given_unit))
    source_error = 0.08 * torch.rand(count, 1, 1, 1) * torch.randn_like(source)
    noisy = torch.lerp(source + source_error, torch.randn(count, CHANNELS, GRID, GRID), level[..., None, None])

    # Pictures average to about zero in the last channels, so these means are the noise's own, with unit variance.
    asked_unit = (0.8 * GRID * noisy[:, -3:].mean((2, 3)) / level.clamp(min=0.3)).tanh()
    recolour = level**2 * (2 - level)
    ramp = ((level - 0.3) / 0.55).clamp(0, 1)
    reshape = ramp**2 * (3 - 2 * ramp)
    # Clutter has no one shape to move, so it fades into the asked picture instead.
    fade = recolour[..., None, None]
    recolour, reshape = (torch.where(cluttered[..., 0, 0], 1.0, weight) for weight in (recolour, reshape))
    target = draw(
        torch.lerp(given[0], asked[0], recolour),
        torch.lerp(given[1], asked[1], recolour),
        torch.lerp(given[2], asked[2], reshape),
        torch.lerp(given_unit, asked_unit, reshape),
    )
    return noisy, torch.where(cluttered, torch.lerp(source, target, fade), target)


def train_denoiser(model: SanaTransformer2DModel, bank: PromptBank, steps: int) -> None:
    forward = torch.compile(model, dynamic=False)

    def loss_at(progress: float) -> Tensor:
        rows, mask, labels = bank.sample(BATCH)
        level = noise_levels(BATCH)
        noisy, target = examples(labels, level)
        guidance = torch.rand(BATCH)  # covers guidance 0 to 10, all with the same answer
        # The fused CPU attention has a very slow backward pass for heads this small.
        with torch.autocast("cpu", torch.bfloat16), sdpa_kernel(SDPBackend.MATH):
            flow = forward(noisy, rows, level[:, 0], guidance=guidance, encoder_attention_mask=mask).sample
        return F.smooth_l1_loss(noisy - level[..., None, None] * flow.float(), target, beta=0.2)

    fit("denoiser", model, loss_at, steps, rate=0.006)
