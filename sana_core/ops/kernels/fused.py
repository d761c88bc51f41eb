"""Convolutions with their next steps in one kernel, on the card where that is known to beat cuDNN and a second pass."""

import torch
from torch import Tensor

from ..convolution import ResWeights, as_rows, conv
from ..norms import rms_norm
from . import tiled_conv
from .tiled_conv import convolve

_CHANNELS = 64  # narrower layers would leave most of a tile empty
_WIDEST_FUSED_NORM = 128  # with more, cuDNN and a pass for the norm are as fast


def _takes(x: Tensor, outputs: int) -> bool:
    is_aligned = x.shape[-1] % _CHANNELS == outputs % _CHANNELS == 0
    return tiled_conv.is_hopper(x.device) and x.itemsize == 2 and len(x) == 1 and x.is_contiguous() and is_aligned


def res_block(x: Tensor, weights: ResWeights) -> Tensor:
    first, bias, second, gain, shift, eps = weights
    if not _takes(x, x.shape[-1]):
        return NotImplemented
    convolve(x, as_rows(first), bias, "silu", hidden := torch.empty_like(x))
    if x.shape[-1] > _WIDEST_FUSED_NORM:
        hidden = conv(hidden, second)
        return rms_norm(hidden, gain, eps, shift, x)
    convolve(hidden, as_rows(second), shift, "norm", out := torch.empty_like(x), gain=gain, eps=eps, residual=x)
    return out


def doubling_conv(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if not _takes(x, len(weight) // 4):
        return NotImplemented
    out = x.new_empty(1, 2 * x.shape[1], 2 * x.shape[2], len(weight) // 4)
    convolve(x, as_rows(weight.to(x.dtype)), bias, "bias", out)
    return out
