"""Apple's and Intel's GPUs, which take a network whole and have no kernel for quantized weights."""

import torch

from ..devices.hardware import free_memory
from ..models.layers import Linear
from ..models.network import Network
from ..ops.matmul import dense
from ..weights.formats import DenseWeight, QuantizedWeight

_TO_KEEP_FREE = 2**32  # for the other networks as they are stored, and for a decode


def dequantize_if_there_is_room(network: Network, device: torch.device) -> None:
    """Otherwise each weight is dequantized for each use, which takes longer than its matmul."""
    linears = (layer for layer in network.all_layers() if isinstance(layer, Linear))
    quantized = [layer for layer in linears if isinstance(layer.matrix, QuantizedWeight)]
    needed = sum(layer.inputs * layer.outputs for layer in quantized) * network.dtype.itemsize
    if device.type in ("mps", "xpu") and (free_memory(device) or 0) >= needed + _TO_KEEP_FREE:
        for layer in quantized:
            layer.matrix = DenseWeight.of(dense(layer.matrix, layer.inputs, network.dtype))
