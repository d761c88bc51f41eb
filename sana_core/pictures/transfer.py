"""Pictures on their way between the host and a device."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..runtime.devices import upload
from ..runtime.fast_paths import fast_paths
from ..runtime.threads import Threads

Pixels = np.ndarray | Tensor
_BAND_BYTES = 2**20
_MOST_BANDS = 4


def from_signed(picture: Tensor) -> Tensor:
    """From an autoencoder's range to 0 to 1."""
    return (picture.float() * 0.5).add_(0.5).clamp_(0, 1)


def to_bytes(pixels: Pixels) -> Any:
    """From floats from 0 to 1. Bytes stay as they are, and an array or a tensor stays one."""
    if pixels.itemsize == 1:
        return pixels
    if isinstance(pixels, Tensor):
        return (pixels * 255).clamp_(0, 255).round_().to(torch.uint8)
    levels = pixels * 255
    with np.errstate(invalid="ignore"):
        return np.rint(np.clip(levels, 0, 255, out=levels), out=levels).astype(np.uint8)


def to_image(pixels: Pixels) -> Image.Image:
    """For an encoder to read. From a GPU, RGB comes in Pillow's own layout, which it then need not copy."""
    levels = to_bytes(pixels)
    if isinstance(levels, Tensor) and levels.shape[2] == 3:
        return _as_image(to_host(_padded(levels)))
    return Image.fromarray(to_host(levels[..., 0] if levels.shape[2] == 1 else levels))


def _as_image(padded: np.ndarray) -> Image.Image:
    """Over the same memory."""
    return Image.frombuffer("RGBX", (padded.shape[1], padded.shape[0]), padded, "raw", "RGBX", 0, 1)


def _bands(padded: np.ndarray, device: torch.device) -> Iterator[tuple[int, Image.Image]]:
    """Each with its top row. Beside a GPU, one core's copy of the whole would be a large share of the wait."""
    count = max(1, min(_MOST_BANDS, len(padded), padded.nbytes // _BAND_BYTES)) if device.type == "cuda" else 1
    for top, bottom in pairwise(len(padded) * band // count for band in range(count + 1)):
        yield top, _as_image(padded[top:bottom])


def _pasting(source: Image.Image, target: Image.Image, top: int) -> Callable[[], None]:
    """One bare copy, during which Pillow frees Python's lock."""
    return functools.partial(target.im.paste, source.im, (0, top, source.width, top + source.height))


def _at_once(pastes: Sequence[Callable[[], None]]) -> None:
    others = [_threads().submit(paste) for paste in pastes[1:]]
    pastes[0]()
    for each in others:
        each.result()


@functools.cache
def _threads() -> Threads:
    return Threads(_MOST_BANDS - 1, "sana-copy")


def _padded(levels: Tensor) -> Tensor:
    return F.pad(levels, (0, 1), value=255).contiguous()  # Pillow keeps four bytes for each pixel


def to_host(pixels: Pixels) -> np.ndarray:
    """For bytes."""
    if not isinstance(pixels, Tensor):
        return pixels
    if not pixels.is_cuda:
        return pixels.cpu().numpy()
    return _bytes_for(pixels.device, *pixels.shape).copy_(pixels).numpy()


def _bytes_for(device: torch.device, *shape: int) -> Tensor:
    """On the host, for a trip to or from the device. PyTorch keeps pinned memory mapped from one use to the next."""
    if device.type == "cuda" and fast_paths.pinning:
        with suppress(RuntimeError):  # the system has its own bound
            return torch.empty(shape, dtype=torch.uint8, pin_memory=True)
    return torch.empty(shape, dtype=torch.uint8)


def from_image(image: Image.Image, device: torch.device, ground: int) -> Tensor:
    """An RGB image, or an RGBA one over the grey level `ground`, as (1, height, width, 3) from 0 to 1."""
    levels = _bytes_for(device, image.height, image.width, 4)
    image.load()
    _at_once([_pasting(image, band, -top) for top, band in _bands(levels.numpy(), device)])  # `np.array` copies thrice
    levels = upload(levels, device)[None]
    if image.mode == "RGB":
        return levels[..., :3].div(255)
    return levels[..., :3].float().sub_(ground).mul_(levels[..., 3:].div(255)).add_(ground).round_().div_(255)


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
        levels = _padded(to_bytes(pixels[0]))
        on_host = levels.to("cpu", non_blocking=levels.is_cuda).numpy()
        self._copied = torch.cuda.current_stream(levels.device).record_event() if levels.is_cuda else None
        self._image = Image.new("RGB", (levels.shape[1], levels.shape[0]), 1)  # filling it maps its memory meanwhile
        self._pastes = [_pasting(band, self._image, top) for top, band in _bands(on_host, levels.device)]

    def result(self) -> Image.Image:
        if self._copied:
            self._copied.synchronize()
        _at_once(self._pastes)
        return self._image
