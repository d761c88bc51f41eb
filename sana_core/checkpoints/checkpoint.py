"""A model file as named weights."""

import enum
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import SanaError
from ..files.versions import FileVersion
from ..weights.formats import Weight

# torch.compile, FSDP and gradient checkpointing can leave these at any depth.
INNER_WRAPPERS = re.compile(r"\b(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")


class Access(enum.Enum):
    COPY = enum.auto()  # Nothing depends on the file afterwards.
    MAP = enum.auto()  # The weights stay in the file, and overwriting it can end the process.
    HEADER = enum.auto()  # The tensors have shapes and types, but no values.

    @classmethod
    def for_loading(cls, is_mapped: bool) -> "Access":
        return cls.MAP if is_mapped else cls.COPY


@dataclass
class Checkpoint:
    path: Path
    tensors: dict[str, Weight]
    metadata: dict[str, Any] = field(default_factory=dict)  # from the file's header
    config: dict[str, Any] = field(default_factory=dict)  # what shapes cannot tell, under Diffusers' keys
    sources: list[FileVersion] = field(default_factory=list)  # the files that it was read from, as they were
    access: Access = Access.COPY

    def error(self, cause: str) -> SanaError:
        return SanaError(f"{self.path}: {cause}")

    def damaged(self, cause: str) -> SanaError:
        return self.error(f"{cause}; the file is damaged, so download it again")

    def unfit(self, cause: str) -> SanaError:
        """Return the error for a file that may be whole, but is not laid out as any that we know."""
        return self.error(f"{cause}; it is another variant of the model, or a faulty conversion, so use another file")

    def size(self, name: str, axis: int = 0) -> int:
        if name not in self.tensors:
            raise self.unfit(f"tensor {name} is missing")
        shape = self.tensors[name].shape
        if axis >= len(shape) or shape[axis] == 0:
            raise self.unfit(f"tensor {name} has the wrong shape, {shape}")
        return shape[axis]

    def has(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self.tensors)

    def count(self, prefix: str) -> int:
        """Return how many numbered modules lie under `prefix`. A stray number shows up later as an unknown tensor."""
        found = {name[len(prefix) :].partition(".")[0] for name in self.tensors if name.startswith(prefix)}
        return next(number for number in range(len(found) + 1) if str(number) not in found)

    def rename(self, names_for: Callable[[str], list[str]]) -> None:
        """Give each tensor its new name. With no name it is dropped; with several, its rows are split."""
        renamed: dict[str, Weight] = {}
        for old, weight in self.tensors.items():
            names = names_for(old)
            if repeated := renamed.keys() & names:
                raise self.unfit(f"it holds tensor {list_some(repeated)} under two names")
            if len(names) < 2:
                renamed |= dict.fromkeys(names, weight)
            elif self.size(old) % len(names):
                raise self.unfit(f"tensor {old} has the wrong shape, {weight.shape}")
            else:
                rows = self.size(old) // len(names)
                for number, name in enumerate(names):
                    renamed[name] = weight.rows(slice(number * rows, (number + 1) * rows))
        self.tensors = renamed

    def setting(self, key: str, default: Any) -> Any:
        """Return a positive number from the config."""
        if (value := self.config.get(key)) is None:
            return default
        kinds = int if isinstance(default, int) else (int, float)
        if isinstance(value, bool) or not isinstance(value, kinds) or not 0 < value < 1e9:
            raise self.error(f"its config gives {key} as {value!r}; fix or remove config.json")
        return value


def without_ones(shape: Iterable[int]) -> list[int]:
    """Drop the axes of size 1, as a 1x1 convolution comes in either shape."""
    return [size for size in shape if size != 1]


def list_some(names: Iterable[str]) -> str:
    first, *rest = sorted(names)
    shown = first if first.isprintable() and len(first) < 200 else ascii(first[:200])
    return f"{shown} (and {len(rest)} more)" if rest else shown
