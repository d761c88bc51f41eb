"""LoRA beside a layer. The layer's own weights never change, so they stay quantized and come back exactly."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..devices.precision import at_least_float32
from ..ops.convolution import conv
from ..weights.low_rank import Difference, Factors, Lora


@dataclass
class LayerChanges:
    """What any number of LoRAs do to one layer."""

    outputs: int
    factors: list[Factors] = field(default_factory=list)
    differences: dict[str, list[Difference]] = field(default_factory=lambda: defaultdict(list))  # by parameter


def changes_by_layer(loras: Sequence[Lora], shapes: Mapping[str, Sequence[int]]) -> dict[str, LayerChanges]:
    changes: dict[str, LayerChanges] = {}
    for lora in loras:
        for name, factors in lora.factors.items():
            layer = name.removesuffix(".conv_depth.weight" if factors.mixes_channels else ".weight")
            changes.setdefault(layer, LayerChanges(shapes[name][0])).factors.append(factors)
        for name, difference in lora.differences.items():
            layer, _, parameter = name.rpartition(".")
            changes.setdefault(layer, LayerChanges(shapes[name][0])).differences[parameter].append(difference)
    return changes


class Adapter(nn.Module):
    """Low-rank factors side by side along the rank, and the sum of the differences for each parameter."""

    up: Tensor | None
    down: Tensor | None

    def __init__(self, changes: LayerChanges, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype
        up = down = None
        if factors := changes.factors:
            scaled = [(each.up.float() * each.scale).expand(changes.outputs, -1) for each in factors]
            up = torch.cat(scaled, 1).to(device, dtype)
            down = torch.cat([each.down.float() for each in factors]).to(device, dtype)
        # Buffers move with the network. ComfyUI patches what the state dict lists, so they stay out of that.
        self.register_buffer("up", up, persistent=False)
        self.register_buffer("down", down, persistent=False)
        for parameter, differences in changes.differences.items():
            total = torch.stack([each.values.float() * each.scale for each in differences]).sum(0)
            is_matrix = parameter == "weight" and total.ndim == 2
            total = total.to(device, dtype if is_matrix else at_least_float32(dtype))
            self.register_buffer(f"{parameter}_difference", total, persistent=False)

    def forward(self, x: Tensor, result: Tensor) -> None:
        """Add to the `result` of a matmul, which may be some columns of a wider one."""
        rows = result.view(-1, result.shape[-1])
        if self.up is not None and self.down is not None:
            narrow = conv(x, self.down) if self.down.ndim == 4 else F.linear(x, self.down.to(x.dtype))
            rows.addmm_(narrow.flatten(0, -2), self.up.to(x.dtype).T)
        if (weight := self._difference("weight")) is not None:
            rows.addmm_(x.flatten(0, -2), weight.to(x.dtype).T)
        if (bias := self._difference("bias")) is not None:
            rows.add_(bias)

    def merged(self, name: str, parameter: Tensor) -> Tensor:
        """Return a small parameter with its changes added."""
        total = parameter.to(at_least_float32(self._dtype))
        if name == "weight" and self.up is not None and self.down is not None:
            total = total + (self.up.float() @ self.down.float().flatten(1)).view_as(total)
        if (difference := self._difference(name)) is not None:
            total = total + difference
        return total.to(torch.promote_types(parameter.dtype, self._dtype))

    def _difference(self, parameter: str) -> Tensor | None:
        return self._buffers.get(f"{parameter}_difference")
