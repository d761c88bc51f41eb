"""Pictures that callers send. They wait in the queue as their files' bytes, and are decoded when their turn comes."""

import base64
import io
from dataclasses import dataclass
from typing import cast

from PIL import ExifTags, Image

from ..errors import SanaError, refusing
from ..pictures import masks, reading
from ..pictures.sizes import Size
from .guard import MAX_UPLOAD_PIXELS

_FORMATS = ("PNG", "JPEG", "WEBP")  # Pillow would hand some others to other programs.
_TURNED = (5, 6, 7, 8)  # EXIF's orientations that swap the sides


@dataclass(frozen=True)
class Upload:
    name: str
    data: bytes
    size: Size
    has_alpha: bool

    @classmethod
    def of(cls, name: str, data: bytes) -> "Upload":
        """Check a picture by its header alone."""
        try:
            with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
                if image.width * image.height > MAX_UPLOAD_PIXELS:
                    raise Image.DecompressionBombError
                # A PNG's own method would decode all of it, to look for EXIF after the pixels.
                is_turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in _TURNED
                return cls(name, data, image.size[::-1] if is_turned else image.size, image.has_transparency_data)
        except Image.DecompressionBombError:
            raise SanaError(f"{name} has more than {MAX_UPLOAD_PIXELS:,} pixels; scale it down first") from None
        except Exception:  # Pillow fails in many ways on a damaged header.
            raise SanaError(f"{name} is not a PNG, JPEG or WebP picture; send one of those") from None

    @classmethod
    def of_base64(cls, name: str, text: str) -> "Upload":
        """Check a picture that is base64, or a data URL."""
        with refusing(f"{name} is not base64; send the picture itself, as no path or address is opened", ValueError):
            return cls.of(name, base64.b64decode("".join(text.rpartition(",")[2].split()), validate=True))

    def picture(self) -> Image.Image:
        return cast(Image.Image, reading.opened(self.data, self.name))

    def has_a_hole(self) -> bool:
        return self.has_alpha and masks.has_a_hole(self.picture())
