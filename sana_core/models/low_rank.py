"""LoRA as a branch beside a layer. The layer's weight never changes, so it stays packed and comes back exactly."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from ..weights.lora import Factors


class LowRank(nn.Module):
    """Any number of LoRAs for one layer, side by side along the rank."""

    up: Tensor
    down: Tensor

    def __init__(self, stacked: Sequence[Factors], outputs: int, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        up = torch.cat([(each.up.float() * each.scale).expand(outputs, -1) for each in stacked], 1)
        down = torch.cat([each.down.float() for each in stacked])
        # Buffers move with the network. ComfyUI patches what the state dict lists, so they stay out of that.
        self.register_buffer("up", up.to(device, dtype), persistent=False)
        self.register_buffer("down", down.to(device, dtype), persistent=False)

    def forward(self, x: Tensor, result: Tensor) -> None:
        """Add the branch to the layer's `result`, which may be some columns of a wider one."""
        narrow = ops.conv(x, self.down) if self.down.ndim == 4 else F.linear(x, self.down.to(x.dtype))
        result.view(-1, result.shape[-1]).addmm_(narrow.flatten(0, -2), self.up.to(x.dtype).T)

    def as_weight(self) -> Tensor:
        return self.up.float() @ self.down.float().flatten(1)


class JoinedLowRank(nn.Module):
    """The branches of layers that run as one product, each with its layer's first column."""

    def __init__(self, branches: Sequence[tuple[int, nn.Module]]) -> None:
        super().__init__()
        self.branches = branches

    def forward(self, x: Tensor, result: Tensor) -> None:
        for start, branch in self.branches:
            assert isinstance(branch, LowRank)
            branch(x, result[..., start : start + len(branch.up)])
