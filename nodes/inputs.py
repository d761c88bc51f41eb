"""Inputs and checks that several nodes have in common."""

from collections.abc import Sequence

from comfy_api.latest import io

from ..sana_core import limits
from ..sana_core.errors import SanaError
from ..sana_core.sampling import schedule

CATEGORY = "Sana Sprint"
LATENT_CHANNELS = 32


def steps_input(most: int = limits.MAX_STEPS) -> io.Int.Input:
    return io.Int.Input("steps", default=schedule.DEFAULT_STEPS, min=1, max=most, tooltip="Sprint is made for 1 to 4.")


def guidance_input(remark: str = "") -> io.Float.Input:
    tooltip = f"How closely to follow the prompt; trained on 4 to 5. {remark}".rstrip()
    return io.Float.Input(
        "guidance", default=schedule.DEFAULT_GUIDANCE, min=0.0, max=limits.MAX_GUIDANCE, step=0.1, tooltip=tooltip
    )


def strength_input() -> io.Float.Input:
    tooltip = "How far to move from the latent: 0 keeps it, 1 starts from pure noise."
    return io.Float.Input("strength", default=1.0, min=0.0, max=1.0, step=0.01, tooltip=tooltip)


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    """Older ComfyUI lets any value through to a dropdown."""
    if value not in choices:
        raise SanaError(f"{name} cannot be {value!r}; use one of: {', '.join(choices)}")
