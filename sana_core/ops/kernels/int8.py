"""One int8 kernel for matmuls and convolutions, which also does the steps after them.

Channels come last, so the taps of one row of a filter are one run of bytes. A matmul is a filter with one such row.
"""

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


# Smaller tiles wait for the L2 cache. These fit the 99 KB of shared memory of a consumer card.
TALL = Tile(256, 128, 64, 8, 4)
WIDE = Tile(128, 256, 64, 8, 4)
MATMUL = Tile(128, 128, 64, 4, 4)
FEW_TOKENS = Tile(64, 64, 64, 4, 5)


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
    sums = tl.zeros((ROWS, LANES), tl.int32)
    for start in range(0, SIDE * run, DEPTH):
        skipped = ((start >= run).to(tl.int32) + (start >= 2 * run).to(tl.int32)) * (line * channels - run)
        sums = tl.dot(tl.load(inputs + (start + skipped)), tl.load(weights + start), sums, out_dtype=tl.int32)
    trailer = weight_floats + (row[None, :] + 1) * (weight_width // 4) - _TRAILER
    total = sums.to(tl.float32) * tl.load(trailer)
    if SIDE == 1:
        total *= tl.load(x_floats + (read[:, None].to(tl.int64) + 1) * (channels // 4) - _TRAILER)
    else:
        total -= tl.load(trailer + 1)
    is_real = lane[None, :] < outputs
    if gain is not None:
        total *= tl.rsqrt(tl.sum(tl.where(is_real, total * total, 0.0), 1, keep_dims=True) / outputs + eps)
        total *= tl.load(gain + row[None, :])
    if bias is not None:
        total += tl.load(bias + row[None, :]).to(tl.float32)
    if SILU:
        total = quick_silu(total)
    written = cell
    if PHASES > 1:
        written = (cell // width * 2 + phase // 2) * 2 * width + cell % width * 2 + phase % 2
    at, inside = written[:, None].to(tl.int64) * outputs + lane[None, :], (cell[:, None] < cells) & is_real
    total = total.to(out.dtype.element_ty)
    if residual is not None:
        total += tl.load(residual + at, inside)
    tl.store(out + at, total, inside)


def packed_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    tokens = pack_rows(x.reshape(-1, x.shape[-1]))
    count, width = tokens.shape
    out = x.new_empty(*x.shape[:-1], len(weight))
    tile = MATMUL if count > MATMUL.rows else FEW_TOKENS
    launch(
        _product, (blocks(count, tile.rows) * blocks(len(weight), tile.lanes),),
        tokens, tokens.view(torch.float32), weight, weight.view(torch.float32), bias, None, None, out,
        count, 0, 0, width, width - GROUP, width, len(weight), 0.0, 1, 1, False,
        tile.rows, tile.lanes, math.gcd(width - GROUP, tile.depth), warps=tile.warps, stages=tile.stages,
    )  # fmt: skip
    return out


def _tile_for(outputs: int) -> Tile:
    return TALL if outputs <= TALL.lanes else WIDE


def _convolve(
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
    tile = _tile_for(outputs)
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
    return _convolve(x, weight, bias, stride) if weight.shape[-1] == 3 else NotImplemented


def rounded_doubling(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return _convolve(x, weight, bias)


def rounded_res_block(x: Tensor, weights: ResWeights) -> Tensor:
    hidden = _convolve(x, weights.first, weights.bias, silu=True)
    if x.shape[-1] <= _tile_for(x.shape[-1]).lanes:  # A norm needs all of a cell's channels in one tile.
        return _convolve(hidden, weights.second, weights.shift, gain=weights.gain, eps=weights.eps, residual=x)
    hidden = _convolve(hidden, weights.second, None)
    return rms_norm(hidden, weights.gain, weights.eps, weights.shift, x)
