"""A custom node that gives an SDXL denoiser with constant weights (5 GB), for Sana to share a card with."""

from typing import Any

import comfy.ops
import comfy.sd
import comfy.supported_models
import torch

_SHAPE = {
    "image_size": 32,
    "in_channels": 4,
    "out_channels": 4,
    "num_classes": "sequential",
    "num_res_blocks": [2, 2, 2],
    "channel_mult": [1, 2, 4],
    "transformer_depth_middle": 10,
    "transformer_depth_output": [0, 0, 0, 2, 2, 2, 10, 10, 10],
    "use_spatial_transformer": True,
    "legacy": False,
}


class _EagerLayers(comfy.ops.disable_weight_init):
    Linear = torch.nn.Linear  # ComfyUI's own may have no weight, and so no shape, until it is loaded


class LargeModel:
    RETURN_TYPES = ("MODEL", "CONDITIONING", "LATENT")
    FUNCTION = "load"

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {}}

    def load(self) -> tuple[Any, ...]:
        sdxl = comfy.supported_models.SDXL
        config = sdxl(sdxl.unet_config | _SHAPE)
        config.custom_operations = _EagerLayers
        outline = config.get_model({}, device=torch.device("meta")).diffusion_model
        weights = {name: torch.full(each.shape, 1e-4, dtype=torch.half) for name, each in outline.state_dict().items()}
        conditioning = [[torch.zeros(1, 77, 2048), {"pooled_output": torch.zeros(1, 1280)}]]
        return comfy.sd.load_diffusion_model_state_dict(weights), conditioning, {"samples": torch.zeros(1, 4, 128, 128)}


NODE_CLASS_MAPPINGS = {"LargeModel": LargeModel}
