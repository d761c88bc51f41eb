"""A matrix in eight bits, with one scale for each row.

One scale serves a row only if no value in it stands out. So the row is first rotated by a Hadamard matrix, which
spreads each outlier over many values. The matmul's inputs get the same rotation, and the two cancel (Ashkboos et al.,
"QuaRot", arXiv 2404.00456).
"""

import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .formats import Weight

ALIGNMENT = 32  # A row's length must be a multiple of this.
GROUP = 2 * ALIGNMENT
LARGEST_LEVEL = 127
LEAST_STEP = 1e-30  # A row or a channel may be all zeros.


def rotation_size(columns: int) -> int:
    """Return how many values each one is mixed with."""
    return math.gcd(columns, GROUP)


@functools.cache
def hadamard(size: int) -> Tensor:
    pair = torch.tensor([[1.0, 1.0], [1.0, -1.0]], dtype=torch.float64, device="cpu") / math.sqrt(2)
    return functools.reduce(torch.kron, [pair] * (size.bit_length() - 1), pair.new_ones(1, 1))


def rotated(rows: Tensor, size: int) -> Tensor:
    """Cut each row into `size` pieces, and mix the pieces. Doing it twice gives the rows back."""
    return (hadamard(size).to(rows) @ rows.unflatten(-1, (size, -1))).flatten(-2)


@dataclass(frozen=True)
class Int8Weight(Weight):
    """`data` is the sum of each rotated row. The levels are no parameter, as only oneDNN can read or move them."""

    levels: Tensor
    scales: Tensor

    @property
    def type_name(self) -> str:
        return "int8"

    def dense(self) -> Tensor:
        return rotated(self.levels.to_dense().T * self.scales[:, None], rotation_size(self.shape[1]))


@dataclass(frozen=True)
class SwappedInt8Weight(Weight):
    """A matrix that is rounded as a matmul's inputs are. `data` holds its levels, and `lows` the values of level 0.

    oneDNN takes long to pack a large weight. Where the tokens are few, they are packed in its place at each use.
    """

    steps: Tensor
    lows: Tensor

    def dense(self) -> Tensor:
        return rotated(self.data * self.steps[:, None] + self.lows[:, None], rotation_size(self.shape[1]))


@dataclass(frozen=True)
class PackedInt8Weight(Weight):
    """A GPU's form. Each row of `data` is whole groups of levels, and one more group that begins with its scale.

    So it is one tensor, which can be joined to others, pinned and streamed as any weight is.
    """

    def dense(self) -> Tensor:
        scales = self.data[:, -GROUP:].view(torch.float32)[:, :1]
        return rotated_groups(self.data[:, :-GROUP] * scales)[:, : self.shape[1]]


def packed_width(columns: int) -> int:
    return columns + -columns % GROUP + GROUP


def rotated_groups(rows: Tensor) -> Tensor:
    """Mix the values within each group of neighbours, which a GPU reads together."""
    return (rows.unflatten(-1, (-1, GROUP)) @ hadamard(GROUP).to(rows)).flatten(-2)
