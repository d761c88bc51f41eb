"""Building kernels on threads, ahead of their first launch. One after another, they would take many seconds."""

import dataclasses
import functools
import os
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any

import torch
import triton
from torch import Tensor

from ...runtime.threads import Threads

_state = threading.local()
_requested: set[Hashable] = set()
_building: dict[int, list[Future[None]]] = defaultdict(list)  # by the kernel's id


@contextmanager
def rehearsal() -> Iterator[None]:
    """On this thread, a launch only starts its kernel's build. Its output is left unwritten."""
    _state.is_rehearsing = True
    try:
        yield
    finally:
        _state.is_rehearsing = False


def is_rehearsing() -> bool:
    return getattr(_state, "is_rehearsing", False)


def start_build(kernel: Any, args: tuple[Any, ...], options: dict[str, int]) -> None:
    stand_ins = list(map(_stand_in, args))
    device = args[0].device
    variant = (id(kernel), device, *map(_specialization, kernel.params, stand_ins), *options.values())
    if variant not in _requested:
        _requested.add(variant)
        start_triton()  # first in the threads' queue, as every build waits for it
        _building[id(kernel)].append(_threads().submit(_build, kernel, stand_ins, options, device))


def await_builds(kernel: Any) -> None:
    if futures := _building.pop(id(kernel), None):
        wait(futures)


def _is_descriptor(arg: Any) -> bool:
    return hasattr(arg, "block_shape")


def _stand_in(arg: Any) -> Any:
    """So that no memory is held while the build waits. Triton takes a dtype in place of a tensor."""
    if _is_descriptor(arg):
        return dataclasses.replace(arg, base=arg.base.new_empty(0))
    return arg.dtype if isinstance(arg, Tensor) else arg


def _specialization(parameter: Any, arg: Any) -> Hashable:
    """What Triton builds a kernel for, of an argument."""
    if parameter.is_constexpr or isinstance(arg, torch.dtype):
        return arg
    if _is_descriptor(arg):
        return arg.base.dtype, *arg.block_shape
    if isinstance(arg, int) and not parameter.do_not_specialize:
        return arg == 1, arg % 16 == 0
    return None


@functools.cache
def _threads() -> Threads:
    return Threads(min(12, os.cpu_count() or 1), "sana-build")


@functools.cache
def start_triton() -> list[Future[None]]:
    """Triton compiles its driver and hashes its own library on first use. Each thread would do that again."""
    return [_threads().submit(each) for each in (_compile_driver, _hash_library)]


def _compile_driver() -> None:
    triton.runtime.driver.active.get_current_target()


def _hash_library() -> None:
    with suppress(ImportError):  # older versions keep it elsewhere
        from triton.runtime.cache import triton_key

        triton_key()


def _build(kernel: Any, args: list[Any], options: dict[str, int], device: torch.device) -> None:
    """A failure stays in its future: the first launch meets it again, and reports it."""
    wait(start_triton())
    with torch.cuda.device(device):
        compiled = kernel.warmup(*args, grid=(1,), **options)
        compiled[1, 1, 1]  # indexing builds the launcher and loads the kernel
