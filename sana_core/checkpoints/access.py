"""How a model file's bytes become tensors."""

import enum
import mmap
from typing import BinaryIO

import torch
from torch import Tensor


class Access(enum.Enum):
    COPY = enum.auto()  # Nothing depends on the file afterwards.
    MAP = enum.auto()  # The weights stay in the file, and overwriting it can end the process.
    HEADER = enum.auto()  # The tensors have shapes and types, but no values.

    @classmethod
    def for_loading(cls, is_mapped: bool) -> "Access":
        return cls.MAP if is_mapped else cls.COPY


class TensorBytes:
    """Each tensor that is copied gets memory of its own, which is freed when it is converted or left out."""

    def __init__(self, file: BinaryIO, access: Access) -> None:
        self._file, self._access = file, access
        if access is Access.MAP:
            # The mapping is copy-on-write, as PyTorch wants a writable buffer and the file must never change.
            self._mapped = torch.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), dtype=torch.uint8)

    def read(self, start: int, size: int, dtype: torch.dtype = torch.uint8) -> Tensor:
        """Return the `size` bytes from `start` on, as a vector of `dtype`."""
        if self._access is Access.HEADER:
            return torch.empty(size // dtype.itemsize, dtype=dtype, device="meta")
        if self._access is Access.MAP and size and start % dtype.itemsize == 0:
            return self._mapped[start : start + size].view(dtype)
        values = torch.empty(size // dtype.itemsize, dtype=dtype, device="cpu")
        self._file.seek(start)
        if size and self._file.readinto(values.view(torch.uint8).numpy()) < size:  # type: ignore[attr-defined]
            raise OSError("it ends too soon")
        return values
