"""Convolutions, and the steps that follow them. Pictures are (batch, height, width, channels)."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from ..devices.hardware import upload
from ..devices.host_memory import cached_slices, empty_for, is_plain_on_cpu
from . import int8, winograd
from .dispatch import has_kernel
from .norms import rms_norm

# Some of cuDNN's float16 kernels write a negative overflow as zero. So they compute a result this many times too
# small, and the overflow happens afterwards, where it shows.
_HEADROOM = 64
_BAND_VALUES = 2**22


@dataclass
class ResWeights:
    """The weights of a convolution with SiLU, a second convolution, and a norm."""

    first: Tensor
    bias: Tensor
    second: Tensor
    gain: Tensor
    shift: Tensor
    eps: float


def cast(weight: Tensor, x: Tensor) -> Tensor:
    """Return a weight on the device of `x`, and in its type."""
    return upload(weight, x.device).to(x.dtype)


def as_rows(weight: Tensor) -> Tensor:
    """Return a convolution's weight as a row of (side, side, inputs) for each output."""
    return weight.permute(0, 2, 3, 1).contiguous().flatten(1)


def conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1, groups: int = 1) -> Tensor:
    """Convolve, with a padding of half the kernel. `weight` has PyTorch's usual shape."""
    weight = upload(weight, x.device)
    bias = None if bias is None else bias.to(x.dtype)
    if groups == 1 and int8.takes(weight):
        return rounded_conv(x, weight, bias, stride)
    if groups > 1 or not runs_in_bands(x, weight):
        return _whole(x, weight, bias, stride, (weight.shape[-1] // 2,) * 2, groups)
    result = _empty_result(x, weight, stride)
    for picture, convolved in zip(x, result, strict=True):
        for rows in _bands(picture, weight, convolved, stride):
            if bias is not None:
                convolved[rows] += bias
    return result


def _empty_result(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    sides = [(side - weight.shape[-1] % 2) // stride + 1 for side in x.shape[1:3]]
    return empty_for(x, (len(x), *sides, len(weight)))


@has_kernel
def rounded_conv(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """Convolve in int8. Without its kernel, a GPU cannot, and keeps the precision of `x`."""
    if not x.is_cpu:
        return _whole(x, weight, bias, stride, (weight.shape[-1] // 2,) * 2, 1)
    result = _empty_result(x, weight, stride)
    for picture, convolved in zip(x, result, strict=True):
        for rows, band in int8.bands(picture, weight, bias, stride):
            convolved[rows] = band
    return result


def narrow_conv(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Convolve to a few channels, such as colours. They are padded, as tensor cores take channels in eights."""
    padded = F.pad(upload(weight, x.device), (0, 0) * 3 + (0, -len(weight) % 8))
    return conv(x, padded)[..., : len(weight)] + (0 if bias is None else bias.to(x.dtype))


def _whole(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: tuple[int, int], groups: int
) -> Tensor:
    if has_headroom := x.dtype == torch.float16:
        weight = weight / _HEADROOM
        bias = None if bias is None else bias / _HEADROOM
    # Apple's GPUs have a fast depthwise convolution only with the channels first.
    layout = torch.contiguous_format if groups > 1 and x.is_mps else torch.channels_last
    x = x.permute(0, 3, 1, 2)
    weight = weight.to(x.dtype, memory_format=layout)
    if x.is_mps:  # They also misread views.
        x = x.contiguous(memory_format=layout)
        weight = weight.contiguous(memory_format=layout)
    result = F.conv2d(x, weight, bias, stride, padding, 1, groups).permute(0, 2, 3, 1).contiguous()
    return result.mul_(_HEADROOM) if has_headroom else result


def runs_in_bands(x: Tensor, weight: Tensor) -> bool:
    """Return whether to convolve a few rows at a time. On a CPU such a band stays in the cache.

    On a GPU without cuDNN or MIOpen, which ComfyUI turns off on AMD's, PyTorch would hold nine copies of the picture.
    """
    is_helped = not torch.backends.cudnn.enabled if x.is_cuda else is_plain_on_cpu(x)
    return is_helped and weight.shape[-1] > 1 and (x.numel() > len(x) * _BAND_VALUES or winograd.pays(x, weight))


def _rounds_in_bands(x: Tensor, weight: Tensor) -> bool:
    return x.is_cpu and int8.takes(weight)


def _bands(x: Tensor, weight: Tensor, result: Tensor, stride: int = 1) -> Iterator[slice]:
    """Convolve one picture into `result`, and yield the rows of each band while they are cached."""
    if stride == 1 and winograd.pays(x[None], weight):
        yield from winograd.bands(x, weight, result)
        return
    kernel = weight.shape[-1]
    step = max(1, _BAND_VALUES // x[0].numel())
    weight = weight.to(x.dtype, memory_format=torch.channels_last)
    for top in range(0, len(result), step):
        rows = slice(top, min(top + step, len(result)))
        first = top * stride - kernel // 2
        last = (rows.stop - 1) * stride - kernel // 2 + kernel
        band = x[None, max(0, first) : last]
        if first < 0 or last > len(x):
            band = F.pad(band, (0, 0, 0, 0, max(0, -first), max(0, last - len(x))))
        result[rows] = _whole(band, weight, None, stride, (0, kernel // 2), 1)[0]
        yield rows


def _depthwise(x: Tensor, taps: Tensor, bias: Tensor | None = None) -> Tensor:
    return conv(x, taps.permute(2, 0, 1)[:, None], bias, groups=x.shape[-1])


@has_kernel
def bias_silu(x: Tensor, bias: Tensor) -> Tensor:
    """Add the bias and apply SiLU, in place."""
    return F.silu(x.add_(bias.to(x.dtype)), inplace=True)


@has_kernel
def res_block(x: Tensor, weights: ResWeights) -> Tensor:
    """Return `x` plus the norm of two convolutions, which have SiLU between them."""
    if len(x) == 1 and (_rounds_in_bands(x, weights.first) or runs_in_bands(x, weights.first)):
        return res_block_in_bands(x, weights)
    hidden = bias_silu(conv(x, weights.first), weights.bias)
    hidden = conv(hidden, weights.second)
    return rms_norm(hidden, weights.gain, weights.eps, weights.shift, x)


def res_block_in_bands(x: Tensor, weights: ResWeights) -> Tensor:
    """Run `res_block` on one picture in one buffer, as fresh memory and whole passes are slow on a CPU."""
    (picture,) = x
    buffer = empty_for(x, (len(picture) + 1, *picture.shape[1:]))
    hidden = buffer[1:]
    result = buffer[:-1]
    if _rounds_in_bands(x, weights.first):
        for rows, band in int8.bands(picture, weights.first, weights.bias, activation="swish"):
            hidden[rows] = band
        second = int8.bands(hidden, weights.second)
    else:
        for rows in _bands(picture, weights.first, hidden):
            bias_silu(hidden[rows], weights.bias)
        second = ((rows, result[rows]) for rows in _bands(hidden, weights.second, result))
    for rows, band in second:
        result[rows] = rms_norm(band, weights.gain, weights.eps, weights.shift, picture[rows])
    return result[None]


@has_kernel
def bias_relu(x: Tensor, bias: Tensor, residual: Tensor | None = None) -> Tensor:
    """Add the bias and the residual, and apply ReLU, in place."""
    x = x.add_(bias.to(x.dtype))
    return (x if residual is None else x.add_(residual)).relu_()


def gated(x: Tensor) -> Tensor:
    """Return the first half of the channels, times SiLU of the second."""
    value, gate = x.chunk(2, -1)
    return F.silu(gate.contiguous() if x.is_mps else gate).mul_(value)  # Before PyTorch 2.6, MPS misreads this view.


@has_kernel
def gated_depthwise(x: Tensor, taps: Tensor, bias: Tensor) -> Tensor:
    """Apply SiLU and a 3x3 depthwise convolution, then gate one half by the other. This overwrites `x`.

    `taps` is (3, 3, channels).
    """
    half = x.shape[-1] // 2
    if len(slices := cached_slices(x, half, unit=64)) == 1:
        return gated(_depthwise(F.silu(x, inplace=True), taps, bias))
    result = empty_for(x, (*x.shape[:-1], half))
    halves = [tensor.chunk(2, -1) for tensor in (x, taps, bias)]
    for lanes in slices:
        # SiLU of a view takes several times as long as a copy and SiLU of that.
        pieces = [[tensor[..., lanes].contiguous() for tensor in part] for part in zip(*halves, strict=True)]
        value, gate = (_depthwise(F.silu(x, inplace=True), taps, bias) for x, taps, bias in pieces)
        torch.mul(F.silu(gate, inplace=True), value, out=result[..., lanes])
    return result


@has_kernel
def multiscale(x: Tensor, taps: Tensor, mix: Tensor) -> Tensor:
    """Return `x`, followed by its wider view: a depthwise convolution whose channels are then mixed within groups.

    `taps` is (size, size, channels) and `mix` is (channels, group size).
    """
    channels = x.shape[-1]
    if len(slices := cached_slices(x, channels, mix.shape[1])) == 1:
        return torch.cat([x, _wider_view(x, taps, mix)], -1)
    result = empty_for(x, (*x.shape[:-1], 2, channels))
    result[..., 0, :] = x
    for lanes in slices:
        result[..., 1, lanes] = _wider_view(x[..., lanes].contiguous(), taps[..., lanes], mix[lanes])
    return result.flatten(-2)


def _wider_view(x: Tensor, taps: Tensor, mix: Tensor) -> Tensor:
    size = mix.shape[1]
    groups = _depthwise(x, taps).view(-1, len(mix) // size, size).transpose(0, 1)
    # As one batched matmul: cuDNN would launch several kernels for every group.
    return torch.bmm(groups, mix.to(x.dtype).view(-1, size, size).mT).transpose(0, 1).reshape(x.shape)


@has_kernel
def doubling_conv(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Apply a 2x2 convolution for each of the four cells that one becomes."""
    if not (len(x) == 1 and _rounds_in_bands(x, weight)):
        return upsample_shuffle(conv(x, weight), bias, True)
    # Each band goes straight to its cells, which spares a buffer as large as the result.
    _, height, width, _ = x.shape
    result = empty_for(x, (height, 2, width, 2, len(weight) // 4))
    for rows, band in int8.bands(x[0], weight, bias):
        for row, column in product(range(2), repeat=2):
            first = max(rows.start, row)
            last = min(rows.stop, height + row)
            phase = band.unflatten(2, (2, 2, -1))[:, column : column + width, row, column]
            result[first - row : last - row, row, :, column] = phase[first - rows.start : last - rows.start]
    return result.view(1, 2 * height, 2 * width, -1)


@has_kernel
def upsample_shuffle(phases: Tensor, bias: Tensor, staggered: bool) -> Tensor:
    """Weave four phases into a picture twice the size, adding the bias.

    The channels of `phases` and `bias` run (row parity, column parity, channel). Staggered phases come from a padded
    2x2 convolution, so they have one row and column to spare and the odd ones start one later.
    """
    height, width = (side - staggered for side in phases.shape[1:3])
    channels = phases.shape[-1] // 4
    result = empty_for(phases, (len(phases), height, 2, width, 2, channels))
    phases = phases.unflatten(-1, (2, 2, channels))
    bias = bias.to(phases.dtype).view(2, 2, channels)
    for row, column in product(range(2), repeat=2):
        phase = phases[:, row * staggered :, column * staggered :, row, column][:, :height, :width]
        torch.add(phase, bias[row, column], out=result[:, :, row, :, column])
    return result.view(len(phases), 2 * height, 2 * width, channels)
