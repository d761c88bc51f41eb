"""Building and launching kernels, inside and outside graph capture, and the few pieces that they share."""

import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...devices.threads import Threads, on_this_thread

TRITON_VERSION = tuple(map(int, triton.__version__.split(".")[:2]))
if TRITON_VERSION < (3, 3):
    raise ImportError(f"Triton {triton.__version__} is older than 3.3")

# From Hopper on, a kernel can start while the one before it ends. A picture takes over a thousand short ones.
_CAPABILITIES = [torch.cuda.get_device_capability(number) for number in range(torch.cuda.device_count())]
_STARTS_EARLY = tl.constexpr(TRITON_VERSION >= (3, 5) and min(_CAPABILITIES, default=(0, 0)) >= (9, 0))
# Triton would write a check for each integer operation, and drop it again unless it is debugging.
_OPTIONS = {"sanitize_overflow": False} | ({"launch_pdl": True} if _STARTS_EARLY.value else {})
_builds: ContextVar[dict[Hashable, Callable[[], None]]] = ContextVar("builds")  # of a dry run


def launch(kernel: Any, grid: tuple[int, ...], *args: Any, warps: int = 4, stages: int = 2) -> None:
    """Launch a kernel, or in a dry run only note it. It must begin with `await_inputs`."""
    options = {"num_warps": warps, "num_stages": stages, **_OPTIONS}
    if (builds := _builds.get(None)) is not None:
        variant = (id(kernel), *map(_specialization, kernel.params, args), *options.values())
        builds[variant] = partial(_build, kernel, args, options)
    elif args[0].is_cuda and torch.cuda.is_current_stream_capturing():
        # Under ComfyUI's cudaMallocAsync, memory allocated in a capture does not exist yet and Triton refuses such
        # tensors. It takes bare addresses on trust.
        compiled = kernel.warmup(*args, grid=grid, **options)
        compiled[(*grid, 1, 1)[:3]](*(arg.data_ptr() if isinstance(arg, Tensor) else arg for arg in args))
    else:
        kernel[grid](*args, **options)


@contextmanager
def dry_run() -> Iterator[None]:
    """On this thread, launches leave their outputs unwritten. At the end, their kernels are built all at once."""
    with on_this_thread(_builds, dict[Hashable, Callable[[], None]]()) as builds:
        yield
    with Threads(min(12, os.cpu_count() or 1), "sana-build") as pool:
        for build in builds.values():
            pool.submit(build)  # A failure stays in its future. The first launch meets it again, and reports it.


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


@triton.jit
def await_inputs() -> None:
    """Wait for the kernel before, and let the next one start and wait in its turn."""
    if _STARTS_EARLY:
        tl.inline_asm_elementwise(
            "griddepcontrol.wait; griddepcontrol.launch_dependents; // $0", "=r", [], tl.int32, False, 1
        )


# Triton's hash of a kernel, which names it in the cache on disk, covers a helper's constants only if the helper was
# hashed before. So a kernel would be built again when another had come first. The interpreter has no hashes.
getattr(await_inputs, "cache_key", None)


def padded(size: int, least: int = 1) -> int:
    """Return the next power of two."""
    return max(least, 1 << (size - 1).bit_length())


def dot_precision(x: Tensor) -> str:
    return "ieee" if x.dtype == torch.float32 else "tf32"


@triton.jit
def relu(x: tl.tensor) -> tl.tensor:
    return tl.where(x < 0, 0.0, x).to(x.dtype)  # Unlike maximum, this lets a NaN through to be reported.


@triton.jit
def silu(x: tl.tensor) -> tl.tensor:
    return tl.fdiv(x, 1 + tl.exp(-x))


@triton.jit
def quick_silu(x: tl.tensor) -> tl.tensor:
    """Use the hardware's tanh, which is good to 11 bits and costs half of what exp and a division do."""
    half = 0.5 * x
    return half * tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [half], tl.float32, True, 1) + half


if not isinstance(silu, triton.JITFunction):  # This is Triton's interpreter, which cannot run assembly.
    quick_silu = silu
