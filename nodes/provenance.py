"""What each picture was drawn from, for Save. It rides on the tensors, from the prompt to the latent to the picture.

A node that changes a tensor makes a new one, which carries nothing. So what reaches Save is sure to be true.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from ..sana_core.sampling.noise import Seed

Record = dict[str, Any]
_ATTRIBUTE = "sana_origins"


class Origin(NamedTuple):
    record: Record  # as the command line writes it
    is_complete: bool = True  # Nothing that the record leaves out had a part in the picture.


def origins_of(tensor: Tensor) -> Sequence[Origin]:
    """Return one for each item of the batch, or none."""
    origins = getattr(tensor, _ATTRIBUTE, ())
    return origins if len(origins) == len(tensor) else ()


def marked(tensor: Tensor, origins: Sequence[Origin]) -> Tensor:
    setattr(tensor, _ATTRIBUTE, origins)
    return tensor


def through(origins: Sequence[Origin], patcher: Any, key: str) -> list[Origin]:
    """Add the name of a network's file, unless a node has changed its weights."""
    is_plain = not (patcher.patches or patcher.hook_patches)
    name = {key: _name_of(patcher.runner.sources[0].path)} if is_plain else {}
    return [Origin(each.record | name, each.is_complete and is_plain) for each in origins]


def _name_of(file: Path) -> str:
    """Diffusers and transformers give every model's file the same name, so there its folder stands for it."""
    return file.parent.name if re.match(r"(diffusion_pytorch_)?model[.-]", file.name) else file.name


def prompt_of(conditioning: list[Any]) -> Origin:
    origins = origins_of(conditioning[0][0]) if len(conditioning) == 1 else ()
    return origins[0] if origins else Origin({}, is_complete=False)


def with_negative(positive: Origin, negative: Origin, scale: float) -> Origin:
    """The command line encodes both prompts alike."""
    words = {"negative_prompt": negative.record["prompt"]} if negative.record else {}
    are_alike = positive.record | {"prompt": ""} == negative.record | {"prompt": ""}
    is_complete = positive.is_complete and negative.is_complete and are_alike
    return Origin(positive.record | words | {"negative_scale": scale}, is_complete)


def for_each(seeds: Sequence[Seed], shared: Origin) -> list[Origin]:
    def own(seed: Seed) -> Record:
        variation = {"variation_seed": seed.variation, "variation_strength": seed.variation_strength}
        return {"seed": seed.value} | (variation if seed.variation_strength else {})

    return [Origin(shared.record | own(seed), shared.is_complete) for seed in seeds]
