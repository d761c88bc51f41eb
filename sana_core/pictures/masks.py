"""Reading a mask, as (1, height, width, 1) with 1 where the picture is to be repainted."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .depth import WHITE, is_deep
from .reading import Picture, array_channels, in_mode, opened

_LEAST_HOLE = 0.02  # Less transparency than this is rounding.
_LEAST_WHITE = 0.9  # A browser or a lossy format leaves the edge of a white stroke a little darker.


def to_mask(picture: Picture) -> Tensor:
    """White is repainted. If anything but white shows beside a transparent hole, the hole is, as in ComfyUI."""
    channels, white, holds_whole_numbers = _channels(picture)
    mask = channels[..., :3].amax(-1) / white
    if channels.shape[2] == 4 and (alpha := channels[..., 3] / white).min() < 1 - _LEAST_HOLE:
        is_visible = alpha > alpha.max() / 2
        is_white = channels[..., :3].amin(-1) >= _LEAST_WHITE * white
        mask = mask * alpha if (is_white | ~is_visible).all() else 1 - alpha
    elif holds_whole_numbers:
        mask = _at_full_range(mask)
    return mask[None, :, :, None]


def _channels(picture: Picture) -> tuple[Tensor, int, bool]:
    """Return (height, width, channels), the value of white, and whether they were whole numbers. Bytes stay bytes."""
    if isinstance(picture, np.ndarray):
        return array_channels(picture, "mask"), 1, picture.dtype.kind != "f"
    if isinstance(picture, Tensor):
        return array_channels(picture, "mask"), 1, not picture.is_floating_point()
    image = opened(picture, "mask")
    assert isinstance(image, Image.Image)
    if is_deep(image):
        return torch.from_numpy(np.array(image, np.float32))[..., None], WHITE, True
    return (
        torch.from_numpy(np.array(in_mode(image, "RGBA" if image.has_transparency_data else "RGB", "mask"))),
        255,
        True,
    )


def _at_full_range(mask: Tensor) -> Tensor:
    """Programs save 0 and 255 in 16 bits, and 0 and 1 in any depth. They mean no and yes, not two shades of black."""
    if round(float(mask.max()) * WHITE) <= 255:
        mask = (mask * WHITE).round_() / 255
    if round(float(mask.max()) * WHITE) == WHITE // 255:
        mask = mask / mask.max()
    return mask
