"""Large tensors on the host: whether they fit, getting their memory quickly, and pinning it for a GPU."""

import math
import mmap
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import numpy as np
import psutil
import torch
from torch import Tensor

from ..errors import SanaError
from .threads import on_this_thread

_PIXEL_BYTES = 12  # three floats
_ALWAYS_FITS_BYTES = 2**28
_LARGE_VALUES = 2**22  # The allocator reuses smaller blocks, and maps larger ones afresh each time.
_OWN_MAPPING_BYTES = 2**20
_CACHED_VALUES = 2**22
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_SLAB_BYTES = 2**27  # PyTorch rounds each pinned allocation up to a power of two.
_ALIGNMENT = 512
_spare_blocks: ContextVar[dict[int, np.ndarray]] = ContextVar("spare_blocks")  # by their ids


def available_bytes() -> int:
    available = psutil.virtual_memory().available + psutil.swap_memory().free
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # There is no container, or it has no limit.
            limit = int(Path(path).read_text())
            held = psutil.Process().memory_info()
            available = min(available, limit - (held.rss - held.shared))
    return available


def check_pictures_fit(count: int, width: int, height: int) -> None:
    """Refuse more pictures than the RAM holds. The system would hand it out, and kill the process once it is used."""
    size = width * height * _PIXEL_BYTES
    if count > 1 and count * size > _ALWAYS_FITS_BYTES and count * size > (available := available_bytes()):
        raise SanaError(
            f"{count} pictures of {width} x {height} take {count * size / 1e9:.1f} GB of RAM, and"
            f" {available / 1e9:.1f} GB is free; ask for at most {max(1, available // size // 2)} at a time"
        )


def is_plain_on_cpu(x: Tensor) -> bool:
    """Return whether the CPU's own forms take `x`. They cannot be traced for an export."""
    is_taken = x.dtype in (torch.float32, torch.bfloat16)
    return type(x) is Tensor and x.is_cpu and is_taken and not torch.compiler.is_compiling()


def cached_slices(x: Tensor, size: int, unit: int = 1, copies: int = 1) -> list[slice]:
    """Cut `size` into pieces of whole `unit`s if `x` is on a CPU, where `copies` of a piece stay in the cache."""
    step = max(1, size * _CACHED_VALUES // (copies * x.numel() * unit)) * unit if is_plain_on_cpu(x) else size
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def empty_for(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Return memory for the result of an operation on `x`."""
    is_large = is_plain_on_cpu(x) and math.prod(shape) >= _LARGE_VALUES
    return large_empty(shape, x.dtype) if is_large else x.new_empty(shape)


def large_empty(shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
    """Allocate through NumPy. It asks Linux for huge pages, which come about seven times as fast as PyTorch's."""
    size = math.prod(shape) * dtype.itemsize
    spares = _spare_blocks.get({})
    block = min((block for block in list(spares.values()) if len(block) >= size), key=len, default=None)
    if block is None:
        spares.clear()  # Fresh memory takes their place, so that the peak hardly grows.
        block = np.empty(size, np.uint8)
    in_use = spares.pop(id(block), block)[:size]
    weakref.finalize(in_use, spares.setdefault, id(block), block)
    return torch.from_numpy(in_use).view(dtype).view(*shape)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """On this thread, `large_empty` hands out freed blocks again, as the system must first clear each fresh page."""
    with on_this_thread(_spare_blocks, dict[int, np.ndarray]()) as spares:
        try:
            yield
        finally:
            spares.clear()


def empty_bytes(size: int) -> Tensor:
    """Return memory for a weight. Linux gives it in huge pages, and takes it back once the weight is converted.

    Its heap would keep the freed weights as holes, which are too small for the converted ones.
    """
    if sys.platform != "linux" or size < _OWN_MAPPING_BYTES:
        return torch.empty(size, dtype=torch.uint8, device="cpu")
    memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    with suppress(OSError):  # The kernel may be built without huge pages.
        memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.uint8)


class PinnedMemory:
    """Hands out pinned copies, up to a bound: the system cannot page them out."""

    def __init__(self, limit: int | None = None) -> None:
        most = min(8 * 2**30, psutil.virtual_memory().total // 4)
        self._limit = most if limit is None else limit
        self._slabs: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def copy(self, tensor: Tensor, rooms: list[Tensor]) -> Tensor | None:
        """Return a pinned copy, or None past the bound.

        `rooms` are the unused ends of the caller's slabs. A slab counts until its room and all its copies are dropped.
        """
        if tensor.is_pinned():
            return tensor
        if all(len(room) < tensor.nbytes for room in rooms):
            if tensor.nbytes > _SLAB_BYTES or (len(self._slabs) + 1) * _SLAB_BYTES > self._limit:
                return None
            try:
                rooms.append(torch.empty(_SLAB_BYTES, dtype=torch.uint8, pin_memory=True))
            except RuntimeError:  # The system has its own bound.
                self._limit = len(self._slabs) * _SLAB_BYTES
                return None
            self._slabs.add(rooms[-1].untyped_storage())
        first = next(number for number, room in enumerate(rooms) if len(room) >= tensor.nbytes)
        taken = rooms[first][: tensor.nbytes].view(tensor.dtype)
        rooms[first] = rooms[first][math.ceil(tensor.nbytes / _ALIGNMENT) * _ALIGNMENT :]
        return taken.as_strided(tensor.shape, torch.empty_like(tensor, device="meta").stride()).copy_(tensor)
