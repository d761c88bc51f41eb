"""Reading a LoRA, in the Diffusers, PEFT, OneTrainer or Kohya form, as low-rank factors under our tensor names."""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from ..errors import SanaError, log
from ..limits import check_lora_strength
from . import original
from .checkpoint import Checkpoint, list_some
from .reading import config_beside, read_checkpoint

_KEY = re.compile(r"(?P<module>.+?)\.(?:lora[._](?P<side>A|B|down|up)(?:\.\w+)?\.weight|alpha)")
_ROLES = {"A": "down", "B": "up", "down": "down", "up": "up", None: "alpha"}
_WRAPPERS = re.compile(
    r"^(base_model[._]model|lora_transformer|lora_unet|lycoris|transformer(?!_blocks)|(model[._])?diffusion_model|unet)[._]"
)
_OTHER_METHODS = {"DoRA": ("dora_scale", "lora_magnitude"), "LoHa": ("hada_w",), "LoKr": ("lokr_",), "OFT": ("oft_",)}
_PEFT_WEIGHTS = "adapter_model"


@dataclass(frozen=True)
class Factors:
    """A weight changes by `scale * up @ down`."""

    up: Tensor  # (outputs, rank)
    down: Tensor  # (rank, inputs), or (rank, inputs, 3, 3) for the depthwise convolution
    scale: float  # alpha / rank, times the strength

    @property
    def mixes_channels(self) -> bool:
        """Trainers put a full convolution beside the depthwise one, which no change of its weight can stand for."""
        return self.down.ndim == 4 and self.down.shape[1] > 1


@dataclass(frozen=True, eq=False)
class Lora:
    path: Path
    factors: dict[str, Factors]  # by the name of the weight that they change

    @property
    def values(self) -> int:
        return sum(each.up.numel() + each.down.numel() for each in self.factors.values())

    def delta(self, name: str) -> Tensor | None:
        """What to add to a weight, as a float32 matrix with one row for each output. None if it stays as it is."""
        factors = self.factors.get(name)
        if factors is None:
            return None
        if factors.mixes_channels:
            raise SanaError(f"{self.path}: its change to {name} cannot be merged into weights; load it as a LoRA")
        return (factors.up.float() * factors.scale) @ factors.down.float().flatten(1)


def ranks(checkpoint: Checkpoint) -> list[int]:
    """The ranks that occur in a LoRA. Any other file has none."""
    keys = ((_KEY.fullmatch(name), stored.shape) for name, stored in checkpoint.tensors.items() if "lora" in name)
    return sorted({shape[0] for key, shape in keys if key and shape and _ROLES[key["side"]] == "down"})


def read_lora(location: str | Path, shapes: Mapping[str, Sequence[int]], strength: float = 1.0) -> Lora:
    """The LoRA for a denoiser whose tensors have these names and unpadded shapes. At strength 0 it has no factors."""
    check_lora_strength(strength)
    checkpoint = read_checkpoint(_file_in(Path(location)))
    for method, signs in _OTHER_METHODS.items():
        if any(sign in name for name in checkpoint.tensors for sign in signs):
            raise checkpoint.error(f"this is a {method} adapter, which is not supported; use a plain LoRA")
    if not ranks(checkpoint):
        raise checkpoint.error("this is not a LoRA; `sana-sprint inspect` says what it is and where it goes")

    targets = _targets(shapes)
    modules: dict[str, dict[str, str]] = defaultdict(dict)
    unmatched = []
    for name in checkpoint.tensors:
        key = _KEY.fullmatch(name)
        if key is None or _flat(module := _unwrapped(key["module"])) not in targets:
            unmatched.append(name)
        elif modules[module].setdefault(_ROLES[key["side"]], name) != name:
            raise checkpoint.error(f"it holds several adapters ({list_some([name])}); save each to its own file")
    if not modules:
        raise checkpoint.error(f"no key matches this Sana denoiser ({list_some(unmatched)}); use a LoRA made for Sana")

    settings = _settings(checkpoint)
    factors: dict[str, Factors] = {}
    for module, names in modules.items():
        weights = targets[_flat(module)]
        up, down = _pair(checkpoint, names, [shapes[weight] for weight in weights])
        scale = strength * _scale(checkpoint, settings, module, names.get("alpha"), len(down))
        factors |= {
            name: Factors(rows, down, scale) for name, rows in zip(weights, up.chunk(len(weights)), strict=True)
        }
    if unmatched:
        log.warning("%s: left out %s, which the denoiser has no place for", checkpoint.path, list_some(unmatched))
    return Lora(checkpoint.path, factors if strength else {})


def _file_in(path: Path) -> Path:
    """Trainers write a folder, with the weights under a fixed name."""
    stems, suffixes = ("pytorch_lora_weights", _PEFT_WEIGHTS), (".safetensors", ".bin")
    if not os.path.isdir(path):
        return path
    found = next((file for stem in stems for end in suffixes if (file := path / (stem + end)).is_file()), None)
    if found is None:
        raise SanaError(f"{path}: is a folder with no {stems[0]}.safetensors; name the LoRA's file")
    return found


def _unwrapped(module: str) -> str:
    while wrapper := _WRAPPERS.match(module):
        module = module[wrapper.end() :]
    return module


def _flat(module: str) -> str:
    """Kohya's names have underscores for dots, so all names are compared that way."""
    return module.replace(".", "_").replace("time_embed_emb_", "time_embed_")


def _targets(shapes: Mapping[str, Sequence[int]]) -> dict[str, list[str]]:
    """The weights that each module of a LoRA may stand for."""
    ours = {name.removesuffix(".weight") for name, shape in shapes.items() if name.endswith(".weight") and shape[1:]}
    blocks = sum(name.endswith(".ff.conv_point") for name in ours)
    modules = {name: [name] for name in ours} | original.denoiser_modules(blocks)
    return {_flat(name): [f"{each}.weight" for each in held] for name, held in modules.items() if ours.issuperset(held)}


def _pair(checkpoint: Checkpoint, names: dict[str, str], shapes: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
    if not {"up", "down"} <= names.keys():
        raise checkpoint.damaged(f"tensor {list_some(names.values())} lacks its other half")
    up, down = (checkpoint.tensors[names[role]].dense() for role in ("up", "down"))
    outputs, (_, inputs, *kernel) = sum(shape[0] for shape in shapes), shapes[0]
    rank = len(down) if down.ndim else 0
    allowed: list[tuple[tuple[int, ...], ...]] = [((outputs, rank), (rank, inputs))]
    if math.prod(kernel) > 1:
        # OneTrainer gives the convolution a single output, which it adds to every channel.
        forms = ((outputs, 1), (outputs, outputs), (1, outputs))
        allowed = [((rows, rank), (rank, columns, *kernel)) for rows, columns in forms]
    found = tuple(tuple(each.shape[:2] if each.shape[2:] == (1, 1) else each.shape) for each in (up, down))
    if not rank or found not in allowed:
        raise checkpoint.error(
            f"it is for another size of Sana: {names['up']} and its other half have the shapes {found[0]} and"
            f" {found[1]}, and the weight is {outputs} x {inputs}; use it with the model that it was trained on"
        )
    for role, tensor in (("up", up), ("down", down)):
        if not tensor.is_floating_point() or not tensor.float().isfinite().all():
            raise checkpoint.damaged(f"tensor {names[role]} does not hold finite floats")
    return up.reshape(found[0]), down.reshape(found[1])


def _settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """PEFT's settings, from the header or from the file that PEFT writes beside its weights."""
    header = checkpoint.metadata.get("lora_adapter_metadata")
    if header is not None:
        try:
            return {key.removeprefix("transformer."): value for key, value in json.loads(header).items()}
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise checkpoint.damaged("the settings in its header are not readable") from error
    if checkpoint.has("base_model.") or checkpoint.path.stem == _PEFT_WEIGHTS:
        if config := config_beside(checkpoint.path, "adapter_config.json"):
            return config
        log.warning("%s: has no adapter_config.json beside it, so alpha is taken to be the rank", checkpoint.path)
    alpha = checkpoint.metadata.get("ss_network_alpha")
    return {} if alpha in (None, "None", "Dynamic") else {"lora_alpha": alpha}


def _scale(checkpoint: Checkpoint, settings: dict[str, Any], module: str, own_alpha: str | None, rank: int) -> float:
    try:
        if own_alpha:
            scale = float(checkpoint.tensors[own_alpha].dense()) / rank
        else:
            patterns = (settings.get("alpha_pattern") or {}).items()
            special = (value for pattern, value in patterns if re.fullmatch(rf"(.*\.)?({pattern})", module))
            alpha = float(next(special, settings.get("lora_alpha", rank)))
            scale = alpha / (math.sqrt(rank) if settings.get("use_rslora") else rank)
    except (ValueError, TypeError, AttributeError, RuntimeError, OverflowError, re.error):
        scale = math.nan
    if not math.isfinite(scale):
        raise checkpoint.damaged(f"the alpha of {list_some([module])} is not a number")
    return scale
