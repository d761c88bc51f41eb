"""Inputs that several nodes have in common."""

from collections.abc import Sequence
from typing import Any

from comfy_api.latest import io

from ..sana_core import limits
from ..sana_core.ops.wrapping import WRAPS
from ..sana_core.sampling import schedule

LATENT_CHANNELS = 32
SIDES = ("width", "height")
SEAMLESS_CHOICES = ("auto", *WRAPS)
VARIATION_SEED = 1000  # It is far from the small seeds that people type.


def named(node_id: str, title: str) -> dict[str, Any]:
    return {"node_id": node_id, "display_name": f"Sana Sprint {title}", "category": "Sana Sprint"}


def steps_input(most: int = limits.MAX_STEPS, default: int = schedule.DEFAULT_STEPS) -> io.Int.Input:
    return io.Int.Input("steps", default=default, min=1, max=most, tooltip="Sprint is made for 1 to 4.")


def guidance_input(remark: str = "") -> io.Float.Input:
    tooltip = f"How closely to follow the prompt; trained on 4 to 5. {remark}".rstrip()
    return scale_input("guidance", schedule.DEFAULT_GUIDANCE, limits.MAX_GUIDANCE, 0.1, tooltip)


def strength_input() -> io.Float.Input:
    return share_input("strength", 1.0, "How far to move from the latent: 0 keeps it, 1 starts from pure noise.")


def negative_inputs() -> list[Any]:
    return [
        io.Conditioning.Input("negative", optional=True, tooltip="What to avoid."),
        scale_input(
            "negative_scale",
            schedule.DEFAULT_NEGATIVE_SCALE,
            limits.MAX_NEGATIVE_SCALE,
            0.1,
            "How strongly to avoid the negative prompt. 1 or less is not at all.",
            optional=True,
        ),
    ]


def variation_inputs() -> list[Any]:
    return [
        seed_input(
            "variation_seed",
            VARIATION_SEED,
            "The seed that a variation strays towards. Picture i of a batch gets variation_seed + i.",
            optional=True,
        ),
        share_input(
            "variation_strength",
            0.0,
            "0 is the seed's picture, and 1 the variation seed's. Above 0, a batch shares one seed.",
            optional=True,
        ),
    ]


def edit_scale_input(**options: Any) -> io.Float.Input:
    return scale_input(
        "edit_scale", 1.0, limits.MAX_EDIT_SCALE, 0.05, "How far to go from the source towards the target.", **options
    )


def scale_input(name: str, default: float, most: float, step: float, tooltip: str, **options: Any) -> io.Float.Input:
    return io.Float.Input(name, default=default, min=0.0, max=most, step=step, tooltip=tooltip, **options)


def share_input(name: str, default: float, tooltip: str, **options: Any) -> io.Float.Input:
    return scale_input(name, default, 1.0, 0.01, tooltip, **options)


def seed_input(name: str, default: int, tooltip: str, changes: bool = False, **options: Any) -> io.Int.Input:
    return io.Int.Input(
        name, default=default, min=0, max=limits.MAX_SEED, control_after_generate=changes, tooltip=tooltip, **options
    )


def side_input(name: str, most: int, remark: str) -> io.Int.Input:
    tooltip = f"A multiple of {limits.CELL}. {remark}"
    return io.Int.Input(name, default=limits.DEFAULT_SIDE, min=limits.CELL, max=most, step=limits.CELL, tooltip=tooltip)


def choice_input(name: str, options: Sequence[str], tooltip: str) -> io.Combo.Input:
    return io.Combo.Input(name, options=list(options), default=options[0], optional=True, tooltip=tooltip)
