"""LoRA beside a layer. The layer's own weights never change, so they stay quantized and come back exactly."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..devices.precision import at_least_float32
from ..ops.convolution import conv
from ..weights.low_rank import Change, Difference, Factors, Kronecker, Lora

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
    """What any number of LoRAs do to one layer. Each change comes with the number of its LoRA."""

    outputs: int
    factors: list[tuple[int, Factors]] = field(default_factory=list)
    kroneckers: list[tuple[int, Kronecker]] = field(default_factory=list)
    differences: dict[str, list[tuple[int, Difference]]] = field(default_factory=dict)  # by parameter

    def add(self, owner: int, parameter: str, change: Change) -> None:
        if isinstance(change, Factors):
            self.factors.append((owner, change))
        elif isinstance(change, Kronecker):
            self.kroneckers.append((owner, change))
        else:
            self.differences.setdefault(parameter, []).append((owner, change))


def changes_by_layer(loras: Mapping[int, Lora], shapes: Mapping[str, Sequence[int]]) -> dict[str, LayerChanges]:
    layers: dict[str, LayerChanges] = {}
    for owner, lora in loras.items():
        for name, changes in lora.changes.items():
            for change in changes:
                layer, _, parameter = name.rpartition(".")
                if isinstance(change, Factors) and change.mixes_channels:
                    layer = layer.removesuffix(".conv_depth")
                layers.setdefault(layer, LayerChanges(shapes[name][0])).add(owner, parameter, change)
    return layers


class Adapter(nn.Module):
    """Low-rank factors side by side along the rank, LoKr's pairs, and a stack of differences for each parameter."""

    up: Tensor | None
    down: Tensor | None

    def __init__(self, changes: LayerChanges, strengths: Strengths, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self._strengths, self._dtype = strengths, dtype
        self._rank_owners = tuple(owner for owner, each in changes.factors for _ in range(len(each.down)))
        self._difference_owners = {name: tuple(owner for owner, _ in own) for name, own in changes.differences.items()}
        self._kronecker_owners = tuple(owner for owner, _ in changes.kroneckers)
        up = down = None
        if factors := [each for _, each in changes.factors]:
            scaled = [(each.up.float() * each.scale).expand(changes.outputs, -1) for each in factors]
            up = torch.cat(scaled, 1).to(device, dtype)
            down = torch.cat([each.down.float() for each in factors]).to(device, dtype)
        # Buffers move with the network. ComfyUI patches what the state dict lists, so they stay out of that.
        self.register_buffer("up", up, persistent=False)
        self.register_buffer("down", down, persistent=False)
        for number, (_, pair) in enumerate(changes.kroneckers):
            self.register_buffer(f"first_{number}", (pair.first * pair.scale).to(device, dtype), persistent=False)
            self.register_buffer(f"second_{number}", pair.second.to(device, dtype), persistent=False)
        for parameter, differences in changes.differences.items():
            stack = torch.stack([each.values.float() * each.scale for _, each in differences])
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
        for number, owner in enumerate(self._kronecker_owners):
            first, second = (getattr(self, f"{side}_{number}").to(x.dtype) for side in ("first", "second"))
            # Each token, folded into a matrix, is multiplied from both sides. The product itself is never built.
            folded = F.linear(x.reshape(len(rows), first.shape[1], -1), second)
            rows.addcmul_((first @ folded).flatten(1), self._strengths.of((owner,), x.device))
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
