"""What a file's numbers mean: its colour profile, and which value is white in a grey of more than 8 bits."""

import io
from typing import Any

import numpy as np
from PIL import Image
from PIL import TiffImagePlugin as Tiff

from ..errors import SanaError, first_line, log

WHITE = 65535
OVERSHOOT = 0.1  # A sharp resize can add this much beyond black and white.
SAVE_IT = "save it with 8 or 16 bits, as PNG or JPEG"
_MODES = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}  # by the profile's colour space
# These are values of TIFF's tags.
_SIGNED = 2
_WHITE_IS_ZERO = 0
_PLANAR = 2
_UNCOMPRESSED = 1


def in_srgb(image: Image.Image) -> Image.Image:
    """Convert a picture to sRGB. One that is in sRGB already, or names no profile, keeps its exact values."""
    if not (embedded := image.info.get("icc_profile")):
        return image
    from PIL import ImageCms

    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(embedded))
        mode = _MODES.get(profile.profile.xcolor_space.strip())
        name = (profile.profile.profile_description or "").lower()
        # A profile can be left over from before a change of mode.
        is_left_over = (mode == "CMYK") != (image.mode == "CMYK")
        is_left_over |= mode == "L" and image.mode not in ("L", "LA")
        if mode is None or is_left_over or ("srgb" in name and "linear" not in name):
            return image
        converted = ImageCms.profileToProfile(
            image.convert(mode), profile, ImageCms.createProfile("sRGB"), outputMode="RGB"
        )
    except (ImageCms.PyCMSError, OSError, ValueError, ImportError) as error:
        log.warning("The picture's colour profile cannot be used (%s), so it is taken as sRGB", first_line(error))
        return image
    assert converted is not None
    if image.has_transparency_data:
        converted.putalpha(image.convert("RGBA").getchannel("A"))
    return converted


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def in_16_bits(image: Image.Image, name: str) -> Image.Image:
    """Return a deep picture with 0 for black and `WHITE` for white. Any other picture stays as it is."""
    tags = getattr(image, "tag_v2", None)
    if tags is not None and _is_misread(tags):
        raise SanaError(f"{name}: is a TIFF of {_bits(tags)}-bit samples in a form that cannot be read; {SAVE_IT}")
    if not is_deep(image):
        return image
    levels = np.asarray(image)
    if (white := _white_of(image, levels, tags)) is None:
        form = f"in Pillow's mode {image.mode}" if tags is None else f"a TIFF of {_bits(tags)}-bit samples"
        span = f"{np.nanmin(levels):g} to {np.nanmax(levels):g}"
        raise SanaError(f"{name}: is {form}, and its values of {span} do not show which is white; {SAVE_IT}")
    levels = np.nan_to_num(levels * np.float32(WHITE / white)).clip(0, WHITE).round().astype(np.uint16)
    is_inverted = tags is not None and tags.get(Tiff.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO
    result = Image.fromarray(WHITE - levels if is_inverted else levels)
    result.info = image.info
    return result


def _white_of(image: Image.Image, levels: np.ndarray, tags: Any) -> int | None:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        return WHITE if tags is None else 2 ** _bits(tags) - 1
    # The other types have no white of their own, so the values must plainly fill one of the usual ranges.
    whites = [255, WHITE]
    if image.mode == "F":
        # In a file, fractions beyond 1 are highlights. Pillow's own conversions give fractions up to 255.
        whites = [1, *whites] if image.format is None or not (levels % 1).any() else [1]
    highest = np.nanmax(levels)
    for white in whites:
        if highest <= white * (1 + OVERSHOOT):
            fills_it = white == whites[0] or highest > white / 4
            return white if fills_it and np.nanmin(levels) >= -white * OVERSHOOT else None
    return None


def _is_misread(tags: Any) -> bool:
    """Return whether Pillow opens this form of TIFF without an error, and gives wrong numbers for it."""
    bits = _bits(tags)
    if _SIGNED in tags.get(Tiff.SAMPLEFORMAT, ()) and bits < 32:
        return True
    if tags.get(Tiff.COMPRESSION, _UNCOMPRESSED) != _UNCOMPRESSED:
        return bits == 32 and tags.prefix == Tiff.MM
    return bits > 8 and tags.get(Tiff.SAMPLESPERPIXEL, 1) > 1 and tags.get(Tiff.PLANAR_CONFIGURATION) == _PLANAR


def _bits(tags: Any) -> int:
    return tags.get(Tiff.BITSPERSAMPLE, (1,))[0]
