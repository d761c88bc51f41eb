"""Launching the kernels of quants.cu."""

import torch
from torch import Tensor

from . import driver
from .layout import EIGHT, blocks

_QUANTS = {"Q8_0", "Q5_0", "Q4_0", "Q6_K", "Q5_K", "Q4_K"}
_THREADS = 96  # Gemma's rows are multiples of 96 times eight values long.


def dequantize(weight: Tensor, quant: str, columns: int, dtype: torch.dtype) -> Tensor:
    if quant not in _QUANTS or dtype == torch.float64 or columns % EIGHT:
        return NotImplemented
    out = weight.new_empty(len(weight), columns, dtype=dtype)
    grid = len(weight), blocks(columns, EIGHT * _THREADS)
    driver.launch(
        "quants.cu", f"dequantize_{quant.lower()}", out, grid, (_THREADS,), weight, out, weight.stride(0), columns
    )
    return out
