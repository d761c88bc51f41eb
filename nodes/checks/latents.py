"""Sizes, masks and starting latents. Most nodes take a latent's cell for 8 px, and Sana's has 32."""

from collections.abc import Iterator

from torch import Tensor

from ...sana_core.limits import CELL
from ...sana_core.pictures.sizes import untrained_area_notice
from ...sana_core.sampling import masks
from .. import current_prompt
from ..current_prompt import Node
from ..notices import say

STOCK_CELL = 8
FULL_NOISE = 0.999  # from this sigma on, nothing of a picture is left

_ENOUGH_NOISE = 0.95  # to draw from nothing; some schedulers start a little below 1
_IN_PIXELS = "Work on the picture: Sana Sprint Decode, then Upscale Image, Image Crop or Image Composite, then Encode."


def check_start(latent: Tensor, mask: Tensor | None, first_sigma: float) -> None:
    if mask is not None and masks.is_empty(mask):
        say(
            "The mask is empty, so nothing is repainted. Right-click Load Image and paint one in the mask editor."
            " The stock samplers also miss a stroke that is thinner than 32 px.",
            every_time=True,
        )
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
        inputs, title = node["inputs"], current_prompt.title_of(node)
        cause = f"{title} counts {STOCK_CELL} px to a cell, and Sana's have {CELL}"
        if any(inputs.get(name) not in (None, 0, side) for name, side in (("width", width), ("height", height))):
            say(f"{cause}, so the picture is {width} x {height}. Use Upscale Latent By. {_IN_PIXELS}")
            return True
        if inputs.get("x") or inputs.get("y"):
            say(f"{cause}, so x and y reach four times as far in this picture of {width} x {height}. {_IN_PIXELS}")
            return True
    return False


def _latent_editors(node: Node) -> Iterator[Node]:
    """Yield the nodes upstream that make a latent from a latent. A sampler has had its own notice."""
    waiting, seen = current_prompt.sources_of_type(node, "LATENT"), set()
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
    """Other nodes count on losing less than a stock cell."""
    if max(width % CELL, height % CELL) >= STOCK_CELL:
        say(
            f"Sana's sides are multiples of {CELL}, so this picture of {width} x {height} is cropped to"
            f" {width - width % CELL} x {height - height % CELL}. A node that pastes the result back will show it"
            f" zoomed. Give it such sides, or use Sana Sprint Encode with fit set to stretch."
        )


def check_padding(pixels: Tensor) -> None:
    """The stock nodes for inpainting and outpainting leave a grey of exactly one half, which no file holds."""
    is_grey = (pixels == 0.5).all(-1)
    if is_grey.sum() >= CELL and not is_grey.all():
        say(
            f"This picture has been blanked or padded with grey for cells of {STOCK_CELL} px, and Sana's have {CELL}."
            " So a grey bar can stay along the mask, and narrow padding is cropped away. Use Sana Sprint Encode, Set"
            " Latent Noise Mask and the Sana Sprint Sampler, as the outpainting and inpainting templates do."
        )


def check_stock_mask(mask: Tensor | None) -> None:
    """ComfyUI has reduced the mask to cells before any wrapper sees it, so what it missed cannot be put back."""
    if mask is not None and not masks.is_empty(mask) and mask.min() < mask.max():
        say(
            f"The stock samplers read a mask only at the centre of each cell of {CELL} px, so they keep strips along"
            f" its edge. Use the Sana Sprint Sampler, or widen the mask by {CELL} px with Grow Mask."
        )
