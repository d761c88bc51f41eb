"""LoRAs in ComfyUI. Clones of a MODEL share one network, so each carries its LoRAs in its options to every call."""

from pathlib import Path
from typing import Any

from ...sana_core.errors import SanaError
from ...sana_core.models.network import parameter_shapes
from ...sana_core.weights.lora import read_lora
from .model import LORAS, SanaModel


def with_lora(model: Any, path: Path, strength: float) -> Any:
    if not isinstance(model.model, SanaModel):
        raise SanaError("this MODEL is not Sana; connect the Sana Sprint Denoiser Loader, or use the stock LoRA loader")
    denoiser = model.model.diffusion_model
    lora = read_lora(path, parameter_shapes(denoiser), strength)
    if strength == 0:
        return model
    clone = model.clone()
    options = clone.model_options["transformer_options"]
    options[LORAS] = (*options.get(LORAS, ()), lora)
    clone.size += lora.values * denoiser.dtype.itemsize
    return clone
