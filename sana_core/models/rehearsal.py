"""A dry run that starts the build of every kernel that a network will launch, while other work goes on."""

import importlib

import torch
from torch import Tensor

from ..errors import first_line, log
from ..ops import Operations
from ..ops.dispatch import uses_kernels
from .network import Network


class _WithoutWeights(Operations):
    @staticmethod
    def fetch(*weights: Tensor, device: torch.device) -> Tensor:
        shape = (sum(map(len, weights)), *weights[0].shape[1:])
        return torch.empty(shape, dtype=weights[0].dtype, device=device)


def start_building_kernels(network: Network, device: torch.device) -> None:
    """For a network that is still on the host. It also makes PyTorch load cuBLAS and cuDNN meanwhile."""
    if not uses_kernels(device):
        return
    building = importlib.import_module("..ops.kernels.building", __package__)
    cancel, network.raise_if_cancelled = network.raise_if_cancelled, None
    try:
        network.enter(device)
        network.use_operations(_WithoutWeights())
        with torch.inference_mode(), torch.cuda.device(device), building.rehearsal():
            network.rehearse()
    except RuntimeError as error:  # such as a GPU that is full for now
        log.debug("The kernels will be built as they are needed (%s)", first_line(error))
    finally:
        network.raise_if_cancelled = cancel
        network.leave()
        network.use_operations(Operations())
