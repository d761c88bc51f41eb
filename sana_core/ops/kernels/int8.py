"""One int8 kernel for matmuls and convolutions, which also does the steps after them.

Channels come last, so the taps of one row of a filter are one run of bytes. A matmul is a filter with one such row.
"""

import functools
import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...weights.int8 import GROUP
from ..convolution import ResWeights, as_rows
from ..cuda.driver import blocks
from ..int8 import FULL_RANGE, shared_steps
from ..norms import rms_norm
from .launch import await_inputs, launch, quick_silu
from .rounding import pack_cells, pack_rows

_TRAILER = tl.constexpr(GROUP // 4)  # in floats


class Tile(NamedTuple):
    rows: int
    lanes: int  # output channels
    depth: int
    warps: int
    stages: int


# Triton waits for each int8 product, so a processor needs two programs at once. Smaller tiles wait for the L2 cache.
_CONSUMER = Tile(128, 128, 64, 4, 4)  # Two of these fit in 99 KB of shared memory.
_DATA_CENTRE = Tile(128, 128, 128, 4, 3)
_FEW_TOKENS = Tile(64, 128, 128, 4, 3)


@functools.cache
def _tile_for(device: torch.device) -> Tile:
    is_roomy = device.type == "cuda" and torch.cuda.get_device_capability(device) in ((9, 0), (10, 0))
    return _DATA_CENTRE if is_roomy else _CONSUMER


@triton.jit(do_not_specialize=["cells", "width", "line"])
def _product(
    x: tl.tensor, x_floats: tl.tensor, weight: tl.tensor, weight_floats: tl.tensor,
    bias: tl.tensor, gain: tl.tensor, residual: tl.tensor, out: tl.tensor,
    cells: tl.tensor, width: tl.tensor, line: tl.tensor, channels: tl.tensor, run: tl.tensor,
    weight_width: tl.tensor, outputs: tl.tensor, eps: tl.tensor,
    SIDE: tl.constexpr, STRIDE: tl.constexpr, SILU: tl.constexpr,
    ROWS: tl.constexpr, LANES: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    PHASES: tl.constexpr = 4 if SIDE == 2 else 1
    tile, slices = tl.program_id(0), tl.cdiv(outputs, LANES)
    phase = tile // slices % PHASES
    cell = tile // slices // PHASES * ROWS + tl.arange(0, ROWS)
    lane = tile % slices * LANES + tl.arange(0, LANES)
    read = tl.minimum(cell, cells - 1)
    if SIDE > 1:
        read = (read // width * STRIDE + phase // 2) * line + read % width * STRIDE + phase % 2
    row = phase * outputs + tl.minimum(lane, outputs - 1)
    inputs = x + read[:, None].to(tl.int64) * channels + tl.arange(0, DEPTH)[None, :]
    weights = weight + row[None, :] * weight_width + tl.arange(0, DEPTH)[:, None]
    # These come first, so that the products hide their latency.
    trailer = weight_floats + (row + 1) * (weight_width // 4) - _TRAILER
    scales = tl.load(trailer)
    shifts = tl.zeros((LANES,), tl.float32) if bias is None else tl.load(bias + row).to(tl.float32)
    if SIDE == 1:
        steps = tl.load(x_floats + (read.to(tl.int64) + 1) * (channels // 4) - _TRAILER)
    elif gain is None:
        shifts -= tl.load(trailer + 1)
    else:
        offsets, gains = tl.load(trailer + 1), tl.load(gain + row)
    sums = tl.zeros((ROWS, LANES), tl.int32)
    for start in range(0, SIDE * run, DEPTH):
        skipped = ((start >= run).to(tl.int32) + (start >= 2 * run).to(tl.int32)) * (line * channels - run)
        sums = tl.dot(tl.load(inputs + (start + skipped)), tl.load(weights + start), sums, out_dtype=tl.int32)
    is_real = lane < outputs
    total = sums.to(tl.float32) * tl.where(is_real, scales, 0.0)[None, :]
    if SIDE == 1:
        total *= steps[:, None]
    if gain is not None:
        total -= tl.where(is_real, offsets, 0.0)[None, :]
        total *= tl.rsqrt(tl.sum(total * total, 1, keep_dims=True) / outputs + eps) * gains[None, :]
    total += shifts[None, :]
    if SILU:
        total = quick_silu(total)
    written = cell
    if PHASES > 1:
        written = (cell // width * 2 + phase // 2) * 2 * width + cell % width * 2 + phase % 2
    at, inside = written[:, None].to(tl.int64) * outputs + lane[None, :], (cell[:, None] < cells) & is_real[None, :]
    total = total.to(out.dtype.element_ty)
    if residual is not None:
        total += tl.load(residual + at, inside)
    tl.store(out + at, total, inside)


def packed_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    tokens = pack_rows(x.reshape(-1, x.shape[-1]))
    count, width = tokens.shape
    out = x.new_empty(*x.shape[:-1], len(weight))
    tile = _tile_for(x.device) if count > _FEW_TOKENS.rows else _FEW_TOKENS
    launch(
        _product, (blocks(count, tile.rows) * blocks(len(weight), tile.lanes),),
        tokens, tokens.view(torch.float32), weight, weight.view(torch.float32), bias, None, None, out,
        count, 0, 0, width, width - GROUP, width, len(weight), 0.0, 1, 1, False,
        tile.rows, tile.lanes, math.gcd(width - GROUP, tile.depth), warps=tile.warps, stages=tile.stages,
    )  # fmt: skip
    return out


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: int = 1, *,
    silu: bool = False, gain: Tensor | None = None, eps: float = 0.0, residual: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """Convolve each picture with its own ranges. A 2x2 weight holds the four phases of a doubling."""
    _, height, width, channels = x.shape
    side = weight.shape[-1]
    zoom = 2 if side == 2 else 1
    outputs = len(weight) // zoom**2
    rows, columns = blocks(height, stride), blocks(width, stride)
    out = x.new_empty(len(x), zoom * rows, zoom * columns, outputs)
    tile = _tile_for(x.device)
    filters = as_rows(weight)
    for number, picture in enumerate(x):
        steps, zeros = shared_steps(picture, filters, FULL_RANGE.input)
        zeros -= 128  # Tensor cores take signed levels.
        packed = pack_rows(filters, steps.repeat(side**2), zeros.repeat(side**2))
        launch(
            _product, (blocks(rows * columns, tile.rows) * zoom**2 * blocks(outputs, tile.lanes),),
            pack_cells(picture, steps, zeros), None, packed, packed.view(torch.float32),
            bias, gain, None if residual is None else residual[number].contiguous(), out[number],
            rows * columns, columns, width + 2, channels, side * channels, packed.shape[1], outputs, eps,
            side, stride, silu, tile.rows, tile.lanes, math.gcd(side * channels, tile.depth),
            warps=tile.warps, stages=tile.stages,
        )  # fmt: skip
    return out


def rounded_conv(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    return convolve(x, weight, bias, stride) if weight.shape[-1] == 3 else NotImplemented


def rounded_res_block(x: Tensor, weights: ResWeights) -> Tensor:
    hidden = convolve(x, weights.first, weights.bias, silu=True)
    if x.shape[-1] <= _tile_for(x.device).lanes:  # A norm needs all of a cell's channels in one tile.
        return convolve(hidden, weights.second, weights.shift, gain=weights.gain, eps=weights.eps, residual=x)
    hidden = convolve(hidden, weights.second, None)
    return rms_norm(hidden, weights.gain, weights.eps, weights.shift, x)


@triton.jit(do_not_specialize=["width"])
def _shortcut(
    result: tl.tensor, x: tl.tensor, width: tl.tensor, outputs: tl.tensor,
    REPEATS: tl.constexpr, COLUMNS: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    row = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[:, None]
    lane = tl.program_id(2) * LANES + tl.arange(0, LANES)[None, :]
    inside = (column < width) & (lane < outputs)
    cells = x + (row * width + column) * (4 // REPEATS * outputs)
    if REPEATS == 2:  # The upper cells take the even channels, and the lower cells the odd ones.
        channel = tl.program_id(2) * 2 * LANES + tl.arange(0, 2 * LANES)[None, :]
        pairs = tl.load(cells + channel, (column < width) & (channel < 2 * outputs))
        upper, lower = tl.split(pairs.reshape(COLUMNS, LANES, 2))
    else:
        upper = tl.load(cells + lane, inside)
        lower = upper
    for phase in tl.static_range(4):
        at = result + ((2 * row + phase // 2) * 2 * width + 2 * column + phase % 2) * outputs + lane
        tl.store(at, tl.load(at, inside) + (upper if phase < 2 else lower), inside)


def add_shortcut(result: Tensor, x: Tensor) -> Tensor:
    count, height, width, inputs = x.shape
    outputs = result.shape[3]
    if not (result.is_contiguous() and inputs in (outputs, 2 * outputs)):
        return NotImplemented
    grid = count * height, blocks(width, 32), blocks(outputs, 128)
    launch(_shortcut, grid, result, x.contiguous(), width, outputs, 4 * outputs // inputs, 32, 128)
    return result
