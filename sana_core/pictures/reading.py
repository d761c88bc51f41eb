"""Pictures, from a file, a PIL image or an array, as (1, height, width, channels) from 0 to 1."""

import io
import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from PIL.Image import DecompressionBombError
from torch import Tensor

from ..devices.hardware import CPU, upload
from ..errors import SanaError, explaining, log, refusing, without_warnings
from . import colour
from .sizes import Size
from .transfer import from_image, to_bytes

Picture = str | os.PathLike | bytes | BinaryIO | Image.Image | np.ndarray | Tensor

MAX_INPUT_PIXELS = 2**27
CHANNEL_COUNTS = (1, 3, 4)
_LARGE_PIXELS = 2**22
_MAX_FILE_BYTES = 2**31
_STILL_FORMATS = ("MPO", "PSD")  # Their further frames are a phone's previews, and layers.


def read_bytes(path: str | Path) -> bytes:
    """Return a picture's file in one piece, so that what is hashed and what is drawn are one version of it."""
    with (
        explaining(f"{path}: cannot be read", "give a picture's file that you may open", OSError, ValueError),
        refusing(f"{path}: no such file; check the path", FileNotFoundError),
        open(path, "rb") as file,
    ):
        if os.fstat(file.fileno()).st_size > _MAX_FILE_BYTES:
            raise SanaError(f"{path}: is larger than {_MAX_FILE_BYTES // 2**30} GiB; scale it down first")
        return file.read()


def open_image(path: str | Path, data: bytes | None = None) -> Image.Image:
    file = io.BytesIO(read_bytes(path) if data is None else data)
    try:
        with (
            refusing(f"{path}: has more than {MAX_INPUT_PIXELS:,} pixels; scale it down first", DecompressionBombError),
            without_warnings(),
        ):
            image = Image.open(file)
            if image.width * image.height > MAX_INPUT_PIXELS:
                raise DecompressionBombError
            if image.format not in _STILL_FORMATS and getattr(image, "is_animated", False):
                log.warning("%s: has several frames, and only the first is used", path)
            image.load()
    except (OSError, ValueError, SyntaxError) as error:
        cause = "its format is unknown" if isinstance(error, Image.UnidentifiedImageError) else error
        raise SanaError(f"{path}: is not a picture that can be read ({cause}); {colour.SAVE_IT}") from error
    return colour.in_16_bits(image, str(path))


def opened(picture: Picture, name: str = "image", is_map: bool = False) -> Image.Image | Tensor:
    """Return an upright PIL image, whose pixels are still bytes, or an array's pixels. `name` is for errors."""
    if isinstance(picture, str | os.PathLike):
        picture = open_image(os.fsdecode(picture))
    elif isinstance(picture, bytes | bytearray | memoryview):
        picture = open_image(name, bytes(picture))
    elif hasattr(picture, "read"):
        picture = open_image(name, _rest_of(picture, name))
    if isinstance(picture, Image.Image):
        return _upright(picture, name)
    if isinstance(picture, np.ndarray | Tensor):
        return _from_array(picture, name, is_map)
    raise SanaError(
        f"{name} must be a path, bytes, an open file, a PIL image or an array, not {type(picture).__name__}"
    )


def _rest_of(file: Any, name: str) -> bytes:
    """Read from the start where that can be done, as Pillow does, so that a file serves more than one call."""
    with explaining(
        f"{name} cannot be read", 'give a file that is open in the mode "rb"', OSError, ValueError, TypeError
    ):
        with suppress(AttributeError, io.UnsupportedOperation):
            file.seek(0)
        return memoryview(file.read()).tobytes()


def size_of(picture: Image.Image | Tensor) -> Size:
    return picture.size if isinstance(picture, Image.Image) else (picture.shape[2], picture.shape[1])


def to_pixels(
    picture: Picture, name: str = "image", cover: Size | None = None, device: torch.device = CPU, is_map: bool = False
) -> Tensor:
    """Return upright sRGB, on white. A large picture is shrunk until it just covers `cover`.

    A map's values are data, so it lies on black, and its colour profile is ignored.
    """
    image = opened(picture, name, is_map)
    if isinstance(image, Tensor):
        if not (cover and _zoom(size_of(image), cover) < 1):
            return upload(image, device)
        image = Image.fromarray(to_bytes(image[0]).numpy())  # It then gives the same pixels as its file would.
    image = _shrunk(image, cover) if cover else image
    if colour.is_deep(image):  # Pillow's conversion would clip it.
        grey = torch.from_numpy(np.array(image, np.float32)).div_(colour.WHITE).clamp_(0, 1)
        return upload(grey[None, :, :, None].expand(-1, -1, -1, 3), device)
    image = image if is_map else colour.in_srgb(image)
    image = in_mode(image, "RGBA" if image.has_transparency_data else "RGB", name)
    return from_image(image, device, ground=0 if is_map else 255)


def as_list(pictures: Any) -> list[Any]:
    """Return a list, given one picture, a list of them or a batch in one array."""
    is_batch = isinstance(pictures, np.ndarray | Tensor) and pictures.ndim == 4
    return list(pictures) if is_batch or isinstance(pictures, list | tuple) else [pictures]


def _upright(image: Image.Image, name: str) -> Image.Image:
    _check_area(image.width, image.height, name)
    with explaining(
        f"{name} cannot be read",
        "its file is cut short or has been closed",
        OSError,
        ValueError,
        SyntaxError,
        AttributeError,
        AssertionError,
    ):
        image.load()  # Pillow reads lazily.
    image = colour.in_16_bits(image, name)
    try:
        if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # Otherwise it would only be copied.
            return ImageOps.exif_transpose(image) or image
    except (SyntaxError, ValueError, TypeError, struct.error):  # Pillow raises these for a damaged EXIF block.
        log.warning("The picture's EXIF data is damaged, so it is taken as it lies")
    return image


def in_mode(image: Image.Image, mode: str, name: str) -> Image.Image:
    with refusing(f"{name} has the colour mode {image.mode}; convert it to RGB", ValueError):
        return image if image.mode == mode else image.convert(mode)  # Converting always copies.


def _zoom(size: Size, cover: Size) -> float:
    """Return what shrinks a large picture to just cover a size. Any other picture gets 1 or more."""
    return max(cover[0] / size[0], cover[1] / size[1]) if size[0] * size[1] > _LARGE_PIXELS else 1


def _shrunk(image: Image.Image, cover: Size) -> Image.Image:
    """Shrink it while its pixels are bytes. As floats, a photograph of 48 megapixels takes gigabytes."""
    if (zoom := _zoom(image.size, cover)) >= 1:
        return image
    if colour.is_deep(image):
        image = image.convert("I")
    elif image.mode in ("1", "P", "PA") or "transparency" in image.info:  # Their values cannot be blended.
        image = image.convert("RGBA")
    return image.resize((round(image.width * zoom), round(image.height * zoom)), Image.Resampling.BICUBIC)


def _from_array(array: np.ndarray | Tensor, name: str, is_map: bool) -> Tensor:
    pixels = array_channels(array, name)
    if pixels.shape[2] == 4:
        rgb, alpha = pixels.split([3, 1], dim=2)
        pixels = torch.lerp(torch.full_like(rgb, 0.0 if is_map else 1.0), rgb, alpha)
    return pixels.expand(-1, -1, 3)[None]


def array_channels(array: np.ndarray | Tensor, name: str) -> Tensor:
    """Return (height, width, channels) from 0 to 1, of an array with no channels or with them last or first."""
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
    return pixels if channels_last else pixels.permute(1, 2, 0)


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
        if pixels.min() >= -colour.OVERSHOOT and pixels.max() <= 1 + colour.OVERSHOOT:  # This is false for NaN too.
            return pixels.clamp_(0, 1)
    raise SanaError(f"{name} must hold whole numbers from 0 to 255, or floats from 0 to 1")


def _check_area(width: int, height: int, name: str) -> None:
    if not 0 < width * height <= MAX_INPUT_PIXELS:
        raise SanaError(f"{name} is {width} x {height}; give a picture of 1 to {MAX_INPUT_PIXELS:,} pixels")
