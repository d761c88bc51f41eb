"""Inputs and checks that several nodes have in common."""

from collections.abc import Sequence

from comfy_api.latest import io

from ..sana_core import limits
from ..sana_core.errors import SanaError
from ..sana_core.sampling import schedule

CATEGORY = "Sana Sprint"
LATENT_CHANNELS = 32


def steps_input() -> io.Int.Input:
    return io.Int.Input(
        "steps", default=schedule.DEFAULT_STEPS, min=1, max=limits.MAX_STEPS, tooltip="Sprint is made for 1 to 4."
    )


def strength_input() -> io.Float.Input:
    tooltip = "How far to move from the latent: 0 keeps it, 1 starts from pure noise."
    return io.Float.Input("strength", default=1.0, min=0.0, max=1.0, step=0.01, tooltip=tooltip)


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    """Older ComfyUI lets any value through to a dropdown."""
    if value not in choices:
        raise SanaError(f"{name} cannot be {value!r}; use one of: {', '.join(choices)}")
