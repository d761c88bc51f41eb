"""Decoded pictures on their way to the host."""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor


def from_signed(picture: Tensor) -> Tensor:
    """From an autoencoder's range to 0 to 1."""
    return (picture.float() * 0.5).add_(0.5).clamp_(0, 1)


def to_bytes(pixels: np.ndarray) -> np.ndarray:
    """From floats from 0 to 1. Bytes stay as they are."""
    if pixels.dtype == np.uint8:
        return pixels
    levels = pixels * 255
    with np.errstate(invalid="ignore"):
        return np.rint(np.clip(levels, 0, 255, out=levels), out=levels).astype(np.uint8)


def to_images(pictures: Iterable[Tensor]) -> list[Image.Image]:
    """Each picture is copied to the host while the device works on the next."""
    images: list[Image.Image] = []
    pending = None
    for picture in pictures:
        previous, pending = pending, _PendingImage(picture)
        if previous:
            images.append(previous.result())
    return [*images, pending.result()] if pending else images


class _PendingImage:
    """A picture (1, height, width, 3) from 0 to 1, whose copy to the host has been queued."""

    def __init__(self, pixels: Tensor) -> None:
        levels = (pixels[0] * 255).round_().to(torch.uint8)
        levels = F.pad(levels, (0, 1), value=255).contiguous()  # Pillow keeps four bytes for each pixel
        self._levels = levels.to("cpu", non_blocking=levels.is_cuda)
        self._copied = torch.cuda.current_stream(levels.device).record_event() if levels.is_cuda else None
        self._image = Image.new("RGB", (levels.shape[1], levels.shape[0]), 1)  # filling it maps its memory meanwhile

    def result(self) -> Image.Image:
        if self._copied:
            self._copied.synchronize()
        self._image.frombytes(self._levels.numpy().data, "raw", "RGBX")
        return self._image
