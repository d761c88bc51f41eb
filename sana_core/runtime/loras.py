"""LoRAs beside a network's layers. Their weights never change, so they stay quantized and come back exactly."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from ..devices.precision import at_least_float32
from ..models.layers import GatedDepthwise, Linear, Network, SideBySide, frozen, parameter_shapes
from ..ops.convolution import gated
from ..weights.low_rank import Change, Difference, Factors, Kronecker, Lora

Owners = tuple[int, ...]  # LoRAs, by their place among those in use
OwnedChange = tuple[int, str, Change]  # its LoRA's place, its parameter's name, and the change
_MOST_IDLE = 4
_IDLE_BYTES = 128 * 2**20


class Strengths:
    """The LoRAs' strengths, as tensors that change in place. So a graph reads them as it reads any input."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = at_least_float32(dtype)
        self._values: tuple[float, ...] = ()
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


class Adapter(nn.Module):
    """What any number of LoRAs do to one layer: their factors side by side, LoKr's pairs, and whole differences."""

    up: Tensor
    down: Tensor

    def __init__(self, changes: Sequence[OwnedChange], outputs: int, strengths: Strengths, dtype: torch.dtype) -> None:
        super().__init__()
        self.parameter_names = {parameter for _, parameter, _ in changes}
        self._strengths = strengths
        self._dtype = dtype
        factors = [(owner, change) for owner, _, change in changes if isinstance(change, Factors)]
        self._rank_owners = tuple(owner for owner, pair in factors for _ in pair.down)
        if factors:
            ups = [(pair.up.float() * pair.scale).expand(outputs, -1) for _, pair in factors]
            self.register_buffer("up", torch.cat(ups, 1).to(dtype))
            self.register_buffer("down", torch.cat([pair.down.to(dtype) for _, pair in factors]))
        self._kroneckers = []  # Each is its owner and the number in its buffers' names.
        self._differences = []  # Each is its owner, its parameter and that number.
        for number, (owner, parameter, change) in enumerate(changes):
            if isinstance(change, Kronecker):
                self._kroneckers.append((owner, number))
                self.register_buffer(f"first_{number}", (change.first * change.scale).to(dtype))
                self.register_buffer(f"second_{number}", change.second.to(dtype))
            elif isinstance(change, Difference):
                self._differences.append((owner, parameter, number))
                is_matrix = parameter == "weight" and change.values.ndim == 2
                values = change.values.float() * change.scale
                self.register_buffer(f"difference_{number}", values.to(dtype if is_matrix else at_least_float32(dtype)))

    def forward(self, x: Tensor, result: Tensor) -> None:
        """Add to the `result` of a matmul, which may be some columns of a wider one."""
        rows = result.view(-1, result.shape[-1])
        if self._rank_owners:
            narrow = ops.conv(x, self.down) if self.down.ndim == 4 else F.linear(x, self.down.to(x.dtype))
            narrow.mul_(self._strengths.of(self._rank_owners, x.device))
            rows.addmm_(narrow.flatten(0, -2), self.up.to(x.dtype).T)
        for owner, number in self._kroneckers:
            first, second = (self.get_buffer(f"{side}_{number}").to(x.dtype) for side in ("first", "second"))
            # Each token, folded into a matrix, is multiplied from both sides. The product itself is never built.
            folded = F.linear(x.reshape(len(rows), first.shape[1], -1), second)
            rows.addcmul_((first @ folded).flatten(1), self._strengths.of((owner,), x.device))
        for weight, strength in self._differences_of("weight", x.device):
            rows.addmm_(x.flatten(0, -2) * strength, weight.to(x.dtype).T)
        for bias, strength in self._differences_of("bias", x.device):
            rows.add_(bias * strength)

    def merged(self, name: str, parameter: Tensor) -> Tensor:
        """Return a small parameter with its changes added."""
        total = parameter.to(at_least_float32(self._dtype))
        if name == "weight" and self._rank_owners:
            up = self.up * self._strengths.of(self._rank_owners, total.device)
            total = total + (up @ self.down.to(up.dtype).flatten(1)).view(total.shape)
        for difference, strength in self._differences_of(name, total.device):
            total = total + difference * strength
        return total.to(torch.promote_types(parameter.dtype, self._dtype))

    def _differences_of(self, name: str, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        for owner, parameter, number in self._differences:
            if parameter == name:
                yield self.get_buffer(f"difference_{number}"), self._strengths.of((owner,), device)[0]


class Site(NamedTuple):
    """Where an adapter acts."""

    is_for_noise: bool
    path: str
    mixes_channels: bool  # It is a full convolution beside a depthwise one.


@dataclass(eq=False)
class Combination:
    """The adapters of some LoRAs. Each comes with its site, the module to change, and its columns there."""

    loras: tuple[Lora, ...]
    strengths: Strengths
    adapters: list[tuple[Site, nn.Module, slice, Adapter]]
    device: torch.device | None = None

    @cached_property
    def nbytes(self) -> int:
        return sum(buffer.nbytes for *_, adapter in self.adapters for buffer in adapter.buffers())

    def is_of(self, loras: Sequence[Lora]) -> bool:
        return [id(lora.changes) for lora in loras] == [id(lora.changes) for lora in self.loras]


class Loras:
    """The LoRAs that a network uses. They touch its layers only inside `applied`."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._plain = self.current = Combination((), Strengths(network.dtype), [])
        self._idle: list[Combination] = []  # the last one used first

    @property
    def in_use(self) -> tuple[Lora, ...]:
        return self.current.loras

    @property
    def built(self) -> set[Combination]:
        return {self._plain, self.current, *self._idle}

    def use(self, loras: Sequence[Lora]) -> None:
        """Put these in the place of those in use. That costs nothing if only their strengths differ.

        Building adapters takes as long as several pictures on a GPU, so the last few are kept for their next turn.
        """
        if not self.current.is_of(loras):
            known = next((each for each in (self._plain, *self._idle) if each.is_of(loras)), None)
            self._set_aside(known)  # The old ones go first, so that running out of memory leaves the plain model.
            strengths = Strengths(self._network.dtype)
            self.current = known or Combination(tuple(loras), strengths, list(self._build(loras, strengths)))
        self.current.strengths.set(tuple(lora.strength for lora in loras))
        self.current.loras = tuple(loras)

    def _set_aside(self, wanted: Combination | None) -> None:
        idle = [each for each in (self.current, *self._idle) if each is not wanted and each.loras][:_MOST_IDLE]
        totals = accumulate(each.nbytes for each in idle)
        self._idle = [each for each, total in zip(idle, totals, strict=True) if total <= _IDLE_BYTES]
        self.current = self._plain

    def _build(self, loras: Sequence[Lora], strengths: Strengths) -> Iterable[tuple[Site, nn.Module, slice, Adapter]]:
        by_site: dict[Site, list[OwnedChange]] = {}
        for owner, lora in enumerate(loras):
            for name, changes in lora.changes.items():
                path, _, parameter = name.rpartition(".")
                for change in changes:
                    site = Site(lora.is_for_noise, path, isinstance(change, Factors) and change.mixes_channels)
                    by_site.setdefault(site, []).append((owner, parameter, change))
        shapes = parameter_shapes(self._network)
        groups = _columns_in_groups(self._network)
        for site, owned in by_site.items():
            layer = self._network.get_submodule(site.path)
            _, parameter, _ = owned[0]
            outputs = shapes[f"{site.path}.{parameter}".removeprefix(".")][0]
            adapter = Adapter(owned, outputs, strengths, self._network.dtype)
            yield site, *groups.get(layer, (layer, slice(None))), adapter

    def to(self, device: torch.device) -> None:
        self._idle = [each for each in self._idle if each.device == device]
        if device != self.current.device:
            self.current.device = None  # The move may run out of memory halfway.
            for *_, adapter in self.current.adapters:
                adapter.to(device)
            self.current.device = device

    @contextmanager
    def applied(self, device: torch.device, for_noise: bool = False) -> Iterator[None]:
        """Let the ordinary LoRAs act on the network, or else the noise LoRA."""
        self.to(device)
        with ExitStack() as undo:
            if for_noise:  # The last layer then gives only its LoRA's branch.
                undo.enter_context(self._network.get_submodule("proj_out").register_forward_hook(_zeroed))
            for site, layer, columns, adapter in self.current.adapters:
                if site.is_for_noise != for_noise:
                    continue
                if isinstance(layer, Linear | SideBySide):
                    undo.enter_context(layer.register_forward_hook(partial(_add_branch, adapter, columns)))
                elif site.mixes_channels and isinstance(layer, GatedDepthwise):
                    vars(layer)["forward"] = partial(_gated_with_branch, adapter, layer)
                    undo.callback(delattr, layer, "forward")
                else:
                    for name in adapter.parameter_names:
                        undo.callback(setattr, layer, name, getattr(layer, name))
                        setattr(layer, name, frozen(adapter.merged(name, getattr(layer, name))))
            yield


def _columns_in_groups(network: Network) -> dict[nn.Module, tuple[nn.Module, slice]]:
    """Return the group that each grouped layer runs in, and its columns there. A fused layer is never called itself."""
    columns: dict[nn.Module, tuple[nn.Module, slice]] = {}
    for group in (module for module in network.modules() if isinstance(module, SideBySide)):
        members = [member for linear in group.linears for member in getattr(linear, "members", [linear])]
        for member, stop in zip(members, accumulate(member.outputs for member in members), strict=True):
            columns[member] = (group, slice(stop - member.outputs, stop))
    return columns


def _zeroed(layer: nn.Module, inputs: Any, result: Tensor) -> Tensor:
    return result.zero_()


def _add_branch(adapter: Adapter, columns: slice, layer: nn.Module, inputs: tuple[Tensor], result: Tensor) -> None:
    adapter(inputs[0], result[..., columns])


def _gated_with_branch(adapter: Adapter, layer: GatedDepthwise, x: Tensor) -> Tensor:
    """Run `GatedDepthwise` in its steps, as the adapter comes in between them."""
    x = F.silu(x, inplace=True)
    mixed = ops.conv(x, layer.weight, layer.bias, groups=x.shape[-1])
    adapter(x, mixed)
    return gated(mixed)
