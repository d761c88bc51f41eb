"""Depthwise convolutions, and the passes that follow cuDNN's dense ones."""

import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from .launch import blocks, dot_precision, launch, padded, silu


@triton.jit(do_not_specialize=["rows"])
def _bias_silu(
    x: tl.tensor, bias: tl.tensor, rows: tl.tensor, channels: tl.tensor, ROWS: tl.constexpr, CHANNELS: tl.constexpr
) -> None:
    slices = tl.cdiv(channels, CHANNELS)
    row = (tl.program_id(0) // slices).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    channel = tl.program_id(0) % slices * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    at, inside = x + row * channels + channel, (row < rows) & (channel < channels)
    total = tl.load(at, inside).to(tl.float32) + tl.load(bias + channel, channel < channels).to(tl.float32)
    tl.store(at, silu(total), inside)


def bias_silu(x: Tensor, bias: Tensor) -> Tensor:
    x, channels = x.contiguous(), x.shape[-1]
    rows = x.numel() // channels
    launch(_bias_silu, (blocks(rows, 16) * blocks(channels, 128),), x, bias, rows, channels, 16, 128)
    return x


@triton.jit
def _row_of_three(
    at: tl.tensor, taps: tl.tensor, column: tl.tensor, width: tl.tensor, stride: tl.tensor,
    row_inside: tl.tensor, channel_inside: tl.tensor, SILU: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """What one input row gives to the output rows below it, level with it and above it."""
    below, level, above = tl.zeros(at.shape, tl.float32), tl.zeros(at.shape, tl.float32), tl.zeros(at.shape, tl.float32)
    for tap in tl.static_range(3):
        inside = row_inside & channel_inside & (column + tap >= 1) & (column + tap <= width)
        values = tl.load(at + (tap - 1) * stride, inside, 0.0).to(tl.float32)
        if SILU:
            values = silu(values)
        below += values * tl.load(taps + tap * stride, channel_inside, 0.0).to(tl.float32)
        level += values * tl.load(taps + (3 + tap) * stride, channel_inside, 0.0).to(tl.float32)
        above += values * tl.load(taps + (6 + tap) * stride, channel_inside, 0.0).to(tl.float32)
    return below, level, above


@triton.jit(do_not_specialize=["height", "width"])
def _gated_depthwise(
    x: tl.tensor, taps: tl.tensor, bias: tl.tensor, out: tl.tensor, height: tl.tensor, width: tl.tensor,
    half: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr, CHANNELS: tl.constexpr, SILU: tl.constexpr,
) -> None:  # fmt: skip
    slices, across, down = tl.cdiv(half, CHANNELS), tl.cdiv(width, COLUMNS), tl.cdiv(height, ROWS)
    tile = tl.program_id(0) // slices
    channel = tl.program_id(0) % slices * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    column = tile % across * COLUMNS + tl.arange(0, COLUMNS)[:, None]
    top, picture = tile // across % down * ROWS, (tile // across // down).to(tl.int64)
    real = channel < half
    value_bias = tl.load(bias + channel, real, 0.0).to(tl.float32)
    gate_bias = tl.load(bias + half + channel, real, 0.0).to(tl.float32)
    # Each input row is read once, and feeds three running output rows.
    value_done, value_open = tl.zeros((COLUMNS, CHANNELS), tl.float32), tl.zeros((COLUMNS, CHANNELS), tl.float32)
    gate_done, gate_open = tl.zeros((COLUMNS, CHANNELS), tl.float32), tl.zeros((COLUMNS, CHANNELS), tl.float32)
    for step in tl.static_range(ROWS + 2):
        row = top + step - 1
        pixel = (picture * height + row) * width + column
        at, row_inside = x + pixel * 2 * half + channel, (row >= 0) & (row < height)
        below, level, above = _row_of_three(at, taps + channel, column, width, 2 * half, row_inside, real, SILU)
        value, value_done, value_open = value_done + above, value_open + level, below + value_bias
        below, level, above = _row_of_three(
            at + half, taps + half + channel, column, width, 2 * half, row_inside, real, SILU
        )
        gate, gate_done, gate_open = gate_done + above, gate_open + level, below + gate_bias
        if step >= 2:
            inside = real & (column < width) & (row <= height)
            tl.store(out + (pixel - width) * half + channel, value * silu(gate), inside)


DEPTHWISE = (4, 8, 64, False, 4)


def gated_depthwise(x: Tensor, taps: Tensor, bias: Tensor) -> Tensor:
    batch, height, width, channels = x.shape
    half = channels // 2
    out = x.new_empty(batch, height, width, half)
    rows, columns, lanes, fused, warps = DEPTHWISE
    if not fused:
        x = F.silu(x)
    grid = (batch * blocks(height, rows) * blocks(width, columns) * blocks(half, lanes),)
    launch(
        _gated_depthwise, grid, x.contiguous(), taps, bias, out, height, width, half, rows, columns, lanes, fused,
        warps=warps,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["pixels", "height", "width"])
def _multiscale(
    x: tl.tensor, taps: tl.tensor, mix: tl.tensor, out: tl.tensor,
    pixels: tl.tensor, height: tl.tensor, width: tl.tensor, channels: tl.tensor,
    PRECISION: tl.constexpr, TAPS: tl.constexpr, PIXELS: tl.constexpr, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    groups = channels // GROUP
    pixel = tl.program_id(0) // groups * PIXELS + tl.arange(0, PIXELS)[:, None]
    lane = tl.arange(0, GROUP)
    channel = tl.program_id(0) % groups * GROUP + lane[None, :]
    row, column = pixel // width % height, pixel % width
    at = x + pixel.to(tl.int64) * channels + channel
    blurred = tl.zeros((PIXELS, GROUP), tl.float32)
    for down in range(-(TAPS // 2), TAPS // 2 + 1):
        row_inside = (pixel < pixels) & (row + down >= 0) & (row + down < height)
        for across in tl.static_range(-(TAPS // 2), TAPS // 2 + 1):
            inside = row_inside & (column + across >= 0) & (column + across < width)
            tap = tl.load(taps + ((down + TAPS // 2) * TAPS + across + TAPS // 2) * channels + channel)
            blurred += tl.load(at + (down * width + across) * channels, inside, 0.0).to(tl.float32) * tap.to(tl.float32)
    own = tl.load(at, pixel < pixels)
    weights = tl.load(mix + channel * GROUP + lane[:, None]).to(own.dtype)
    out += pixel.to(tl.int64) * 2 * channels + channel
    tl.store(out, own, pixel < pixels)
    tl.store(out + channels, tl.dot(blurred.to(own.dtype), weights, input_precision=PRECISION), pixel < pixels)


MULTISCALE = (128, 4)


def multiscale(x: Tensor, taps: Tensor, mix: Tensor) -> Tensor:
    batch, height, width, channels = x.shape
    group, pixels = mix.shape[1], batch * height * width
    if group != padded(group, 16):
        return NotImplemented
    out = x.new_empty(batch, height, width, 2 * channels)
    tile, warps = MULTISCALE
    launch(
        _multiscale, (blocks(pixels, tile) * (channels // group),), x.contiguous(), taps, mix, out,
        pixels, height, width, channels, dot_precision(x), len(taps), tile, group, warps=warps, stages=1,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["pixels", "height", "width", "stagger"])
def _upsample_shuffle(
    phases: tl.tensor, bias: tl.tensor, source: tl.tensor, out: tl.tensor,
    pixels: tl.tensor, height: tl.tensor, width: tl.tensor, channels: tl.tensor, stagger: tl.tensor,
    REPEATS: tl.constexpr, PIXELS: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    slices = tl.cdiv(channels, CHANNELS)
    pixel = tl.program_id(0) // slices * PIXELS + tl.arange(0, PIXELS)[:, None]
    first = tl.program_id(0) % slices * CHANNELS
    channel = first + tl.arange(0, CHANNELS)[None, :]
    inside = (pixel < pixels) & (channel < channels)
    line, column = (pixel // width).to(tl.int64), pixel % width
    spaced_line = line + pixel // width // height * stagger
    if REPEATS == 4:  # all four phases take the same channel
        even = tl.load(source + pixel.to(tl.int64) * channels + channel, inside)
        odd = even
    else:  # even rows take the even channels
        pair = 2 * first + tl.arange(0, 2 * CHANNELS)[None, :]
        both = tl.load(source + pixel.to(tl.int64) * 2 * channels + pair, (pixel < pixels) & (pair < 2 * channels))
        even, odd = tl.split(tl.reshape(both, (PIXELS, CHANNELS, 2)))
    for phase in tl.static_range(4):
        cell = (spaced_line + phase // 2 * stagger) * (width + stagger) + column + phase % 2 * stagger
        total = tl.load(phases + (cell * 4 + phase) * channels + channel, inside).to(tl.float32)
        total += tl.load(bias + phase * channels + channel, channel < channels).to(tl.float32)
        total += (even if phase < 2 else odd).to(tl.float32)
        target = (2 * line + phase // 2) * 2 * width + 2 * column + phase % 2
        tl.store(out + target * channels + channel, total, inside)


def upsample_shuffle(phases: Tensor, bias: Tensor, source: Tensor | None, staggered: bool) -> Tensor:
    channels = phases.shape[-1] // 4
    if source is None or source.shape[-1] not in (channels, 2 * channels):
        return NotImplemented
    batch, height, width, source_channels = source.shape
    pixels = batch * height * width
    out = phases.new_empty(batch, 2 * height, 2 * width, channels)
    launch(
        _upsample_shuffle, (blocks(pixels, 8) * blocks(channels, 128),),
        phases.contiguous(), bias, source.contiguous(), out,
        pixels, height, width, channels, int(staggered), 4 * channels // source_channels, 8, 128,
    )  # fmt: skip
    return out
