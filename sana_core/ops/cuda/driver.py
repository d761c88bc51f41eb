"""Loading and launching compiled kernels through NVIDIA's driver API."""

import ctypes
import functools
import sys
from ctypes import byref, c_float, c_int, c_uint, c_void_p
from typing import Any

import torch
from torch import Tensor

from . import nvrtc

Argument = Tensor | float | int | None
_HOPPER = (9, 0)
# This is one CUlaunchAttribute: PROGRAMMATIC_STREAM_SERIALIZATION, which lets a kernel start while the last one ends.
_START_EARLY = (c_int * 18)(6, 0, 1)
EIGHT = 8  # values that a thread reads at once


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(name: str, *args: Any) -> None:
    if status := getattr(_driver(), name)(*args):
        message = ctypes.c_char_p()
        _driver().cuGetErrorString(status, byref(message))
        raise RuntimeError(f"{name}: {(message.value or b'unknown error').decode()}")


@functools.cache
def _module(file: str, dtype: torch.dtype, device: torch.device) -> c_void_p:
    major, minor = torch.cuda.get_device_capability(device)
    module = c_void_p()
    _call("cuModuleLoadData", byref(module), nvrtc.compile_cubin(file, dtype, 10 * major + minor))
    return module


@functools.cache
def _function(file: str, name: str, dtype: torch.dtype, device: torch.device) -> tuple[c_void_p, bool]:
    """Return the kernel, and whether it may start early."""
    function = c_void_p()
    _call("cuModuleGetFunction", byref(function), _module(file, dtype, device), name.encode())
    return function, torch.cuda.get_device_capability(device) >= _HOPPER


def as_c_value(argument: Argument) -> Any:
    if argument is None or isinstance(argument, Tensor):
        return c_void_p(None if argument is None else argument.data_ptr())
    return c_float(argument) if isinstance(argument, float) else c_uint(argument)


def launch(
    file: str, name: str, out: Tensor, grid: tuple[int, ...], block: tuple[int, ...], *arguments: Argument
) -> None:
    """Run the kernel that is compiled for the type of `out`. It must begin with `await_inputs`."""
    with torch.cuda.device(out.device):
        context = c_void_p()
        _call("cuCtxGetCurrent", byref(context))
        if not context:  # PyTorch gives a new thread its context at the first call that needs one.
            torch.cuda.synchronize()
        function, starts_early = _function(file, name, out.dtype, out.device)
        stream = torch.cuda.current_stream().cuda_stream
        values = list(map(as_c_value, arguments))
        sizes = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        config = _LaunchConfig(*sizes, 0, stream, ctypes.addressof(_START_EARLY), starts_early)
        addresses = (c_void_p * len(values))(*map(ctypes.addressof, values))
        _call("cuLaunchKernelEx", byref(config), function, addresses, None)


def blocks(size: int, block: int) -> int:
    return -(-size // block)


def is_aligned(tensor: Tensor) -> bool:
    """Return whether every row can be read eight values at a time."""
    *strides, last = tensor.stride()
    has_whole_eights = not any(size % EIGHT for size in (tensor.shape[-1], *strides))
    return last == 1 and tensor.data_ptr() % 16 == 0 and has_whole_eights
