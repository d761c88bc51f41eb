"""The sketch, which is a file in the input folder or a data URL: reading it, and keeping it out of saved pictures."""

import base64
import io
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import torch
from PIL import Image
from torch import Tensor

from ...sana_core.devices.hardware import CPU
from ...sana_core.errors import SanaError, first_line, refusing
from ...sana_core.pictures.reading import in_mode, to_pixels
from ..current_prompt import is_a_node, is_link
from ..files.folders import input_file
from .stream import MAX_SIDE, NODE_ID

MAX_CHARACTERS = 2**23
_DATA_URL = re.compile(r"data:image/[\w.+-]+;base64,")
_FIX = "paint one or clear the pad, or give a PNG, JPEG or WebP file"
# No file has this name, so the node says that its sketch is missing and does not draw without it.
_LEFT_OUT = "sana_sprint/left-out.png"


def _opened(sketch: str) -> BinaryIO:
    if start := _DATA_URL.match(sketch):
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
    try:  # Any client may send a sketch, so its format and size are checked before it is decoded.
        with (
            refusing(f"the sketch has a side of more than {MAX_SIDE} px; scale it down", Image.DecompressionBombError),
            _opened(sketch) as file,
        ):
            image = Image.open(file, formats=("PNG", "JPEG", "WEBP"))
            if max(image.size) > MAX_SIDE:
                raise Image.DecompressionBombError
            image.load()
    except (OSError, ValueError, SyntaxError) as error:
        cause = "it is of another kind" if isinstance(error, Image.UnidentifiedImageError) else first_line(error)
        raise SanaError(f"the sketch cannot be read ({cause}); {_FIX}") from error
    is_blank = image.has_transparency_data and in_mode(image, "RGBA", "the sketch").getbbox(alpha_only=True) is None
    return None if is_blank else to_pixels(image, "the sketch", device=device)


def without_inline_sketches(notes: dict[str, Any]) -> dict[str, Any]:
    """Return the notes without Live's data URLs. Other packs' inline pictures stay, as their workflows need them."""
    holders = [node for node in _within(notes) if isinstance(node, dict) and _is_live(node)]
    holders += _sketch_sources(notes.get("prompt") or {})
    sketches = {text for text in _within(holders) if isinstance(text, str) and _DATA_URL.match(text)}
    return _replaced(notes, sketches) if sketches else notes


def _is_live(node: dict[str, Any]) -> bool:
    return NODE_ID in (node.get("class_type"), node.get("type"))


def _sketch_sources(graph: dict[str, Any]) -> Iterator[Any]:
    nodes = {key: node for key, node in graph.items() if is_a_node(node)}
    waiting = [node["inputs"].get("sketch") for node in nodes.values() if _is_live(node)]
    while waiting:
        if is_link(link := waiting.pop()) and (source := nodes.pop(link[0], None)):
            yield source
            waiting += source["inputs"].values()


def _within(value: Any) -> Iterator[Any]:
    waiting = [value]
    while waiting:
        yield (value := waiting.pop())
        if isinstance(value, dict | list):
            waiting += value.values() if isinstance(value, dict) else value


def _replaced(value: Any, sketches: set[str]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(item, sketches) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, sketches) for item in value]
    return _LEFT_OUT if isinstance(value, str) and value in sketches else value
