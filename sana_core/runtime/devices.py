"""Which device to use, in which precision, and how much room it has."""

import torch
from torch import Tensor

from ..errors import SanaError
from ..weights.components import Component

CPU = torch.device("cpu")
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
ROOMY_BYTES = 2**34  # with this much free, a GPU can spend memory to save time
_AMD_WITH_BFLOAT16 = ("gfx90a", "gfx94", "gfx95", "gfx11", "gfx12")


def choose_device(name: str | torch.device | None = None) -> torch.device:
    if name is None or name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(name)
        if device.type == "meta":
            raise RuntimeError("holds no data")
        return torch.empty(1, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:  # PyTorch uses all three for a missing backend
        raise SanaError(f"device '{name}' is not available to this PyTorch; try cpu, cuda, cuda:1 or mps") from error


def choose_dtype(component: Component, device: torch.device, wanted: str | torch.dtype | None = None) -> torch.dtype:
    if isinstance(wanted, torch.dtype):
        return wanted
    if wanted not in (None, "auto"):
        if wanted not in DTYPES:
            raise SanaError(f"dtype '{wanted}' is unknown; use {', '.join(DTYPES)} or auto")
        if wanted == "bfloat16" and device.type == "cuda" and not _has_bfloat16(device):
            return torch.float32  # the same range, and faster than emulation
        return DTYPES[wanted]
    if device.type == "cuda" and _has_bfloat16(device):
        return torch.bfloat16
    # DC-AE overflows float16 on some pictures, and cards before Volta are slow in it.
    fast_half = device.type == "mps" or (device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0))
    return torch.float16 if fast_half and component is not Component.VAE else torch.float32


def _has_bfloat16(device: torch.device) -> bool:
    if torch.version.hip:
        return torch.cuda.get_device_properties(device).gcnArchName.startswith(_AMD_WITH_BFLOAT16)
    return torch.cuda.get_device_capability(device) >= (8, 0)


def wide(dtype: torch.dtype) -> torch.dtype:
    """The type of norms, sums and residual streams."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to the device without waiting for the work that is queued there."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def free_memory(device: torch.device) -> int | None:
    """Bytes that PyTorch could still allocate, or None where the device does not say."""
    if device.type == "mps" and hasattr(torch.mps, "recommended_max_memory"):  # from PyTorch 2.5
        return int(torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    if device.type != "cuda":
        return None
    free, total = torch.cuda.mem_get_info(device)
    stats = torch.cuda.memory_stats_as_nested_dict(device)
    allocated, reserved = (stats[key]["all"]["current"] for key in ("allocated_bytes", "reserved_bytes"))
    share = getattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 1.0)
    try:
        cap = int(total * share(device))
    except RuntimeError:  # not every allocator keeps a cap
        cap = total
    return int(min(free + reserved, cap or total) - allocated)


def is_out_of_memory(error: BaseException) -> bool:
    text = str(error).lower()
    signs = ("out of memory", "can't allocate memory", "not enough memory", "alloc_failed", "allocation on device")
    return isinstance(error, torch.cuda.OutOfMemoryError | MemoryError) or any(sign in text for sign in signs)
