"""Pictures on their way in and out: reading, fitting to whole cells, and bytes on the host."""

import struct
import warnings
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from ..errors import SanaError, log
from ..limits import CELL

MAX_INPUT_PIXELS = 2**27
_LONGEST_DEFAULT_SIDE = 2048


def open_image(path: str | Path) -> Image.Image:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(path) as image:
                if image.width * image.height > MAX_INPUT_PIXELS:
                    raise Image.DecompressionBombError
                image.load()
                return image
    except Image.DecompressionBombError:
        raise SanaError(f"{path}: has more than {MAX_INPUT_PIXELS:,} pixels; scale it down first") from None
    except FileNotFoundError:
        raise SanaError(f"{path}: no such file; check the path") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise SanaError(f"{path}: is not a picture that can be read ({error}); save it as PNG or JPEG") from error


def to_pixels(image: Image.Image) -> Tensor:
    """Upright RGB as (1, height, width, 3) from 0 to 1. What is transparent shows white."""
    try:
        image = ImageOps.exif_transpose(image) or image
    except (SyntaxError, ValueError, TypeError, struct.error):  # how Pillow meets a damaged EXIF block
        log.warning("The picture's EXIF data is damaged, so it is taken as it lies")
    if image.mode.startswith(("I", "F")):  # converting deep grey would clip it, not scale it
        grey = torch.from_numpy(np.asarray(image).astype(np.float32)).nan_to_num_()
        white = 65535 if image.mode != "F" else 255 if grey.max() > 2 else 1
        grey = grey.div_(white).clamp_(0, 1)
        return grey[None, :, :, None].expand(-1, -1, -1, 3)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return torch.from_numpy(np.array(image.convert("RGB")))[None].div(255)


def nearest_size(width: int, height: int) -> tuple[int, int]:
    return max(CELL, (width + CELL // 2) // CELL * CELL), max(CELL, (height + CELL // 2) // CELL * CELL)


def size_for(pixels: Tensor, width: int | None, height: int | None) -> tuple[int, int]:
    """Fill in the sides that were not asked for from the picture's own shape."""
    own_height, own_width = pixels.shape[1:3]
    zoom = min(1.0, _LONGEST_DEFAULT_SIDE / max(own_width, own_height))
    zoom = width / own_width if width is not None else height / own_height if height is not None else zoom
    fitted_width, fitted_height = nearest_size(round(own_width * zoom), round(own_height * zoom))
    return fitted_width if width is None else width, fitted_height if height is None else height


def fit(pixels: Tensor, width: int, height: int) -> Tensor:
    """Crop about the centre to the new shape, then scale, so that nothing is stretched."""
    own_height, own_width = pixels.shape[1:3]
    zoom = max(width / own_width, height / own_height)
    kept_width, kept_height = max(1, round(width / zoom)), max(1, round(height / zoom))
    left, top = (own_width - kept_width) // 2, (own_height - kept_height) // 2
    pixels = pixels[:, top : top + kept_height, left : left + kept_width]
    if (kept_width, kept_height) == (width, height):
        return pixels
    scaled = F.interpolate(pixels.permute(0, 3, 1, 2).float(), (height, width), mode="bicubic", antialias=True)
    return scaled.clamp_(0, 1).permute(0, 2, 3, 1)


def from_signed(picture: Tensor) -> Tensor:
    """From DC-AE's range to 0 to 1."""
    return (picture.float() * 0.5).add_(0.5).clamp_(0, 1)


class Arriving:
    """A picture (1, height, width, 3) from 0 to 1, on its way to the host while the device works on the next."""

    def __init__(self, pixels: Tensor) -> None:
        levels = (pixels[0] * 255).round_().to(torch.uint8)
        levels = F.pad(levels, (0, 1), value=255).contiguous()  # Pillow keeps four bytes for each pixel
        self._levels = levels.to("cpu", non_blocking=levels.is_cuda)
        self._arrived = torch.cuda.current_stream(levels.device).record_event() if levels.is_cuda else None

    def image(self) -> Image.Image:
        image = Image.new("RGB", (self._levels.shape[1], self._levels.shape[0]), 1)  # maps its memory while we wait
        if self._arrived:
            self._arrived.synchronize()
        image.frombytes(self._levels.numpy().data, "raw", "RGBX")
        return image
