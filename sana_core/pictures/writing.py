"""Pictures as the bytes of a PNG, JPEG or WebP file, with notes of how they were made."""

import io
import json
import struct
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from ..errors import SanaError, log
from .png import encode_png
from .transfer import to_bytes

FORMATS = ("png", "jpg", "webp")
DEFAULT_QUALITY = 95
PARAMETERS = "parameters"  # Galleries read this note, which is plain text.
UNICODE = b"UNICODE\0"  # EXIF marks a comment in UTF-16 so.
_LONGEST_SIDE = {"png": 2**31 - 1, "jpg": 65500, "webp": 16383}
_JPEG_EXIF_BYTES = 65533
_CREDITS = {ExifTags.Base.Artist: "Author", ExifTags.Base.Copyright: "Copyright"}  # in EXIF, and in a PNG's text
_CREDIT_BYTES = 2**12
_RESOLUTIONS = (ExifTags.Base.XResolution, ExifTags.Base.YResolution)
_INCH = 2
# ComfyUI keeps the API graph in EXIF's Model, and its other notes in Make and the tags below that.
_NOTE_TAGS = (*range(0x010F, 0x010A, -1), *range(0xD000, 0xE000))  # Tag 0x010A holds a number, and the rest are unused.


def credits_of(image: Image.Image) -> dict[str, Any]:
    """Return a photo's DPI, artist and copyright, as the `dpi` and `exif` that Pillow's `save` takes."""
    found: Mapping[int, Any] = {}
    with suppress(SyntaxError, ValueError, TypeError, struct.error):  # Its EXIF block may be damaged.
        found = dict(image.getexif())
    exif = Image.Exif()
    for tag, png_key in _CREDITS.items():
        # Pillow reads EXIF's bytes as Latin-1, and would write all but ASCII as question marks.
        if isinstance(text := found.get(tag), str):
            exif[tag] = text.encode("latin-1", "replace")[:_CREDIT_BYTES]
        elif isinstance(text := image.info.get(png_key), str):
            exif[tag] = text.encode(errors="replace")[:_CREDIT_BYTES]
    dpi = image.info.get("dpi") or tuple(found.get(tag) for tag in _RESOLUTIONS)
    if not all(isinstance(side, Real) and 1 <= float(side) < 2**16 for side in dpi):
        return {"exif": exif.tobytes()} if exif else {}
    exif.update({**dict(zip(_RESOLUTIONS, map(float, dpi), strict=True)), ExifTags.Base.ResolutionUnit: _INCH})
    return {"exif": exif.tobytes(), "dpi": tuple(map(float, dpi))}


def encode(
    picture: np.ndarray | Image.Image,
    file_format: str,
    notes: Mapping[str, Any],
    quality: int = DEFAULT_QUALITY,
    parameters: str = "",
) -> bytes:
    """Return a file with each note as JSON, and with an image's credits.

    An array is (height, width, channels): bytes, or floats from 0 to 1.
    """
    pixels = np.asarray(picture)
    credits = credits_of(picture) if isinstance(picture, Image.Image) and picture.info else {}
    if pixels.ndim != 3 or 0 in pixels.shape or pixels.shape[2] > 4:
        raise SanaError(f"a picture cannot have the shape {pixels.shape}; give (height, width) with 1 to 4 channels")
    if max(pixels.shape[:2]) > _LONGEST_SIDE[file_format]:
        raise SanaError(f"{file_format} holds at most {_LONGEST_SIDE[file_format]} px a side; choose png")
    texts = {key: json.dumps(value) for key, value in notes.items()}
    if parameters:
        texts[PARAMETERS] = parameters.replace("\0", "")
    if file_format == "png":
        return encode_png(pixels, texts, **credits)
    image = Image.fromarray(to_bytes(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
    return encode_lossy(image, file_format, texts, quality, **credits)


def encode_lossy(
    image: Image.Image,
    file_format: str,
    texts: Mapping[str, str],
    quality: int,
    exif: bytes = b"",
    dpi: tuple[float, float] = (0, 0),
) -> bytes:
    is_jpeg = file_format != "webp"
    with_notes = _exif(texts, exif)
    if is_jpeg and len(with_notes) > _JPEG_EXIF_BYTES:  # A dataset needs the record more than this text.
        with_notes = _exif({key: text for key, text in texts.items() if key != PARAMETERS}, exif)
    if is_jpeg and len(with_notes) > _JPEG_EXIF_BYTES:
        log.warning("The notes or the prompt are too large for a JPEG file, so they are left out; choose png or webp")
        with_notes = exif
    if is_jpeg and image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    file = io.BytesIO()
    image.save(file, "JPEG" if is_jpeg else "WEBP", quality=quality, exif=with_notes, dpi=dpi)
    return file.getvalue()


def _exif(texts: Mapping[str, str], credits: bytes) -> bytes:
    if len(texts) > len(_NOTE_TAGS):
        raise SanaError(f"jpg and webp hold at most {len(_NOTE_TAGS):,} notes, not {len(texts):,}; choose png")
    exif = Image.Exif()
    exif.load(credits)
    exif.update({tag: exif[tag].encode("latin-1") for tag in _CREDITS if tag in exif})
    tags = iter(_NOTE_TAGS)
    for key, text in texts.items():
        if key == PARAMETERS:
            exif[ExifTags.IFD.Exif] = {ExifTags.Base.UserComment: UNICODE + text.encode("utf-16-be", "replace")}
        else:
            exif[ExifTags.Base.Model if key == "prompt" else next(tags)] = f"{key}:{text}"
    return exif.tobytes() if exif else b""
