"""A dry run that finds the kernels which a network will launch, so that they are built side by side."""

from itertools import groupby, islice

import torch

from ..devices.hardware import computing_on
from ..errors import first_line, log
from ..models.autoencoder import Autoencoder
from ..models.conditioning import Conditioning
from ..models.gemma import Gemma
from ..models.network import Network
from ..models.transformer import Transformer
from ..ops.dispatch import triton_kernels_for, uses_triton
from .runner import runner_of


def warm_up(network: Network, device: torch.device) -> None:
    """Build the kernels of a network that is still on the host."""
    if not (uses_triton(device) and (kernels := triton_kernels_for(device))):
        return
    try:
        runner_of(network).enter(device)
        with computing_on(device), kernels.building.dry_run():
            _dry_run(network, device)
    except RuntimeError as error:  # such as a GPU that is full for now
        log.debug("The kernels will be built as they are needed (%s)", first_line(error))
    finally:
        runner_of(network).leave()


def _dry_run(network: Network, device: torch.device) -> None:
    """Make the usual calls on small inputs, whose results do not matter."""
    if isinstance(network, Gemma):
        for tokens in (32, 64):  # Quantized weights take other kernels for a long prompt.
            network.run_layers(network.embed([[0] * tokens]), network.empty_cache(), slice(1))
    elif isinstance(network, Transformer):
        latent = torch.empty(1, network.sizes.latent_channels, 32, 32, device=device)
        text = Conditioning.of(torch.empty(1, 64, network.sizes.text_width, device=device), 1.0)
        table_offset, _ = network.time_embed(latent.new_ones(1), latent.new_ones(1), network.dtype)
        # K-quant files store the first two blocks otherwise than the rest.
        list(islice(network.run_blocks(network.embed(latent), latent, table_offset, text), 3))
    elif isinstance(network, Autoencoder):
        x = torch.empty(1, 8, 8, network.latent_channels, device=device, dtype=network.dtype)
        for _, alike in groupby(network.decoder_stages(), lambda stage: (type(stage), stage.footprint)):
            x = next(alike)(x)
