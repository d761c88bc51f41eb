"""A dry run that starts the build of every kernel that a network will launch, while other work goes on."""

import importlib.util

import torch
from torch import Tensor

from ..errors import first_line, log
from ..ops import Operations
from ..ops.dispatch import by_kernel, kernels_for, uses_kernels
from ..runtime.devices import ROOMY_BYTES, free_memory
from ..weights.formats import PackedWeight, Weight
from .network import Network


class _WithoutArithmetic(Operations):
    """cuBLAS and cuDNN would take their time over shapes that never come again."""

    def __init__(self, stays_packed: bool) -> None:
        self._stays_packed = stays_packed

    @staticmethod
    def fetch(*weights: Tensor, device: torch.device) -> Tensor:
        shape = (sum(map(len, weights)), *weights[0].shape[1:])
        return torch.empty(shape, dtype=weights[0].dtype, device=device)

    @staticmethod
    def conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1, groups: int = 1) -> Tensor:
        height, width = (side // stride + 1 - weight.shape[-1] % 2 for side in x.shape[1:3])
        return x.new_empty(len(x), height, width, len(weight))

    def linear(self, x: Tensor, weight: Weight, bias: Tensor | None = None) -> Tensor:
        if isinstance(weight, PackedWeight):
            by_kernel("unpack", weight.data[:1], weight.quant, x.shape[-1], x.dtype)
            if self._stays_packed:
                by_kernel("packed_linear", x, weight.data, None if bias is None else bias.to(x.dtype), weight.quant)
        return x.new_empty(*x.shape[:-1], len(weight.data))


def start_triton(device: torch.device, with_png_filter: bool = False) -> None:
    """Ahead of any network, in the background. It takes a second or two the first time."""
    if importlib.util.find_spec("triton") and uses_kernels(device) and (kernels := kernels_for(device)):
        kernels.building.start_triton()
        if with_png_filter:
            with kernels.building.rehearsal():
                kernels.paeth_rows(torch.empty(0, 1, 3, dtype=torch.float32, device=device))


def get_ready(network: Network, device: torch.device) -> None:
    """Start building the kernels of a network that is still on the host."""
    if not (uses_kernels(device) and (kernels := kernels_for(device))):
        return
    try:
        network.enter(device)
        network.use_operations(_WithoutArithmetic(stays_packed=(free_memory(device) or 0) < 2 * ROOMY_BYTES))
        with network.uncancelled(), torch.inference_mode(), torch.cuda.device(device), kernels.building.rehearsal():
            network.rehearse()
    except RuntimeError as error:  # such as a GPU that is full for now
        log.debug("The kernels will be built as they are needed (%s)", first_line(error))
    finally:
        network.leave()
        network.use_operations(Operations())
