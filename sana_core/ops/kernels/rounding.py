"""Kernels that round to int8. A NaN or an infinity ends up in a scale, so that it is still reported."""

import functools

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...weights.int8 import GROUP, LARGEST_LEVEL, LEAST_STEP, hadamard, packed_width
from ..cuda.driver import blocks
from .launch import await_inputs, dot_precision, launch, padded

_GROUP = tl.constexpr(GROUP)
_LARGEST_LEVEL = tl.constexpr(LARGEST_LEVEL)
_LEAST_STEP = tl.constexpr(LEAST_STEP)
_TILE_VALUES = 8192
_CELLS_IN_A_RANGE = 1024


@triton.jit
def _level(value: tl.tensor) -> tl.tensor:
    """Adding 1.5 * 2**23 leaves the nearest integer in the low bits, which is faster than a conversion."""
    return (value + 12582912.0).to(tl.int32, bitcast=True).to(tl.int8)


@triton.jit
def _largest(values: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    return tl.max(values, AXIS) + tl.sum(0 * values, AXIS)  # A maximum alone would pass over a NaN.


@triton.jit
def _group(
    rows: tl.tensor, gains: tl.tensor, rotation: tl.tensor, column: tl.tensor, columns: tl.tensor,
    PRECISION: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    values = tl.load(rows + column, column < columns, 0.0)
    if gains is None:
        values = tl.dot(values, rotation, input_precision=PRECISION)
    else:
        values *= tl.load(gains + column, column < columns, 0.0)
    return values


@triton.jit(do_not_specialize=["count"])
def _pack(
    x: tl.tensor, gains: tl.tensor, counts: tl.tensor, mixing: tl.tensor, levels: tl.tensor, floats: tl.tensor,
    count: tl.tensor, columns: tl.tensor, stride: tl.tensor, width: tl.tensor,
    ROWS: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    row = tl.minimum(tl.program_id(0) * ROWS + tl.arange(0, ROWS), count - 1).to(tl.int64)
    lane = tl.arange(0, _GROUP)[None, :]
    rotation = tl.load(mixing + lane.T * _GROUP + lane)
    rows = x + row[:, None] * stride
    sizes = tl.zeros((ROWS, _GROUP), tl.float32)
    for start in range(0, columns, _GROUP):
        values = _group(rows, gains, rotation, start + lane, columns, PRECISION)
        sizes = tl.maximum(sizes, tl.abs(values), tl.PropagateNan.ALL)
    scales = _largest(sizes, 1) / _LARGEST_LEVEL + _LEAST_STEP
    inverses = 1 / scales[:, None]
    sums = tl.zeros((ROWS, _GROUP), tl.float32)
    for start in range(0, columns, _GROUP):
        rounded = _level(_group(rows, gains, rotation, start + lane, columns, PRECISION) * inverses)
        tl.store(levels + row[:, None] * width + start + lane, rounded)
        if counts is not None:
            sums += rounded * tl.load(counts + start + lane, start + lane < columns, 0.0)
    trailer = floats + (row * width + width - _GROUP) // 4
    tl.store(trailer, scales)
    tl.store(trailer + 1, tl.sum(sums, 1) * scales)


@functools.cache
def _mixing(dtype: torch.dtype, device: torch.device) -> Tensor:
    return hadamard(GROUP).to(device, dtype)  # Its values are eighths, which every type holds exactly.


def pack_rows(rows: Tensor, gains: Tensor | None = None, counts: Tensor | None = None) -> Tensor:
    """With `gains`, the columns are multiplied by them and not rotated.

    Each scale is then followed by the sum of its rounded row, in which a column has its count.
    """
    rows = rows if rows.stride(1) == 1 else rows.contiguous()
    count, columns = rows.shape
    packed = rows.new_empty(count, packed_width(columns), dtype=torch.int8)
    at_once = 64 if count > 256 else 16
    launch(
        _pack, (blocks(count, at_once),), rows, gains, counts, _mixing(rows.dtype, rows.device),
        packed, packed.view(torch.float32), count, columns, rows.stride(0), packed.shape[1],
        at_once, dot_precision(rows), stages=4,
    )  # fmt: skip
    return packed


@triton.jit(do_not_specialize=["cells"])
def _ranges(
    x: tl.tensor, out: tl.tensor, cells: tl.tensor, channels: tl.tensor,
    SHARE: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    lane = tl.minimum(tl.program_id(1) * LANES, channels - LANES) + tl.arange(0, LANES)
    lane = tl.max_contiguous(tl.multiple_of(lane, 16), LANES)
    lows, highs = tl.zeros((ROWS, LANES), tl.float32), tl.zeros((ROWS, LANES), tl.float32)
    for start in tl.range(0, SHARE, ROWS, num_stages=4):
        cell = tl.minimum(tl.program_id(0) * SHARE + start + tl.arange(0, ROWS), cells - 1).to(tl.int64)
        values = tl.load(x + cell[:, None] * channels + lane).to(tl.float32)
        lows, highs = tl.minimum(lows, values), tl.maximum(highs, values, tl.PropagateNan.ALL)
    tl.store(out + 2 * tl.program_id(0) * channels + lane, tl.min(lows, 0))
    tl.store(out + (2 * tl.program_id(0) + 1) * channels + lane, _largest(highs, 0))


def channel_ranges(x: Tensor) -> tuple[Tensor, Tensor]:
    channels = x.shape[-1]
    cells = x.numel() // channels
    lanes = min(128, padded(channels + 1) // 2)
    shares = x.new_empty(blocks(cells, _CELLS_IN_A_RANGE), 2, channels, dtype=torch.float32)
    grid = len(shares), blocks(channels, lanes)
    launch(_ranges, grid, x.contiguous(), shares, cells, channels, _CELLS_IN_A_RANGE, _TILE_VALUES // 2 // lanes, lanes)
    return shares.flatten(0, 1).aminmax(dim=0)


@triton.jit(do_not_specialize=["height", "width"])
def _cells(
    x: tl.tensor, steps: tl.tensor, zeros: tl.tensor, out: tl.tensor,
    height: tl.tensor, width: tl.tensor, channels: tl.tensor, COLUMNS: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    lane = tl.program_id(0) * LANES + tl.arange(0, LANES)[None, :]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[:, None]
    row = tl.program_id(2).to(tl.int64)
    inside = (row > 0) & (row <= height) & (column > 0) & (column <= width)
    values = tl.load(x + (row - 1) * width * channels + ((column - 1) * channels + lane), inside, 0.0)
    levels = values.to(tl.float32) * (1 / tl.load(steps + lane)) + tl.load(zeros + lane)
    at = out + row * (width + 2) * channels + (column * channels + lane)
    tl.store(at, _level(tl.clamp(levels, -_LARGEST_LEVEL - 1, _LARGEST_LEVEL)), column < width + 2)


def pack_cells(x: Tensor, steps: Tensor, zeros: Tensor) -> Tensor:
    """Return the signed levels of (height, width, channels), with a border of zeros that spares a convolution masks."""
    height, width, channels = x.shape
    lanes = min(128, channels & -channels)
    columns = _TILE_VALUES // lanes
    out = x.new_empty(height + 2, width + 2, channels, dtype=torch.int8)
    grid = channels // lanes, blocks(width + 2, columns), height + 2
    launch(_cells, grid, x.contiguous(), steps, zeros, out, height, width, channels, columns, lanes)
    return out
