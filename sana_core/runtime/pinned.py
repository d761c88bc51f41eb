"""Page-locked host memory, which a GPU reads several times faster than the ordinary kind."""

import math
import weakref

import torch
from torch import Tensor

from .fast_paths import fast_paths

_SLAB_BYTES = 2**27  # PyTorch rounds each pinned allocation up to a power of two
_PICTURE_BYTES = 2**26  # five pictures of 1024 px
_ALIGNMENT = 512
_MOST_BYTES = 2**33
_SHARE_OF_RAM = 0.25


class PinnedMemory:
    """Hands out pinned copies, up to a bound: the system cannot page them out."""

    def __init__(self, limit: int | None = None) -> None:
        self._limit = limit
        self._slabs: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self._pictures: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def copy(self, tensor: Tensor, own_slabs: list["_Slab"]) -> Tensor | None:
        """A pinned copy, or None past the bound. A slab counts until it and all its copies are dropped."""
        if tensor.is_pinned():
            return tensor
        if tensor.nbytes > _SLAB_BYTES:
            return None
        slab = next((slab for slab in own_slabs if slab.used + tensor.nbytes <= _SLAB_BYTES), None)
        if slab is None:
            if (len(self._slabs) + 1) * _SLAB_BYTES > self._bound():
                return None
            try:
                slab = _Slab()
            except RuntimeError:  # the system has its own bound
                self._limit = len(self._slabs) * _SLAB_BYTES
                return None
            self._slabs.add(slab.storage)
            own_slabs.append(slab)
        return slab.take(tensor).copy_(tensor)

    def for_pictures(self, *shape: int) -> Tensor | None:
        """Floats that PyTorch hands out again once they are dropped. None while too many are held elsewhere."""
        held = sum(storage.nbytes() for storage in self._pictures)
        if held + 4 * math.prod(shape) > min(_PICTURE_BYTES, self._bound()):
            return None
        try:
            pictures = torch.empty(shape, dtype=torch.float32, pin_memory=True)
        except RuntimeError:
            return None
        self._pictures.add(pictures.untyped_storage())
        return pictures

    def _bound(self) -> int:
        if not fast_paths.pinning:
            return 0
        if self._limit is None:
            import psutil

            self._limit = min(_MOST_BYTES, int(psutil.virtual_memory().total * _SHARE_OF_RAM))
        return self._limit


class _Slab:
    def __init__(self) -> None:
        self._bytes = torch.empty(_SLAB_BYTES, dtype=torch.uint8, pin_memory=True)
        self.storage, self.used = self._bytes.untyped_storage(), 0

    def take(self, like: Tensor) -> Tensor:
        """Room for a tensor with this one's shape and layout."""
        room = self._bytes[self.used : self.used + like.nbytes].view(like.dtype)
        self.used += -(-like.nbytes // _ALIGNMENT) * _ALIGNMENT
        return room.as_strided(like.shape, torch.empty_like(like, device="meta").stride())
