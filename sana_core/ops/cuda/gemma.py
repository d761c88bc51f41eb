"""Launching the kernels of gemma.cu."""

from torch import Tensor

from . import driver
from .layout import EIGHT, THREADS, are_aligned, blocks


def _by_token(name: str, x: Tensor, out: Tensor, *arguments: driver.Argument) -> Tensor:
    rows, width = x.flatten(2).flatten(0, 1), out.shape[2:].numel()
    if x.shape[-1] % (2 * EIGHT) or not are_aligned(rows):
        return NotImplemented
    grid = len(rows), blocks(width, EIGHT * THREADS)
    driver.launch("gemma.cu", name, out, grid, (THREADS,), rows, *arguments, out, width, rows.stride(0))
    return out


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    tables = (each.float().contiguous() for each in (cos, sin))
    return _by_token("rotate", x, x.new_empty(x.shape), *tables, x.shape[1], x.shape[3])


def gated_gelu(x: Tensor) -> Tensor:
    return _by_token("gated_gelu", x, x.new_empty(*x.shape[:2], x.shape[2] // 2))
