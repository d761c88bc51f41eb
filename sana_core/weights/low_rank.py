"""A LoRA as changes to named tensors (Hu et al., "LoRA", arXiv 2106.09685)."""

from dataclasses import dataclass
from pathlib import Path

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
        """Trainers put a full convolution beside the depthwise one, which no change of its weight can stand for."""
        return self.down.ndim == 4 and self.down.shape[1] > 1


@dataclass(frozen=True)
class Difference:
    """A tensor changes by `scale * values`."""

    values: Tensor
    scale: float


@dataclass(frozen=True, eq=False)
class Lora:
    """Changes, by the name of the tensor that they apply to."""

    file: FileVersion
    config: FileVersion  # PEFT keeps alpha beside the file.
    strength: float  # It multiplies every change. Copies at other strengths share the changes.
    factors: dict[str, Factors]
    differences: dict[str, Difference]

    @property
    def path(self) -> Path:
        return self.file.path

    @property
    def values(self) -> int:
        low_rank = sum(each.up.numel() + each.down.numel() for each in self.factors.values())
        return low_rank + sum(each.values.numel() for each in self.differences.values())

    def changes(self, name: str) -> bool:
        return self.strength != 0 and (name in self.factors or name in self.differences)

    def delta(self, name: str) -> Tensor | None:
        """Return what to add to a tensor, if anything, as a float32 matrix with one row for each output."""
        if not self.changes(name):
            return None
        terms = []
        if factors := self.factors.get(name):
            if factors.mixes_channels:
                raise SanaError(f"{self.path}: its change to {name} cannot be merged into weights; load it as a LoRA")
            terms.append((factors.up.float() * factors.scale) @ factors.down.float().flatten(1))
        if difference := self.differences.get(name):
            terms.append(difference.values.float().reshape(len(difference.values), -1) * difference.scale)
        return self.strength * sum(terms[1:], terms[0])
