"""Which precision to compute in, and noticing when it has failed."""

import math
import platform
import re

import torch
from torch import Tensor

from ..errors import SanaError

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
INT8 = "int8"  # in the large layers
FLOAT8 = "float8"  # Stored workflows and records may hold this name, which is read as int8.
_AMD_WITH_BFLOAT16 = ("gfx90a", "gfx94", "gfx95", "gfx11", "gfx12")
_MACOS_WITH_BFLOAT16 = 14
# Turing cards without tensor cores, whose float16 gives black pictures.
_BROKEN_FLOAT16 = re.compile(r"\b(16[356]0|T(400|500|550|600|1000|1200|2000)|MX[45]50|CMP 30HX)")


def choose_dtype(
    device: torch.device, wanted: str | torch.dtype | None = None, may_overflow: bool = False
) -> torch.dtype:
    """Return the type to compute in. A network that `may_overflow` float16 gets it only where that is sure to show."""
    if wanted is None or wanted == "auto" or asks_for_int8(wanted):
        if _has_bfloat16(device):
            return torch.bfloat16
        hides_overflow = may_overflow and device.type == "mps"  # Its ReLU can turn a NaN into zero.
        return torch.float16 if _has_sound_float16(device) and not hides_overflow else torch.float32
    if isinstance(wanted, torch.dtype) and wanted in (*DTYPES.values(), torch.float64):
        return wanted
    if not isinstance(wanted, str) or wanted not in DTYPES:
        raise SanaError(f"dtype '{wanted}' is unknown; use {', '.join(DTYPES)}, {INT8} or auto")
    if wanted == "bfloat16" and device.type == "cuda" and not _has_bfloat16(device):
        return torch.float32  # It has the same range, and is faster than emulation.
    return DTYPES[wanted]


def follow(recorded: object, device: torch.device) -> str | None:
    """Return the dtype that repeats a network's recorded precision, or None for the device's usual float type."""
    name = str(recorded).removeprefix("partly ")
    if asks_for_int8(name):
        return INT8
    # A CPU that only emulates a narrow type would take minutes.
    return name if name in (("float32",) if device.type == "cpu" else DTYPES) else None


def asks_for_int8(wanted: object) -> bool:
    return dtype_name(wanted) in (INT8, FLOAT8, "float8_e4m3fn")


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cpu":
        return _processor_has_bfloat16()
    if device.type == "mps":
        return int(platform.mac_ver()[0].partition(".")[0] or 0) >= _MACOS_WITH_BFLOAT16
    if device.type != "cuda":
        return device.type == "xpu"
    if torch.version.hip:
        return torch.cuda.get_device_properties(device).gcnArchName.startswith(_AMD_WITH_BFLOAT16)
    return torch.cuda.get_device_capability(device) >= (8, 0)


def _processor_has_bfloat16() -> bool:
    """Return whether it has AVX-512 BF16. Other processors only emulate bfloat16, which is slower than float32."""
    has_instructions = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)  # PyTorch tells from 2.5 on.
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and has_instructions()


def _has_sound_float16(device: torch.device) -> bool:
    if device.type != "cuda":
        return device.type == "mps"
    is_fast = torch.cuda.get_device_capability(device) >= (7, 0)
    return is_fast and not _BROKEN_FLOAT16.search(torch.cuda.get_device_properties(device).name)


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def at_least_float32(dtype: torch.dtype) -> torch.dtype:
    """Return the type of norms, sums and residual streams."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def is_finite(tensor: Tensor) -> bool:
    if tensor.is_mps:  # Its minimum and maximum can pass over a NaN.
        return bool(tensor.isfinite().all())
    return all(map(math.isfinite, torch.aminmax(tensor)))


def checksum(tensor: Tensor) -> Tensor:
    """Return a sum that is finite only if every value is. It stays on the device, so taking it waits for nothing."""
    return tensor.sum(dtype=at_least_float32(tensor.dtype))
