"""Masks for inpainting: 1 is repainted, and 0 is kept."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor


def to_cells(mask: Tensor, grid: Sequence[int]) -> Tensor:
    """As (batch, 1, rows, columns). Each cell takes its strongest pixel, so that a thin stroke is not missed."""
    planes = mask.reshape(-1, 1, *mask.shape[-2:]).float()
    return F.adaptive_max_pool2d(planes, (grid[0], grid[1])).clamp_(0, 1)
