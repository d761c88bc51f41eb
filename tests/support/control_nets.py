"""Small random ControlNets, in both published forms."""

import diffusers
import torch
from safetensors.torch import save_file

from benchmarks.random_models import random_weights
from support.models import TINY, tensors_of, under_nvidias_names

COPIES = 2


def write_control_net(folder, **changes):
    config = {key: value for key, value in TINY.denoiser.items() if key not in ("guidance_embeds", "qk_norm")}
    with torch.device("meta"):
        model = diffusers.SanaControlNetModel(**config | {"num_layers": COPIES} | changes)
    model.save_config(folder)
    save_file(random_weights(model, torch.float32, 7, "cpu"), folder / "diffusion_pytorch_model.safetensors")
    return folder


def write_nvidias(path, denoiser, control_net):
    """One file, from two Diffusers folders. The ControlNet's own embedders are left out."""
    named = under_nvidias_names(tensors_of(denoiser), 1024, blocks=9)
    own = tensors_of(control_net)
    for name, tensor in under_nvidias_names(own, 1024).items():
        if name.startswith("blocks."):
            _, number, rest = name.split(".", 2)
            named[f"controlnet.{number}.copied_block.{rest}"] = tensor
    for leaf in ("weight", "bias"):
        named[f"controlnet.0.before_proj.{leaf}"] = own[f"input_block.{leaf}"]
        named |= {f"controlnet.{at}.after_proj.{leaf}": own[f"controlnet_blocks.{at}.{leaf}"] for at in range(COPIES)}
    torch.save({"state_dict": named}, path)
    return path
