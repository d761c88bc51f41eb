"""Gemma as ComfyUI's CLIP."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import comfy.sd
import comfy.supported_models_base
import torch
from comfy import model_management
from torch import Tensor

from ...sana_core.devices.hardware import CPU
from ...sana_core.records.record import Record
from ...sana_core.runtime.components import Component
from ...sana_core.text import prompt
from ...sana_core.text.instruction import INSTRUCTION
from ...sana_core.text.tokenizer import Tokenizer, find_tokenizer
from .. import provenance
from ..checks import check_prompt, length_mark
from ..notices import say
from .foreign import TokenEntries
from .patcher import Holder, build_runner, manage, open_file, refuse_saving

_KEY = "sana_gemma"


@dataclass(eq=False)
class SanaTokenizer:
    core: Tokenizer
    is_sana = True

    def tokenize_with_weights(
        self, text: str, *args: Any, instruction: str = INSTRUCTION, **kwargs: Any
    ) -> dict[str, tuple[prompt.Tokens, Record]]:
        tokens = prompt.tokenize(self.core, text, instruction)
        check_prompt(text, kwargs)
        return TokenEntries({_KEY: (tokens, Record().with_settings(prompt=text, instruction=instruction))})


class SanaGemma(Holder):
    disable_offload = True
    dtypes: frozenset[torch.dtype] = frozenset()

    def encode_token_weights(self, tokens: dict[str, tuple[prompt.Tokens, Record]]) -> tuple[Tensor, Tensor]:
        prompt_tokens, record = tokens[_KEY]
        text = prompt.encode(self.runner, [prompt_tokens])[0][None].to(
            model_management.intermediate_device(), torch.float32
        )
        self.runner.require_finite(text)
        record = provenance.with_network(record, self.sana_loaded_by(), "llm")
        return provenance.with_records(text, [record]), length_mark(text, is_blank=not record["prompt"].strip())

    def set_clip_options(self, options: dict[str, Any]) -> None:
        if options.get("layer", -1) != -1:
            say("Sana reads Gemma's last layer, so CLIP Set Last Layer has no effect.")

    def reset_clip_options(self) -> None:
        """There are none to reset."""


class SanaCLIP(comfy.sd.CLIP):
    get_sd = state_dict_for_saving = refuse_saving

    def clone(self, *args: Any, **kwargs: Any) -> "SanaCLIP":
        clone = super().clone(*args, **kwargs)
        clone.__class__ = type(self)  # The stock method makes a plain CLIP.
        return clone

    def load_model(self, *args: Any, **kwargs: Any) -> Any:
        self.patcher.make_ready(0)
        return self.patcher


def _default_device() -> torch.device:
    # To save GPU memory ComfyUI would choose the CPU. Streaming saves as much, and is many times faster.
    device = model_management.get_torch_device()
    return device if device.type == "cuda" else model_management.text_encoder_device()


def load_clip(path: Path, dtype: str, on_cpu: bool) -> Any:
    device = CPU if on_cpu else _default_device()
    checkpoint = open_file(path, Component.GEMMA)
    encoder = SanaGemma(build_runner(checkpoint, Component.GEMMA, device, dtype))
    patcher = manage(encoder, device)
    tokenizer = SanaTokenizer(find_tokenizer(checkpoint))
    target = comfy.supported_models_base.ClipTarget(lambda **_: tokenizer, lambda **_: encoder)
    # An initial device that is never the load device keeps CLIP from loading through the patcher that we replace.
    places = {"load_device": device, "offload_device": CPU, "initial_device": torch.device("meta")}
    clip = SanaCLIP(target, model_options={**places, "dtype": encoder.network.dtype})
    patcher.is_clip = True
    patcher.hook_mode = clip.patcher.hook_mode
    clip.patcher = patcher
    return clip
