"""Norm kernels. Optional steps are run-time flags, as each compile-time variant delays the first picture."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import await_inputs, blocks, launch, padded, relu


@triton.jit
def unit_rms(x: tl.tensor, width: tl.tensor, eps: tl.tensor) -> tl.tensor:
    return x * tl.rsqrt(tl.sum(x * x, -1, keep_dims=True) / width + eps)


@triton.jit(do_not_specialize=["rows", "groups", "has_bias", "has_residual", "rectify"])
def _rms_norm(
    x: tl.tensor, weight: tl.tensor, bias: tl.tensor, residual: tl.tensor, out: tl.tensor,
    rows: tl.tensor, row_stride: tl.tensor, width: tl.tensor, groups: tl.tensor, eps: tl.tensor,
    has_bias: tl.tensor, has_residual: tl.tensor, rectify: tl.tensor, ROWS: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, WIDTH)[None, :]
    inside = (row < rows) & (column < width)
    values = tl.load(x + row * row_stride + column, inside, 0.0).to(tl.float32)
    added = tl.load(residual + row * width + column, inside & (has_residual != 0), 0.0).to(tl.float32)
    own_weight = weight + tl.program_id(0) % groups * width
    gain = tl.load(own_weight + column, column < width, 0.0)
    shift = tl.load(bias + column, (column < width) & (has_bias != 0), 0.0)
    result = unit_rms(values, width, eps) * gain + shift + added
    if rectify != 0:
        result = relu(result)
    tl.store(out + row * width + column, result, inside)


def rms_norm(
    x: Tensor,
    weight: Tensor,
    eps: float,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    relu: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    width = x.shape[-1]
    flat = x.reshape(-1, width)
    flat = flat if flat.stride(1) == 1 else flat.contiguous()
    out = x.new_empty(x.shape) if out is None else out
    groups = weight.numel() // width
    rows = 1 if groups > 1 else max(1, 2048 // padded(width))
    launch(
        _rms_norm, (blocks(len(flat), rows),),
        flat, weight, weight if bias is None else bias, out if residual is None else residual.contiguous(), out,
        len(flat), flat.stride(0), width, groups, eps,
        int(bias is not None), int(residual is not None), int(relu), rows, padded(width),
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["tokens", "has_gate", "has_modulation"])
def _add_modulated(
    branch: tl.tensor, stream: tl.tensor, gates: tl.tensor, shifts: tl.tensor, scales: tl.tensor,
    summed: tl.tensor, out: tl.tensor,
    tokens: tl.tensor, width: tl.tensor, gate_stride: tl.tensor, shift_stride: tl.tensor, scale_stride: tl.tensor,
    eps: tl.tensor, has_gate: tl.tensor, has_modulation: tl.tensor, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    picture = tl.program_id(0) // tokens
    column = tl.arange(0, WIDTH)
    inside = column < width
    at = tl.program_id(0).to(tl.int64) * width + column
    gate = tl.load(gates + picture * gate_stride + column, inside & (has_gate != 0), 1.0)
    shift = tl.load(shifts + picture * shift_stride + column, inside & (has_modulation != 0), 0.0)
    scale = tl.load(scales + picture * scale_stride + column, inside & (has_modulation != 0), 0.0)
    total = tl.load(stream + at, inside, 0.0) + gate * tl.load(branch + at, inside, 0.0).to(tl.float32)
    tl.store(summed + at, total, inside)
    if has_modulation != 0:
        centred = tl.where(inside, total - tl.sum(total) / width, 0.0)
        total = unit_rms(centred, width, eps) * (1 + scale) + shift
    tl.store(out + at, total, inside)


def add_modulated(
    branch: Tensor, stream: Tensor, gate: Tensor | None, shift: Tensor | None, scale: Tensor | None, eps: float
) -> tuple[Tensor, Tensor]:
    batch, tokens, width = branch.shape
    branch, stream = branch.contiguous(), stream.contiguous()
    summed, out = torch.empty_like(stream), torch.empty_like(branch)
    # The kernel needs a pointer even for a vector that it will not read.
    vectors = [stream if each is None else each for each in (gate, shift, scale)]
    strides = [0 if each is None else each.stride(0) for each in (gate, shift, scale)]
    launch(
        _add_modulated, (batch * tokens,), branch, stream, *vectors, summed, out, tokens, width, *strides, eps,
        int(gate is not None), int(shift is not None), padded(width), warps=2 if width <= 2048 else 4,
    )  # fmt: skip
    return summed, out


@triton.jit
def _add_normed(
    branch: tl.tensor, stream: tl.tensor, after: tl.tensor, before: tl.tensor, summed: tl.tensor, out: tl.tensor,
    width: tl.tensor, eps: tl.tensor, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs()
    column = tl.arange(0, WIDTH)
    inside = column < width
    at = tl.program_id(0).to(tl.int64) * width + column
    total, next_gain = tl.load(stream + at, inside, 0.0), tl.load(before + column, inside, 0.0)
    gain = tl.load(after + column, inside, 0.0)
    total += unit_rms(tl.load(branch + at, inside, 0.0).to(tl.float32), width, eps) * gain
    tl.store(summed + at, total, inside)
    tl.store(out + at, unit_rms(total, width, eps) * next_gain, inside)


def add_normed(branch: Tensor, stream: Tensor, after: Tensor, before: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    width = branch.shape[-1]
    branch, stream = branch.contiguous(), stream.contiguous()
    summed, out = torch.empty_like(stream), torch.empty_like(branch)
    grid = (branch.numel() // width,)
    launch(_add_normed, grid, branch, stream, after, before, summed, out, width, eps, padded(width), warps=8)
    return summed, out
