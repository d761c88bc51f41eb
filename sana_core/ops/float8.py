"""Products and convolutions in FP8. Each token and each output channel has its own scale, so none is calibrated."""

from typing import NamedTuple

import torch
from torch import Tensor

from .convolution import bias_silu, conv
from .dispatch import has_kernel

GROUP = 128  # the channels of a pixel that share a scale
ALIGNMENT = 16  # of the widths that tensor cores take
LEAST_PEAK = 2.0**-40  # keeps the ratio of any two scales within float32
PEAK = 128  # a row's largest value lands between this and twice this. FP8 ends at 448
EXPONENT_BITS = 0x7F800000


class Float8(NamedTuple):
    """Each row of `values` is multiplied by its scale, which is a power of two."""

    values: Tensor
    scales: Tensor

    def widened(self) -> Tensor:
        return self.values.float() * self.scales[..., None]


def in_groups(x: Tensor) -> Tensor:
    return x.unflatten(-1, (-1, min(GROUP, x.shape[-1])))


def fits_convolution(channels: int) -> bool:
    return channels % (ALIGNMENT if channels < GROUP else GROUP) == 0


@has_kernel
def to_float8(x: Tensor) -> Float8:
    peaks = x.abs().amax(-1).float().clamp(min=LEAST_PEAK)
    scales = (peaks.view(torch.int32) & EXPONENT_BITS).view(torch.float32) / PEAK
    return Float8((x / scales[..., None]).to(torch.float8_e4m3fn).contiguous(), scales.contiguous())


def float8_linear(x: Tensor, weight: Float8, bias: Tensor | None) -> Tensor:
    rows = to_float8(x.flatten(0, -2))
    bias = None if bias is None else bias.bfloat16()
    scales = rows.scales[:, None], weight.scales[None]
    result = torch._scaled_mm(rows.values, weight.values.T, *scales, bias, None, torch.bfloat16, use_fast_accum=True)
    return result.to(x.dtype).view(*x.shape[:-1], -1)


def float8_taps(weight: Tensor) -> Float8:
    """A convolution's weight as rows of (3, 3, inputs)."""
    return to_float8(weight.permute(0, 2, 3, 1).flatten(1))


@has_kernel
def float8_conv(values: Tensor, scales: Tensor, taps: Float8, dtype: torch.dtype) -> Tensor:
    """A 3x3 convolution that keeps the width, of a picture `in_groups`."""
    return _widened_conv(Float8(values, scales), taps).to(dtype)


@has_kernel
def float8_conv_silu(values: Tensor, scales: Tensor, taps: Float8, bias: Tensor) -> Float8:
    """The same with a bias and SiLU, ready for the next convolution."""
    return to_float8(in_groups(bias_silu(_widened_conv(Float8(values, scales), taps), bias)))


def _widened_conv(x: Float8, taps: Float8) -> Tensor:
    return conv(x.widened().flatten(3), taps.widened().unflatten(1, (3, 3, -1)).permute(0, 3, 1, 2))
