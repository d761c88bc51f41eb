"""Choosing between an operation's plain form and its kernel."""

import functools
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import torch

from ..devices.hardware import fast_paths, is_nvidia, is_out_of_memory
from ..errors import log
from . import cuda

Operation = TypeVar("Operation", bound=Callable[..., Any])
# These functions take the place of the operations of their names. An export needs its own.
other_forms: ContextVar[Mapping[str, Callable[..., Any]] | None] = ContextVar("other_forms", default=None)
# Convolutions round to int8, and a CPU's kernels are used. Other networks need no Numba.
in_int8 = ContextVar("in_int8", default=False)
_TURING = (7, 5)
_AMPERE = (8, 0)
_WINDOWS_HINT = (
    "Sana is faster with Triton, which PyTorch for Windows comes without. To add it, run `python -m pip install"
    " triton-windows` with this Python, in the version that its page lists for your PyTorch."
)
_NUMBA_HINT = "On a CPU, Sana is faster with Numba. To add it, run `python -m pip install numba` with this Python"
_PORTABLE_HINT = (
    " This Python lacks the `include` and `libs` folders that Triton needs, as ComfyUI's portable one does;"
    " the page of triton-windows has them to download."
)


def _is_real_nvidia(device: torch.device, least: tuple[int, int]) -> bool:
    is_new_enough = is_nvidia(device) and torch.cuda.get_device_capability(device) >= least
    # ZLUDA passes for CUDA in PyTorch, but it compiles for AMD, where our PTX ends the process.
    return is_new_enough and "ZLUDA" not in torch.cuda.get_device_properties(device).name


@functools.cache
def cuda_kernels_for(device: torch.device) -> ModuleType | None:
    return cuda if _is_real_nvidia(device, _TURING) else None


@functools.cache
def triton_kernels_for(device: torch.device) -> ModuleType | None:
    if not _is_real_nvidia(device, _AMPERE):
        return None
    try:
        import triton

        if (backend := triton.runtime.driver.active.get_current_target().backend) == "cuda":
            from . import kernels

            return kernels
        log.info("Sana runs without its Triton kernels, which are not written for the %s back end", backend)
    except Exception as error:  # A broken Triton install fails in many ways, and none should cost the picture.
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "triton"
        if is_absent and sys.platform == "win32":
            log.warning("%s%s", _WINDOWS_HINT, _portable_hint())
        else:
            report = log.info if is_absent else log.warning
            report("Sana runs without its Triton kernels, which is slower (%s).%s", last_line(error), _portable_hint())
    return None


@functools.cache
def cpu_kernels() -> ModuleType | None:
    try:
        from . import cpu
    except Exception as error:  # Numba also refuses a NumPy that is newer than it knows.
        log.warning("%s (%s)", _NUMBA_HINT, last_line(error))
        return None
    return cpu


def _portable_hint() -> str:
    folders = (Path(sys.base_prefix, "include", "Python.h"), Path(sys.base_prefix, "libs"))
    return _PORTABLE_HINT if sys.platform == "win32" and not all(map(Path.exists, folders)) else ""


def uses_triton(device: torch.device) -> bool:
    return fast_paths.kernels and not fast_paths.kernels_failed and triton_kernels_for(device) is not None


def replaceable(usual: Operation) -> Operation:
    """Let `other_forms` replace an operation."""

    @functools.wraps(usual)
    def operation(*args: Any, **kwargs: Any) -> Any:
        return (other_forms.get() or {}).get(usual.__name__, usual)(*args, **kwargs)

    return cast(Operation, operation)


def has_kernel(plain: Operation) -> Operation:
    """Run the kernel of `plain` where it can run. The operation is `replaceable` too."""

    @functools.wraps(plain)
    def operation(x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        result = _by_kernel(plain.__name__, x, *args, **kwargs)
        return plain(x, *args, **kwargs) if result is NotImplemented else result

    return replaceable(cast(Operation, operation))


def _by_kernel(name: str, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Return a kernel's result, or NotImplemented where there is no such kernel, or for input that it does not take."""
    wanted = fast_paths.kernels and name not in fast_paths.kernels_failed and x.dtype != torch.float64
    kernels_for = cuda_kernels_for if hasattr(cuda, name) else triton_kernels_for
    on_cpu = x.is_cpu and in_int8.get()
    if not (wanted and hasattr(kernels := cpu_kernels() if on_cpu else kernels_for(x.device), name)):
        return NotImplemented
    try:
        result = getattr(kernels, name)(x, *args, **kwargs)
    except Exception as error:
        if is_out_of_memory(error) or (x.is_cuda and torch.cuda.is_current_stream_capturing()):
            raise
        _give_up(name, error, is_triton=not (on_cpu or hasattr(cuda, name)))
        return NotImplemented
    if result is not NotImplemented:
        if x.is_cuda and not fast_paths.kernels_used:
            log.info("Sana's GPU kernels are on")
        fast_paths.kernels_used.add(name)
    return result


def _give_up(name: str, error: Exception, is_triton: bool) -> None:
    # A missing compiler fails every kernel the same way, and is worth one line.
    if type(error) not in map(type, fast_paths.kernels_failed.values()):
        notice = "Sana's %s kernel could not be built; plain PyTorch takes its place (%s).%s"
        log.warning(notice, name, last_line(error), _portable_hint() if is_triton else "")
    fast_paths.kernels_failed[name] = error.with_traceback(None)


def last_line(error: Exception) -> str:
    return f"{type(error).__name__}: " + str(error).strip().rpartition("\n")[2][:200]
