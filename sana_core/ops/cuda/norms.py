"""Launching the kernels of norms.cu."""

import torch
from torch import Tensor

from . import driver
from .layout import EIGHT, THREADS, are_aligned, blocks

_WARP = 32
_WIDEST = 1024 * EIGHT
_MANY_ROWS, _TURNS = 2**13, 8


def _launch(name: str, out: Tensor, tensors: tuple[Tensor | None, ...], *numbers: float, turns: int = 1) -> bool:
    """Return whether the kernel takes these tensors."""
    width = out.shape[-1]
    if width > _WIDEST or not are_aligned(*tensors):
        return False
    rows, threads = out.numel() // width, width // EIGHT
    if threads > _WARP:
        block = (blocks(threads, _WARP) * _WARP, 1)
    else:
        threads = 1 << (threads - 1).bit_length()
        block = (threads, THREADS // threads)
    driver.launch("norms.cu", name, out, (blocks(rows, block[1] * turns),), block, *tensors, rows, width, *numbers)
    return True


def _float(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.float()


def rms_norm(
    x: Tensor,
    weight: Tensor,
    eps: float,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    relu: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    rows = x.reshape(-1, x.shape[-1])
    out = x.new_empty(x.shape) if out is None else out
    residual = None if residual is None else residual.to(x.dtype).contiguous()
    tensors, groups = (rows, weight.float().contiguous(), _float(bias), residual, out), weight.numel() // x.shape[-1]
    turns = _TURNS if groups == 1 and len(rows) >= _MANY_ROWS else 1
    ran = _launch("rms_norm", out, tensors, turns, rows.stride(0), groups, eps, relu, turns=turns)
    return out if ran else NotImplemented


def add_modulated(
    branch: Tensor, stream: Tensor, gate: Tensor | None, shift: Tensor | None, scale: Tensor | None, eps: float
) -> tuple[Tensor, Tensor]:
    branch, stream = branch.contiguous(), stream.float().contiguous()
    summed, out = torch.empty_like(stream), torch.empty_like(branch)
    vectors = [_float(each) for each in (gate, shift, scale)]
    strides = [0 if each is None or len(each) == 1 else each.stride(0) for each in vectors]
    ran = _launch("add_modulated", out, (branch, stream, *vectors, summed, out), branch.shape[1], *strides, eps)
    return (summed, out) if ran else NotImplemented


def add_normed(branch: Tensor, stream: Tensor, after: Tensor, before: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    branch, stream = branch.contiguous(), stream.float().contiguous()
    summed, out = torch.empty_like(stream), torch.empty_like(branch)
    ran = _launch("add_normed", out, (branch, stream, after.float(), before.float(), summed, out), eps)
    return (summed, out) if ran else NotImplemented
