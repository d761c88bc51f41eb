"""Page-locked host memory, which a GPU reads several times faster than the ordinary kind."""

import weakref

import psutil
import torch
from torch import Tensor

_SLAB_BYTES = 2**27  # PyTorch rounds each pinned allocation up to a power of two
_ALIGNMENT = 512
_MOST_BYTES = 2**33
_SHARE_OF_RAM = 0.25


class PinnedMemory:
    """Hands out pinned copies, up to a bound: the system cannot page them out."""

    def __init__(self, limit: int | None = None) -> None:
        self._limit = min(_MOST_BYTES, psutil.virtual_memory().total * _SHARE_OF_RAM) if limit is None else limit
        self._slabs: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def copy(self, tensor: Tensor, own_slabs: list["_Slab"]) -> Tensor | None:
        """Return a pinned copy, or None past the bound. A slab counts until it and all its copies are dropped."""
        if tensor.is_pinned():
            return tensor
        if tensor.nbytes > _SLAB_BYTES:
            return None
        slab = next((slab for slab in own_slabs if slab.used + tensor.nbytes <= _SLAB_BYTES), None)
        if slab is None:
            if (len(self._slabs) + 1) * _SLAB_BYTES > self._limit:
                return None
            try:
                slab = _Slab()
            except RuntimeError:  # the system has its own bound
                self._limit = len(self._slabs) * _SLAB_BYTES
                return None
            self._slabs.add(slab.storage)
            own_slabs.append(slab)
        return slab.take(tensor).copy_(tensor)


class _Slab:
    def __init__(self) -> None:
        self._bytes = torch.empty(_SLAB_BYTES, dtype=torch.uint8, pin_memory=True)
        self.storage, self.used = self._bytes.untyped_storage(), 0

    def take(self, like: Tensor) -> Tensor:
        """Return room for a tensor with this one's shape and layout."""
        room = self._bytes[self.used : self.used + like.nbytes].view(like.dtype)
        self.used += -(-like.nbytes // _ALIGNMENT) * _ALIGNMENT
        return room.as_strided(like.shape, torch.empty_like(like, device="meta").stride())
