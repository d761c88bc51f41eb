"""Planting channels that are 1,000 times larger than the rest, as trained networks have them."""

import re

import torch
from torch.nn import Module

from sana_core.loading import Model

_TIMES = 1000
_CHANNEL = 3
_IN_DENOISER = re.compile(r"transformer_blocks\.(0|4|8|12|16|20|24)\.attn2\.to_out\.0\.bias")
_IN_DECODER = re.compile(r"decoder\.up_blocks\.\d\.\d\.(conv1|norm)\.bias")
_IN_GEMMA = "layers.1.post_feedforward_layernorm.weight"


@torch.inference_mode()
def plant(denoiser: Module, vae: Module, gemma: Module, gemma_offset: int) -> None:
    """Plant them in one channel of each residual stream, and between each pair of the decoder's convolutions."""
    for network, pattern in ((denoiser, _IN_DENOISER), (vae, _IN_DECODER)):
        for name, parameter in network.named_parameters():
            if pattern.fullmatch(name):
                parameter[_CHANNEL] = _TIMES
    gemma.get_parameter(_IN_GEMMA)[_CHANNEL] = _TIMES + gemma_offset


def plant_in_ours(model: Model) -> None:
    runners = (model.denoiser, model.vae, model.gemma)
    memory = model.denoiser.memory
    for runner in runners:
        runner.leave()  # so that the host's copies change
        runner.clear_caches()
    # Our norms hold the one that transformers adds.
    plant(model.denoiser.network, model.vae.network, model.gemma.network, gemma_offset=1)
    if memory is not None:
        memory.add(runners)
