"""What DC-AE and TAESANA have in common: each half is a list of stages, and some stages are the same."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from fractions import Fraction
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from ..devices.precision import at_least_float32
from .layers import Conv, Network

LATENT_SCALE = 0.41407  # from an autoencoder's latent to the sampler's
COLOURS = 3


class Stage(nn.Module):
    """A step from image to image, (batch, height, width, channels), whose geometry lets it run in tiles."""

    zoom = Fraction(1)  # output cells for each input cell, along a side
    reach = 1  # input cells that it reads beyond its own, on each side

    def __init__(self, footprint: int = 0) -> None:
        super().__init__()
        self.footprint = footprint  # values that it holds at its peak for each input cell

    def halo(self, after: int) -> int:
        """Return the input cells needed around a region, for the output to be right `after` cells around it."""
        return math.ceil(after / self.zoom) + self.reach


class GlobalStage(Stage, ABC):
    """A stage that sees the whole image through sums. Given the whole image's `sums`, it is local too."""

    @abstractmethod
    def sums(self, x: Tensor, rows: slice, columns: slice) -> Tensor:
        """Return what these cells of `x` add to the sums."""


class Autoencoder(Network):
    """Images run from -1 to 1, and latents are unscaled."""

    decoder_stages: Sequence[Stage]
    encoder_stages: Sequence[Stage]  # There are none if the file holds only the decoder.

    def __init__(self, kind: str, latent_channels: int, native_side: int, dtype: torch.dtype) -> None:
        super().__init__(dtype)
        self.kind = kind
        self.latent_channels = latent_channels
        self.native_side = native_side  # of the pictures that its denoisers are trained on


def run_stages(stages: Sequence[Stage], x: Tensor) -> Tensor:
    """Encode or decode, in one piece."""
    for stage in stages:
        x = stage(x)
    return x


def shortcut_matrix(weight: Tensor, outputs: int) -> Tensor:
    """Return DC-AE's shortcut, which repeats the input's channels, as a 1x1 weight to add to a convolution's."""
    inputs = weight.shape[1]
    identity = torch.eye(inputs, dtype=weight.dtype, device=weight.device)
    return identity[:, None].expand(-1, outputs // inputs, -1).reshape(outputs, inputs, 1, 1)


class Projection(Stage):
    """One convolution that changes the number of channels."""

    def __init__(self, conv: Conv) -> None:
        super().__init__(footprint=2 * max(conv.weight.shape[:2]))
        self.conv = conv

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x)


class Upsample(Stage):
    """A nearest-neighbour doubling and a 3x3 convolution, run as four 2x2 convolutions on the small image."""

    zoom = Fraction(2)

    def __init__(self, inputs: int, outputs: int, *, bias: bool = True, shortcut: bool = True) -> None:
        super().__init__(footprint=inputs + 10 * outputs)
        self.conv = Conv(inputs, outputs, bias)
        self.shortcut = shortcut

    def halo(self, after: int) -> int:
        return after // 2 + 1

    def forward(self, x: Tensor) -> Tensor:
        return ops.doubling_conv(x, *self.kernels(x))

    def kernels(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return a weight and a bias for the four output cells of each input cell, one below the other."""

        def fold(weight: Tensor, axis: int) -> tuple[Tensor, Tensor]:
            """Two of the three taps along a side read the same input cell."""
            before, middle, after = weight.unbind(axis)
            return torch.stack([before, middle + after], axis), torch.stack([before + middle, after], axis)

        upper, lower = fold(ops.cast(self.conv.weight, x).to(at_least_float32(x.dtype)), 2)
        phases = [*fold(upper, 3), *fold(lower, 3)]
        if self.shortcut:
            shortcut = shortcut_matrix(upper, 4 * len(upper))
            for number, (row, column) in enumerate(product((0, 1), repeat=2)):
                phases[number] = phases[number] + F.pad(shortcut[number::4], (1 - column, column, 1 - row, row))
        weight = torch.cat([phase.to(x.dtype) for phase in phases]).contiguous(memory_format=torch.channels_last)
        return weight, weight.new_zeros(len(weight)) if self.conv.bias is None else self.conv.bias.repeat(4)


class Halving(Projection):
    """A 3x3 convolution with a stride of two."""

    zoom = Fraction(1, 2)
    reach = 2  # The halo must be even, so that a region's stride lines up with the image's.

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__(Conv(inputs, outputs, bias, stride=2))
        self.footprint = 3 * inputs
