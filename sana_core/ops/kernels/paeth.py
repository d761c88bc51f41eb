"""PNG's Paeth filter, straight from a picture's floats."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import await_inputs, blocks, launch

_PAETH = tl.constexpr(4)
_WHOLE_NUMBERS_ONLY = tl.constexpr(2.0**23)  # float32 has no fractions from here on, so adding it rounds


@triton.jit
def _levels(at: tl.tensor, inside: tl.tensor) -> tl.tensor:
    scaled = tl.load(at, inside, 0.0) * 255
    clipped = tl.where(scaled > 0, tl.minimum(scaled, 255.0), 0.0)
    return (clipped + _WHOLE_NUMBERS_ONLY).to(tl.int32, bitcast=True) & 255


@triton.jit(do_not_specialize=["length", "channels"])
def _paeth_rows(pixels: tl.tensor, out: tl.tensor, length: tl.tensor, channels: tl.tensor, BLOCK: tl.constexpr) -> None:
    await_inputs()
    row, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at, inside = pixels + row * length + column, column < length
    has_left, has_above = inside & (column >= channels), inside & (row > 0)
    left, above = _levels(at - channels, has_left), _levels(at - length, has_above)
    corner = _levels(at - length - channels, has_left & has_above)
    to_left, to_above, to_corner = tl.abs(above - corner), tl.abs(left - corner), tl.abs(left + above - 2 * corner)
    other = tl.where(to_above <= to_corner, above, corner)
    predicted = tl.where(to_left <= tl.minimum(to_above, to_corner), left, other)
    tl.store(out + row * (length + 1), _PAETH)
    tl.store(out + row * (length + 1) + 1 + column, (_levels(at, inside) - predicted) & 255, inside)


def paeth_rows(pixels: Tensor) -> Tensor:
    if pixels.dtype != torch.float32:
        return NotImplemented
    height, width, channels = pixels.shape
    length = width * channels
    out = pixels.new_empty(height, 1 + length, dtype=torch.uint8)
    launch(_paeth_rows, (height, blocks(length, 512)), pixels.contiguous(), out, length, channels, 512)
    return out
