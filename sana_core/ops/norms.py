"""Norms, each with the additions around it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..devices.host_memory import cached_slices, empty_for, is_plain_on_cpu
from .dispatch import has_kernel


def _unit_rms(x: Tensor, eps: float) -> Tensor:
    if x.dtype == torch.float16:  # Older PyTorch squares in the input's type.
        return _unit_rms(x.float(), eps).half()
    if x.is_cpu and x.dtype == torch.float32:  # On a CPU, F.rms_norm writes out all the squares.
        factor = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_().div_(x.shape[-1]).add_(eps).rsqrt_()
        return torch.mul(x, factor, out=empty_for(x, x.shape))
    return F.rms_norm(x, x.shape[-1:], eps=eps)


@has_kernel
def rms_norm(
    x: Tensor,
    weight: Tensor,
    eps: float,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """Norm the last axis, and add bias and residual. A 2-D weight has a row for each row of the next axis."""
    if is_plain_on_cpu(x) and x.dtype == torch.bfloat16:  # Slices are widened in the cache, and rounded once.
        rows = x.reshape(-1, *weight.shape)
        result = empty_for(x, x.shape)
        for piece in cached_slices(x, len(rows), copies=8):  # Four tensors of twice the width are held at once.
            added = None if residual is None else residual.reshape(rows.shape)[piece]
            result.view(rows.shape)[piece] = rms_norm(rows[piece].float(), weight, eps, bias, added, relu)
        return result
    normed = _unit_rms(x, eps)
    weight = weight.to(x.dtype)
    normed = normed.mul_(weight) if bias is None else torch.addcmul(bias.to(x.dtype), normed, weight, out=normed)
    if residual is not None:
        normed += residual
    return normed.relu_() if relu else normed


@has_kernel
def modulate(x: Tensor, shift: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    """Return the layer norm of `x`, scaled and shifted by (batch, channels), in `dtype`."""
    normed = F.layer_norm(x, x.shape[-1:], eps=1e-6)
    return torch.addcmul(shift[:, None], normed, 1 + scale[:, None]).to(dtype)


@has_kernel
def add_gated(x: Tensor, branch: Tensor, gate: Tensor | None) -> Tensor:
    """Add a branch, times a gate of (batch, channels), to the float32 `x`."""
    return x + branch if gate is None else torch.addcmul(x, branch, gate[:, None])


@has_kernel
def add_modulated(
    x: Tensor, branch: Tensor, gate: Tensor | None = None, shift: Tensor | None = None, scale: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return `add_gated`, and the same in the branch's type: modulated, if there is a `shift` and a `scale`."""
    x = add_gated(x, branch, gate)
    return x, x.to(branch.dtype) if shift is None or scale is None else modulate(x, shift, scale, branch.dtype)


@has_kernel
def add_normed(x: Tensor, branch: Tensor, branch_gain: Tensor, next_gain: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Add a normed branch to the float32 `x`. Return the sum, and its norm in the branch's type."""
    x = torch.addcmul(x, _unit_rms(branch.to(x.dtype), eps), branch_gain)
    return x, (_unit_rms(x, eps) * next_gain).to(branch.dtype)
