"""Reading a LoRA or one of its relatives, as any trainer writes it, into changes under our tensor names."""

import os
import re
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import torch
from torch import Tensor

from ..errors import SanaError, log
from ..files.versions import FileVersion
from ..limits import check_lora_strength
from ..models.layers import Linear, parameter_shapes
from ..models.sana import Denoiser
from ..runtime.runner import Runner
from ..weights.low_rank import Change, Difference, Lora
from . import lora_methods as methods
from . import original
from .checkpoint import INNER_WRAPPERS, Checkpoint, list_some, without_ones
from .lora_alpha import PEFT_CONFIG, PEFT_WEIGHTS, Alphas
from .reading import read_checkpoint

NOISE_LOADER = "the Sana Sprint Noise LoRA Loader, --noise-lora or noise_lora"
_HYPERNOISE_SCALE = 2.0  # its authors' alpha over their rank, for a file that has come without their config

_FACTORS = [f"{method}_{part}" for method in ("hada", "lokr") for part in ("w1", "w2", "t1", "t2")]
_FACTORS += [f"{name}_{half}" for name in _FACTORS if "_w" in name for half in "ab"]
# What each tensor of a module is, by the end of its name. PEFT may put the adapter's name before the last word.
_ROLES = {
    "down": r"lora[._](A|down)(\.\w+)?\.weight",
    "up": r"lora[._](B|up)(\.\w+)?\.weight",
    "up_bias": r"lora[._](B|up)(\.\w+)?\.bias",
    "mid": r"lora_mid\.weight",
    **{name: rf"{name}(\.\w+)?" for name in _FACTORS},
    "dora_scale": r"dora_scale",
    "magnitude": r"lora_magnitude_vector(\.\w+){0,2}",
    "alpha": r"alpha",
    "weight_difference": r"diff|w_norm",
    "bias_difference": r"diff_b|b_norm",
}
_ASIDE = {"alpha", "up_bias", "weight_difference", "bias_difference"}  # These are no part of a method's own formula.
_KEY = re.compile(r"(?P<module>.+?)\.(?:" + "|".join(f"(?P<{role}>{end})" for role, end in _ROLES.items()) + ")")
_WRAPPERS = re.compile(
    r"(base_model|lora_transformer|lora_unet|lycoris|transformer(?!_blocks)|diffusion_model|unet|model|module|_orig_mod)[._]"
)
_OTHER_NETWORKS = re.compile(r"encoder|decoder|controlnet|discriminator|teacher|\b(te\d?|vae|ema)\b")
_METHODS = (("LoKr", ".lokr_w1"), ("LoHa", ".hada_w1"), ("DoRA", ".dora_scale"), ("DoRA", ".lora_magnitude"))
_OTHER_METHODS = {"OFT": ".oft_", "GLoRA": ".a1.weight", "IA3": ".on_input"}
_FUSED = {"attn1.to_qkv": ("attn1.to_q", "attn1.to_k", "attn1.to_v"), "attn2.to_kv": ("attn2.to_k", "attn2.to_v")}


def is_lora(checkpoint: Checkpoint) -> bool:
    return bool(kind_of_lora(checkpoint))


def kind_of_lora(checkpoint: Checkpoint) -> str:
    """Return what to call it, or nothing if it is no LoRA."""
    names = checkpoint.tensors
    method = next((method for method, sign in _METHODS if any(sign in name for name in names)), "")
    keys = (_KEY.fullmatch(name) for name in names if "lora" in name)
    downs = (names[key.string] for key in keys if key and key["down"])
    if ranks := sorted({weight.shape[0] for weight in downs if weight.shape}):
        return f"{method or 'LoRA'} of rank {', '.join(map(str, ranks))}"
    return method or ("LoRA of whole differences" if any(name.endswith((".diff", ".diff_b")) for name in names) else "")


def read_lora(
    location: str | Path, denoiser: Runner[Denoiser], strength: float = 1.0, is_for_noise: bool = False
) -> Lora:
    """Read a LoRA for this denoiser, unless that is using it already."""
    file = file_in(Path(location))
    if not is_for_noise:
        refuse_hypernoise(file)
    elif not denoiser.network.sizes.is_sprint:
        raise SanaError(f"{file}: a noise LoRA is for Sprint, and this is plain Sana; leave it out")
    wanted = FileVersion.of(file), _config_version(file), is_for_noise
    for lora in denoiser.loras.in_use:
        if (lora.file, lora.config, lora.is_for_noise) == wanted:
            return replace(lora, strength=check_lora_strength(strength))
    return as_lora(read_checkpoint(file), denoiser.network, strength, is_for_noise)


def refuse_hypernoise(file: Path) -> None:
    """Refuse HyperNoise by its name, as it has the tensors of any LoRA."""
    folder = file.absolute().parent
    # In the hub's cache, the folder with its name lies above the snapshots.
    folder = folder.parent.parent if folder.parent.name == "snapshots" else folder
    if re.search(r"(?i)hyper[-_ ]?noise", f"{folder.name}/{file.name}"):
        raise SanaError(f"{file}: HyperNoise gives a wrong picture as a LoRA; use {NOISE_LOADER}")


def _config_version(file: Path) -> FileVersion:
    return FileVersion.of(file.parent / PEFT_CONFIG)


def as_lora(checkpoint: Checkpoint, denoiser: Denoiser, strength: float, is_for_noise: bool = False) -> Lora:
    strength = check_lora_strength(strength)
    for method, sign in _OTHER_METHODS.items():
        if any(sign in name for name in checkpoint.tensors):
            raise checkpoint.error(f"{method} adapters are not supported; use a LoRA, LoKr, LoHa or DoRA")
    if not is_lora(checkpoint):
        raise checkpoint.error("this is not a LoRA; `sana-sprint inspect` says what it is and where it goes")

    config = _config_version(checkpoint.path)
    reader = _Reader(checkpoint, denoiser, is_for_noise)
    with torch.autocast("cpu", enabled=False):  # A caller's would round the products of factors.
        for module, names in reader.modules().items():
            reader.read(module, names)
    if not reader.changes:
        raise checkpoint.error(
            f"no key matches this Sana denoiser ({list_some(checkpoint.tensors)}); use a LoRA made for Sana"
        )
    if reader.unmatched:
        log.warning(
            "%s: left out %s, which the denoiser has no place for", checkpoint.path, list_some(reader.unmatched)
        )
    if is_for_noise and "proj_out.weight" not in reader.changes:
        raise checkpoint.error("this is no noise LoRA, as it leaves proj_out alone; load it as an ordinary LoRA")
    file = checkpoint.sources[0] if checkpoint.sources else FileVersion(checkpoint.path, None)
    return Lora(file, config, strength, dict(reader.changes), is_for_noise)


class _Reader:
    def __init__(self, checkpoint: Checkpoint, denoiser: Denoiser, is_for_noise: bool) -> None:
        self.changes: dict[str, list[Change]] = defaultdict(list)
        self.unmatched: list[str] = []
        self._checkpoint = checkpoint
        self._denoiser = denoiser
        self._shapes = parameter_shapes(denoiser)
        self._alphas = Alphas(checkpoint, _HYPERNOISE_SCALE if is_for_noise else None)
        self._our_modules = _our_modules(self._shapes)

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
                raise self._checkpoint.error(
                    f"it holds several adapters ({list_some([name])}); save each to its own file"
                )
            modules[module][role] = name
        return modules

    def read(self, module: str, names: dict[str, str]) -> None:
        ours = self._our_modules[_flat(module)]
        # A modulation table is a tensor, not a module with a weight.
        weights = [name if name in self._shapes else f"{name}.weight" for name in ours]
        biases = [f"{name}.bias" for name in ours]
        if parts := {role: self._finite(name) for role, name in names.items() if role not in _ASIDE}:
            scale = self._alphas.scale(module, names.get("alpha"), methods.rank_of(parts))
            for weight, change in zip(weights, self._checked_changes(names, parts, weights, scale), strict=True):
                self.changes[weight].append(change)
            self._read_difference(names.get("up_bias"), biases, scale)
        self._read_difference(names.get("weight_difference"), weights)
        self._read_difference(names.get("bias_difference"), biases)

    def _read_difference(self, name: str | None, targets: Sequence[str], scale: float = 1.0) -> None:
        if name is None:
            return
        if targets[0] not in self._shapes:
            self.unmatched.append(name)
            return
        values = self._finite(name)
        shape = tuple(self._shapes[targets[0]])
        stacked = (len(targets) * shape[0], *shape[1:])
        if without_ones(values.shape) != without_ones(stacked):
            raise self._other_size(f"{name} has the shape {tuple(values.shape)}, and its tensor {stacked}")
        for target, rows in zip(targets, values.reshape(stacked).chunk(len(targets)), strict=True):
            self.changes[target].append(Difference(rows, scale))

    def _checked_changes(
        self, names: dict[str, str], parts: methods.Parts, weights: Sequence[str], scale: float
    ) -> Sequence[Change]:
        shown = list_some(names[role] for role in parts)
        outputs, *others = self._shapes[weights[0]]
        if not others or not weights[0].endswith(".weight"):
            raise self._checkpoint.error(f"{shown} is for no matrix of Sana's; use a LoRA made for Sana")
        try:
            return self._changes(parts, weights, (len(weights) * outputs, *others), scale)
        except KeyError:
            raise self._checkpoint.error(f"tensor {shown} lacks its other half; save it again") from None
        except (ValueError, RuntimeError, IndexError, TypeError):
            found = " and ".join(str(tuple(part.shape)) for part in parts.values())
            raise self._other_size(
                f"{shown} have the shapes {found}, and the weight is {len(weights) * outputs} x {others[0]}"
            ) from None

    def _changes(
        self, parts: methods.Parts, weights: Sequence[str], shape: methods.Shape, scale: float
    ) -> list[Change]:
        """Return a change for each of the weights, which the adapter may take as one. DoRA and LoHa need dense ones."""
        is_dora = "dora_scale" in parts or "magnitude" in parts
        if any(role.startswith("hada") for role in parts):
            delta = methods.hadamard(parts, shape) * scale
        elif any(role.startswith("lokr") for role in parts):
            pair = methods.kronecker(parts, shape, scale)
            if len(weights) == 1 and len(shape) == 2 and not is_dora:
                return [pair]
            delta = pair.dense().view(*shape)
        else:
            factors = methods.low_rank(parts, shape, scale)
            if not is_dora:
                return [replace(factors, up=rows) for rows in factors.up.chunk(len(weights))]
            delta = factors.dense().view(*shape)
        if is_dora:
            delta = methods.decomposed(torch.cat(list(map(self._weight, weights))), delta, parts)
        return list(map(Difference.compact, delta.chunk(len(weights))))

    def _weight(self, name: str) -> Tensor:
        layer = self._denoiser.get_submodule(name.removesuffix(".weight"))
        values = layer.matrix.dense()[:, : layer.inputs] if isinstance(layer, Linear) else layer.get_parameter("weight")
        return values.to("cpu", torch.float32)

    def _finite(self, name: str) -> Tensor:
        weight = self._checkpoint.tensors[name]
        if not weight.is_decodable or not (values := weight.dense()).isfinite().all():
            raise self._checkpoint.error(f"tensor {name} does not hold finite floats; use an earlier save of the LoRA")
        return values

    def _other_size(self, cause: str) -> SanaError:
        return self._checkpoint.error(
            f"it is for another size of Sana: {cause}; use it with the model that it was trained on"
        )


def file_in(path: Path) -> Path:
    """Return the LoRA's file. Trainers write a folder, with the weights under a fixed name."""
    if not os.path.isdir(path):
        return path
    for stem, suffix in product(("pytorch_lora_weights", PEFT_WEIGHTS), (".safetensors", ".bin")):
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
    """Return the name as Kohya writes it, with underscores for dots. All names are compared that way."""
    return module.replace(".", "_").replace("time_embed_emb_", "time_embed_")


def _our_modules(shapes: Mapping[str, methods.Shape]) -> dict[str, list[str]]:
    """Return the modules of ours that each module of a LoRA may stand for."""
    ours = {name.removesuffix(".weight") for name in shapes if not name.endswith(".bias")}
    blocks = sum(name.endswith(".ff.conv_point") for name in ours)
    modules = {name: [name] for name in ours} | original.denoiser_modules(blocks)
    for block, (fused, members) in product(range(blocks), _FUSED.items()):
        modules[f"transformer_blocks.{block}.{fused}"] = [f"transformer_blocks.{block}.{name}" for name in members]
    return {_flat(name): held for name, held in modules.items() if ours.issuperset(held)}
