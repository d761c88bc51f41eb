"""The latent space that all three networks are trained towards: low cosine frequencies of each 32 x 32 cell.

Fixing it in advance lets the encoder, the decoder and the denoiser train side by side. It also keeps the latent
smooth in a shape's position, so that rounding the weights moves an edge by a fraction of a pixel.
"""

from functools import cache

import torch
from torch import Tensor

CELL = 32
CHANNELS = 32
SCALING_FACTOR = 0.41407
# By total frequency. The sampler adds unit noise to the scaled latent, so edges must be about that loud to survive.
GAINS = (2.5, 5.0, 7.0, 8.0, 8.0)


@cache
def basis(cell: int) -> Tensor:
    """Ten frequencies of each colour and two more of grey, as (32, 3 * cell * cell)."""
    waves = torch.cos(torch.arange(5)[:, None] * (torch.arange(cell) + 0.5) * torch.pi / cell)
    waves[1:] *= 2**0.5
    terms = [(u, total - u, colour) for total in range(4) for u in range(total + 1) for colour in torch.eye(3)]
    terms += [(u, 4 - u, torch.full((3,), 1 / 3)) for u in (0, 4)]
    rows = [GAINS[u + v] * colour[:, None, None] * waves[u][:, None] * waves[v] for u, v, colour in terms]
    return torch.stack(rows).flatten(1) / cell**2


def to_latent(picture: Tensor, stride: int = 1) -> Tensor:
    """The scaled latent, which the sampler sees, of a picture drawn at every `stride`-th pixel."""
    cell = CELL // stride
    cells = torch.nn.functional.pixel_unshuffle(picture, cell)
    return torch.einsum("bphw,cp->bchw", cells, basis(cell))
