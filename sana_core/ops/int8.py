"""Matmuls and convolutions in eight bits. Every range comes from the values at hand.

On an x86 processor, oneDNN multiplies unsigned inputs by signed weights. The operations that round to those levels
have kernels in `cpu`. A GPU's products are in `kernels`.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..devices.host_memory import empty_for, large_empty
from ..weights.formats import Weight
from ..weights.int8 import (
    ALIGNMENT,
    GROUP,
    LARGEST_LEVEL,
    LEAST_STEP,
    Int8Weight,
    SwappedInt8Weight,
    rotated,
    rotated_groups,
    rotation_size,
)
from .dispatch import has_kernel, in_int8

_PIECE_VALUES = 2**21  # A piece of a result stays in the cache until it is scaled.


class Limits(NamedTuple):
    """The largest level of an input, and the largest sum of two neighbouring weights."""

    input: int
    pair: int


FULL_RANGE = Limits(255, 2 * LARGEST_LEVEL)
# Without VNNI, two neighbouring products are added in 16 bits. Rounding can add 1 to a pair, and 200 * 163 still fits.
NARROW_RANGE = Limits(200, 162)


@functools.cache
def limits() -> Limits | None:
    """Return the widest levels that this processor multiplies exactly, or None if PyTorch has no fast way to."""
    is_fast = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return next(filter(_is_exact, (FULL_RANGE, NARROW_RANGE)), None) if is_fast else None


def _is_exact(candidate: Limits) -> bool:
    """Try both products on the largest inputs. They are no public API of PyTorch's, so a release may change them."""
    rows = torch.randn(64, 9 * 64, generator=torch.Generator().manual_seed(0), dtype=torch.float32, device="cpu")
    ones = rows.new_ones(rows.shape[1])
    levels, scales, sums = round_rows(rows.sign_(), ones, ones, 1, candidate.pair)
    inputs = levels.new_full((10, 10, 64), candidate.input, dtype=torch.uint8)
    try:
        products = _matmul(inputs[0, :9].view(1, -1).repeat(64, 1), _packed(levels, scales, sums))
        convolved = _convolve(inputs, _pack_filters(levels, scales, inputs.shape, 3, 1), scales, None, 1, "none")
    except (AttributeError, RuntimeError):
        return False
    return all(torch.allclose(result, sums * candidate.input, atol=0.01) for result in (products, convolved))


def _pack_filters(levels: Tensor, scales: Tensor, band: tuple[int, ...], kernel: int, stride: int) -> Tensor:
    filters = levels.unflatten(1, (kernel, kernel, -1)).permute(0, 3, 1, 2).contiguous()
    shape = [1, band[2], band[0], band[1]]
    return torch.ops.onednn.qconv_prepack(filters, scales, 1.0, 0, [stride, stride], [0, 0], [1, 1], 1, shape)


def _matmul(inputs: Tensor, weight: Int8Weight) -> Tensor:
    packed = weight.levels, weight.scales, weight.scales.new_zeros(1, dtype=torch.int64), None
    return torch.ops.onednn.qlinear_pointwise(inputs, 1.0, 0, *packed, 1.0, 0, torch.float32, "none", [], "")


def _convolve(
    inputs: Tensor, packed: Tensor, scales: Tensor, bias: Tensor | None, stride: int, activation: str
) -> Tensor:
    weight = packed, scales, scales.new_zeros(1, dtype=torch.int64), bias
    geometry = [stride, stride], [0, 0], [1, 1], 1
    result = torch.ops.onednn.qconv2d_pointwise(
        inputs[None].permute(0, 3, 1, 2), 1.0, 0, *weight, *geometry, 1.0, 0, torch.float32, activation, [], ""
    )
    return result[0].permute(1, 2, 0)


def _limits() -> Limits:
    found = limits()
    assert found, "The runtime turns int8 on only where it works."
    return found


@has_kernel
def round_rows(rows: Tensor, gains: Tensor, counts: Tensor, rotation: int, pair: int) -> tuple[Tensor, Tensor, Tensor]:
    """Multiply the columns of a weight by `gains`, rotate it and round it.

    Return the levels, each row's scale, and the sum of each rounded row, in which a column has its count.
    """
    rows = rotated(rows * gains, rotation)
    pairs = rows[:, ::2] + rows[:, 1::2]
    scales = torch.maximum(rows.abs().amax(1) / LARGEST_LEVEL, pairs.abs().amax(1) / pair) + LEAST_STEP
    levels = (rows / scales[:, None]).round_()
    return levels.to(torch.int8), scales, levels @ counts * scales


@has_kernel
def pack_rows(rows: Tensor) -> Tensor:
    """Rotate and round a matrix for a GPU, as `PackedInt8Weight` lays it out."""
    rows = rotated_groups(F.pad(rows.float(), (0, -rows.shape[1] % GROUP)))
    scales = rows.abs().amax(1, keepdim=True) / LARGEST_LEVEL + LEAST_STEP
    return torch.cat([(rows / scales).round_().to(torch.int8), F.pad(scales.view(torch.int8), (0, GROUP - 4))], 1)


def round_weight(decode: Callable[[slice], Tensor], outputs: int, columns: int, is_swapped: bool) -> Weight:
    """Round a matrix, of which `decode` gives some rows in float32."""
    levels = large_empty((outputs, columns), torch.uint8 if is_swapped else torch.int8)
    scales, offsets = large_empty((2, outputs))
    round_piece = _as_inputs if is_swapped else _as_weights
    at_once = max(1, _PIECE_VALUES // 4 // columns)
    for start in range(0, outputs, at_once):
        rows = slice(start, start + at_once)
        levels[rows], scales[rows], offsets[rows] = round_piece(decode(rows), rotation_size(columns))
    return (
        SwappedInt8Weight(levels, (outputs, columns), scales, offsets)
        if is_swapped
        else _packed(levels, scales, offsets)
    )


def _as_weights(rows: Tensor, rotation: int) -> tuple[Tensor, Tensor, Tensor]:
    ones = rows.new_ones(rows.shape[1])
    return round_rows(rows, ones, ones, rotation, _limits().pair)


def _as_inputs(rows: Tensor, rotation: int) -> tuple[Tensor, Tensor, Tensor]:
    return round_tokens(rows, rotation, _limits().input)


def _packed(levels: Tensor, scales: Tensor, sums: Tensor) -> Int8Weight:
    return Int8Weight(sums, tuple(levels.shape), torch.ops.onednn.qlinear_prepack(levels, None), scales)


@has_kernel
def round_tokens(x: Tensor, rotation: int, top: int) -> tuple[Tensor, Tensor, Tensor]:
    """Rotate and round the rows of `x`. Return the levels, each row's step, and the value of its level 0.

    Zero lies on a level. Otherwise all the small values beside an outlier would be off in the same direction.
    """
    x = rotated(x, rotation)
    zero = top // 2
    steps = x.abs().amax(1) / zero + LEAST_STEP
    return x.div_(steps[:, None]).round_().add_(zero).to(torch.uint8), steps, -zero * steps


def linear(x: Tensor, weight: Int8Weight, bias: Tensor | None) -> Tensor:
    outputs, columns = weight.shape
    rounded = _as_inputs(x.reshape(-1, columns), rotation_size(columns))
    return _product(*rounded, weight, bias).view(*x.shape[:-1], outputs)


def swapped_linear(x: Tensor, weight: SwappedInt8Weight, bias: Tensor | None) -> Tensor:
    """Multiply a few tokens, and also what rounding took from them, which costs little and halves the noise."""
    outputs, columns = weight.shape
    rows = rotated(x.reshape(-1, columns), rotation_size(columns))
    levels, scales, _ = coarse = _as_weights(rows, 1)
    fine = _as_weights(rows - levels * scales[:, None], 1)
    tokens = _packed(*map(torch.cat, zip(coarse, fine, strict=True)))
    of_coarse, of_fine = _product(weight.data, weight.steps, weight.lows, tokens, None).chunk(2, 1)
    result = (of_coarse + of_fine).T.contiguous().view(*x.shape[:-1], outputs)
    return result if bias is None else result.add_(bias)


def _product(levels: Tensor, steps: Tensor, lows: Tensor, weight: Int8Weight, bias: Tensor | None) -> Tensor:
    outputs = weight.shape[0]
    bias = steps.new_zeros(outputs) if bias is None else bias
    result = empty_for(steps, (len(levels), outputs))
    at_once = max(256, _PIECE_VALUES // outputs // 256 * 256)
    for start in range(0, len(levels), at_once):
        tokens = slice(start, start + at_once)
        # This turns the products of levels into those of values.
        scaled = torch.addcmul(bias, _matmul(levels[tokens], weight), steps[tokens, None], out=result[tokens])
        scaled.addcmul_(lows[tokens, None], weight.data)
    return result


def takes(weight: Tensor) -> bool:
    """Return whether to convolve in eight bits. The layers beside the picture and the latent are too narrow to."""
    return in_int8.get() and weight.shape[1] % ALIGNMENT == 0 and len(weight) >= ALIGNMENT and weight.shape[-1] > 1


@has_kernel
def channel_ranges(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the least and the largest value of each channel of (height, width, channels), with zero among them."""
    return x.amin((0, 1)).clamp_(max=0).float(), x.amax((0, 1)).clamp_(min=0).float()


@has_kernel
def round_cells(x: Tensor, first: int, count: int, steps: Tensor, zeros: Tensor, top: int) -> Tensor:
    """Return the levels of `count` rows from `first` on, with a column more on each side. Past an edge lies zero."""
    padding = (0, 0, 1, 1, max(0, -first), max(0, first + count - len(x)))
    band = F.pad(x[max(0, first) : first + count], padding)
    return torch.addcdiv(zeros, band, steps).round_().clamp_(0, top).to(torch.uint8)


def shared_steps(x: Tensor, filters: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """Return the step of each channel of a picture, and its level of zero. `filters` is rows of (taps, channels).

    A channel with a wide range would take all the levels. So half of the difference between the channels moves into
    the weights, which are rounded anew for each picture (Xiao et al., "SmoothQuant", arXiv 2211.10438).
    """
    lows, highs = channel_ranges(x)
    least_weights, largest_weights = channel_ranges(filters.unflatten(1, (-1, x.shape[-1])))
    ranges = highs - lows + LEAST_STEP
    shares = ranges.sqrt() / (largest_weights - least_weights + LEAST_STEP).sqrt()
    steps = shares * (ranges / shares).amax() / top
    return steps, (-lows / steps).round_()


def bands(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1, activation: str = "none"
) -> Iterator[tuple[slice, Tensor]]:
    """Convolve one picture on a CPU, with a border of one cell. Yield some rows at a time, and their results."""
    outputs, _, kernel, _ = weight.shape
    top, pair = _limits()
    filters = weight.permute(0, 2, 3, 1).to(x.dtype, memory_format=torch.contiguous_format).flatten(1)
    steps, zeros = shared_steps(x, filters, top)
    levels, scales, offsets = round_rows(filters, steps.repeat(kernel**2), zeros.repeat(kernel**2), 1, pair)
    bias = -offsets if bias is None else bias - offsets
    height, width = ((side + 2 - kernel) // stride + 1 for side in x.shape[:2])
    at_once = max(1, _PIECE_VALUES // (width * outputs))
    packed = None
    for start in range(0, height, at_once):
        rows = slice(start, min(start + at_once, height))
        band = round_cells(x, start * stride - 1, (rows.stop - start - 1) * stride + kernel, steps, zeros, top)
        packed = _pack_filters(levels, scales, band.shape, kernel, stride) if packed is None else packed
        yield rows, _convolve(band, packed, scales, bias, stride, activation)


@has_kernel
def add_shortcut(result: Tensor, x: Tensor) -> Tensor:
    """Add DC-AE's channel-to-space shortcut of `x` to its doubled `result`, in place."""
    repeats = 4 * result.shape[3] // x.shape[3]
    channels = x if repeats <= 4 else x.repeat_interleave(repeats // 4, 3)
    step = max(1, 4 // repeats)
    for cell in range(4):
        result[:, cell // 2 :: 2, cell % 2 :: 2] += channels[..., cell // repeats :: step]
    return result
