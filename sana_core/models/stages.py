"""What DC-AE and TAESANA both do."""

from fractions import Fraction
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from ..devices.precision import at_least_float32
from .autoencoder import Stage
from .layers import Conv

COLOURS = 3


def shortcut_matrix(weight: Tensor, outputs: int) -> Tensor:
    """DC-AE's shortcut repeats the input's channels and shuffles them into cells. As a 1x1 weight, it costs no pass."""
    inputs = weight.shape[1]
    identity = torch.eye(inputs, dtype=weight.dtype, device=weight.device)
    return identity[:, None].expand(-1, outputs // inputs, -1).reshape(outputs, inputs, 1, 1)


class Upsample(Stage):
    """A nearest-neighbour doubling and a 3x3 convolution, run as four 2x2 convolutions on the small picture."""

    zoom = Fraction(2)

    def __init__(self, inputs: int, outputs: int, *, bias: bool = True, shortcut: bool = True) -> None:
        super().__init__()
        self.footprint = inputs + 10 * outputs
        self.conv = Conv(inputs, outputs, bias)
        self.shortcut = shortcut

    def halo(self, after: int) -> int:
        return after // 2 + 1

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.derive("phases", lambda: self._phases(x)) if x.is_cuda else self._phases(x)
        return self.ops.doubling_conv(x, weight, bias)

    def _phases(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return a 2x2 kernel for each of four output cells. Two of the three taps along a side read one cell."""

        def fold(weight: Tensor, axis: int) -> tuple[Tensor, Tensor]:
            before, middle, after = weight.unbind(axis)
            return torch.stack([before, middle + after], axis), torch.stack([before + middle, after], axis)

        upper, lower = fold(self.conv.weight_on(x.device).to(x.dtype).to(at_least_float32(x.dtype)), 2)
        phases = [*fold(upper, 3), *fold(lower, 3)]
        if self.shortcut:
            shortcut = shortcut_matrix(upper, 4 * len(upper))
            for number, (row, column) in enumerate(product((0, 1), repeat=2)):
                phases[number] = phases[number] + F.pad(shortcut[number::4], (1 - column, column, 1 - row, row))
        weight = torch.cat([phase.to(x.dtype) for phase in phases]).contiguous(memory_format=torch.channels_last)
        return weight, weight.new_zeros(len(weight)) if self.conv.bias is None else self.conv.bias.repeat(4)


class Halving(Stage):
    """A 3x3 convolution with a stride of two."""

    zoom = Fraction(1, 2)

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.footprint = 3 * inputs
        self.conv = Conv(inputs, outputs, bias, stride=2)

    def halo(self, after: int) -> int:
        return 2 * after + 2  # even, so that a tile's stride lines up with the picture's

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x)


def to_colours(conv: Conv, x: Tensor) -> Tensor:
    """Apply a decoder's last convolution, widened because tensor cores take channels in eights."""
    weight = conv.weight_on(x.device)
    assert conv.bias is not None
    widened = F.pad(weight, (0, 0) * 3 + (0, -len(weight) % 8))
    return conv.ops.conv(x, widened)[..., : len(weight)] + conv.bias.to(x.dtype)
