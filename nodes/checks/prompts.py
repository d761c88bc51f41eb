"""Prompts, and what other nodes put into a conditioning."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...sana_core.errors import SanaError
from ...sana_core.limits import CELL
from ...sana_core.text.habits import habit_notices
from ..notices import say

_LORA_TAG = re.compile(r"<lora:[^<>]+>", re.IGNORECASE)
_PLACING_KEYS = {"area", "mask", "start_percent", "end_percent"}
_TENSORS_THAT_ARE_READ = {"cross_attn", "pooled_output", "mask"}


def check_prompt(text: str, options: dict[str, Any]) -> None:
    """`options` are what a node gives the tokenizer beside the text."""
    if _LORA_TAG.search(text):
        say("<lora:name:0.8> in a prompt is read as text. Load the file with the Sana Sprint LoRA Loader.")
    for notice in habit_notices(text):
        say(notice)
    if any(map(_holds_a_tensor, options.values())):
        say("Sana's Gemma reads only text, so the pictures that this node gives it are left out.")


def length_mark(text: Tensor, is_blank: bool) -> Tensor:
    """Make the pooled output, which Sana lacks and every node hands on. It shows that our Gemma made the prompt.

    It is the prompt's length, and negative for a blank prompt.
    """
    return torch.tensor([[float(-text.shape[1] if is_blank else text.shape[1])]])


def _mark_in(extras: dict[str, Any]) -> float | None:
    mark = extras.get("pooled_output")
    return float(mark) if isinstance(mark, Tensor) and mark.numel() == 1 else None


def has_words(text: Tensor, extras: dict[str, Any]) -> bool:
    """A blank prompt has no words, unless another was joined to it. Nor has a zeroed one."""
    return _mark_in(extras) != -text.shape[1] and bool(text.any())


def check_positive(cond: dict[str, Any], grid: Sequence[int]) -> None:
    if "area" in cond:
        _check_area(cond["area"], grid)
    _check_text(cond)


def check_negative(cond: dict[str, Any]) -> None:
    _check_text(cond)
    if cond.keys() & _PLACING_KEYS or cond.get("strength", 1) != 1:
        say("The negative prompt acts on the whole picture in every step. Its area, range and strength are ignored.")


def _check_area(area: Sequence[Any], grid: Sequence[int]) -> None:
    rows, columns = grid
    is_share = area[0] == "percentage"
    top, left = (round(area[-2] * rows), round(area[-1] * columns)) if is_share else area[-2:]
    advice = "Conditioning (Set Area) counts in cells of 8 px, and Sana's have 32. Use the one with percentages."
    if top >= rows or left >= columns:
        place = f"starts at {left * CELL}, {top * CELL}, outside the picture of {columns * CELL} x {rows * CELL}"
        raise SanaError(f"the prompt's area {place}. {'Lower its x and y.' if is_share else advice}")
    if not is_share:
        say(advice)


def _check_text(cond: dict[str, Any]) -> None:
    text = cond.get("cross_attn")
    if text is None:
        raise SanaError("this conditioning holds no prompt; connect the Sana Sprint Text Encode")
    if _mark_in(cond) is None:
        if text.any():
            say(
                "This prompt was not encoded by the Sana Sprint Gemma Loader's CLIP, so the picture will not follow it."
                " Sana needs its own instruction and Gemma's last layer."
            )
        return
    is_inpainting = "concat_mask" in cond  # InpaintModelConditioning, which also gives the latent a mask
    unread = [key for key in cond.keys() - _TENSORS_THAT_ARE_READ if _holds_a_tensor(cond[key])]
    unread = [key for key in unread if not key.startswith("sana_") and not (is_inpainting and "concat_" in key)]
    if unread:
        say(f"A node added {min(unread)} to the prompt for another model. Sana does not read it, so it has no effect.")


def _holds_a_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) or (isinstance(value, list | tuple) and any(map(_holds_a_tensor, value)))
