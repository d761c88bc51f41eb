"""Layers that the networks share. Channels come last, and parameters are placeholders until a checkpoint fills them."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from .. import ops
from ..weights.formats import DenseWeight, Weight

HEAD_SIZE = 32  # of linear attention, in the denoiser and in DC-AE


def frozen(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor, requires_grad=False)


def placeholder(*shape: int) -> nn.Parameter:
    return frozen(torch.empty(shape, device="meta"))


class Network(nn.Module):
    """A whole model. It computes in `dtype`, and narrower weights are widened as they are used."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype


class Linear(nn.Module):
    """A matmul, or a 1x1 convolution."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.inputs = inputs
        self.outputs = outputs
        self.matrix = DenseWeight.of(torch.empty(outputs, inputs, device="meta"))
        self.bias = placeholder(outputs) if bias else None

    @property
    def matrix(self) -> Weight:
        """The `weight` parameter, in the format that its file gave it."""
        return self._format.with_data(self.weight)

    @matrix.setter
    def matrix(self, matrix: Weight) -> None:
        self.weight = frozen(matrix.data)
        self._format = matrix.with_data(matrix.data.to("meta"))

    def forward(self, x: Tensor) -> Tensor:
        return ops.linear(x, self.matrix, self.bias)


class SideBySide(nn.Module):
    """Linear layers that take the same input, with their results joined. They stay the children of their owners."""

    def __init__(self, *linears: Linear) -> None:
        super().__init__()
        self.linears = linears

    def forward(self, x: Tensor) -> Tensor:
        results = [linear(x) for linear in self.linears]
        return results[0] if len(results) == 1 else torch.cat(results, -1)


class Conv(nn.Module):
    """A 3x3 convolution."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True, stride: int = 1) -> None:
        super().__init__()
        self.stride = stride
        self.weight = placeholder(outputs, inputs, 3, 3)
        self.bias = placeholder(outputs) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return ops.conv(x, self.weight, self.bias, self.stride)


class Depthwise(nn.Module):
    """The weights of a depthwise convolution."""

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.weight = placeholder(channels, 1, size, size)

    @property
    def taps(self) -> Tensor:
        """The weight as (size, size, channels)."""
        return self.weight[:, 0].permute(1, 2, 0).contiguous()


class GatedDepthwise(Depthwise):
    """SiLU, a 3x3 depthwise convolution, and a gate: the first half of the channels, times SiLU of the second."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, 3)
        self.bias = placeholder(channels)

    def forward(self, x: Tensor) -> Tensor:
        return ops.gated_depthwise(x, self.taps, self.bias)


class RMSNorm(nn.Module):
    def __init__(self, channels: int, bias: bool = False, eps: float = 1e-5) -> None:
        super().__init__()
        self.eps = eps
        self.weight = placeholder(channels)
        self.bias = placeholder(channels) if bias else None

    def forward(self, x: Tensor, residual: Tensor | None = None, relu: bool = False) -> Tensor:
        return ops.rms_norm(x, self.weight, self.eps, self.bias, residual, relu)


def named_weights(root: nn.Module) -> Iterator[tuple[str, Weight]]:
    """Yield every parameter, in its format."""
    for path, module in root.named_modules():
        for leaf, parameter in module.named_parameters(recurse=False):
            weight = module.matrix if isinstance(module, Linear) and leaf == "weight" else DenseWeight.of(parameter)
            yield f"{path}.{leaf}".removeprefix("."), weight


def parameter_shapes(root: nn.Module) -> dict[str, tuple[int, ...]]:
    """Return the parameters' shapes as they would be dequantized, and without padding."""
    linears = ((path, module) for path, module in root.named_modules() if isinstance(module, Linear))
    matrices = {f"{path}.weight": (linear.outputs, linear.inputs) for path, linear in linears}
    return {name: matrices.get(name, tuple(parameter.shape)) for name, parameter in root.named_parameters()}


def parameter_slots(root: nn.Module) -> Iterator[tuple[str, tuple[int, ...], nn.Module, str]]:
    """Yield each parameter's name and shape, the layer that owns it, and its name in that layer."""
    for name, shape in parameter_shapes(root).items():
        path, _, leaf = name.rpartition(".")
        yield name, shape, root.get_submodule(path), leaf
