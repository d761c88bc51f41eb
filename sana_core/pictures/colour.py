"""Embedded colour profiles. The models know only sRGB."""

import io

from PIL import Image

from ..errors import first_line, log

_MODES = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}  # by the profile's colour space


def in_srgb(image: Image.Image) -> Image.Image:
    """A picture that is in sRGB already, or names no profile, keeps its exact values."""
    embedded = image.info.get("icc_profile")
    if not embedded:
        return image
    from PIL import ImageCms

    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(embedded))
        mode = _MODES.get(profile.profile.xcolor_space.strip())
        name = (profile.profile.profile_description or "").lower()
        is_left_over = mode is None or (mode == "CMYK") != (image.mode == "CMYK")  # from before a change of mode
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
