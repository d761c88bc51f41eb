"""Masks for inpainting: 1 is repainted, and 0 is kept."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

_FAINTEST = 0.02  # A fainter mask changes nothing that can be seen.


def is_empty(mask: Tensor) -> bool:
    return not (mask > _FAINTEST).any()


def to_cells(mask: Tensor, grid: Sequence[int]) -> Tensor:
    """Return (batch, 1, rows, columns). A cell takes its strongest pixel, so that no thin stroke is missed."""
    planes = mask.reshape(-1, 1, *mask.shape[-2:]).float()
    return F.adaptive_max_pool2d(planes, (grid[0], grid[1])).clamp_(0, 1)
