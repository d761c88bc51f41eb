"""Launching kernels, inside and outside graph capture, and the few pieces that they share."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import building

if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 3):
    raise ImportError(f"Triton {triton.__version__} is older than 3.3")


def launch(kernel: Any, grid: tuple[int, ...], *args: Any, warps: int = 4, stages: int = 2) -> None:
    if building.is_rehearsing():
        building.start_build(kernel, args, {"num_warps": warps, "num_stages": stages})
        return
    building.await_builds(kernel)
    if not (args[0].is_cuda and torch.cuda.is_current_stream_capturing()):
        kernel[grid](*args, num_warps=warps, num_stages=stages)
        return
    # Under ComfyUI's cudaMallocAsync, memory allocated in a capture does not exist yet and Triton refuses such
    # tensors. It takes bare addresses on trust.
    compiled = kernel.warmup(*args, grid=grid, num_warps=warps, num_stages=stages)
    compiled[(*grid, 1, 1)[:3]](*(each.data_ptr() if isinstance(each, Tensor) else each for each in args))


def blocks(size: int, block: int) -> int:
    return -(-size // block)


def padded(size: int, least: int = 1) -> int:
    """The next power of two."""
    return max(least, 1 << (size - 1).bit_length())


def dot_precision(x: Tensor) -> str:
    return "ieee" if x.dtype == torch.float32 else "tf32"


@triton.jit
def relu(x: tl.tensor) -> tl.tensor:
    return tl.where(x < 0, 0.0, x).to(x.dtype)  # unlike maximum, this lets a NaN through to be reported


@triton.jit
def silu(x: tl.tensor) -> tl.tensor:
    return tl.fdiv(x, 1 + tl.exp(-x))
