"""How the denoiser takes in the noise level, the guidance, the caption and positions."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import Linear

GUIDANCE_SCALE = 0.1
_SINUSOID_WIDTH = 256


def _phases(values: Tensor, count: int) -> Tensor:
    steps = torch.arange(count, device=values.device, dtype=values.dtype)
    frequencies = steps.mul_(-math.log(10000) / count).exp_()
    return values[:, None] * frequencies


def add_positions(x: Tensor, span: float) -> None:
    """Add waves to (batch, height, width, channels): of the column in one half, and of the row in the other."""
    for half, axis in zip(x.chunk(2, -1), (2, 1), strict=True):
        cells = x.shape[axis]
        positions = torch.arange(cells, device=x.device, dtype=x.dtype) * (span / cells)
        phases = _phases(positions, half.shape[-1] // 2)
        half.add_(torch.cat([phases.sin(), phases.cos()], -1).unsqueeze(2 - axis))


class ScalarEmbedder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear_1 = Linear(_SINUSOID_WIDTH, width)
        self.linear_2 = Linear(width, width)

    def forward(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        phases = _phases(values, _SINUSOID_WIDTH // 2)
        waves = torch.cat([phases.cos(), phases.sin()], -1).to(dtype)
        return self.linear_2(F.silu(self.linear_1(waves)))


class TimeEmbedding(nn.Module):
    def __init__(self, width: int, time_scale: float, embeds_guidance: bool) -> None:
        super().__init__()
        self.time_scale = time_scale
        self.timestep_embedder = ScalarEmbedder(width)
        self.guidance_embedder = ScalarEmbedder(width) if embeds_guidance else None
        self.linear = Linear(width, 6 * width)

    def forward(self, sigma: Tensor, guidance: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Return what is added to each block's modulation table, and the embedding that modulates the output."""
        if self.guidance_embedder is None:
            embedded = self.timestep_embedder(sigma * self.time_scale, dtype)
        else:
            embedded = self.timestep_embedder(sigma, dtype)
            embedded = embedded + self.guidance_embedder(guidance * GUIDANCE_SCALE, dtype)
        return self.linear(F.silu(embedded)).unflatten(1, (6, -1)), embedded


class CaptionProjection(nn.Module):
    def __init__(self, text_width: int, width: int) -> None:
        super().__init__()
        self.linear_1 = Linear(text_width, width)
        self.linear_2 = Linear(width, width)

    def forward(self, text: Tensor) -> Tensor:
        return self.linear_2(F.gelu(self.linear_1(text), approximate="tanh"))
