"""What a request may ask for. Everything here is checked before memory is allocated."""

import math

from .errors import SanaError

CELL = 32  # pixels along each side of one latent cell
NATIVE_SIDES = (512, 1024, 2048, 4096)  # that there is a Sana for
MAX_SIDE = 8192
MAX_BATCH = 4096
MAX_BATCH_PIXELS = 2**30
MAX_STEPS = 200
MAX_GUIDANCE = 100.0
MAX_LORA_STRENGTH = 100.0
MAX_SEED = 2**64 - 1


def check_size(width: int, height: int, batch_size: int = 1) -> None:
    for name, side in (("width", width), ("height", height)):
        check_whole(name, side, CELL, MAX_SIDE)
        if side % CELL:
            below = side // CELL * CELL
            raise SanaError(f"{name} {side} is not a multiple of {CELL}; the nearest are {below} and {below + CELL}")
    check_whole("batch size", batch_size, 1, MAX_BATCH)
    if width * height * batch_size > MAX_BATCH_PIXELS:
        most = MAX_BATCH_PIXELS // (width * height)
        raise SanaError(f"a batch of {batch_size} at {width}x{height} is too large; ask for at most {most} at a time")


def check_whole(name: str, value: int, low: int, high: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not low <= value <= high:
        raise SanaError(f"{name} must be a whole number from {low} to {high}, not {value!r}")


def check_number(name: str, value: float, low: float, high: float) -> None:
    if isinstance(value, bool) or not hasattr(value, "__float__") or not low <= value <= high or math.isnan(value):
        raise SanaError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")


def check_guidance(guidance: float) -> None:
    check_number("guidance", guidance, 0, MAX_GUIDANCE)


def check_lora_strength(strength: float) -> None:
    check_number("a LoRA's strength", strength, -MAX_LORA_STRENGTH, MAX_LORA_STRENGTH)


def check_seed(seed: int) -> None:
    check_whole("seed", seed, 0, MAX_SEED)
