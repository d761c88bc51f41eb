"""What the kernels ask of a tensor."""

from torch import Tensor

EIGHT = 8  # values that a thread reads at once
THREADS = 256


def blocks(size: int, block: int) -> int:
    return -(-size // block)


def are_aligned(*tensors: Tensor | None) -> bool:
    """Return whether every row can be read eight values at a time."""
    for each in tensors:
        if each is None:
            continue
        *strides, last = each.stride()
        if last != 1 or each.data_ptr() % 16 or any(size % EIGHT for size in (each.shape[-1], *strides)):
            return False
    return True
