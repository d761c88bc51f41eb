"""One network on a GPU.

Its small parameters are always there. Each large weight is either resident, or streamed: it stays on the host, and is
copied over for each use.
"""

from collections.abc import Collection, Sequence
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from ..devices.hardware import free_memory
from ..devices.host_memory import PinnedMemory
from ..models.gemma import Gemma
from ..models.layers import Conv, Linear, Network, SideBySide, frozen
from ..models.sana import ControlNet
from ..ops.matmul import dense
from ..weights.formats import DenseWeight, QuantizedWeight, Weight
from .layers import fuse

Plan = dict["Unit", torch.dtype | None]  # the resident units, each with the type that it is dequantized to
_TO_KEEP_FREE = 2**32  # beside dequantized weights: for the other networks as they are stored, and for a decode


class Unit:
    """Weights that move together: one layer's, or those of a group that runs as one matmul."""

    def __init__(self, module: SideBySide | Linear | Conv, is_occasional: bool) -> None:
        self.layers: Sequence[Linear | Conv] = module.linears if isinstance(module, SideBySide) else [module]
        self.on_host = [
            layer.matrix if isinstance(layer, Linear) else DenseWeight.of(layer.weight) for layer in self.layers
        ]
        self.is_occasional = is_occasional  # Not every picture needs it.
        self.is_resident = False
        self.is_pinned = False
        self.dequantized_to: torch.dtype | None = None
        self.group = module if isinstance(module, SideBySide) else None
        self._stored_bytes = sum(weight.data.nbytes for weight in self.on_host)

    @property
    def held_bytes(self) -> int:
        """What it takes while resident."""
        return self.device_bytes(self.dequantized_to)

    def device_bytes(self, dequantized_to: torch.dtype | None) -> int:
        if dequantized_to is None:
            return self._stored_bytes
        return sum(
            layer.inputs * layer.outputs * dequantized_to.itemsize
            if isinstance(layer, Linear) and isinstance(weight, QuantizedWeight)
            else weight.data.nbytes
            for layer, weight in zip(self.layers, self.on_host, strict=True)
        )

    def moves_under(self, plan: Plan) -> bool:
        return self.is_resident != (self in plan) or self.dequantized_to != plan.get(self)

    def fuse(self) -> None:
        """Let a group run as one matmul. On a CPU, that would only hold its weights twice."""
        if self.group and self.group.linears is self.layers:
            self.group.linears = fuse(self.group.linears)

    def unfuse(self) -> None:
        if self.group:
            self.group.linears = cast(tuple[Linear, ...], self.layers)

    def install(self, weights: Sequence[Weight]) -> None:
        """Give the layers these weights, and drop the matmul that was fused from the old ones."""
        for layer, weight in zip(self.layers, weights, strict=True):
            if isinstance(layer, Linear):
                layer.matrix = weight
            else:
                layer.weight = frozen(weight.data)
        self.unfuse()


class Placement:
    """Starts with every large weight streamed. The host's copies are kept, so leaving the GPU copies nothing."""

    def __init__(self, network: Network, device: torch.device) -> None:
        self.device = device
        self.units = _units(network)
        self.fusable = [unit for unit in self.units if unit.group]
        self.needs_pinning = True
        self.is_resident = not self.units  # all of it
        self._pinned_rooms: list[Tensor] = []
        large = {(layer, "weight") for unit in self.units for layer in unit.layers}
        self._small_on_host = [
            (module, name, tensor)
            for module in network.modules()
            for name, tensor in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
            if (module, name) not in large
        ]

    @property
    def resident_bytes(self) -> int:
        return sum(unit.held_bytes for unit in self.units if unit.is_resident)

    def enter(self) -> None:
        for module, name, tensor in self._small_on_host:
            moved = tensor.to(self.device, non_blocking=True)
            setattr(module, name, frozen(moved) if isinstance(tensor, nn.Parameter) else moved)

    def leave(self) -> None:
        for unit in self.units:
            unit.install(unit.on_host)
        for module, name, tensor in self._small_on_host:
            setattr(module, name, tensor)

    def evict(self, units: Collection[Unit]) -> None:
        for unit in (unit for unit in units if unit.is_resident):
            unit.is_resident = self.is_resident = False
            unit.dequantized_to = None
            self.needs_pinning = True
            unit.install(unit.on_host)

    def load(self, plan: Plan) -> None:
        for unit in (unit for unit in self.units if unit in plan and not unit.is_resident):
            unit.install(list(map(partial(self._uploaded, plan[unit]), unit.layers, unit.on_host)))
            unit.is_resident = True
            unit.dequantized_to = plan[unit]
            unit.fuse()
        self.is_resident = all(unit.is_resident for unit in self.units)

    @torch.inference_mode()
    def pin_streamed(self, memory: PinnedMemory) -> bool:
        """Pin the streamed weights, and return whether there was room for all."""
        self.needs_pinning = False
        for unit in (unit for unit in self.units if not (unit.is_resident or unit.is_pinned)):
            copies = (memory.copy(_laid_out(weight.data), self._pinned_rooms) for weight in unit.on_host)
            if len(pinned := [copy for copy in copies if copy is not None]) < len(unit.on_host):
                return False
            # The pinned copies take the place of the others, so that the host holds each weight once.
            unit.on_host = [weight.with_data(copy) for weight, copy in zip(unit.on_host, pinned, strict=True)]
            unit.is_pinned = True
            unit.install(unit.on_host)
        return True

    def _uploaded(self, dequantized_to: torch.dtype | None, layer: Linear | Conv, on_host: Weight) -> Weight:
        weight = on_host.with_data(_laid_out(on_host.data.to(self.device, non_blocking=True)))
        if dequantized_to and isinstance(layer, Linear) and isinstance(weight, QuantizedWeight):
            return DenseWeight.of(dense(weight, layer.inputs, dequantized_to))
        return weight


def _laid_out(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def _units(network: Network) -> list[Unit]:
    # Only a new prompt needs Gemma, and only some pictures a ControlNet or the encoder.
    occasional_part = network if isinstance(network, Gemma | ControlNet) else getattr(network, "encoder", None)
    occasional = set(occasional_part.modules() if occasional_part else ())
    modules = [module for module in network.modules() if isinstance(module, SideBySide | Linear | Conv)]
    grouped = {linear for module in modules if isinstance(module, SideBySide) for linear in module.linears}
    return [Unit(module, module in occasional) for module in modules if module not in grouped]


def dequantize_if_there_is_room(network: Network, device: torch.device) -> None:
    """Dequantize for Apple's and Intel's GPUs, where doing so for each use takes longer than the matmul."""
    linears = (layer for layer in network.modules() if isinstance(layer, Linear))
    quantized = [layer for layer in linears if isinstance(layer.matrix, QuantizedWeight)]
    needed = sum(layer.inputs * layer.outputs for layer in quantized) * network.dtype.itemsize
    if device.type in ("mps", "xpu") and (free_memory(device) or 0) >= needed + _TO_KEEP_FREE:
        for layer in quantized:
            layer.matrix = DenseWeight.of(dense(layer.matrix, layer.inputs, network.dtype))
