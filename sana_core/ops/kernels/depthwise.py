"""Depthwise convolutions. A program walks down a strip with its taps in registers, and reads each row once."""

import triton
import triton.language as tl
from torch import Tensor

from .launch import await_inputs, blocks, dot_precision, launch, padded, quick_silu, silu


@triton.jit
def _strip(
    height: tl.tensor, width: tl.tensor, channels: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, CHANNELS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """This program's picture, top row, columns and channels."""
    slices, across, down = tl.cdiv(channels, CHANNELS), tl.cdiv(width, COLUMNS), tl.cdiv(height, ROWS)
    strip = tl.program_id(0) // slices
    channel = tl.program_id(0) % slices * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    column = strip % across * COLUMNS + tl.arange(0, COLUMNS)[:, None]
    return (strip // across // down).to(tl.int64), strip // across % down * ROWS, column, channel


@triton.jit
def _taps(at: tl.tensor, stride: tl.tensor, real: tl.tensor, COUNT: tl.constexpr) -> tuple[tl.tensor, ...]:
    taps = ()  # type: tuple
    for tap in tl.static_range(COUNT):
        taps += (tl.load(at + tap * stride, real, 0.0).to(tl.float32),)
    return taps


@triton.jit
def _neighbours(
    at: tl.tensor, column: tl.tensor, width: tl.tensor, stride: tl.tensor, real: tl.tensor,
    SIZE: tl.constexpr, SILU: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """One row, shifted once for each tap across."""
    shifted = ()  # type: tuple
    for shift in tl.static_range(-(SIZE // 2), SIZE // 2 + 1):
        values = tl.load(at + shift * stride, real & (column + shift >= 0) & (column + shift < width), 0.0)
        shifted += (_silu_of_stored(values) if SILU else values.to(tl.float32),)
    return shifted


@triton.jit
def _silu_of_stored(x: tl.tensor) -> tl.tensor:
    return quick_silu(x.to(tl.float32)) if x.dtype == tl.bfloat16 else silu(x.to(tl.float32))


@triton.jit
def _add_row(total: tl.tensor, row: tl.tensor, taps: tl.tensor, DOWN: tl.constexpr, SIZE: tl.constexpr) -> tl.tensor:
    for across in tl.static_range(SIZE):
        total += row[across] * taps[DOWN * SIZE + across]
    return total


@triton.jit(do_not_specialize=["height", "width"])
def _gated_depthwise(
    x: tl.tensor, taps: tl.tensor, bias: tl.tensor, out: tl.tensor, height: tl.tensor, width: tl.tensor,
    half: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    picture, top, column, channel = _strip(height, width, half, ROWS, COLUMNS, CHANNELS)
    real = channel < half
    value_taps, gate_taps = _taps(taps + channel, 2 * half, real, 9), _taps(taps + half + channel, 2 * half, real, 9)
    zero = tl.zeros((COLUMNS, CHANNELS), tl.float32)
    value_bias = zero + tl.load(bias + channel, real, 0.0).to(tl.float32)
    gate_bias = zero + tl.load(bias + half + channel, real, 0.0).to(tl.float32)
    # Output rows that have had one input row, and two.
    value_1, value_2, gate_1, gate_2 = zero, zero, zero, zero
    for row in tl.range(top - 1, top + ROWS + 1, num_stages=3):
        line = (picture * height + row) * width
        at, inside = x + line * 2 * half + (column * 2 * half + channel), real & (row >= 0) & (row < height)
        values = _neighbours(at, column, width, 2 * half, inside, 3, True)
        gates = _neighbours(at + half, column, width, 2 * half, inside, 3, True)
        value, gate = _add_row(value_2, values, value_taps, 2, 3), _add_row(gate_2, gates, gate_taps, 2, 3)
        value_2, gate_2 = _add_row(value_1, values, value_taps, 1, 3), _add_row(gate_1, gates, gate_taps, 1, 3)
        value_1, gate_1 = _add_row(value_bias, values, value_taps, 0, 3), _add_row(gate_bias, gates, gate_taps, 0, 3)
        finished = real & (column < width) & (row > top) & (row <= height)
        tl.store(out + (line - width) * half + (column * half + channel), value * silu(gate), finished)


def gated_depthwise(x: Tensor, taps: Tensor, bias: Tensor) -> Tensor:
    batch, height, width, channels = x.shape
    half = channels // 2
    out = x.new_empty(batch, height, width, half)
    rows, columns, lanes = 16, 4, 128
    grid = (batch * blocks(height, rows) * blocks(width, columns) * blocks(half, lanes),)
    launch(_gated_depthwise, grid, x.contiguous(), taps, bias, out, height, width, half, rows, columns, lanes)
    return out


@triton.jit(do_not_specialize=["height", "width"])
def _multiscale(
    x: tl.tensor, taps: tl.tensor, mix: tl.tensor, out: tl.tensor,
    height: tl.tensor, width: tl.tensor, channels: tl.tensor,
    PRECISION: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    picture, top, column, channel = _strip(height, width, channels, ROWS, COLUMNS, GROUP)
    real = channel < channels
    own_taps = _taps(taps + channel, channels, real, 25)
    weights = tl.load(mix + channel * GROUP + tl.arange(0, GROUP)[:, None]).to(x.dtype.element_ty)
    zero = tl.zeros((COLUMNS, GROUP), tl.float32)
    sum_1, sum_2, sum_3, sum_4 = zero, zero, zero, zero
    for row in tl.range(top - 2, top + ROWS + 2, num_stages=3):
        line = (picture * height + row) * width
        at = x + line * channels + (column * channels + channel)
        values = _neighbours(at, column, width, channels, real & (row >= 0) & (row < height), 5, False)
        blurred = _add_row(sum_4, values, own_taps, 4, 5)
        sum_4, sum_3 = _add_row(sum_3, values, own_taps, 3, 5), _add_row(sum_2, values, own_taps, 2, 5)
        sum_2, sum_1 = _add_row(sum_1, values, own_taps, 1, 5), _add_row(zero, values, own_taps, 0, 5)
        target, bottom = out + line * 2 * channels + (column * 2 * channels + channel), tl.minimum(top + ROWS, height)
        tl.store(target, values[2], (column < width) & (row >= top) & (row < bottom))
        mixed = tl.dot(blurred.to(weights.dtype), weights, input_precision=PRECISION)
        tl.store(
            target - 4 * width * channels + channels, mixed, (column < width) & (row - 2 >= top) & (row - 2 < bottom)
        )


def multiscale(x: Tensor, taps: Tensor, mix: Tensor) -> Tensor:
    batch, height, width, channels = x.shape
    group = mix.shape[1]
    if group != padded(group, 16) or len(taps) != 5:
        return NotImplemented
    out = x.new_empty(batch, height, width, 2 * channels)
    rows, columns = 32, 16
    launch(
        _multiscale, (batch * blocks(height, rows) * blocks(width, columns) * (channels // group),),
        x.contiguous(), taps, mix, out, height, width, channels, dot_precision(x), rows, columns, group,
    )  # fmt: skip
    return out
