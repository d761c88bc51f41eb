"""Resizing pictures, which are (batch, height, width, channels)."""

import torch.nn.functional as F
from torch import Tensor


def crop(pixels: Tensor, width: int, height: int) -> Tensor:
    """Crop about the centre to the new shape, then scale, so that nothing is stretched."""
    own_height, own_width = pixels.shape[1:3]
    zoom = max(width / own_width, height / own_height)
    kept = _centre(pixels, max(1, round(width / zoom)), max(1, round(height / zoom)))
    return stretch(kept, width, height)


def stretch(pixels: Tensor, width: int, height: int) -> Tensor:
    if pixels.shape[1:3] == (height, width):
        return pixels
    scaled = F.interpolate(pixels.movedim(3, 1).float(), (height, width), mode="bicubic", antialias=True)
    return scaled.clamp_(0, 1).movedim(1, 3)


def cover(pixels: Tensor, width: int, height: int) -> Tensor:
    """Scale until the new shape is covered, then crop. It is bilinear, so that the result is Diffusers'."""
    own_height, own_width = pixels.shape[1:3]
    if (own_width, own_height) == (width, height):
        return pixels
    zoom = max(width / own_width, height / own_height)
    size = (max(height, int(own_height * zoom)), max(width, int(own_width * zoom)))
    scaled = F.interpolate(pixels.movedim(3, 1).float(), size, mode="bilinear")
    return _centre(scaled.movedim(1, 3), width, height)


def _centre(pixels: Tensor, width: int, height: int) -> Tensor:
    top, left = (pixels.shape[1] - height) // 2, (pixels.shape[2] - width) // 2
    return pixels[:, top : top + height, left : left + width]
