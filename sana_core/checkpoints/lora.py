"""Reading a LoRA, in the Diffusers, PEFT, OneTrainer, Kohya or ComfyUI form, as changes under our tensor names."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from ..errors import SanaError, log
from ..files.versions import FileVersion
from ..limits import check_lora_strength
from ..weights.low_rank import Difference, Factors, Lora
from . import original
from .checkpoint import INNER_WRAPPERS, Checkpoint, list_some, without_ones
from .lora_alpha import PEFT_CONFIG, PEFT_WEIGHTS, Alphas
from .reading import read_checkpoint

Shapes = Mapping[str, Sequence[int]]

# What each tensor of a module is, by the end of its name. PEFT may put the adapter's name before the last word.
_ROLES = {
    "down": r"lora[._](A|down)(\.\w+)?\.weight",
    "up": r"lora[._](B|up)(\.\w+)?\.weight",
    "up_bias": r"lora[._](B|up)(\.\w+)?\.bias",
    "alpha": r"alpha",
    "weight_difference": r"diff",
    "bias_difference": r"diff_b",
}
_KEY = re.compile(r"(?P<module>.+?)\.(?:" + "|".join(f"(?P<{role}>{end})" for role, end in _ROLES.items()) + ")")
_WRAPPERS = re.compile(
    r"(base_model|lora_transformer|lora_unet|lycoris|transformer(?!_blocks)|diffusion_model|unet|model|module|_orig_mod)[._]"
)
_OTHER_NETWORKS = re.compile(r"encoder|decoder|controlnet|discriminator|teacher|\b(te\d?|vae|ema)\b")
_OTHER_METHODS = {"DoRA": ("dora_scale", "lora_magnitude"), "LoHa": ("hada_w",), "LoKr": ("lokr_",), "OFT": ("oft_",)}


def is_lora(checkpoint: Checkpoint) -> bool:
    return bool(ranks(checkpoint)) or any(name.endswith((".diff", ".diff_b")) for name in checkpoint.tensors)


def ranks(checkpoint: Checkpoint) -> list[int]:
    found = set()
    for name, weight in checkpoint.tensors.items():
        if "lora" in name and weight.shape and (key := _KEY.fullmatch(name)) and key["down"]:
            found.add(weight.shape[0])
    return sorted(found)


def read_lora(location: str | Path, shapes: Shapes, strength: float = 1.0, in_use: Sequence[Lora] = ()) -> Lora:
    """Read a LoRA for a denoiser with these tensor names and unpadded shapes, unless that has it `in_use` already."""
    file = _file_in(Path(location))
    versions = FileVersion.of(file), _config_version(file)
    if same := next((each for each in in_use if (each.file, each.config) == versions), None):
        return replace(same, strength=check_lora_strength(strength))
    return as_lora(read_checkpoint(file), shapes, strength)


def _config_version(file: Path) -> FileVersion:
    return FileVersion.of(file.parent / PEFT_CONFIG)


def as_lora(checkpoint: Checkpoint, shapes: Shapes, strength: float) -> Lora:
    strength = check_lora_strength(strength)
    for method, signs in _OTHER_METHODS.items():
        if any(sign in name for name in checkpoint.tensors for sign in signs):
            raise checkpoint.error(f"this is a {method} adapter, which is not supported; use a plain LoRA")
    if not is_lora(checkpoint):
        raise checkpoint.error("this is not a LoRA; `sana-sprint inspect` says what it is and where it goes")

    config, reader = _config_version(checkpoint.path), _Reader(checkpoint, shapes)
    for module, names in reader.modules().items():
        reader.read(module, names)
    if not (reader.factors or reader.differences):
        unmatched = list_some(checkpoint.tensors)
        raise checkpoint.error(f"no key matches this Sana denoiser ({unmatched}); use a LoRA made for Sana")
    if reader.unmatched:
        unmatched = list_some(reader.unmatched)
        log.warning("%s: left out %s, which the denoiser has no place for", checkpoint.path, unmatched)
    file = checkpoint.sources[0] if checkpoint.sources else FileVersion(checkpoint.path, None)
    return Lora(file, config, strength, reader.factors, reader.differences)


class _Reader:
    def __init__(self, checkpoint: Checkpoint, shapes: Shapes) -> None:
        self.factors: dict[str, Factors] = {}
        self.differences: dict[str, Difference] = {}
        self.unmatched: list[str] = []
        self._checkpoint, self._shapes = checkpoint, shapes
        self._alphas = Alphas(checkpoint)
        self._our_modules = _our_modules(shapes)

    def modules(self) -> dict[str, dict[str, str]]:
        """Map each of the LoRA's modules that the denoiser has to its tensors' names, by their roles."""
        modules: dict[str, dict[str, str]] = defaultdict(dict)
        for name in self._checkpoint.tensors:
            key = _KEY.fullmatch(name)
            module = _unwrapped(key["module"], self._our_modules) if key else ""
            if key is None or _flat(module) not in self._our_modules:
                self.unmatched.append(name)
                continue
            role = next(role for role in _ROLES if key[role])
            if role in modules[module]:
                cause = f"it holds several adapters ({list_some([name])}); save each to its own file"
                raise self._checkpoint.error(cause)
            modules[module][role] = name
        return modules

    def read(self, module: str, names: dict[str, str]) -> None:
        ours = self._our_modules[_flat(module)]
        # A modulation table is a tensor, not a module with a weight.
        weights = [each if each in self._shapes else f"{each}.weight" for each in ours]
        biases = [f"{each}.bias" for each in ours]
        if names.keys() & {"up", "down", "up_bias"}:
            up, down = self._pair(names, weights)
            scale = self._alphas.scale(module, names.get("alpha"), len(down))
            for weight, rows in zip(weights, up.chunk(len(weights)), strict=True):
                self.factors[weight] = Factors(rows, down, scale)
            self._read_difference(names.get("up_bias"), biases, scale)
        self._read_difference(names.get("weight_difference"), weights)
        self._read_difference(names.get("bias_difference"), biases)

    def _read_difference(self, name: str | None, targets: Sequence[str], scale: float = 1.0) -> None:
        if name is None:
            return
        if targets[0] not in self._shapes:
            self.unmatched.append(name)
            return
        values, shape = self._finite(name), tuple(self._shapes[targets[0]])
        stacked = (len(targets) * shape[0], *shape[1:])
        if without_ones(values.shape) != without_ones(stacked):
            raise self._other_size(f"{name} has the shape {tuple(values.shape)}, and its tensor {stacked}")
        for target, rows in zip(targets, values.reshape(stacked).chunk(len(targets)), strict=True):
            self.differences[target] = Difference(rows, scale)

    def _pair(self, names: dict[str, str], weights: Sequence[str]) -> tuple[Tensor, Tensor]:
        if not {"up", "down"} <= names.keys():
            raise self._checkpoint.error(f"tensor {list_some(names.values())} lacks its other half; save it again")
        shape = self._shapes[weights[0]]
        if len(shape) < 2 or not weights[0].endswith(".weight"):
            raise self._checkpoint.error(f"{names['up']} is for no matrix of Sana's; use a LoRA made for Sana")
        up, down = self._finite(names["up"]), self._finite(names["down"])
        outputs, inputs, kernel = len(weights) * shape[0], shape[1], tuple(shape[2:])
        rank = len(down) if down.ndim else 0
        allowed: list[tuple[tuple[int, ...], ...]] = [((outputs, rank), (rank, inputs))]
        if math.prod(kernel) > 1:
            # OneTrainer gives the convolution a single output, which it adds to every channel.
            forms = ((outputs, 1), (outputs, outputs), (1, outputs))
            allowed = [((rows, rank), (rank, columns, *kernel)) for rows, columns in forms]
        up, down = _as_matrix_if_1x1(up), _as_matrix_if_1x1(down)
        found = (tuple(up.shape), tuple(down.shape))
        if not rank or found not in allowed:
            raise self._other_size(
                f"{names['up']} and its other half have the shapes {found[0]} and {found[1]},"
                f" and the weight is {outputs} x {inputs}"
            )
        return up, down

    def _finite(self, name: str) -> Tensor:
        weight = self._checkpoint.tensors[name]
        if not weight.is_decodable or not (values := weight.dense()).isfinite().all():
            raise self._checkpoint.error(f"tensor {name} does not hold finite floats; use an earlier save of the LoRA")
        return values

    def _other_size(self, cause: str) -> SanaError:
        fix = "use it with the model that it was trained on"
        return self._checkpoint.error(f"it is for another size of Sana: {cause}; {fix}")


def _as_matrix_if_1x1(tensor: Tensor) -> Tensor:
    return tensor.flatten(1) if tensor.shape[2:] == (1, 1) else tensor


def _file_in(path: Path) -> Path:
    """Trainers write a folder, with the weights under a fixed name."""
    if not os.path.isdir(path):
        return path
    for stem in ("pytorch_lora_weights", PEFT_WEIGHTS):
        for suffix in (".safetensors", ".bin"):
            if (file := path / (stem + suffix)).is_file():
                return file
    raise SanaError(f"{path}: is a folder with no pytorch_lora_weights.safetensors; name the LoRA's file")


def _unwrapped(module: str, known: Container[str]) -> str:
    """Strip the prefix that a trainer left. What belongs to another network keeps it, and stays unknown."""
    module = INNER_WRAPPERS.sub("", module)
    while wrapper := _WRAPPERS.match(module):
        module = module[wrapper.end() :]
    if _OTHER_NETWORKS.search(module):
        return module
    parts = module.split(".")
    # Past a block's number, the rest of a name could pass for a layer outside the blocks.
    first_number = next((place for place, part in enumerate(parts) if part.isdigit()), len(parts))
    endings = (".".join(parts[start:]) for start in range(first_number))
    return next((ending for ending in endings if _flat(ending) in known), module)


def _flat(module: str) -> str:
    """Kohya's names have underscores for dots, so all names are compared that way."""
    return module.replace(".", "_").replace("time_embed_emb_", "time_embed_")


def _our_modules(shapes: Shapes) -> dict[str, list[str]]:
    """Return the modules of ours that each module of a LoRA may stand for."""
    ours = {name.removesuffix(".weight") for name in shapes if not name.endswith(".bias")}
    blocks = sum(name.endswith(".ff.conv_point") for name in ours)
    modules = {name: [name] for name in ours} | original.denoiser_modules(blocks)
    return {_flat(name): held for name, held in modules.items() if ours.issuperset(held)}
