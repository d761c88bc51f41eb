"""Large tensors on a CPU, where touching fresh memory can take longer than the arithmetic."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_LARGE_VALUES = 2**22  # the allocator reuses smaller blocks, and maps larger ones afresh each time


def is_plain_on_cpu(x: Tensor) -> bool:
    """In float32, and not being traced for an export."""
    return type(x) is Tensor and x.is_cpu and x.dtype == torch.float32 and not torch.compiler.is_compiling()


def output_for(x: Tensor, shape: Sequence[int]) -> Tensor | None:
    """An `out` for an operation on `x`, where it would pay."""
    return large_empty(shape) if is_plain_on_cpu(x) and math.prod(shape) >= _LARGE_VALUES else None


def empty_for(x: Tensor, shape: Sequence[int]) -> Tensor:
    output = output_for(x, shape)
    return x.new_empty(shape) if output is None else output


def large_empty(shape: Sequence[int]) -> Tensor:
    """NumPy asks Linux for huge pages, which come about seven times as fast as PyTorch's."""
    return torch.from_numpy(np.empty(shape, np.float32))
