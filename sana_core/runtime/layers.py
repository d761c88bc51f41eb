"""Layers that the runtime puts in the place of a network's own."""

import sys
from collections.abc import Callable, Hashable, Sequence
from itertools import groupby
from typing import Any, TypeVar

import torch
from torch import Tensor

from .. import ops
from ..models.layers import Linear, frozen

Value = TypeVar("Value")


class Cache(dict[Hashable, Any]):
    """What was computed from a network's weights. Its runner empties it when they move or change."""

    def remember(self, key: Hashable, compute: Callable[..., Value], *args: Any, most: int = sys.maxsize) -> Value:
        """Return the value of a key. Beyond `most` keys, the one that was used longest ago goes."""
        self[key] = value = self.pop(key) if key in self else compute(*args)
        if len(self) > most:
            del self[next(iter(self))]
        return value


class FusedLinear(Linear):
    """Layers of one format as one matmul.

    Resident weights become views of its own, so no memory is spent twice. Streamed ones are stacked as they come.
    """

    def __init__(self, members: Sequence[Linear]) -> None:
        rows = [member.outputs for member in members]
        super().__init__(members[0].inputs, sum(rows), bias=False)
        self.members = members
        self.matrix = members[0].matrix
        if biases := [member.bias.data for member in members if member.bias is not None]:
            self.bias = frozen(torch.cat(biases))
        if self.weight.is_cuda:
            self.weight = frozen(torch.cat([member.weight for member in members]))
            for member, view in zip(members, self.weight.split(rows), strict=True):
                member.weight = frozen(view)

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.is_cuda:
            return super().forward(x)
        stack = self.weight.new_empty(self.outputs, self.weight.shape[1], device=x.device)
        for member, rows in zip(self.members, stack.split([member.outputs for member in self.members]), strict=True):
            rows.copy_(member.weight, non_blocking=True)
        return ops.linear(x, self.matrix.with_data(stack), self.bias)


def fuse(linears: Sequence[Linear]) -> tuple[Linear, ...]:
    """Return layers that take the same input as few matmuls as their formats allow."""
    neighbours = groupby(linears, lambda linear: (linear.matrix.type_name, linear.weight.shape[1]))
    return tuple(FusedLinear(list(members)) for _, members in neighbours)
