"""Compiling loops with Numba, and calling them on tensors."""

import threading
import zlib
from collections.abc import Callable
from typing import Any

import numba
import torch
from torch import Tensor

# Sums may be reordered, which lets them be vectorized. NaN and infinity must still come through.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "arcp", "nsz"}, "error_model": "numpy"}
_one_at_a_time = threading.Lock()  # One of Numba's thread pools ends the process if two threads call it at once.

helper = numba.njit(forceinline=True, **_OPTIONS)


def kernel(loops: Callable[..., None]) -> Callable[..., None]:
    """Compile on the first call, keep the result on disk, and run `prange` on as many threads as PyTorch has."""
    serial, parallel = (_compiled(loops, is_parallel) for is_parallel in (False, True))

    def launch(*args: Any) -> None:
        arrays = (value.contiguous().numpy() if isinstance(value, Tensor) else value for value in args)
        if (threads := torch.get_num_threads()) == 1:  # With no pool of Numba's, the process may still fork.
            return serial(*arrays)
        with _one_at_a_time:
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
            if torch.get_num_threads() != threads:  # Numba's start resets the OpenMP that it shares with PyTorch.
                torch.set_num_threads(threads)
            return parallel(*arrays)

    return launch


def _compiled(loops: Callable[..., None], is_parallel: bool) -> Callable[..., None]:
    # Numba's cache goes by this name alone, and cached code imports the module that it came from.
    # ComfyUI and the command line give this folder different names.
    loops.__qualname__ = f"{loops.__name__}_{zlib.crc32(f'{loops.__module__} {is_parallel}'.encode()):x}"
    return numba.njit(loops, parallel=is_parallel, cache=True, nogil=True, **_OPTIONS)
