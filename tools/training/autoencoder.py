"""Trains the two halves of the autoencoder, each against the fixed latent."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from diffusers.models.autoencoders.autoencoder_dc import Decoder, Encoder
from torch import Tensor

from tools.training.latent import SCALING_FACTOR, to_latent
from tools.training.optimize import fit
from tools.training.shapes import clutter, single_shapes

WINDOW = 48
WINDOWS = 12
LAST = torch.channels_last


def pick_windows(pictures: Tensor) -> list[tuple[int, int, int]]:
    """Each window's picture, top and left, in units of 8 pixels. Windows that hold edges are preferred."""
    coarse = F.avg_pool2d(pictures, 8)
    contrast = (F.max_pool2d(coarse, 3, 1, 1) - coarse).mean(1)
    weights = F.avg_pool2d(contrast, WINDOW // 8, 1) + 0.01
    chosen = torch.multinomial(weights.flatten(1), WINDOWS // len(pictures)).tolist()
    across = weights.shape[-1]
    return [(item, index // across, index % across) for item, indices in enumerate(chosen) for index in indices]


def cut(batch: Tensor, corners: list[tuple[int, int, int]], scale: int) -> Tensor:
    size = WINDOW // 8 * scale
    items = batch.unbind()
    windows = [items[item].narrow(1, top * scale, size).narrow(2, left * scale, size) for item, top, left in corners]
    return torch.stack(windows).contiguous(memory_format=LAST)


def decode_coarse(decoder: Decoder, latent: Tensor) -> Tensor:
    """The decoder's attention stages, which end at 1/8 scale."""
    x = decoder.conv_in(latent) + latent.repeat_interleave(decoder.in_shortcut_repeats, dim=1)
    for stage in (5, 4, 3):
        x = decoder.up_blocks[stage](x)
    return x


def decode_fine(decoder: Decoder, x: Tensor) -> Tensor:
    """The remaining stages. They are local and cost the most, so they train on windows."""
    for stage in (2, 1, 0):
        x = decoder.up_blocks[stage](x)
    return decoder.conv_out(decoder.conv_act(decoder.norm_out(x.movedim(1, -1)).movedim(-1, 1)))


def broad_pictures(progress: float) -> Tensor:
    """Small pictures give a batch more colours; large ones give cells that are far from any padding."""
    return clutter(3, 192, layers=4) if torch.rand(()) < 0.1 + 0.6 * progress else clutter(12, 96)


def typical_pictures(progress: float) -> Tensor:
    """Mostly the single shapes that the denoiser draws, with enough clutter that it is not forgotten."""
    return clutter(12, 96) if torch.rand(()) < 0.15 else single_shapes(3, 192)


def train_decoder(decoder: Decoder, pictures_at: Callable[[float], Tensor], steps: int, rate: float) -> None:
    coarse, fine = torch.compile(decode_coarse, dynamic=False), torch.compile(decode_fine, dynamic=False)

    def loss_at(progress: float) -> Tensor:
        pictures = pictures_at(progress)
        latent = to_latent(pictures)
        # The denoiser's output is a little off, and the picture should stay clean all the same.
        latent = latent + 0.15 * torch.rand(len(latent), 1, 1, 1) * torch.randn_like(latent)
        corners = pick_windows(pictures)
        with torch.autocast("cpu", torch.bfloat16):
            features = coarse(decoder, (latent / SCALING_FACTOR).contiguous(memory_format=LAST))
            drawn = fine(decoder, cut(features, corners, 1))
        return F.smooth_l1_loss(drawn.float(), cut(pictures, corners, 8), beta=0.05)

    fit("decoder", decoder.to(memory_format=LAST), loss_at, steps, rate)


def train_encoder(encoder: Encoder, steps: int) -> None:
    def loss_at(progress: float) -> Tensor:
        # Small pictures are cheap, but the attention must also meet larger ones.
        count, side = (3, 96) if progress < 0.9 else (1, 192)
        pictures = clutter(count, side, washed=0.4)
        with torch.autocast("cpu", torch.bfloat16):
            latent = encoder(pictures.contiguous(memory_format=LAST))
        return F.mse_loss(latent.float() * SCALING_FACTOR, to_latent(pictures))

    fit("encoder", encoder.to(memory_format=LAST), loss_at, steps, rate=0.005)
