"""What DC-AE and TAESANA both do."""

from fractions import Fraction

import torch
import torch.nn.functional as F
from torch import Tensor

from ..runtime.precision import at_least_float32
from .autoencoder import Stage
from .layers import Conv

COLOURS = 3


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
        return self.ops.upsample_shuffle(self.ops.conv(x, weight), bias, x if self.shortcut else None, True)

    def _phases(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """A 2x2 kernel for each of the four output cells. Two of the three taps along a side read the same cell."""

        def fold(weight: Tensor, axis: int) -> tuple[Tensor, Tensor]:
            before, middle, after = weight.unbind(axis)
            return torch.stack([before, middle + after], axis), torch.stack([before + middle, after], axis)

        upper, lower = fold(self.conv.weight_on(x.device).to(at_least_float32(x.dtype)), 2)
        phases = [phase.to(x.dtype) for phase in (*fold(upper, 3), *fold(lower, 3))]
        weight = torch.cat(phases).contiguous(memory_format=torch.channels_last)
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
    """A decoder's last convolution, widened because tensor cores take channels in eights."""
    outputs = len(conv.weight)
    weight = F.pad(conv.weight_on(x.device), (0, 0) * 3 + (0, -outputs % 8))
    assert conv.bias is not None
    return conv.ops.conv(x, weight)[..., :outputs] + conv.bias.to(x.dtype)
