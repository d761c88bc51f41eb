"""The sketch: the name of a file in the input folder, or a data URL."""

import base64
import io
import re
from typing import BinaryIO

import torch
from PIL import Image
from torch import Tensor

from ...sana_core.devices.hardware import CPU
from ...sana_core.errors import SanaError, first_line
from ...sana_core.pictures.reading import in_mode, to_pixels
from ..files.folders import input_file
from .settings import MAX_SIDE

MAX_CHARACTERS = 2**23
_START = re.compile(r"data:image/[\w.+-]+;base64,")
_FORMATS = ("PNG", "JPEG", "WEBP")
_FIX = "paint one or clear the pad, or give a PNG, JPEG or WebP file"


def is_inline(sketch: str) -> bool:
    return _START.match(sketch) is not None


def _opened(sketch: str) -> BinaryIO:
    if start := _START.match(sketch):
        if len(sketch) > MAX_CHARACTERS:
            raise SanaError(
                f"the sketch is longer than {MAX_CHARACTERS // 2**20} MB; scale it down, or send it as JPEG"
            )
        return io.BytesIO(base64.b64decode(sketch[start.end() :]))
    if path := input_file(sketch):
        return path.open("rb")
    raise SanaError(f"the sketch is missing: {sketch[:60]!r} is neither in the input folder nor a data URL; {_FIX}")


def read_sketch(sketch: str, device: torch.device = CPU) -> Tensor | None:
    """Return its pixels on white, or None for a pad with nothing on it."""
    if not sketch.strip():
        return None
    too_large = SanaError(f"the sketch has a side of more than {MAX_SIDE} px; scale it down")
    try:
        with _opened(sketch) as file:
            image = Image.open(file, formats=_FORMATS)
            if max(image.size) > MAX_SIDE:
                raise too_large
            image.load()
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError) as error:
        cause = "it is of another kind" if isinstance(error, Image.UnidentifiedImageError) else first_line(error)
        raise SanaError(f"the sketch cannot be read ({cause}); {_FIX}") from error
    is_blank = image.has_transparency_data and in_mode(image, "RGBA", "the sketch").getbbox(alpha_only=True) is None
    return None if is_blank else to_pixels(image, "the sketch", device=device)
