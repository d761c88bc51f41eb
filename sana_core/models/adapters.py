"""LoRA beside a layer. The layer's own weights never change, so they stay quantized and come back exactly."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..devices.precision import at_least_float32
from ..ops.convolution import conv
from ..weights.low_rank import Difference, Factors, Lora

Owners = tuple[int, ...]  # LoRAs, by their place among those in use


class Strengths:
    """The LoRAs' strengths, as tensors that change in place. So a graph reads them as it reads any input."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype, self._values = at_least_float32(dtype), tuple[float, ...]()
        self._vectors: dict[tuple[Owners, torch.device], Tensor] = {}

    def of(self, owners: Owners, device: torch.device) -> Tensor:
        """Return the strength of each of these LoRAs."""
        if (owners, device) not in self._vectors:
            self._vectors[owners, device] = self._on_host(owners).to(device)
        return self._vectors[owners, device]

    @torch.inference_mode()
    def set(self, values: tuple[float, ...]) -> None:
        if values != self._values:
            self._values = values
            for (owners, _), vector in self._vectors.items():
                vector.copy_(self._on_host(owners))

    def _on_host(self, owners: Owners) -> Tensor:
        return torch.tensor([self._values[owner] for owner in owners], dtype=self._dtype)


@dataclass
class LayerChanges:
    """What any number of LoRAs do to one layer, by the number of the LoRA."""

    outputs: int
    factors: dict[int, Factors] = field(default_factory=dict)
    differences: dict[str, dict[int, Difference]] = field(default_factory=lambda: defaultdict(dict))  # by parameter


def changes_by_layer(loras: Sequence[Lora], shapes: Mapping[str, Sequence[int]]) -> dict[str, LayerChanges]:
    changes: dict[str, LayerChanges] = {}
    for owner, lora in enumerate(loras):
        for name, factors in lora.factors.items():
            layer = name.removesuffix(".conv_depth.weight" if factors.mixes_channels else ".weight")
            changes.setdefault(layer, LayerChanges(shapes[name][0])).factors[owner] = factors
        for name, difference in lora.differences.items():
            layer, _, parameter = name.rpartition(".")
            changes.setdefault(layer, LayerChanges(shapes[name][0])).differences[parameter][owner] = difference
    return changes


class Adapter(nn.Module):
    """Low-rank factors side by side along the rank, and a stack of differences for each parameter."""

    up: Tensor | None
    down: Tensor | None

    def __init__(self, changes: LayerChanges, strengths: Strengths, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self._strengths, self._dtype = strengths, dtype
        self._rank_owners = tuple(owner for owner, each in changes.factors.items() for _ in range(len(each.down)))
        self._difference_owners = {parameter: tuple(own) for parameter, own in changes.differences.items()}
        up = down = None
        if factors := changes.factors.values():
            scaled = [(each.up.float() * each.scale).expand(changes.outputs, -1) for each in factors]
            up = torch.cat(scaled, 1).to(device, dtype)
            down = torch.cat([each.down.float() for each in factors]).to(device, dtype)
        # Buffers move with the network. ComfyUI patches what the state dict lists, so they stay out of that.
        self.register_buffer("up", up, persistent=False)
        self.register_buffer("down", down, persistent=False)
        for parameter, differences in changes.differences.items():
            stack = torch.stack([each.values.float() * each.scale for each in differences.values()])
            are_matrices = parameter == "weight" and stack.ndim == 3
            stack = stack.to(device, dtype if are_matrices else at_least_float32(dtype))
            self.register_buffer(f"{parameter}_differences", stack, persistent=False)

    def forward(self, x: Tensor, result: Tensor) -> None:
        """Add to the `result` of a matmul, which may be some columns of a wider one."""
        rows = result.view(-1, result.shape[-1])
        if self.up is not None and self.down is not None:
            narrow = conv(x, self.down) if self.down.ndim == 4 else F.linear(x, self.down.to(x.dtype))
            narrow.mul_(self._strengths.of(self._rank_owners, x.device))
            rows.addmm_(narrow.flatten(0, -2), self.up.to(x.dtype).T)
        for weight, strength in self._differences("weight"):
            rows.addmm_(x.flatten(0, -2) * strength, weight.to(x.dtype).T)
        for bias, strength in self._differences("bias"):
            rows.add_(bias * strength)

    def merged(self, name: str, parameter: Tensor) -> Tensor:
        """Return a small parameter with its changes added."""
        total = parameter.to(at_least_float32(self._dtype))
        if name == "weight" and self.up is not None and self.down is not None:
            up = self.up * self._strengths.of(self._rank_owners, total.device)
            total = total + (up @ self.down.to(up.dtype).flatten(1)).view_as(total)
        for difference, strength in self._differences(name):
            total = total + difference * strength
        return total.to(torch.promote_types(parameter.dtype, self._dtype))

    def _differences(self, parameter: str) -> Iterable[tuple[Tensor, Tensor]]:
        if (stack := self._buffers.get(f"{parameter}_differences")) is None:
            return ()
        return zip(stack, self._strengths.of(self._difference_owners[parameter], stack.device), strict=True)
