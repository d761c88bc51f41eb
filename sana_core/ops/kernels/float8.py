"""FP8 kernels. They read through plain pointers, since Ada has no tensor memory accelerator."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import float8
from ..float8 import Float8
from .launch import blocks, launch, padded, silu

_LEAST_PEAK = tl.constexpr(float8.LEAST_PEAK)
_PEAK = tl.constexpr(float8.PEAK)
_EXPONENT_BITS = tl.constexpr(float8.EXPONENT_BITS)
_LEAST_DEPTH = 32  # of an FP8 product on tensor cores
# The largest tile that spills no register on Ada, Hopper or Blackwell. Two of them share one of Hopper's processors.
_PIXELS, _WARPS, _STAGES = 128, 8, 3


@triton.jit
def _scales_of(rows: tl.tensor) -> tl.tensor:
    peaks = tl.maximum(tl.max(tl.abs(rows), 1), _LEAST_PEAK)
    return (peaks.to(tl.int32, bitcast=True) & _EXPONENT_BITS).to(tl.float32, bitcast=True) / _PEAK


@triton.jit(do_not_specialize=["rows"])
def _to_float8(
    x: tl.tensor, values: tl.tensor, scales: tl.tensor, rows: tl.tensor, width: tl.tensor,
    ROWS: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    column = tl.arange(0, WIDTH)[None, :]
    at, inside = row[:, None] * width + column, (row[:, None] < rows) & (column < width)
    wide = tl.load(x + at, inside, 0.0).to(tl.float32)
    scale = _scales_of(wide)
    tl.store(values + at, (wide * (1 / scale)[:, None]).to(tl.float8e4nv), inside)
    tl.store(scales + row, scale, row < rows)


def _empty(shape: torch.Size, device: torch.device) -> Float8:
    values = torch.empty(shape, dtype=torch.float8_e4m3fn, device=device)
    return Float8(values, values.new_empty(shape[:-1], dtype=torch.float32))


def to_float8(x: Tensor) -> Float8:
    result, width = _empty(x.shape, x.device), x.shape[-1]
    count, rows = result.scales.numel(), max(1, 4096 // padded(width))
    launch(_to_float8, (blocks(count, rows),), x.contiguous(), *result, count, width, rows, padded(width))
    return result


@triton.jit
def _taps_inside(pixel: tl.tensor, pixels: tl.tensor, height: tl.tensor, width: tl.tensor) -> tl.tensor:
    """Nine bits for each pixel: which of its neighbours are in its picture."""
    row, column = pixel // width % height, pixel % width
    across = tl.where(column > 0, 0b001, 0) + 0b010 + tl.where(column < width - 1, 0b100, 0)
    down = tl.where(row > 0, 0o001, 0) + 0o010 + tl.where(row < height - 1, 0o100, 0)
    return tl.where(pixel < pixels, across * down, 0)


@triton.jit(do_not_specialize=["pixels", "height", "width"])
def _conv(
    values: tl.tensor, scales: tl.tensor, taps: tl.tensor, tap_scales: tl.tensor, bias: tl.tensor,
    out: tl.tensor, out_scales: tl.tensor, pixels: tl.tensor, height: tl.tensor, width: tl.tensor,
    CHANNELS: tl.constexpr, GROUPS: tl.constexpr, LANES: tl.constexpr, PIXELS: tl.constexpr, STAGES: tl.constexpr,
    SILU: tl.constexpr,
) -> None:  # fmt: skip
    first, own_group = tl.program_id(0) // GROUPS * PIXELS, tl.program_id(0) % GROUPS
    pixel, lane = tl.arange(0, PIXELS), tl.arange(0, LANES)
    output = own_group * LANES + lane
    is_real = (lane < CHANNELS) | (CHANNELS >= LANES)
    neighbours = _taps_inside(first + pixel, pixels, height, width)
    values += first.to(tl.int64) * CHANNELS
    scales += first.to(tl.int64) * GROUPS
    # The sum is kept in the scale of its latest term. That takes one accumulator, where adding scaled terms takes two.
    total, last_scale = tl.zeros((PIXELS, LANES), tl.float32), tl.full((PIXELS,), 1.0, tl.float32)
    for step in tl.range(9 * GROUPS, num_stages=STAGES):
        tap, group = step // GROUPS, step % GROUPS
        shift, inside = (tap // 3 - 1) * width + tap % 3 - 1, (neighbours >> tap & 1) != 0
        scale = tl.load(scales + (shift * GROUPS + group) + pixel * GROUPS, inside, 1.0)
        at = values + (shift * CHANNELS + group * LANES) + (pixel[:, None] * CHANNELS + lane[None, :])
        x = tl.load(at, inside[:, None] & is_real[None, :], 0.0)
        at = taps + (tap * CHANNELS + group * LANES) + (output[None, :] * 9 * CHANNELS + lane[:, None])
        weight = tl.load(at, is_real[:, None] & is_real[None, :], 0.0)
        total = tl.dot(x, weight, total * (last_scale / scale)[:, None])
        last_scale = scale
    total *= last_scale[:, None] * tl.load(tap_scales + output, is_real, 0.0)[None, :]
    is_inside = first + pixel < pixels
    if SILU:
        total = silu(total + tl.load(bias + output, is_real, 0.0).to(tl.float32)[None, :])
        scale = _scales_of(total)
        tl.store(out_scales + first.to(tl.int64) * GROUPS + own_group + pixel * GROUPS, scale, is_inside)
        total = (total * (1 / scale)[:, None]).to(tl.float8e4nv)
    at = out + first.to(tl.int64) * CHANNELS + (pixel[:, None] * CHANNELS + output[None, :])
    tl.store(at, total, is_inside[:, None] & is_real[None, :])


def _launch_conv(x: Float8, taps: Float8, bias: Tensor | None, out: Tensor, out_scales: Tensor) -> None:
    batch, height, width, groups, lanes = x.values.shape
    pixels, unread = batch * height * width, taps.scales
    launch(
        _conv, (blocks(pixels, _PIXELS) * groups,), *x, *taps, unread if bias is None else bias, out, out_scales,
        pixels, height, width, groups * lanes, groups, padded(lanes, _LEAST_DEPTH), _PIXELS, _STAGES, bias is not None,
        warps=_WARPS, stages=_STAGES,
    )  # fmt: skip


def float8_conv(values: Tensor, scales: Tensor, taps: Float8, dtype: torch.dtype) -> Tensor:
    out = values.new_empty(values.shape, dtype=dtype)
    _launch_conv(Float8(values, scales), taps, None, out, scales)
    return out.flatten(3)


def float8_conv_silu(values: Tensor, scales: Tensor, taps: Float8, bias: Tensor) -> Float8:
    result = _empty(values.shape, values.device)
    _launch_conv(Float8(values, scales), taps, bias, *result)
    return result
