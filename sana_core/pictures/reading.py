"""Pictures and masks, from a file, a PIL image or an array, as (1, height, width, channels) from 0 to 1."""

import os
import struct
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from ..errors import SanaError, log
from ..runtime.devices import CPU, upload
from .colour import in_srgb
from .sizes import Size
from .transfer import from_image

Picture = str | os.PathLike | Image.Image | np.ndarray | Tensor

MAX_INPUT_PIXELS = 2**27
CHANNEL_COUNTS = (1, 3, 4)
_LARGE_PIXELS = 2**22
_OVERSHOOT = 0.1  # what a sharp resize can add beyond 0 to 1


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


def opened(picture: Picture, name: str = "image", ground: str = "white") -> Image.Image | Tensor:
    """An upright PIL image, whose pixels are still bytes, or an array's pixels. `name` is for errors."""
    if isinstance(picture, str | os.PathLike):
        picture = open_image(os.fsdecode(picture))
    if isinstance(picture, Image.Image):
        return _upright(picture, name)
    if isinstance(picture, np.ndarray | Tensor):
        return _from_array(picture, name, ground)
    raise SanaError(f"{name} must be a path, a PIL image or an array, not {type(picture).__name__}")


def size_of(picture: Image.Image | Tensor) -> Size:
    return picture.size if isinstance(picture, Image.Image) else (picture.shape[2], picture.shape[1])


def to_pixels(picture: Picture, name: str = "image", cover: Size | None = None, device: torch.device = CPU) -> Tensor:
    """Upright sRGB, on white. A large picture is shrunk until it just covers `cover`."""
    return _pixels(picture, name, "white", cover, is_photo=True, device=device)


def to_map(picture: Picture, name: str, cover: Size | None = None) -> Tensor:
    """The same for a picture whose values are data: it lies on black, and its colour profile is ignored."""
    return _pixels(picture, name, "black", cover, is_photo=False)


def to_mask(picture: Picture, cover: Size | None = None) -> Tensor:
    """One channel. White is 1, and what is transparent counts as black."""
    mask = to_map(picture, "mask", cover).amax(-1, keepdim=True)
    if isinstance(picture, np.ndarray | Tensor) and mask.any() and picture.max() == 1:
        return mask / mask.max()  # whole numbers 0 and 1 mean no and yes, not two shades of black
    return mask


def as_list(pictures: Any) -> list[Any]:
    """One picture, a list of them or a batch in one array."""
    is_batch = isinstance(pictures, np.ndarray | Tensor) and pictures.ndim == 4
    return list(pictures) if is_batch or isinstance(pictures, list | tuple) else [pictures]


def _upright(image: Image.Image, name: str) -> Image.Image:
    _check_area(image.width, image.height, name)
    try:
        image.load()
    except (OSError, ValueError, SyntaxError, AttributeError, AssertionError) as error:  # Pillow reads lazily
        raise SanaError(f"{name} cannot be read ({error}); its file is cut short or has been closed") from error
    try:
        if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # else it would only be copied
            return ImageOps.exif_transpose(image) or image
    except (SyntaxError, ValueError, TypeError, struct.error):  # how Pillow meets a damaged EXIF block
        log.warning("The picture's EXIF data is damaged, so it is taken as it lies")
    return image


def _pixels(
    picture: Picture, name: str, ground: str, cover: Size | None, is_photo: bool, device: torch.device = CPU
) -> Tensor:
    image = opened(picture, name, ground)
    if isinstance(image, Tensor):
        return upload(image, device)
    try:
        image = _shrunk(image, cover) if cover else image
        if image.mode.startswith(("I", "F")):
            return upload(_from_deep_grey(image), device)
        image = in_srgb(image) if is_photo else image
        image = in_mode(image, "RGBA" if image.has_transparency_data else "RGB")
        return from_image(image, device, 255 if ground == "white" else 0)
    except ValueError as error:
        raise SanaError(f"{name} has the colour mode {image.mode}; convert it to RGB") from error


def in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)  # which would copy it


def _shrunk(image: Image.Image, cover: Size) -> Image.Image:
    """While its pixels are bytes. As floats, a photograph of 48 megapixels takes gigabytes to resize."""
    zoom = max(cover[0] / image.width, cover[1] / image.height)
    if zoom >= 1 or image.width * image.height <= _LARGE_PIXELS:
        return image
    if image.mode.startswith("I"):
        image = image.convert("I")
    elif image.mode in ("1", "P", "PA") or "transparency" in image.info:  # their values cannot be blended
        image = image.convert("RGBA")
    return image.resize((round(image.width * zoom), round(image.height * zoom)), Image.Resampling.BICUBIC)


def _from_deep_grey(image: Image.Image) -> Tensor:
    """Converting would clip it, not scale it."""
    grey = torch.from_numpy(np.asarray(image).astype(np.float32)).nan_to_num_()
    white = 65535
    if image.mode == "F":
        white = 255 if grey.max() > 2 else 1
    return grey.div_(white).clamp_(0, 1)[None, :, :, None].expand(-1, -1, -1, 3)


def _from_array(array: np.ndarray | Tensor, name: str, ground: str) -> Tensor:
    """(height, width), or with channels last or first; bytes, or floats from 0 to 1."""
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim == 2:
        array = array[:, :, None]
    channels_last = array.ndim == 3 and array.shape[2] in CHANNEL_COUNTS
    if not (channels_last or (array.ndim == 3 and array.shape[0] in CHANNEL_COUNTS)):
        raise SanaError(f"{name} has the shape {tuple(array.shape)}; give (height, width) with 1, 3 or 4 channels")
    height, width = array.shape[:2] if channels_last else array.shape[1:]
    _check_area(width, height, name)
    pixels = _unit_range(array, name)
    if not channels_last:
        pixels = pixels.permute(1, 2, 0)
    if pixels.shape[2] == 4:
        colour, alpha = pixels[..., :3], pixels[..., 3:]
        pixels = torch.lerp(torch.full_like(colour, 1.0 if ground == "white" else 0.0), colour, alpha)
    return pixels.expand(-1, -1, 3)[None]


def _unit_range(array: np.ndarray | Tensor, name: str) -> Tensor:
    if isinstance(array, Tensor):
        if array.is_meta:
            raise SanaError(f"{name} is a meta tensor, which holds no pixels")
        array = array.detach().to_dense().cpu()
        array = (array.float() if array.is_floating_point() else array).numpy()
    if array.dtype.kind in "bfiu":
        pixels = torch.from_numpy(array.astype(np.float32, order="C"))
        if array.dtype.kind in "iu":
            pixels /= 65535 if array.dtype == np.uint16 else 255
        if pixels.min() >= -_OVERSHOOT and pixels.max() <= 1 + _OVERSHOOT:  # false for NaN too
            return pixels.clamp_(0, 1)
    raise SanaError(f"{name} must hold whole numbers from 0 to 255, or floats from 0 to 1")


def _check_area(width: int, height: int, name: str) -> None:
    if not 0 < width * height <= MAX_INPUT_PIXELS:
        raise SanaError(f"{name} is {width} x {height}; give a picture of 1 to {MAX_INPUT_PIXELS:,} pixels")
