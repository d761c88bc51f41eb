"""A model file in memory: named tensors that still lie in the mapped file."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import SanaError
from ..runtime.devices import CPU, upload
from . import packed


@dataclass(frozen=True)
class Stored:
    """One tensor as its file holds it. With `quant`, `data` is rows of packed bytes."""

    data: Tensor
    shape: tuple[int, ...]
    quant: str | None = None

    @classmethod
    def of(cls, tensor: Tensor) -> "Stored":
        return cls(tensor, tuple(tensor.shape))

    def dense(self) -> Tensor:
        return packed.decode(self.data, self.quant).reshape(self.shape) if self.quant else self.data

    def rows(self, indices: Sequence[Any] | Tensor, device: torch.device = CPU) -> Tensor:
        # NumPy picks on one thread. Waking PyTorch's pool can take longer than all of Gemma does on a GPU.
        picked = torch.from_numpy(self.data.view(torch.uint8).numpy().take(np.asarray(indices), axis=0))
        picked = upload(picked, device).view(self.data.dtype)
        return packed.decode(picked, self.quant) if self.quant else picked


@dataclass
class Checkpoint:
    path: Path
    tensors: dict[str, Stored]
    metadata: dict[str, Any] = field(default_factory=dict)  # from the file's header
    config: dict[str, Any] = field(default_factory=dict)  # what shapes cannot tell, under Diffusers' keys

    def error(self, cause: str) -> SanaError:
        return SanaError(f"{self.path}: {cause}")

    def damaged(self, cause: str) -> SanaError:
        return self.error(f"{cause}; the file is damaged or is another model, so download or convert it again")

    def size(self, name: str, axis: int = 0) -> int:
        if name not in self.tensors:
            raise self.damaged(f"tensor {name} is missing")
        shape = self.tensors[name].shape
        if axis >= len(shape) or shape[axis] == 0:
            raise self.damaged(f"tensor {name} has the wrong shape, {shape}")
        return shape[axis]

    def has(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self.tensors)

    def count(self, prefix: str) -> int:
        """How many numbered modules lie under `prefix`. A stray number shows up later as an unknown tensor."""
        found = {name[len(prefix) :].partition(".")[0] for name in self.tensors if name.startswith(prefix)}
        return next(number for number in range(len(found) + 1) if str(number) not in found)

    def rename(self, names_for: Callable[[str], list[str]]) -> None:
        """Give each tensor its new name. With no name it is dropped; with several, its rows are shared out."""
        renamed: dict[str, Stored] = {}
        for old, stored in self.tensors.items():
            names = names_for(old)
            if repeated := renamed.keys() & names:
                raise self.damaged(f"it holds tensor {list_some(repeated)} under two names")
            if len(names) < 2:
                renamed.update(dict.fromkeys(names, stored))
                continue
            if self.size(old) % len(names) or len(stored.data) != stored.shape[0]:
                raise self.damaged(f"tensor {old} has the wrong shape, {stored.shape}")
            for name, rows in zip(names, stored.data.chunk(len(names)), strict=True):
                renamed[name] = Stored(rows, (len(rows), *stored.shape[1:]), stored.quant)
        self.tensors = renamed

    def setting(self, key: str, default: Any) -> Any:
        """A positive number from the config."""
        value = self.config.get(key)
        if value is None:
            return default
        kinds = int if isinstance(default, int) else (int, float)
        if isinstance(value, bool) or not isinstance(value, kinds) or not 0 < value < 1e9:
            raise self.error(f"its config gives {key} as {value!r}; mend or remove config.json")
        return value


def list_some(names: Iterable[str]) -> str:
    first, *rest = sorted(names)
    shown = first if first.isprintable() and len(first) < 200 else ascii(first[:200])
    return f"{shown} (and {len(rest)} more)" if rest else shown
