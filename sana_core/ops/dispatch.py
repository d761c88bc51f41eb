"""Choosing between an operation's plain form and its Triton kernel."""

import functools
import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast

import torch

from ..devices.fast_paths import fast_paths
from ..devices.hardware import is_nvidia, is_out_of_memory
from ..errors import log

Operation = TypeVar("Operation", bound=Callable[..., Any])
_WINDOWS_HINT = (
    "Sana is up to twice as fast with Triton, which PyTorch for Windows comes without. To add it, run"
    " `python -m pip install triton-windows` with this Python, in the version that its page lists for your PyTorch."
)


@functools.cache
def kernels_for(device: torch.device) -> ModuleType | None:
    if not is_nvidia(device) or torch.cuda.get_device_capability(device) < (8, 0):
        return None
    try:
        import triton

        # ZLUDA passes for CUDA in PyTorch, but its Triton compiles for AMD, where our PTX ends the process.
        if (backend := triton.runtime.driver.active.get_current_target().backend) != "cuda":
            log.info("Sana runs without its Triton kernels, which are not written for the %s back end", backend)
            return None
        return importlib.import_module(".kernels", __package__)
    except Exception as error:  # a broken Triton install fails in many ways, and none should cost the picture
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "triton"
        if is_absent and sys.platform == "win32":
            log.warning(_WINDOWS_HINT)
        else:
            report = log.info if is_absent else log.warning
            report("Sana runs without its Triton kernels, which is slower (%s)", last_line(error))
        return None


def uses_kernels(device: torch.device) -> bool:
    return fast_paths.kernels and not fast_paths.kernels_failed and kernels_for(device) is not None


def has_kernel(plain: Operation) -> Operation:
    """Run the kernel of `plain` where it can run."""

    @functools.wraps(plain)
    def operation(x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        result = by_kernel(plain.__name__, x, *args, **kwargs)
        return plain(x, *args, **kwargs) if result is NotImplemented else result

    return cast(Operation, operation)


def by_kernel(name: str, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Return NotImplemented where there is no such kernel, or for input that it does not take."""
    wanted = fast_paths.kernels and name not in fast_paths.kernels_failed and x.dtype != torch.float64
    if not (wanted and (kernels := kernels_for(x.device))):
        return NotImplemented
    try:
        result = getattr(kernels, name)(x, *args, **kwargs)
    except Exception as error:
        if is_out_of_memory(error) or (x.is_cuda and torch.cuda.is_current_stream_capturing()):
            raise
        _give_up(name, error)
        return NotImplemented
    if result is not NotImplemented:
        _note_use(name)
    return result


def _note_use(name: str) -> None:
    if not fast_paths.kernels_used:
        log.info("Sana's Triton kernels are on")
    fast_paths.kernels_used.add(name)


def _give_up(name: str, error: Exception) -> None:
    # A missing compiler fails every kernel the same way, and is worth one line.
    if type(error) not in map(type, fast_paths.kernels_failed.values()):
        log.warning("Sana's %s kernel could not be built; plain PyTorch takes its place (%s)", name, last_line(error))
    fast_paths.kernels_failed[name] = error.with_traceback(None)


def last_line(error: Exception) -> str:
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[-1][:200]}"
