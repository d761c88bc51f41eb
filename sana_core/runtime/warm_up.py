"""A dry run that finds the kernels which a network will launch, so that they are built side by side."""

from itertools import groupby

import torch
import torch.nn.functional as F

from ..devices.hardware import computing_on
from ..devices.precision import choose_dtype
from ..devices.threads import on_this_thread
from ..errors import first_line, log
from ..models.autoencoder import Autoencoder
from ..models.gemma import Gemma
from ..models.layers import Network
from ..models.sana import Conditioning, Transformer
from ..ops.dispatch import in_int8, triton_kernels_for, uses_triton
from .runner import Runner


def start_gpu(device: torch.device) -> None:
    """Make a first call of cuBLAS, cuDNN and Triton. Starting them takes as long as reading the files."""
    if device.type == "cuda":
        with computing_on(device):
            x = torch.zeros(32, 32, 1, 32, device=device, dtype=choose_dtype(device))
            F.linear(x, x[0, :, 0], x[0, 0, 0])
            F.conv2d(x, x)
            if uses_triton(device) and (kernels := triton_kernels_for(device)):
                kernels.channel_ranges(x)


def warm_up(runner: Runner, device: torch.device) -> None:
    """Build the kernels of a network that is still on the host."""
    if not (uses_triton(device) and (kernels := triton_kernels_for(device))):
        return
    try:
        runner.enter(device)
        with computing_on(device), on_this_thread(in_int8, runner.is_int8), kernels.launch.dry_run():
            for unit in runner.units:
                unit.fuse()
            _dry_run(runner.network, device)
    except RuntimeError as error:  # The GPU may be full for now.
        log.debug("The kernels will be built as they are needed (%s)", first_line(error))
    finally:
        runner.leave()


def _dry_run(network: Network, device: torch.device) -> None:
    """Make the usual calls on small inputs, whose results do not matter."""
    if isinstance(network, Gemma):
        network.run_blocks(network.embed([[0] * 32]), network.empty_cache(), span=slice(1))
    elif isinstance(network, Transformer):
        latent = torch.empty(1, network.sizes.latent_channels, 32, 32, device=device)
        one = latent.new_ones(1)
        text = latent.new_empty(1, 64, network.sizes.text_size)
        captions = network.embed_captions(Conditioning(text, one.int(), one))
        _, modulations = network.embed_time(one, one)
        network.blocks[0](network.embed_image(latent), modulations[0], captions[0], latent.shape[2:], network.dtype)
    elif isinstance(network, Autoencoder):
        x = torch.empty(1, 8, 8, network.latent_channels, device=device, dtype=network.dtype)
        for _, alike in groupby(network.decoder_stages, lambda stage: (type(stage), stage.footprint)):
            x = next(alike)(x)
