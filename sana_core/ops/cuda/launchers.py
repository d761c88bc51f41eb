"""The Python side of each kernel in this folder's .cu files: its checks, its outputs and its grid."""

from functools import partial

import torch
from torch import Tensor

from . import driver
from .driver import EIGHT, blocks, is_aligned

Tensors = tuple[Tensor | None, ...]
_QUANTS = {"Q8_0", "Q5_0", "Q4_0", "Q6_K", "Q5_K", "Q4_K"}  # the formats that kernels read
_THREADS = 256
_WARP = 32
_WIDEST_NORM = 1024 * EIGHT
_MANY_ROWS = 2**13
_TURNS = 8
_STRIP_COLUMNS = 4
_STRIP_CHANNELS = 2
_STRIP_THREADS = 64
_FEW_CELLS = 2048  # which need shorter strips to fill a large GPU
_MOST_STRIPS_DOWN = 2**16 - 1  # CUDA's limit on a grid's z
_DEQUANTIZING_THREADS = 96  # Gemma's rows are multiples of 96 times eight values long.


def _launch(
    file: str, name: str, out: Tensor, grid: tuple[int, ...], block: tuple[int, ...], tensors: Tensors, *numbers: float
) -> Tensor:
    """Launch a kernel and return `out`, or NotImplemented if a tensor is not aligned."""
    if not all(tensor is None or is_aligned(tensor) for tensor in tensors):
        return NotImplemented
    driver.launch(file, name, out, grid, block, *tensors, *numbers)
    return out


def _float(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.float()


def _launch_norm(name: str, out: Tensor, tensors: Tensors, *numbers: float, turns: int = 1) -> Tensor:
    """Launch a kernel of norms.cu, where a thread takes eight values of a row and a block one row or several."""
    width = out.shape[-1]
    if width > _WIDEST_NORM:
        return NotImplemented
    rows = out.numel() // width
    threads = width // EIGHT
    if threads > _WARP:
        block = (blocks(threads, _WARP) * _WARP, 1)
    else:
        threads = 1 << (threads - 1).bit_length()
        block = (threads, _THREADS // threads)
    return _launch("norms.cu", name, out, (blocks(rows, block[1] * turns),), block, tensors, rows, width, *numbers)


def rms_norm(
    x: Tensor,
    weight: Tensor,
    eps: float,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    rows = x.reshape(-1, x.shape[-1])
    out = x.new_empty(x.shape)
    residual = None if residual is None else residual.to(x.dtype).contiguous()
    tensors = (rows, weight.float().contiguous(), _float(bias), residual, out)
    groups = weight.numel() // x.shape[-1]
    turns = _TURNS if groups == 1 and len(rows) >= _MANY_ROWS else 1
    return _launch_norm("rms_norm", out, tensors, turns, rows.stride(0), groups, eps, relu, turns=turns)


def _add_modulated(
    x: Tensor, branch: Tensor | None, vectors: Tensors, total: Tensor | None, out: Tensor | None
) -> bool:
    """Launch the kernel of the next three operations, and return whether it ran.

    It skips what is None. `vectors` are gate, shift and scale.
    """
    vectors = tuple(map(_float, vectors))
    strides = [0 if vector is None or len(vector) == 1 else vector.stride(0) for vector in vectors]
    tensors = (None if branch is None else branch.contiguous(), x.float().contiguous(), *vectors, total, out)
    like = out if branch is None else branch
    return like is not None and _launch_norm("add_modulated", like, tensors, x.shape[1], *strides) is like


def modulate(x: Tensor, shift: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    out = x.new_empty(x.shape, dtype=dtype)
    return out if _add_modulated(x, None, (None, shift, scale), None, out) else NotImplemented


def add_gated(x: Tensor, branch: Tensor, gate: Tensor | None) -> Tensor:
    total = x.new_empty(x.shape, dtype=torch.float32)
    return total if _add_modulated(x, branch, (gate, None, None), total, None) else NotImplemented


def add_modulated(
    x: Tensor, branch: Tensor, gate: Tensor | None = None, shift: Tensor | None = None, scale: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    total = x.new_empty(x.shape, dtype=torch.float32)
    out = branch.new_empty(x.shape)
    return (total, out) if _add_modulated(x, branch, (gate, shift, scale), total, out) else NotImplemented


def add_normed(x: Tensor, branch: Tensor, branch_gain: Tensor, next_gain: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    total = x.new_empty(x.shape, dtype=torch.float32)
    out = branch.new_empty(x.shape)
    tensors = (branch.contiguous(), x.float().contiguous(), branch_gain.float(), next_gain.float(), total, out)
    return (total, out) if _launch_norm("add_normed", out, tensors, eps) is out else NotImplemented


def _activated(x: Tensor, bias: Tensor, residual: Tensor | None = None, *, rectifies: bool) -> Tensor:
    x = x.contiguous()
    tensors = x, bias.to(x.dtype), None if residual is None else residual.to(x.dtype).contiguous()
    eighths = x.numel() // EIGHT
    grid = (blocks(eighths, _THREADS),)
    return _launch("convolution.cu", "activate", x, grid, (_THREADS,), tensors, eighths, x.shape[-1], rectifies)


bias_silu = partial(_activated, rectifies=False)
bias_relu = partial(_activated, rectifies=True)


def upsample_shuffle(phases: Tensor, bias: Tensor, staggered: bool) -> Tensor:
    height, width = (side - staggered for side in phases.shape[1:3])
    channels = phases.shape[3] // 4
    out = phases.new_empty(len(phases), 2 * height, 2 * width, channels)
    tensors = phases.contiguous(), bias.to(phases.dtype), out
    grid = len(phases) * height, blocks(width * channels // EIGHT, _THREADS)
    return _launch(
        "convolution.cu", "upsample_shuffle", out, grid, (_THREADS,), tensors, height, width, channels, staggered
    )


def gated_depthwise(x: Tensor, taps: Tensor, bias: Tensor) -> Tensor:
    batch, height, width, channels = x.shape
    half = channels // 2
    rows = 8 if batch * height * width <= _FEW_CELLS else 16
    grid = blocks(half, _STRIP_CHANNELS * _STRIP_THREADS), blocks(width, _STRIP_COLUMNS), batch * blocks(height, rows)
    if grid[2] > _MOST_STRIPS_DOWN:
        return NotImplemented
    out = x.new_empty(batch, height, width, half)
    tensors = x.contiguous(), taps.to(x.dtype).contiguous(), bias.to(x.dtype), out
    return _launch(
        "convolution.cu", "gated_depthwise", out, grid, (_STRIP_THREADS,), tensors, height, width, half, rows
    )


def _by_token(name: str, x: Tensor, out: Tensor, *arguments: driver.Argument) -> Tensor:
    rows = x.flatten(2).flatten(0, 1)
    width = out.shape[2:].numel()
    if x.shape[-1] % (2 * EIGHT) or not is_aligned(rows):
        return NotImplemented
    grid = len(rows), blocks(width, EIGHT * _THREADS)
    driver.launch("gemma.cu", name, out, grid, (_THREADS,), rows, *arguments, out, width, rows.stride(0))
    return out


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    tables = (table.float().contiguous() for table in (cos, sin))
    return _by_token("rotate", x, x.new_empty(x.shape), *tables, x.shape[1], x.shape[3])


def gated_gelu(x: Tensor) -> Tensor:
    return _by_token("gated_gelu", x, x.new_empty(*x.shape[:2], x.shape[2] // 2))


def dequantize(weight: Tensor, quant: str, columns: int, dtype: torch.dtype) -> Tensor:
    if quant not in _QUANTS or dtype == torch.float64 or columns % EIGHT:
        return NotImplemented
    out = weight.new_empty(len(weight), columns, dtype=dtype)
    grid = len(weight), blocks(columns, EIGHT * _DEQUANTIZING_THREADS)
    name = f"dequantize_{quant.lower()}"
    driver.launch("quants.cu", name, out, grid, (_DEQUANTIZING_THREADS,), weight, out, weight.stride(0), columns)
    return out
