"""What a user is told about prompts, sizes, masks and latents that cannot work. Nothing is overruled."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..sana_core.errors import SanaError
from ..sana_core.limits import CELL
from ..sana_core.pictures import masks
from ..sana_core.pictures.sizes import untrained_area_notice
from ..sana_core.text.habits import LORA_TAG, habit_notices
from . import current_prompt
from .current_prompt import Node
from .notices import say

STOCK_CELL = 8
FULL_NOISE = 0.999  # From this sigma on, nothing of a picture is left.
EMPTY_MASK = "The mask is empty, so nothing is repainted. Right-click Load Image and paint one in the mask editor."

_ENOUGH_NOISE = 0.95  # This draws from nothing. Some schedulers start a little below 1.
_IN_PIXELS = "Work on the picture: Sana Sprint Decode, then Upscale Image, Image Crop or Image Composite, then Encode."
_PLACING_KEYS = {"area", "mask", "start_percent", "end_percent"}
_TENSORS_THAT_ARE_READ = {"cross_attn", "pooled_output", "mask"}


def check_start(latent: Tensor, mask: Tensor | None, first_sigma: float) -> None:
    if mask is not None and masks.is_empty(mask):
        say(f"{EMPTY_MASK} The stock samplers also miss a stroke that is thinner than 32 px.", every_time=True)
    elif first_sigma < _ENOUGH_NOISE and not latent.count_nonzero():
        say("The latent is empty, so a strength or denoise below 1 gives mud. Set it to 1, or encode a picture.")
    elif first_sigma >= FULL_NOISE and mask is None and latent.count_nonzero():
        say(
            "This strength or denoise starts from pure noise, so the encoded picture is discarded. Lower it. KSampler's"
            " denoise drops whole steps, and discards the picture above steps / (steps + 1)."
        )


def check_drawn_size(latent: Tensor, native_side: int) -> None:
    if not check_pixel_counts(latent) and (notice := untrained_area_notice(*_size_of(latent), native_side)):
        say(
            f"{notice} Draw near that area and scale the picture afterwards; for a photo, set Encode's fit to trained."
            f" If you did not ask for this size, a node has counted {STOCK_CELL} px to a cell, and Sana's have {CELL}."
        )


def check_pixel_counts(latent: Tensor) -> bool:
    """Name a node upstream that was given pixels and has counted them wrongly, and return whether there is one.

    This walks the graph, as a latent that was cropped or pasted in the wrong place looks like any other.
    """
    width, height = _size_of(latent)
    for node in _latent_editors(current_prompt.running_node()):
        inputs = node["inputs"]
        cause = f"{current_prompt.title_of(node)} counts {STOCK_CELL} px to a cell, and Sana's have {CELL}"
        if any(inputs.get(name) not in (None, 0, side) for name, side in (("width", width), ("height", height))):
            say(f"{cause}, so the picture is {width} x {height}. Use Upscale Latent By. {_IN_PIXELS}")
            return True
        if inputs.get("x") or inputs.get("y"):
            say(f"{cause}, so x and y reach four times as far in this picture of {width} x {height}. {_IN_PIXELS}")
            return True
    return False


def _latent_editors(node: Node) -> Iterator[Node]:
    """Yield the nodes upstream that make a latent from a latent. A sampler has had its own notice."""
    waiting = current_prompt.sources_of_type(node, "LATENT")
    seen = set()
    while waiting:
        source = waiting.pop()
        earlier = current_prompt.sources_of_type(source, "LATENT")
        is_sampler = any(current_prompt.sources_of_type(source, kind) for kind in ("MODEL", "GUIDER"))
        if earlier and not is_sampler and id(source) not in seen:
            seen.add(id(source))
            yield source
            waiting += earlier


def _size_of(latent: Tensor) -> tuple[int, int]:
    return latent.shape[-1] * CELL, latent.shape[-2] * CELL


def check_crop(width: int, height: int) -> None:
    """Tell of a crop by a stock cell or more, as other nodes count on losing less."""
    if max(width % CELL, height % CELL) >= STOCK_CELL:
        say(
            f"Sana's sides are multiples of {CELL}, so this picture of {width} x {height} is cropped to"
            f" {width - width % CELL} x {height - height % CELL}. A node that pastes the result back will show it"
            f" zoomed. Give it such sides, or use Sana Sprint Encode with fit set to stretch."
        )


def check_padding(pixels: Tensor) -> None:
    """Tell of the grey that the stock inpainting and outpainting nodes leave: exactly one half, which no file holds."""
    is_grey = (pixels == 0.5).all(-1)
    if is_grey.sum() >= CELL and not is_grey.all():
        say(
            f"This picture has been blanked or padded with grey for cells of {STOCK_CELL} px, and Sana's have {CELL}."
            " So a grey bar can stay along the mask, and narrow padding is cropped away. Use Sana Sprint Redraw,"
            " as the outpainting and inpainting templates do."
        )


def check_stock_mask(mask: Tensor | None) -> None:
    # ComfyUI has reduced the mask to cells before any wrapper sees it, so what it missed cannot be put back.
    if mask is not None and not masks.is_empty(mask) and mask.min() < mask.max():
        say(
            f"The stock samplers read a mask only at the centre of each cell of {CELL} px, so they keep strips along"
            f" its edge. Use the Sana Sprint Sampler, or widen the mask by {CELL} px with Grow Mask."
        )


def check_prompt(text: str, options: dict[str, Any]) -> None:
    """Tell of what Gemma will not read as meant. `options` are what a node gives the tokenizer beside the text."""
    if LORA_TAG.search(text.lower()):
        say("<lora:name:0.8> in a prompt is read as text. Load the file with the Sana Sprint LoRA Loader.")
    for notice in habit_notices(text):
        say(notice)
    if any(map(_holds_a_tensor, options.values())):
        say("Sana's Gemma reads only text, so the pictures that this node gives it are left out.")


def length_mark(text: Tensor, is_blank: bool) -> Tensor:
    """Make the pooled output, which Sana lacks and every node hands on. It shows that our Gemma made the prompt.

    It is the prompt's length, and negative for a blank prompt.
    """
    return torch.tensor([[float(-text.shape[1] if is_blank else text.shape[1])]])


def _mark_in(extras: dict[str, Any]) -> float | None:
    mark = extras.get("pooled_output")
    return float(mark) if isinstance(mark, Tensor) and mark.numel() == 1 else None


def has_words(text: Tensor, extras: dict[str, Any]) -> bool:
    """Return False for a zeroed prompt, and for a blank one that no other was joined to."""
    return _mark_in(extras) != -text.shape[1] and bool(text.any())


def check_positive(cond: dict[str, Any], grid: Sequence[int]) -> None:
    if "area" in cond:
        _check_area(cond["area"], grid)
    _check_text(cond)


def check_negative(cond: dict[str, Any]) -> None:
    _check_text(cond)
    if cond.keys() & _PLACING_KEYS or cond.get("strength", 1) != 1:
        say("The negative prompt acts on the whole picture in every step. Its area, range and strength are ignored.")


def _check_area(area: Sequence[Any], grid: Sequence[int]) -> None:
    rows, columns = grid
    is_share = area[0] == "percentage"
    top, left = (round(area[-2] * rows), round(area[-1] * columns)) if is_share else area[-2:]
    advice = "Conditioning (Set Area) counts in cells of 8 px, and Sana's have 32. Use the one with percentages."
    if top >= rows or left >= columns:
        place = f"starts at {left * CELL}, {top * CELL}, outside the picture of {columns * CELL} x {rows * CELL}"
        raise SanaError(f"the prompt's area {place}. {'Lower its x and y.' if is_share else advice}")
    if not is_share:
        say(advice)


def _check_text(cond: dict[str, Any]) -> None:
    if (text := cond.get("cross_attn")) is None:
        raise SanaError("this conditioning holds no prompt; connect the Sana Sprint Text Encode")
    if _mark_in(cond) is None:
        if text.any():
            say(
                "This prompt was not encoded by the Sana Sprint Gemma Loader's CLIP, so the picture will not follow it."
                " Sana needs its own instruction and Gemma's last layer."
            )
        return
    is_inpainting = "concat_mask" in cond  # InpaintModelConditioning adds it, and also gives the latent a mask.
    unread = [key for key in cond.keys() - _TENSORS_THAT_ARE_READ if _holds_a_tensor(cond[key])]
    if unread := [key for key in unread if not key.startswith("sana_") and not (is_inpainting and "concat_" in key)]:
        say(f"A node added {min(unread)} to the prompt for another model. Sana does not read it, so it has no effect.")


def _holds_a_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) or (isinstance(value, list | tuple) and any(map(_holds_a_tensor, value)))
