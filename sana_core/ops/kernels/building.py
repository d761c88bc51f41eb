"""Building kernels on threads, ahead of their first launch. One after another, they would take many seconds."""

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from ...devices.threads import Threads

_state = threading.local()


@contextmanager
def dry_run() -> Iterator[None]:
    """On this thread, launches leave their outputs unwritten. At the end, their kernels are built all at once."""
    builds: dict[Hashable, Callable[[], None]] = {}
    _state.builds = builds
    try:
        yield
    finally:
        del _state.builds
    with Threads(min(12, os.cpu_count() or 1), "sana-build") as pool:
        for build in builds.values():
            pool.submit(build)  # A failure stays in its future. The first launch meets it again, and reports it.


def defers(kernel: Any, args: tuple[Any, ...], options: dict[str, int]) -> bool:
    if (builds := getattr(_state, "builds", None)) is not None:
        variant = (id(kernel), *map(_specialization, kernel.params, args), *options.values())
        builds[variant] = partial(_build, kernel, args, options)
    return builds is not None


def _specialization(parameter: Any, arg: Any) -> Hashable:
    """Return what Triton builds a kernel for, of an argument."""
    if parameter.is_constexpr:
        return arg
    if isinstance(arg, int) and not parameter.do_not_specialize:
        return arg == 1, arg % 16 == 0
    return getattr(arg, "dtype", arg is None), *getattr(arg, "block_shape", ())


def _build(kernel: Any, args: tuple[Any, ...], options: dict[str, int]) -> None:
    with torch.cuda.device(args[0].device):
        kernel.warmup(*args, grid=(1,), **options)[1, 1, 1]  # Indexing builds the launcher and loads the kernel.
