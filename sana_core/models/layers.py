"""Layers that the networks share. Their parameters are empty slots until a checkpoint fills them."""

from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate, groupby
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from .low_rank import JoinedLowRank, LowRank

Value = TypeVar("Value")
HEAD_SIZE = 32  # of linear attention, in the denoiser and in DC-AE


def frozen(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor, requires_grad=False)


def slot(*shape: int) -> nn.Parameter:
    return frozen(torch.empty(shape, device="meta"))


class Layer(nn.Module):
    """A module that may keep things computed from its weights. `Network.clear_caches` drops them all."""

    def __init__(self) -> None:
        super().__init__()
        self.derived: dict[Hashable, Any] = {}

    def derive(self, key: Hashable, build: Callable[[], Value]) -> Value:
        if key not in self.derived:
            self.derived[key] = build()
        return self.derived[key]

    def siblings(self) -> dict[str, Sequence["Linear"]]:
        """Groups of linear layers that take the same input, by name."""
        return {}

    def joined(self, group: str, device: torch.device) -> Sequence["Linear"]:
        """A group of siblings on `device`, as few layers as their formats allow."""
        return self.derive(group, lambda: _join(self.siblings()[group], device))

    def project(self, group: str, x: Tensor) -> Tensor:
        """The results of a group of siblings, side by side. On a CPU, joining would only unmap them from the file."""
        joined = self.joined(group, x.device) if x.is_cuda else self.siblings()[group]
        results = [linear(x) for linear in joined]
        return results[0] if len(results) == 1 else torch.cat(results, -1)


class Linear(nn.Module):
    """A matrix product, or a 1x1 convolution. With `quant`, the weight is rows of packed bytes."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.inputs, self.outputs = inputs, outputs
        self.quant: str | None = None
        self.weight = slot(outputs, inputs)
        self.bias = slot(outputs) if bias else None
        self.lora: nn.Module | None = None

    def forward(self, x: Tensor) -> Tensor:
        result = ops.linear(x, self.weight, self.bias, self.quant)
        if self.lora is not None:
            self.lora(x, result)
        return result


def _join(linears: Sequence[Linear], device: torch.device) -> list[Linear]:
    """Stack neighbours of one format. The originals become views of the stack, so no memory is spent twice."""
    joined = []
    for _, neighbours in groupby(linears, lambda each: (each.quant, each.weight.dtype, each.weight.shape[1])):
        members = list(neighbours)
        sizes = [member.outputs for member in members]
        stack = Linear(members[0].inputs, sum(sizes), bias=False)
        stack.quant = members[0].quant
        stack.weight = frozen(members[0].weight.new_empty(sum(sizes), members[0].weight.shape[1], device=device))
        if biases := [member.bias.data for member in members if member.bias is not None]:
            stack.bias = frozen(torch.cat(biases))
        for member, rows in zip(members, stack.weight.split(sizes), strict=True):
            member.weight = frozen(rows.copy_(member.weight))
        starts = zip(accumulate(sizes, initial=0), members, strict=False)
        if branches := [(start, member.lora) for start, member in starts if member.lora is not None]:
            stack.lora = JoinedLowRank(branches)
        joined.append(stack)
    return joined


class Conv(nn.Module):
    """A 3x3 convolution. Callers that fold the bias into their next step pass `with_bias=False`."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True, stride: int = 1) -> None:
        super().__init__()
        self.stride = stride
        self.weight = slot(outputs, inputs, 3, 3)
        self.bias = slot(outputs) if bias else None

    def forward(self, x: Tensor, with_bias: bool = True) -> Tensor:
        if x.is_cuda and not self.weight.is_contiguous(memory_format=torch.channels_last):
            self.weight = frozen(self.weight.contiguous(memory_format=torch.channels_last))
        return ops.conv(x, self.weight, self.bias if with_bias else None, self.stride)


class Depthwise(Layer):
    def __init__(self, channels: int, size: int, bias: bool) -> None:
        super().__init__()
        self.weight = slot(channels, 1, size, size)
        self.bias = slot(channels) if bias else None
        self.lora: LowRank | None = None

    @property
    def taps(self) -> Tensor:
        return self.derive("taps", self._taps)

    def _taps(self) -> Tensor:
        weight: Tensor = self.weight
        if self.lora is not None:
            weight = (weight + self.lora.as_weight().view_as(weight)).to(self.lora.up.dtype)
        return weight[:, 0].permute(1, 2, 0).contiguous()


class Norm(nn.Module):
    """RMS norm. Its weights stay wide whatever the network computes in."""

    def __init__(self, width: int, bias: bool = False, eps: float = 1e-5) -> None:
        super().__init__()
        self.eps = eps
        self.weight = slot(width)
        self.bias = slot(width) if bias else None

    def forward(self, x: Tensor, residual: Tensor | None = None, relu: bool = False) -> Tensor:
        return ops.rms_norm(x, self.weight, self.eps, self.bias, residual, relu)


class GatedFeedForward(nn.Module):
    """Widen, mix neighbouring cells, gate, narrow. DC-AE's also norms its result and adds its input."""

    def __init__(self, width: int, hidden: int, norm: bool = False) -> None:
        super().__init__()
        self.conv_inverted = Linear(width, 2 * hidden)
        self.conv_depth = Depthwise(2 * hidden, 3, bias=True)
        self.conv_point = Linear(hidden, width, bias=False)
        self.norm = Norm(width, bias=True) if norm else None
        self.lora: LowRank | None = None  # beside the depthwise convolution, if it mixes channels

    def forward(self, x: Tensor) -> Tensor:
        assert self.conv_depth.bias is not None
        gated = ops.gated_depthwise if self.lora is None else self._gated_with_lora
        result = self.conv_point(gated(self.conv_inverted(x), self.conv_depth.taps, self.conv_depth.bias))
        return result if self.norm is None else self.norm(result, residual=x)

    def _gated_with_lora(self, x: Tensor, taps: Tensor, bias: Tensor) -> Tensor:
        """The fused operation in its steps, as the branch joins in their middle."""
        assert self.lora is not None
        x = F.silu(x, inplace=True)
        mixed = ops.conv(x, taps.permute(2, 0, 1)[:, None], bias, groups=x.shape[-1])
        self.lora(x, mixed)
        value, gate = mixed.chunk(2, -1)
        return F.silu(gate).mul_(value)
