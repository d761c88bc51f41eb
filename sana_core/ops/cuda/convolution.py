"""Launching the kernels of convolution.cu."""

from torch import Tensor

from . import driver
from .layout import EIGHT, THREADS, are_aligned, blocks

_FILE = "convolution.cu"
_STRIP_COLUMNS, _STRIP_CHANNELS, _STRIP_THREADS = 4, 2, 64
_FEW_CELLS = 2048  # which need shorter strips to fill a large GPU
_MOST_STRIPS_DOWN = 2**16 - 1  # CUDA's limit on a grid's z


def _activated(x: Tensor, bias: Tensor, residual: Tensor | None, rectifies: bool) -> Tensor:
    x, bias, eighths = x.contiguous(), bias.to(x.dtype), x.numel() // EIGHT
    if not are_aligned(x, bias, residual):
        return NotImplemented
    arguments = x, bias, residual, eighths, x.shape[-1], rectifies
    driver.launch(_FILE, "activate", x, (blocks(eighths, THREADS),), (THREADS,), *arguments)
    return x


def bias_silu(x: Tensor, bias: Tensor) -> Tensor:
    return _activated(x, bias, None, rectifies=False)


def bias_relu(x: Tensor, bias: Tensor, residual: Tensor | None = None) -> Tensor:
    return _activated(x, bias, None if residual is None else residual.to(x.dtype).contiguous(), rectifies=True)


def upsample_shuffle(phases: Tensor, bias: Tensor, staggered: bool) -> Tensor:
    height, width, channels = phases.shape[1] - staggered, phases.shape[2] - staggered, phases.shape[3] // 4
    phases, bias = phases.contiguous(), bias.to(phases.dtype)
    out = phases.new_empty(len(phases), 2 * height, 2 * width, channels)
    if not are_aligned(phases, bias, out):
        return NotImplemented
    grid = len(phases) * height, blocks(width * channels // EIGHT, THREADS)
    driver.launch(
        _FILE, "upsample_shuffle", out, grid, (THREADS,), phases, bias, out, height, width, channels, staggered
    )
    return out


def gated_depthwise(x: Tensor, taps: Tensor, bias: Tensor) -> Tensor:
    batch, height, width, channels = x.shape
    half, rows = channels // 2, 8 if batch * height * width <= _FEW_CELLS else 16
    tensors = x.contiguous(), taps.to(x.dtype).contiguous(), bias.to(x.dtype), x.new_empty(batch, height, width, half)
    grid = blocks(half, _STRIP_CHANNELS * _STRIP_THREADS), blocks(width, _STRIP_COLUMNS), batch * blocks(height, rows)
    if not are_aligned(*tensors) or grid[2] > _MOST_STRIPS_DOWN:
        return NotImplemented
    driver.launch(_FILE, "gated_depthwise", x, grid, (_STRIP_THREADS,), *tensors, height, width, half, rows)
    return tensors[-1]
