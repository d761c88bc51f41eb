"""One convolution kernel for Hopper that also does the steps after it. Its descriptors pad the tiles with zeros."""

import functools
from typing import Any, Literal, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..convolution import ResWeights, as_rows, conv
from ..cuda.driver import blocks
from ..int8 import takes as takes_int8
from ..norms import rms_norm
from .int8 import convolve as convolve_in_int8
from .int8 import rounded_res_block
from .launch import TRITON_VERSION, await_inputs, launch, quick_silu

HAS_DESCRIPTORS = TRITON_VERSION >= (3, 5)
Ending = Literal["bias", "silu", "norm"]
_CHANNELS = 64  # Narrower layers would leave most of a tile empty.
_DEPTH = 64  # input channels in each step
_STAGES = 3


class Tile(NamedTuple):
    rows: int
    columns: int
    lanes: int  # output channels
    warps: int
    persists: bool  # one program on each processor, which loads its next tile while it finishes the last


_WIDE = Tile(8, 32, 128, 8, persists=True)
_NARROW = Tile(8, 32, 64, 4, persists=True)
# A norm needs all of a pixel's channels in one tile. With more, cuDNN and a pass for the norm are as fast.
_NORMED = Tile(1, 128, 128, 4, persists=False)


@functools.cache
def is_hopper(device: torch.device) -> bool:
    return HAS_DESCRIPTORS and device.type == "cuda" and torch.cuda.get_device_capability(device) == (9, 0)


@triton.jit
def _sums(
    x: tl.tensor, weight: tl.tensor, top: tl.tensor, left: tl.tensor, first_row: tl.tensor, inputs: tl.tensor,
    SIDE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, LANES: tl.constexpr, DEPTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return (pixels, lanes)."""
    # Tensor cores read a described tile of several rows straight from shared memory only as their second operand.
    PIXELS_FIRST: tl.constexpr = ROWS == 1
    if PIXELS_FIRST:
        total = tl.zeros((ROWS * COLUMNS, LANES), tl.float32)
    else:
        total = tl.zeros((LANES, ROWS * COLUMNS), tl.float32)
    for step in range(SIDE * SIDE * tl.cdiv(inputs, DEPTH)):
        tap, channel = step % (SIDE * SIDE), step // (SIDE * SIDE) * DEPTH
        pixels = x.load([top + tap // SIDE, left + tap % SIDE, channel]).reshape(ROWS * COLUMNS, DEPTH)
        taps = weight.load([first_row, tap * inputs + channel])
        total = tl.dot(pixels, taps.T, total) if PIXELS_FIRST else tl.dot(taps, pixels.T, total)
    return total if PIXELS_FIRST else total.T


@triton.jit(do_not_specialize=["tiles", "width"])
def _conv(
    bias: tl.tensor, gain: tl.tensor, x: tl.tensor, weight: tl.tensor, residual: tl.tensor, out: tl.tensor,
    tiles: tl.tensor, width: tl.tensor, inputs: tl.tensor, outputs: tl.tensor, eps: tl.tensor,
    ENDING: tl.constexpr, PHASES: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, LANES: tl.constexpr,
    DEPTH: tl.constexpr, PERSISTS: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    across, slices = tl.cdiv(width, COLUMNS), tl.cdiv(outputs, LANES)
    tl.assume(inputs > 0)
    for turn in tl.range(0, tl.cdiv(tiles - tl.program_id(0), tl.num_programs(0)) if PERSISTS else 1, flatten=PERSISTS):
        tile = tl.program_id(0) + turn * tl.num_programs(0)
        first, phase, place = tile % slices * LANES, tile // slices % PHASES, tile // slices // PHASES
        top, left, first_row = place // across * ROWS, place % across * COLUMNS, phase * outputs + first
        total = _sums(
            x, weight, top - 1 + phase // 2, left - 1 + phase % 2, first_row, inputs,
            3 if PHASES == 1 else 2, ROWS, COLUMNS, LANES, DEPTH,
        )  # fmt: skip
        lane = tl.arange(0, LANES)[None, :]
        row, is_real = first_row + lane, first + lane < outputs
        if ENDING == "norm":
            total *= tl.rsqrt(tl.sum(total * total, 1, keep_dims=True) / outputs + eps)
            total *= tl.load(gain + row, is_real, 0.0)
        total += tl.load(bias + row, is_real, 0.0).to(tl.float32)
        if residual is not None:
            total += residual.load([top, left, first]).reshape(ROWS * COLUMNS, LANES).to(tl.float32)
        if ENDING == "silu":
            total = quick_silu(total)
        if PHASES > 1:
            cells = total.to(out.dtype).reshape(ROWS, 1, COLUMNS, 1, LANES)
            out.store([top, phase // 2, left, phase % 2, first], cells)
        else:
            out.store([top, left, first], total.to(out.dtype).reshape(ROWS, COLUMNS, LANES))


def _convolve(
    x: Tensor, weight: Tensor, bias: Tensor, ending: Ending,
    gain: Tensor | None = None, eps: float = 0.0, residual: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """Convolve one contiguous picture. A 2x2 weight holds the four phases of a doubling."""
    _, height, width, inputs = x.shape
    zoom = 2 if weight.shape[-1] == 2 else 1
    phases = zoom**2
    outputs = len(weight) // phases
    out = x.new_empty(1, zoom * height, zoom * width, outputs)
    tile = _NORMED if ending == "norm" else _NARROW if outputs % _WIDE.lanes else _WIDE
    tiles = blocks(height, tile.rows) * blocks(width, tile.columns) * phases * blocks(outputs, tile.lanes)
    launch(
        _conv, (min(tiles, _processors(x.device)) if tile.persists else tiles,), bias, gain,
        _described(x[0], tile.rows, tile.columns, _DEPTH), _described(as_rows(weight), tile.lanes, _DEPTH),
        None if residual is None else _described_result(residual, tile, phases), _described_result(out, tile, phases),
        tiles, width, inputs, outputs, eps, ending, phases, tile.rows, tile.columns, tile.lanes, _DEPTH, tile.persists,
        warps=tile.warps, stages=_STAGES,
    )  # fmt: skip
    return out


def _described(tensor: Tensor, *block: int) -> Any:
    from triton.tools.tensor_descriptor import TensorDescriptor

    return TensorDescriptor.from_tensor(tensor, list(block))


def _described_result(picture: Tensor, tile: Tile, phases: int) -> Any:
    if phases == 1:
        return _described(picture[0], tile.rows, tile.columns, tile.lanes)
    return _described(picture[0].unflatten(1, (-1, 2)).unflatten(0, (-1, 2)), tile.rows, 1, tile.columns, 1, tile.lanes)


@functools.cache
def _processors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count


def _takes(x: Tensor, outputs: int) -> bool:
    is_aligned = x.shape[-1] % _CHANNELS == outputs % _CHANNELS == 0
    return is_hopper(x.device) and x.itemsize == 2 and len(x) == 1 and x.is_contiguous() and is_aligned


def res_block(x: Tensor, weights: ResWeights) -> Tensor:
    if takes_int8(weights.first):
        return rounded_res_block(x, weights)
    if not _takes(x, x.shape[-1]):
        return NotImplemented
    hidden = _convolve(x, weights.first, weights.bias, "silu")
    if x.shape[-1] > _NORMED.lanes:
        hidden = conv(hidden, weights.second)
        return rms_norm(hidden, weights.gain, weights.eps, weights.shift, x)
    return _convolve(hidden, weights.second, weights.shift, "norm", weights.gain, weights.eps, x)


def doubling_conv(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if takes_int8(weight):
        return convolve_in_int8(x, weight, bias)
    return _convolve(x, weight.to(x.dtype), bias, "bias") if _takes(x, len(weight) // 4) else NotImplemented
