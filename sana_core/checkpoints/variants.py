"""Which Sana a denoiser is, where several have the same tensors."""

import re
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

from ..errors import SanaError, log
from ..limits import CELL, MINIATURE_SIDE, NATIVE_SIDES
from ..weights.formats import Weight
from .checkpoint import Checkpoint
from .kinds import has_qk_norm, is_sprint
from .reading import config_beside

MINIATURE_TEXT_WIDTH = 64
PUBLISHED_SIZES = {(1152, 28): "0.6B", (2240, 20): "1.6B", (2240, 60): "4.8B"}  # by width and blocks

_MINIATURE = (128, 6, MINIATURE_TEXT_WIDTH)  # width, blocks and the text's width
# The 2K and 4K models are the only ones that add positions. Their interpolation_scale, by their side in pixels:
_POSITIONED = {2048: 1.0, 4096: 2.0}
_POSITIONED_WIDTH = 2240  # They were published only as Sana 1.0 of this width.
_SIDE_NAMES = {"512px": 512, "1024px": 1024, "2048px": 2048, "4096px": 4096, "2k": 2048, "4k": 4096}
_SIDE_NAME = re.compile(rf"(?<![a-z0-9])({'|'.join(_SIDE_NAMES)})(?:px)?(?![a-z0-9])")
# These are counts of training steps and GGUF's block types, which look like sides.
_NOT_A_SIDE = re.compile(r"(steps?|iters?|ckpt|checkpoint|q)[-_ ]\d+k|\d+k[-_ ](steps?|iter|images|imgs)")
_INNER_FOLDER = re.compile(r"transformer|controlnet|checkpoints|snapshots|[0-9a-f]{40}")
_TEACHER_TIMESTEP_SCALE = 0.001


def denoiser_config(checkpoint: Checkpoint, positions: Weight | None, class_name: str) -> dict[str, Any]:
    """Return the config. The file's header wins, then the config.json beside it, the tensors, and last the name."""
    width = checkpoint.size("patch_embed.proj.weight")
    blocks = checkpoint.count("transformer_blocks.")
    config: dict[str, Any] = {}
    if (width, blocks, checkpoint.size("caption_projection.linear_1.weight", 1)) == _MINIATURE:
        config["sample_size"] = MINIATURE_SIDE // CELL
    # NVIDIA's files hold a table of positions whether they use it or not. In Sana 1.0 its size gives the model away.
    if positions and not has_qk_norm(checkpoint.tensors):
        for side in NATIVE_SIDES:
            if positions.shape[1:2] == ((side // CELL) ** 2,):
                config |= _config_for_side(side)
    stated = _matching_config_beside(checkpoint, class_name, width, blocks) | checkpoint.config
    is_settled = is_sprint(checkpoint.tensors) or says_its_side(config | stated)
    if not is_settled and (named := _named_side(checkpoint.path)):
        log.info("%s: is taken for a %d px model, as its name says", checkpoint.path, named)
        config |= _config_for_side(named)
    states_time_scale = "timestep_scale" in stated or "_class_name" in stated  # Diffusers' config has a default.
    if has_qk_norm(checkpoint.tensors) and not (is_sprint(checkpoint.tensors) or states_time_scale):
        config["timestep_scale"] = _timestep_scale(checkpoint, PUBLISHED_SIZES.get((width, blocks)))
    return config | stated


def says_its_side(config: dict[str, Any]) -> bool:
    return any(config.get(key) is not None for key in ("sample_size", "interpolation_scale"))


def side_in_name(name: str) -> int | None:
    """Return the side in pixels that a name such as Sana_1600M_2Kpx gives, unless it gives none or several."""
    sides = {_SIDE_NAMES[word] for word in _SIDE_NAME.findall(_NOT_A_SIDE.sub(" ", name.lower()))}
    return sides.pop() if len(sides) == 1 else None


def _named_side(path: Path) -> int | None:
    """Return the side in the name of the file or of its model's folder, as Diffusers gives all files one name."""
    folder = next((outer.name for outer in path.absolute().parents if not _INNER_FOLDER.fullmatch(outer.name)), "")
    return side_in_name(path.name) or (side_in_name(folder) if "sana" in folder.lower() else None)


def with_native_side(checkpoint: Checkpoint, side: int | None) -> Checkpoint:
    """Take the user's word for the size that a plain Sana was trained on, or ask for it where it may matter."""
    if side is None:
        may_add_positions = checkpoint.size("patch_embed.proj.weight") == _POSITIONED_WIDTH
        if may_add_positions and not (has_qk_norm(checkpoint.tensors) or says_its_side(checkpoint.config)):
            log.warning(
                "%s: is taken for a 1024 px model, but Sana's 2K and 4K models have the same tensors. Put 1024px, 2K"
                " or 4K in the file's name to say which it is, or set native_size (--native-size)",
                checkpoint.path,
            )
        return checkpoint
    if not isinstance(side, Real) or side not in NATIVE_SIDES:
        raise SanaError(f"there is no Sana for {side!r} px; use one of {NATIVE_SIDES}")
    if is_sprint(checkpoint.tensors):
        log.warning("The native size tells plain Sana's models apart, so Sana Sprint ignores it")
        return checkpoint
    return replace(checkpoint, config=checkpoint.config | _config_for_side(side))


def _config_for_side(side: int) -> dict[str, float | None]:
    return {"sample_size": side // CELL, "interpolation_scale": _POSITIONED.get(side)}


def _matching_config_beside(checkpoint: Checkpoint, class_name: str, width: int, blocks: int) -> dict[str, Any]:
    """Return config.json if it describes this file. In a shared models folder, it may well describe another."""
    config = config_beside(checkpoint.path)
    if config.get("_class_name") not in (class_name, None):
        return {}
    actual = {"cross_attention_dim": width, "num_layers": blocks, "guidance_embeds": is_sprint(checkpoint.tensors)}
    if differing := [key for key, value in actual.items() if config.get(key) not in (value, None)]:
        log.warning("%s: the config.json beside it is left out, as its %s differs", checkpoint.path, differing[0])
        return {}
    return config


def _timestep_scale(checkpoint: Checkpoint, size: str | None) -> float:
    """Tell Sana 1.5 from Sprint's teacher, which has its tensors but takes times a thousand times smaller."""
    name = checkpoint.path.name.lower()
    if size == "0.6B":  # There is no Sana 1.5 this small.
        return _TEACHER_TIMESTEP_SCALE
    if size == "4.8B":  # There is no teacher this large.
        return 1.0
    if "teacher" in name:
        log.warning("%s: is taken for Sprint's teacher, as its name says; its tensors cannot tell", checkpoint.path)
        return _TEACHER_TIMESTEP_SCALE
    if not re.search(r"sana[-_ ]?1[._]?5", name):
        log.warning(
            "%s: is taken for Sana 1.5, but Sprint's teacher has the same tensors and would draw wrongly."
            " Put 'teacher' or 'sana1.5' in the file's name to say which it is",
            checkpoint.path,
        )
    return 1.0
