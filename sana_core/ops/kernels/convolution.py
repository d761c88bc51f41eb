"""The passes that follow cuDNN's convolutions."""

import triton
import triton.language as tl
from torch import Tensor

from .launch import await_inputs, blocks, launch, relu, silu


@triton.jit(do_not_specialize=["rows"])
def _activate(
    x: tl.tensor, bias: tl.tensor, residual: tl.tensor, rows: tl.tensor, channels: tl.tensor,
    RECTIFIES: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    slices = tl.cdiv(channels, CHANNELS)
    row = (tl.program_id(0) // slices).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    channel = tl.program_id(0) % slices * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    at, inside = row * channels + channel, (row < rows) & (channel < channels)
    total = tl.load(x + at, inside).to(tl.float32) + tl.load(bias + channel, channel < channels).to(tl.float32)
    if residual is not None:
        total += tl.load(residual + at, inside).to(tl.float32)
    tl.store(x + at, relu(total) if RECTIFIES else silu(total), inside)


def _activated(x: Tensor, bias: Tensor, residual: Tensor | None, rectifies: bool, lanes: int) -> Tensor:
    x, channels, at_once = x.contiguous(), x.shape[-1], 2048 // lanes
    rows = x.numel() // channels
    grid = (blocks(rows, at_once) * blocks(channels, lanes),)
    launch(_activate, grid, x, bias, residual, rows, channels, rectifies, at_once, lanes)
    return x


def bias_silu(x: Tensor, bias: Tensor) -> Tensor:
    return _activated(x, bias, None, rectifies=False, lanes=128)


def bias_relu(x: Tensor, bias: Tensor, residual: Tensor | None = None) -> Tensor:
    return _activated(x, bias, None if residual is None else residual.contiguous(), rectifies=True, lanes=64)


@triton.jit(do_not_specialize=["pixels", "height", "width", "stagger"])
def _upsample_shuffle(
    phases: tl.tensor, bias: tl.tensor, out: tl.tensor,
    pixels: tl.tensor, height: tl.tensor, width: tl.tensor, channels: tl.tensor, stagger: tl.tensor,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    slices = tl.cdiv(channels, CHANNELS)
    pixel = tl.program_id(0) // slices * PIXELS + tl.arange(0, PIXELS)[:, None]
    channel = tl.program_id(0) % slices * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    inside = (pixel < pixels) & (channel < channels)
    line, column = (pixel // width).to(tl.int64), pixel % width
    spaced_line = line + pixel // width // height * stagger
    for phase in tl.static_range(4):
        cell = (spaced_line + phase // 2 * stagger) * (width + stagger) + column + phase % 2 * stagger
        total = tl.load(phases + (cell * 4 + phase) * channels + channel, inside).to(tl.float32)
        total += tl.load(bias + phase * channels + channel, channel < channels).to(tl.float32)
        target = (2 * line + phase // 2) * 2 * width + 2 * column + phase % 2
        tl.store(out + target * channels + channel, total, inside)


def upsample_shuffle(phases: Tensor, bias: Tensor, staggered: bool) -> Tensor:
    channels = phases.shape[-1] // 4
    batch, height, width = len(phases), phases.shape[1] - staggered, phases.shape[2] - staggered
    pixels = batch * height * width
    out = phases.new_empty(batch, 2 * height, 2 * width, channels)
    launch(
        _upsample_shuffle, (blocks(pixels, 8) * blocks(channels, 128),),
        phases.contiguous(), bias, out, pixels, height, width, channels, int(staggered), 8, 128,
    )  # fmt: skip
    return out
