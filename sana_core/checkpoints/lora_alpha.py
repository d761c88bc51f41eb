"""A LoRA's alpha, which trainers keep in many places."""

import json
import math
import re
from typing import Any

from ..errors import BAD_JSON, log
from .checkpoint import Checkpoint, list_some
from .reading import config_beside

PEFT_WEIGHTS = "adapter_model"
PEFT_CONFIG = "adapter_config.json"
_ALPHA_KEYS = ("lora_alpha", "network_alpha", "ss_network_alpha", "lora_linear_alpha", "linear_alpha", "alpha")
_NO_VALUE = ("", "none", "null", "dynamic")
# Other things have an alpha too, and a caption's tag may be called so.
_NOT_THE_ADAPTER = re.compile(r"^text_encoder|(?<![a-z])(optim[a-z]*|ema|loss|scheduler|noise|tag|datasets?)(?![a-z])")


class Alphas:
    """Alpha comes from a module's own tensor, else from the header, else from PEFT's config. Else it is the rank."""

    def __init__(self, checkpoint: Checkpoint, known_scale: float | None = None) -> None:
        self._checkpoint = checkpoint
        self._default_scale = known_scale or 1
        is_peft = checkpoint.has("base_model.") or checkpoint.path.stem == PEFT_WEIGHTS
        self._settings = _header_settings(checkpoint)
        if is_peft and "lora_adapter_metadata" not in checkpoint.metadata:
            self._settings |= config_beside(checkpoint.path, PEFT_CONFIG)
        self._is_rslora = any(
            str(self._settings.get(key)).lower() in ("true", "1") for key in ("use_rslora", "rs_lora")
        )
        self._alpha = next((self._settings[key] for key in _ALPHA_KEYS if key in self._settings), None)
        if self._alpha is None and not known_scale and not any(name.endswith(".alpha") for name in checkpoint.tensors):
            self._warn_of_the_default(is_peft)

    def scale(self, module: str, alpha_tensor: str | None, rank: int | None) -> float:
        """Return what a module's change is multiplied by."""
        # Where the tensors show no rank, LyCORIS applies no alpha, and PEFT takes the rank from its config.
        if rank is None and (alpha_tensor or "r" not in self._settings):
            return 1.0
        try:
            rank = int(self._stated("rank_pattern", module, self._settings["r"])) if rank is None else rank
            if alpha_tensor:
                scale = float(self._checkpoint.tensors[alpha_tensor].dense()) / rank
            else:
                usual = rank * self._default_scale if self._alpha is None else self._alpha
                alpha = self._stated("alpha_pattern", module, usual)
                scale = float(alpha) / (math.sqrt(rank) if self._is_rslora else rank)
        except (ValueError, TypeError, AttributeError, RuntimeError, ArithmeticError, re.error):
            scale = math.nan
        if not math.isfinite(scale):
            raise self._checkpoint.error(f"the alpha of {list_some([module])} is not a number; save the LoRA again")
        return scale

    def _stated(self, patterns: str, module: str, default: Any) -> Any:
        """Return the value of the first of these patterns of PEFT's that matches the module."""
        values = self._settings.get(patterns) or {}
        matching = (value for pattern, value in values.items() if re.fullmatch(rf"(.*\.)?({pattern})", module))
        return next(matching, default)

    def _warn_of_the_default(self, is_peft: bool) -> None:
        path = self._checkpoint.path
        if unread := [key for key in self._settings if "alpha" in key and key != "alpha_pattern"]:
            log.warning("%s: its header's %s is not understood, so alpha is the rank", path, list_some(unread))
        elif is_peft:
            log.warning("%s: has no adapter_config.json beside it, so alpha is taken to be the rank", path)


def _header_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the header's entries, with those of Diffusers' object over them.

    Other objects are not read. They hold a trainer's whole config, whose alpha may be in the weights already.
    """
    settings = _plain_keys(checkpoint.metadata)
    if (diffusers := checkpoint.metadata.get("lora_adapter_metadata")) is not None:
        try:
            settings |= _plain_keys(json.loads(diffusers))
        except BAD_JSON as error:
            raise checkpoint.damaged("the settings in its header are not readable") from error
    return settings


def _plain_keys(entries: dict[str, Any]) -> dict[str, Any]:
    """Return the entries under one spelling, as keys come as transformer.lora_alpha or Network Alpha."""
    return {
        re.sub(r"[- ]", "_", key.strip().lower().rpartition(".")[2]): value
        for key, value in entries.items()
        if not _NOT_THE_ADAPTER.search(key.strip().lower()) and str(value).strip().lower() not in _NO_VALUE
    }
