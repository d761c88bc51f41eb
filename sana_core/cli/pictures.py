"""Where the command line's pictures go."""

from pathlib import Path

from PIL import Image

from ..errors import SanaError
from ..files import check_writable, replacing

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


def output_paths(output: Path, count: int) -> list[Path]:
    """fox.png, fox_2.png and so on, once it is clear that they can be written."""
    if output.suffix.lower() not in _FORMATS and not output.is_dir():
        raise SanaError(f"{output}: the name must end in {', '.join(_FORMATS)}")
    check_writable(output)
    return [output, *(output.with_stem(f"{output.stem}_{number}") for number in range(2, count + 1))]


def save_picture(picture: Image.Image, path: Path) -> None:
    with replacing(path) as scratch:
        picture.save(scratch, _FORMATS[path.suffix.lower()], quality=95)
