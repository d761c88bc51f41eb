"""The sketch, which a workflow holds as a data URL."""

import base64
import io
import re

import torch
from PIL import Image
from torch import Tensor

from ...sana_core.errors import SanaError, first_line
from ...sana_core.pictures.reading import in_mode, to_pixels
from ...sana_core.runtime.devices import CPU
from .settings import MAX_SIDE

MAX_CHARACTERS = 2**23
_START = re.compile(r"data:image/[\w.+-]+;base64,")
_FORMATS = ("PNG", "JPEG", "WEBP")
_MEND = "clear the pad, or give a PNG, JPEG or WebP file as data:image/png;base64,..."


def read_sketch(data_url: str, device: torch.device = CPU) -> Tensor | None:
    """Its pixels on white, or None for a pad with nothing on it."""
    if not data_url.strip():
        return None
    if len(data_url) > MAX_CHARACTERS:
        raise SanaError(f"the sketch is longer than {MAX_CHARACTERS // 2**20} MB; scale it down, or send it as JPEG")
    if not (start := _START.match(data_url)):
        raise SanaError(f"the sketch is not a data URL; {_MEND}")
    too_large = SanaError(f"the sketch has a side of more than {MAX_SIDE} px; scale it down")
    try:
        image = Image.open(io.BytesIO(base64.b64decode(data_url[start.end() :])), formats=_FORMATS)
        if max(image.size) > MAX_SIDE:
            raise too_large
        image.load()
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError) as error:
        cause = "it is of another kind" if isinstance(error, Image.UnidentifiedImageError) else first_line(error)
        raise SanaError(f"the sketch cannot be read ({cause}); {_MEND}") from error
    is_blank = image.has_transparency_data and in_mode(image, "RGBA").getbbox(alpha_only=True) is None
    return None if is_blank else to_pixels(image, "the sketch", device=device)
