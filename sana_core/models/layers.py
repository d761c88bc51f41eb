"""Layers that the networks share. Their parameters are placeholders until a checkpoint fills them."""

from collections.abc import Callable, Hashable, Sequence
from itertools import groupby
from typing import Any, TypeVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..ops import Operations
from ..ops.convolution import gated
from ..ops.float8 import Float8
from ..ops.matmul import dense
from ..weights.formats import DenseWeight, Weight
from .adapters import Adapter

Value = TypeVar("Value")
HEAD_SIZE = 32  # of linear attention, in the denoiser and in DC-AE
FLOAT8_COPY = "float8"  # a key of `Layer.derived`


def frozen(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor, requires_grad=False)


def placeholder(*shape: int) -> nn.Parameter:
    return frozen(torch.empty(shape, device="meta"))


class Layer(nn.Module):
    """A module that may keep things computed from its weights. `Network.clear_caches` drops them all."""

    def __init__(self) -> None:
        super().__init__()
        self.ops = Operations()
        self.adapter: Adapter | None = None  # what the LoRAs in use add
        self.noise_adapter: Adapter | None = None  # It takes the place of that for one call.
        self.derived: dict[Hashable, Any] = {}
        self.in_float8 = False

    def derive(self, key: Hashable, build: Callable[[], Value]) -> Value:
        if key not in self.derived:
            self.derived[key] = build()
        return self.derived[key]

    def weight_on(self, device: torch.device) -> Tensor:
        weight = cast(Tensor, self.weight)
        return weight if weight.device == device else self.ops.fetch(weight, device=device)

    def adapted(self, name: str) -> Any:
        """Return a small parameter, with what the LoRAs add to it. Keep no copy, as their strengths may change."""
        parameter = getattr(self, name)
        return parameter if self.adapter is None or parameter is None else self.adapter.merged(name, parameter)

    def fusable_groups(self) -> dict[str, Sequence["Linear"]]:
        """Return groups of linear layers that take the same input, by name."""
        return {}

    def fused(self, group: str) -> Sequence["Linear"]:
        """Return a group as few layers as their formats allow."""
        return self.derive(group, lambda: _fuse(self.fusable_groups()[group]))

    def project(self, group: str, x: Tensor) -> Tensor:
        """Return the results of a group, side by side. On a CPU, fusing would only hold the weights twice."""
        linears = self.fused(group) if x.is_cuda else self.fusable_groups()[group]
        results = [linear(x) for linear in linears]
        return results[0] if len(results) == 1 else torch.cat(results, -1)


class Linear(Layer):
    """A matmul, or a 1x1 convolution."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.inputs, self.outputs = inputs, outputs
        self.matrix = DenseWeight.of(torch.empty(outputs, inputs, device="meta"))
        self.bias = placeholder(outputs) if bias else None

    @property
    def matrix(self) -> Weight:
        """Return the `weight` parameter in its format. PyTorch and ComfyUI move and patch the bare parameter."""
        return self._format.with_data(self.weight)

    @matrix.setter
    def matrix(self, matrix: Weight) -> None:
        self.weight = frozen(matrix.data)
        self._format = matrix.with_data(matrix.data.to("meta"))

    def forward(self, x: Tensor) -> Tensor:
        if self.in_float8:
            result = self.ops.float8_linear(x, self.float8_weight(x), self.bias)
        else:
            result = self.ops.linear(x, self._format.with_data(self.weight_on(x.device)), self.bias)
        self._add_adapters(x, result)
        return result

    def float8_weight(self, x: Tensor) -> Float8:
        """Return a copy, as ComfyUI's patches change the weight itself. It is kept only beside a resident weight."""

        def convert() -> Float8:
            return self.ops.to_float8(dense(self._format.with_data(self.weight_on(x.device)), self.inputs, x.dtype))

        return self.derive(FLOAT8_COPY, convert) if self.weight.device == x.device else convert()

    def _add_adapters(self, x: Tensor, result: Tensor) -> None:
        if self.adapter is not None:
            self.adapter(x, result)


class FusedLinear(Linear):
    """Layers of one format as one matmul.

    On a GPU their weights become views of its own, so no memory is spent twice. Streamed ones are stacked as they come.
    """

    def __init__(self, members: Sequence[Linear]) -> None:
        first, rows = members[0], [member.outputs for member in members]
        super().__init__(first.inputs, sum(rows), bias=False)
        self.members, self.ops = members, first.ops
        self.matrix = first.matrix
        if biases := [member.bias.data for member in members if member.bias is not None]:
            self.bias = frozen(torch.cat(biases))
        if first.weight.is_cuda:
            self.weight = frozen(torch.cat([member.weight for member in members]))
            for member, own_rows in zip(members, self.weight.split(rows), strict=True):
                member.weight = frozen(own_rows)

    def weight_on(self, device: torch.device) -> Tensor:
        if self.weight.is_cuda:
            return self.weight
        return self.ops.fetch(*(member.weight for member in self.members), device=device)

    def _add_adapters(self, x: Tensor, result: Tensor) -> None:
        start = 0
        for member in self.members:
            if member.adapter is not None:
                member.adapter(x, result[..., start : start + member.outputs])
            start += member.outputs


def _fuse(linears: Sequence[Linear]) -> list[Linear]:
    neighbours = groupby(linears, lambda linear: (linear.matrix.type_name, linear.weight.shape[1]))
    return [FusedLinear(list(members)) for _, members in neighbours]


class Conv(Layer):
    """A 3x3 convolution. Callers that fold the bias into their next step pass `with_bias=False`."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True, stride: int = 1) -> None:
        super().__init__()
        self.stride = stride
        self.weight = placeholder(outputs, inputs, 3, 3)
        self.bias = placeholder(outputs) if bias else None

    def forward(self, x: Tensor, with_bias: bool = True) -> Tensor:
        return self.ops.conv(x, self.weight_on(x.device), self.bias if with_bias else None, self.stride)


class Depthwise(Layer):
    def __init__(self, channels: int, size: int, bias: bool) -> None:
        super().__init__()
        self.weight = placeholder(channels, 1, size, size)
        self.bias = placeholder(channels) if bias else None

    @property
    def taps(self) -> Tensor:
        def channels_last() -> Tensor:
            return self.adapted("weight")[:, 0].permute(1, 2, 0).contiguous()

        return self.derive("taps", channels_last) if self.adapter is None else channels_last()


class Norm(Layer):
    """RMS norm. Its weights stay in float32 whatever the network computes in."""

    def __init__(self, width: int, bias: bool = False, eps: float = 1e-5) -> None:
        super().__init__()
        self.eps = eps
        self.weight = placeholder(width)
        self.bias = placeholder(width) if bias else None

    @property
    def gain(self) -> Tensor:
        return self.adapted("weight")

    def forward(self, x: Tensor, residual: Tensor | None = None, relu: bool = False) -> Tensor:
        return self.ops.rms_norm(x, self.gain, self.eps, self.bias, residual, relu)


class GatedFeedForward(Layer):
    """Widen, mix neighbouring cells, gate, narrow. DC-AE's also norms its result and adds its input.

    Its own adapter holds the LoRAs that mix channels beside the depthwise convolution.
    """

    def __init__(self, width: int, hidden: int, norm: bool = False) -> None:
        super().__init__()
        self.conv_inverted = Linear(width, 2 * hidden)
        self.conv_depth = Depthwise(2 * hidden, 3, bias=True)
        self.conv_point = Linear(hidden, width, bias=False)
        self.norm = Norm(width, bias=True) if norm else None

    def forward(self, x: Tensor) -> Tensor:
        result = self.conv_point(self._hidden(x))
        return result if self.norm is None else self.norm(result, residual=x)

    def _hidden(self, x: Tensor) -> Tensor:
        widen, taps, bias = self.conv_inverted, self.conv_depth.taps, self.conv_depth.adapted("bias")
        if self.adapter is not None:
            return self._gated_with_adapter(widen(x), taps, bias)
        return self.ops.gated_depthwise(widen(x), taps, bias)

    def _gated_with_adapter(self, x: Tensor, taps: Tensor, bias: Tensor) -> Tensor:
        """Run the fused operation in its steps, as the adapter comes in between them."""
        assert self.adapter is not None
        x = F.silu(x, inplace=True)
        mixed = self.ops.conv(x, taps.permute(2, 0, 1)[:, None], bias, groups=x.shape[-1])
        self.adapter(x, mixed)
        return gated(mixed)
