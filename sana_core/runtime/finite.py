"""Turning NaN and infinity into an error that names their cause, so that no picture is black."""

import math

import torch
from torch import Tensor

from ..devices.precision import checksum, is_finite
from ..errors import BrokenModelError
from ..models.network import Network, named_weights
from .runner import runner_of


def require_finite(network: Network, result: Tensor) -> None:
    if not math.isfinite(checksum(result)):
        precision = "float16, and in float32 too" if network.dtype == torch.float16 else network.precision
        raise BrokenModelError(
            f"the {network.label} gave non-finite values in {precision}, so there is no picture; {_cause(network)}"
        )


def _cause(network: Network) -> str:
    for name, weight in named_weights(network):
        if not is_finite(weight.dense()):
            file = runner_of(network).sources[0].path
            return f"tensor {name} of {file} is not finite itself, so download or convert that file again"
    has_lora = any(layer.adapter is not None for layer in network.all_layers())
    fix = "lower the LoRA's strength" if has_lora else "check its input, and that its file is the right one"
    return f"its weights are finite, so {fix}{', or try dtype float32' if network.dtype == torch.bfloat16 else ''}"


class FiniteChecks:
    """On a GPU the checks wait for `settle`, so that queueing the next stage need not wait for them."""

    def __init__(self) -> None:
        self._pending: list[tuple[Network, Tensor]] = []

    def add(self, network: Network, result: Tensor) -> None:
        self._pending.append((network, checksum(result)))
        if not result.is_cuda:
            self.settle()

    def settle(self) -> None:
        pending, self._pending = self._pending, []
        if not math.isfinite(sum(total for _, total in pending)):  # They all share one trip to the host.
            for network, total in pending:
                require_finite(network, total)
