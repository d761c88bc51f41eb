"""A norm and the additions around it, in one pass over memory."""

import math

import numpy as np
from numba import float32 as f32
from numba import prange
from numpy import ndarray
from torch import Tensor

from ...devices.host_memory import empty_for
from .launch import kernel


@kernel
def _rms_norm(
    x: ndarray, weight: ndarray, eps: float, bias: ndarray, residual: ndarray, floor: float, out: ndarray
) -> None:
    for row in prange(len(x)):
        squares = f32(0)
        for at in range(len(weight)):
            squares += x[row, at] * x[row, at]
        factor = f32((squares / len(weight) + eps) ** -0.5)
        added = residual[np.int64(row) % len(residual)]
        for at in range(len(weight)):
            out[row, at] = np.maximum(x[row, at] * factor * weight[at] + bias[at] + added[at], f32(floor))


def rms_norm(
    x: Tensor,
    weight: Tensor,
    eps: float,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    if weight.ndim > 1 or not x.is_contiguous():
        return NotImplemented
    zeros = weight.new_zeros(weight.shape)
    result = empty_for(x, x.shape)
    rows, added, out = (part.reshape(-1, len(weight)) for part in (x, zeros if residual is None else residual, result))
    _rms_norm(rows, weight, eps, zeros if bias is None else bias, added, 0.0 if relu else -math.inf, out)
    return result
