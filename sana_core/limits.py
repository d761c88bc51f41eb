"""What a request may ask for. Everything here is checked before memory is allocated."""

import numbers
from collections.abc import Collection
from functools import partial
from typing import Any

from .errors import SanaError

CELL = 32  # pixels along each side of one latent cell
DEFAULT_SIDE = 1024
MINIATURE_SIDE = 256
NATIVE_SIDES = (512, 1024, 2048, 4096)  # There is a Sana for each of these.
MAX_SIDE = 8192
MAX_BATCH = 4096
MAX_BATCH_PIXELS = 2**30
MAX_STEPS = 200
MAX_GUIDANCE = 100.0
MAX_LORA_STRENGTH = 100.0
MAX_NEGATIVE_SCALE = 100.0
MAX_EDIT_SCALE = 10.0
MAX_UPSCALE = 8.0
MAX_SEED = 2**64 - 1


def check_size(width: int, height: int, batch_size: int = 1) -> None:
    """Check a size in whole cells."""
    for name, given in (("width", width), ("height", height)):
        if (side := check_whole(name, given, CELL, MAX_SIDE)) % CELL:
            below = side // CELL * CELL
            raise SanaError(f"{name} {side} is not a multiple of {CELL}; the nearest are {below} and {below + CELL}")
    check_batch(int(width), int(height), batch_size)


def check_batch(width: int, height: int, batch_size: int) -> None:
    if width * height * check_whole("batch size", batch_size, 1, MAX_BATCH) > MAX_BATCH_PIXELS:
        most = MAX_BATCH_PIXELS // (width * height)
        raise SanaError(f"a batch of {batch_size} at {width}x{height} is too large; ask for at most {most} at a time")


def check_latent(latent: Any, channels: int) -> None:
    if latent.ndim != 4 or latent.shape[1] != channels:
        raise SanaError(
            f"this latent is from another model: its shape is {tuple(latent.shape)} and Sana's has {channels} channels;"
            " start from an empty latent, or encode the picture with Sana's autoencoder"
        )


def check_whole(name: str, value: Any, low: int, high: int) -> int:
    value = _plain(value)
    if isinstance(value, bool) or not hasattr(type(value), "__index__") or _is_array(value) or not low <= value <= high:
        raise SanaError(f"{name} must be a whole number from {low} to {high}, not {_shown(value)}")
    return int(value)


def check_number(name: str, value: Any, low: float, high: float) -> float:
    value = _plain(value)
    is_real = isinstance(value, numbers.Number) and not isinstance(value, bool | complex)
    if not is_real or not low <= value <= high:  # NaN is within no range.
        raise SanaError(f"{name} must be a number from {low:g} to {high:g}, not {_shown(value)}")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    # The nodes need this too, as ComfyUI does not check a value that another node gives to a dropdown.
    if not isinstance(value, str) or value not in choices:
        raise SanaError(f"{name} cannot be {value!r}; use one of: {', '.join(choices)}")
    return value


def check_text(name: str, value: Any, fix: str = "give one string") -> str:
    if not isinstance(value, str):
        raise SanaError(f"{name} must be text, not {type(value).__name__}; {fix}")
    return str(value)


def check_seed(seed: Any, name: str = "seed") -> int:
    return check_whole(name, seed, 0, MAX_SEED)


check_side = partial(check_whole, low=1, high=MAX_SIDE)
check_guidance = partial(check_number, "guidance", low=0, high=MAX_GUIDANCE)
check_cfg_scale = partial(check_number, "cfg_scale (--cfg-scale)", low=0, high=MAX_GUIDANCE)
check_lora_strength = partial(check_number, "a LoRA's strength", low=-MAX_LORA_STRENGTH, high=MAX_LORA_STRENGTH)
check_negative_scale = partial(check_number, "negative scale", low=0, high=MAX_NEGATIVE_SCALE)
check_control_strength = partial(check_number, "control strength", low=0, high=10.0)
check_edit_scale = partial(check_number, "edit scale", low=0, high=MAX_EDIT_SCALE)
check_variation_strength = partial(check_number, "variation strength", low=0, high=1)


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "item")


def _plain(value: Any) -> Any:
    return value.item() if _is_array(value) and all(size == 1 for size in value.shape) else value


def _shown(value: Any) -> str:
    return " ".join(repr(value).split())[:80]
