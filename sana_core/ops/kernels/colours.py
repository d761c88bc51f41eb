"""A decoder's last convolution. With three outputs it is bound by reading its input, so each pixel is read once:
one matmul gives what the pixel adds to each of its neighbours, and a second kernel gathers those.
"""

import triton
import triton.language as tl
from torch import Tensor

from ..convolution import as_rows
from .launch import await_inputs, blocks, dot_precision, launch, padded, relu
from .norms import unit_rms

_COLOURS, _TAPS = tl.constexpr(3), tl.constexpr(9)
_MOST_PIXEL_BYTES = 256  # more would not fit in registers


@triton.jit(do_not_specialize=["pixels"])
def _shares(
    x: tl.tensor, weight: tl.tensor, gain: tl.tensor, shift: tl.tensor, out: tl.tensor,
    pixels: tl.tensor, plane: tl.tensor, channels: tl.tensor, eps: tl.tensor,
    PRECISION: tl.constexpr, PIXELS: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    pixel = tl.program_id(0).to(tl.int64) * PIXELS + tl.arange(0, PIXELS)[:, None]
    channel, row = tl.arange(0, CHANNELS), tl.arange(0, 32)[None, :]
    is_real = channel < channels
    values = tl.load(x + pixel * channels + channel[None, :], (pixel < pixels) & is_real[None, :], 0.0)
    if gain is not None:
        normed = unit_rms(values.to(tl.float32), channels, eps) * tl.load(gain + channel, is_real, 0.0)[None, :]
        values = relu(normed + tl.load(shift + channel, is_real, 0.0)[None, :]).to(values.dtype)
    taps = tl.load(weight + row * channels + channel[:, None], (row < _COLOURS * _TAPS) & is_real[:, None], 0.0)
    shares = tl.dot(values, taps, input_precision=PRECISION)
    tl.store(out + row.to(tl.int64) * plane + pixel, shares, row < _COLOURS * _TAPS)


@triton.jit(do_not_specialize=["pixels", "height", "width"])
def _gather(
    shares: tl.tensor, bias: tl.tensor, out: tl.tensor,
    pixels: tl.tensor, plane: tl.tensor, height: tl.tensor, width: tl.tensor, PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    pixel = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    row, column, pixel = pixel // width % height, pixel % width, pixel.to(tl.int64)
    for colour in range(_COLOURS):
        total = tl.zeros((PIXELS,), tl.float32) + tl.load(bias + colour).to(tl.float32)
        for tap in tl.static_range(_TAPS):
            down, right = tap // 3 - 1, tap % 3 - 1
            inside = (row + down >= 0) & (row + down < height) & (column + right >= 0) & (column + right < width)
            at = shares + (colour * _TAPS + tap) * plane.to(tl.int64) + pixel + (down * width + right)
            total += tl.load(at, inside & (pixel < pixels), 0.0).to(tl.float32)
        tl.store(out + pixel * _COLOURS + colour, total, pixel < pixels)


def colour_conv(
    x: Tensor, weight: Tensor, bias: Tensor, gain: Tensor | None = None, shift: Tensor | None = None, eps: float = 0.0
) -> Tensor:
    batch, height, width, channels = x.shape
    if len(weight) != _COLOURS.value or channels * x.itemsize > _MOST_PIXEL_BYTES:
        return NotImplemented
    pixels, at_once = batch * height * width, 64 if x.itemsize == 2 else 16
    rows = as_rows(weight.to(x.dtype))
    shares, out = x.new_empty(rows.numel() // channels, blocks(pixels, at_once) * at_once), x.new_empty(*x.shape[:3], 3)
    launch(
        _shares, (blocks(pixels, at_once),), x.contiguous(), rows, gain, shift, shares,
        pixels, shares.shape[1], channels, eps, dot_precision(x), at_once, padded(channels, 16),
    )  # fmt: skip
    launch(_gather, (blocks(pixels, 256),), shares, bias, out, pixels, shares.shape[1], height, width, 256)
    return out
