"""The size of a result, and the size and the place at which the model draws it."""

from dataclasses import dataclass, replace

from torch import Tensor

from .. import limits
from ..errors import SanaError
from ..ops.wrapping import Wrap
from ..pictures import fitting, sizes
from ..pictures.reading import MAX_INPUT_PIXELS
from ..pictures.sizes import Size
from ..settings import Settings


@dataclass(frozen=True)
class Frame:
    size: Size  # of the result
    drawn_size: Size  # in whole cells
    native_side: int
    is_scaled: bool  # If not, the result is cut out of what is drawn.
    refines: bool = False  # The model only sharpens, which it does well at any size.
    by_regions: bool = False  # Only the surroundings of what is masked are drawn, each at a trained size.
    mask_padding: int | None = None

    def enlarged(self, upscale: float, refines: bool) -> "Frame":
        size = _enlarged(self.size, upscale)
        return replace(self, size=size, drawn_size=sizes.in_whole_cells(*size), is_scaled=False, refines=refines)

    def to_drawn(self, pixels: Tensor, wrap: Wrap) -> Tensor:
        """Bring a picture of the result's shape to the size that is drawn."""
        if self.is_scaled or any(wrap):
            return fitting.stretch(pixels, *self.drawn_size, wrap)
        return fitting.pad(fitting.stretch(pixels, *self.size), *self.drawn_size)

    def from_drawn(self, pixels: Tensor, wrap: Wrap) -> Tensor:
        """Undo `to_drawn`. A crop would cut a seamless picture where it does not repeat."""
        if self.is_scaled or any(wrap):
            return fitting.stretch(pixels, *self.size, wrap)
        return fitting.centre(pixels, *self.size)

    @property
    def notice(self) -> str | None:
        return None if self.refines else sizes.untrained_area_notice(*self.drawn_size, self.native_side)


def frame_for(settings: Settings, input_size: Size | None, native_side: int, upscale: float, refines: bool) -> Frame:
    """Return a call's frame. The input's size fills in the sides that are missing."""
    width = None if settings.width is None else limits.check_side("width", settings.width)
    height = None if settings.height is None else limits.check_side("height", settings.height)
    padding = settings.mask_padding
    padding = None if padding is None else limits.check_whole("mask padding", padding, 0, MAX_INPUT_PIXELS)
    has_mask = settings.mask is not None
    keeps_pixels = has_mask or settings.source_prompt is not None
    follows_picture = settings.image is not None and width is None and height is None

    size = sizes.size_like(input_size, width, height) if input_size else (width or native_side, height or native_side)
    if input_size and follows_picture and (keeps_pixels or upscale > 1):
        size = input_size
    if upscale > 1:
        size = _enlarged(size, upscale)

    is_large = sizes.is_large(*size, native_side)
    # The edges of a seamless picture must be drawn together.
    by_regions = has_mask and (is_large or padding is not None) and settings.seamless in (None, "off")
    is_far = not sizes.is_near_trained_area(*size, native_side)
    needs_trained_size = (follows_picture and is_far and not refines and upscale == 1) or (keeps_pixels and is_large)
    if is_trained := bool(settings.trained_size) or by_regions or needs_trained_size:
        drawn_size = sizes.nearest_trained_size(*size, native_side)
    elif keeps_pixels:
        drawn_size = sizes.size_like(size) if follows_picture else sizes.nearest_size(*size)
    else:
        drawn_size = sizes.in_whole_cells(*size)
    limits.check_size(*drawn_size)
    is_scaled = (is_trained or keeps_pixels) and drawn_size != size
    return Frame(size, drawn_size, native_side, is_scaled, refines, by_regions, padding if by_regions else None)


def _enlarged(size: Size, upscale: float) -> Size:
    width, height = (round(side * upscale) for side in size)
    if max(width, height) > limits.MAX_SIDE:
        raise SanaError(
            f"upscale {upscale:g} would give {width} x {height}, and a side may have {limits.MAX_SIDE} px;"
            " lower it, or give a smaller width"
        )
    return width, height
