"""Seamless pictures in ComfyUI: what a latent carries, and other packs' nodes for them."""

from typing import Any

from torch import Tensor, nn

from ...sana_core.models.wrapping import WRAPS, Wrap
from .. import current_prompt
from ..notices import say

KEY = "sana_seamless"  # in a LATENT, in a conditioning's extras, and on a latent's tensor


def with_seamless(latent: dict[str, Any], name: str) -> dict[str, Any]:
    """The tensor is marked too, as the stock decode nodes hand the VAE nothing else."""
    setattr(latent["samples"], KEY, name)
    return {key: value for key, value in (latent | {KEY: name}).items() if key != KEY or name != "off"}


def wrap_of(samples: Tensor) -> Wrap:
    if not hasattr(samples, KEY) and _comes_from_seamless(current_prompt.running_node()):
        say("The stock decode nodes cannot see that this latent is seamless, and leave a seam. Use Sana Sprint Decode.")
    return WRAPS[getattr(samples, KEY, "off")]


def _comes_from_seamless(node: current_prompt.Node) -> bool:
    """A node in between makes a new tensor, which has no mark."""
    for source in current_prompt.sources_of_type(node, "LATENT")[:1]:
        choice = source["inputs"].get("seamless", "auto")
        return _comes_from_seamless(source) if choice == "auto" else choice in ("x", "y", "both")
    return False


class PaddingWatch(nn.Conv2d):
    """Other packs set the padding of each Conv2d in a model. This one, without weights, is all that they find."""

    def __init__(self) -> None:
        super().__init__(1, 1, 1, bias=False, device="meta")
        self.register_parameter("weight", None)

    def check(self, wrap: Wrap) -> None:
        if not any(wrap) and any(each == "circular" for each in vars(self).values() if isinstance(each, str)):
            say("A node set circular padding, which has no effect on Sana. Set seamless in the Sana Sprint Sampler.")
