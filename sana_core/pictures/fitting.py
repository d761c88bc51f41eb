"""Resizing pictures, which are (batch, height, width, channels)."""

import math

import torch.nn.functional as F
from torch import Tensor

from ..ops.wrapping import NO_WRAP, Wrap, window

_BICUBIC_REACH = 2  # in pixels of the coarser picture


def fit(pixels: Tensor, width: int, height: int, wrap: Wrap) -> Tensor:
    """Crop to the new size. A seamless picture is stretched, as a crop would cut it where it does not repeat."""
    return stretch(pixels, width, height, wrap) if any(wrap) else crop(pixels, width, height)


def crop(pixels: Tensor, width: int, height: int) -> Tensor:
    """Crop about the centre to the new shape, then scale, so that nothing is stretched."""
    zoom = max(width / pixels.shape[2], height / pixels.shape[1])
    return stretch(centre(pixels, max(1, round(width / zoom)), max(1, round(height / zoom))), width, height)


def stretch(pixels: Tensor, width: int, height: int, wrap: Wrap = NO_WRAP) -> Tensor:
    """Scale each side to its new length. Past an edge that wraps, the filter reads the opposite one."""
    if wrap.rows and pixels.shape[1] != height:
        pixels = _stretch_around(pixels.transpose(1, 2), height).transpose(1, 2)
    if wrap.columns and pixels.shape[2] != width:
        pixels = _stretch_around(pixels, width)
    if pixels.shape[1:3] == (height, width):
        return pixels
    scaled = F.interpolate(pixels.movedim(3, 1).float(), (height, width), mode="bicubic", antialias=True)
    return scaled.clamp_(0, 1).movedim(1, 3)


def _stretch_around(pixels: Tensor, width: int) -> Tensor:
    """Scale the width alone. The picture goes on past its right edge, and that second start replaces the first."""
    zoom = width / pixels.shape[2]
    margin = math.ceil(_BICUBIC_REACH * max(1, zoom))
    continued = window(pixels, (0, pixels.shape[1]), (0, math.ceil((width + 2 * margin) / zoom)))
    scaled = F.interpolate(continued.movedim(3, 1).float(), scale_factor=(1, zoom), mode="bicubic", antialias=True)
    return scaled[..., margin : margin + width].roll(margin, 3).clamp_(0, 1).movedim(1, 3)


def cover(pixels: Tensor, width: int, height: int) -> Tensor:
    """Scale until the new shape is covered, then crop. It is bilinear, so that the result is Diffusers'."""
    old_height, old_width = pixels.shape[1:3]
    if (old_width, old_height) == (width, height):
        return pixels
    zoom = max(width / old_width, height / old_height)
    size = (max(height, int(old_height * zoom)), max(width, int(old_width * zoom)))
    return centre(F.interpolate(pixels.movedim(3, 1).float(), size, mode="bilinear").movedim(1, 3), width, height)


def pad(pixels: Tensor, width: int, height: int) -> Tensor:
    """Repeat the edges up to a larger size, of which `centre` gives the picture back."""
    across = width - pixels.shape[2]
    down = height - pixels.shape[1]
    padding = (across // 2, across - across // 2, down // 2, down - down // 2)
    return F.pad(pixels.movedim(3, 1), padding, mode="replicate").movedim(1, 3) if any(padding) else pixels


def centre(pixels: Tensor, width: int, height: int) -> Tensor:
    top = (pixels.shape[1] - height) // 2
    left = (pixels.shape[2] - width) // 2
    return pixels[:, top : top + height, left : left + width]
