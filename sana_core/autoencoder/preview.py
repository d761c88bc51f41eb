"""A linear map from latent cells to colours, for previews. Only the autoencoder in use can say what it is."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..limits import CELL
from ..models.autoencoder import LATENT_SCALE, Autoencoder
from ..runtime.runner import Runner
from . import inference

SIDE = 512  # 256 cells, for 33 unknowns in each colour
_PATCHES = 8
_RIDGE = 0.01


@dataclass(frozen=True)
class Colours:
    """`cell @ factors + bias` is RGB from -1 to 1, for a cell as the sampler sees it."""

    factors: list[list[float]]
    bias: list[float]


def fit_colours(vae: Runner[Autoencoder]) -> Colours:
    latent, picture = _example(vae)
    cells, colours = (planes[0].flatten(1).T.cpu().double() for planes in (latent, F.avg_pool2d(picture.float(), CELL)))
    vae.require_finite(torch.cat([cells, colours], 1))
    centred = cells - cells.mean(0)
    gram = centred.T @ centred
    gram += torch.eye(len(gram)) * (_RIDGE * gram.diagonal().mean() + 1e-9)
    factors = torch.linalg.solve(gram, centred.T @ colours)
    return Colours(factors.tolist(), (colours.mean(0) - cells.mean(0) @ factors).tolist())


def _example(vae: Runner[Autoencoder]) -> tuple[Tensor, Tensor]:
    """Return a latent and its picture. An encoder gives the kind of latent that the sampler will, so it fits closer."""
    generator = torch.Generator().manual_seed(0)
    if vae.network.encoder_stages:
        patches = torch.rand(1, 3, _PATCHES, _PATCHES, generator=generator) * 2 - 1
        picture = F.interpolate(patches, SIDE, mode="bilinear")
        return inference.encode(vae, picture.movedim(1, 3)) * LATENT_SCALE, picture
    patches = torch.randn(1, vae.network.latent_channels, _PATCHES, _PATCHES, generator=generator)
    latent = F.interpolate(patches, SIDE // CELL)
    return latent, next(inference.decode(vae, latent / LATENT_SCALE)).movedim(3, 1)
