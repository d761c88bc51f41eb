"""A LoRA as changes to named tensors (Hu et al., "LoRA", arXiv 2106.09685)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor

from ..errors import SanaError
from ..files.versions import FileVersion


@dataclass(frozen=True)
class Factors:
    """A weight changes by `scale * up @ down`."""

    up: Tensor  # (outputs, rank)
    down: Tensor  # (rank, inputs), or (rank, inputs, 3, 3) for the depthwise convolution
    scale: float  # alpha / rank

    @property
    def mixes_channels(self) -> bool:
        """Return whether it is a full convolution beside the depthwise one, which no change of weight can stand for."""
        return self.down.ndim == 4 and self.down.shape[1] > 1

    def dense(self) -> Tensor:
        return (self.up.float() * self.scale) @ self.down.float().flatten(1)


@dataclass(frozen=True)
class Kronecker:
    """A weight changes by `scale` times the Kronecker product of two matrices."""

    first: Tensor
    second: Tensor
    scale: float

    def dense(self) -> Tensor:
        return torch.kron(self.first * self.scale, self.second.contiguous())


@dataclass(frozen=True)
class Difference:
    """A tensor changes by `scale * values`."""

    values: Tensor
    scale: float

    @classmethod
    def compact(cls, delta: Tensor) -> "Difference":
        """Halve its memory. With the largest value scaled to 1, float16 keeps it to 70 dB."""
        largest = float(delta.abs().max()) or 1.0
        return cls((delta / largest).half(), largest)

    def dense(self) -> Tensor:
        return self.values.float().reshape(len(self.values), -1) * self.scale


Change = Factors | Kronecker | Difference


@dataclass(frozen=True, eq=False)
class Lora:
    file: FileVersion
    config: FileVersion  # PEFT keeps alpha beside the file.
    strength: float  # It multiplies every change. Copies at other strengths share the changes.
    changes: dict[str, list[Change]]  # by the name of the tensor that they apply to
    is_for_noise: bool = False  # It acts in one call of its own, which moves the first noise.

    @property
    def path(self) -> Path:
        return self.file.path

    @property
    def values(self) -> int:
        fields = (field for change in chain(*self.changes.values()) for field in vars(change).values())
        return sum(field.numel() for field in fields if isinstance(field, Tensor))

    def reaches(self, name: str) -> bool:
        return self.strength != 0 and name in self.changes

    def delta(self, name: str) -> Tensor | None:
        """Return what to add to a tensor, if anything, as a float32 matrix with one row for each output."""
        if not self.reaches(name):
            return None
        if any(isinstance(change, Factors) and change.mixes_channels for change in self.changes[name]):
            raise SanaError(f"{self.path}: its change to {name} cannot be merged into weights; load it as a LoRA")
        return self.strength * torch.stack([change.dense() for change in self.changes[name]]).sum(0)


def merged(name: str, weight: Tensor, loras: Sequence[Lora]) -> Tensor:
    """Return a weight in float32, with the LoRAs' changes added."""
    weight = weight.float()
    for lora in loras:
        if (delta := lora.delta(name)) is not None:
            weight = weight + delta.view(weight.shape)
    return weight
