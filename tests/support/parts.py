"""Single parts with random weights, from Diffusers' configs."""

import diffusers
import torch
from safetensors.torch import save_file

from benchmarks.random_models import LITE_DECODER, random_weights
from support.models import TINY

LITE = (
    TINY.vae
    | LITE_DECODER
    | {"decoder_block_out_channels": (8, 8, 16, 32, 32, 64), "decoder_layers_per_block": (0, 1, 1, 1, 1, 1)}
)


def write_part(folder, config, dtype=torch.bfloat16):
    with torch.device("meta"):
        model = (diffusers.SanaTransformer2DModel if "num_layers" in config else diffusers.AutoencoderDC)(**config)
    model.save_config(folder)
    save_file(random_weights(model, dtype, 0, "cpu"), folder / "diffusion_pytorch_model.safetensors")
    return folder
