"""What the three networks have in common: precision, derived state, and safety in float16."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..errors import SanaError, log
from ..runtime.graphs import MAX_GRAPHS, Graphs
from ..weights.components import Component
from .layers import Layer


class Network(Layer):
    component: ClassVar[Component]

    def __init__(self, dtype: torch.dtype, graph_patience: int, most_graphs: int = MAX_GRAPHS) -> None:
        super().__init__()
        self.dtype = dtype  # of the activations; weights that are stored narrower are widened as they are used
        self.graphs = Graphs(self.component.label, graph_patience, most_graphs)
        self.raise_if_cancelled: Callable[[], None] | None = None  # called between layers; it may raise to cancel

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def clear_caches(self) -> None:
        """Drop all that was computed from the weights: fused copies, cached prompts, graphs.

        Moving the network does this. Whoever changes a weight in place must call it.
        """
        self.graphs.clear()
        for module in self.modules():
            if isinstance(module, Layer):
                module.derived.clear()

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self.clear_caches()
        return super()._apply(*args, **kwargs)

    def place(self, device: torch.device) -> None:
        """Like `to`, but straight into the layout that a GPU uses: rearranging later leaves holes in its memory."""
        if device.type != "cuda":
            self.to(device)
            return
        groups = [(layer, group) for layer in self.modules() if isinstance(layer, Layer) for group in layer.siblings()]
        to_join = {id(linear.weight) for layer, group in groups for linear in layer.siblings()[group]}

        def move(tensor: Tensor) -> Tensor:
            moved = tensor if id(tensor) in to_join else tensor.to(device)
            return moved.contiguous(memory_format=torch.channels_last) if moved.ndim == 4 else moved

        self._apply(move)
        for layer, group in groups:
            layer.joined(group, device)

    def reserve_bytes(self) -> int:
        """An estimate of the device memory that derived state keeps, on top of the weights."""
        raise NotImplementedError

    def check_cancelled(self, x: Tensor) -> None:
        if self.raise_if_cancelled and not (x.is_cuda and torch.cuda.is_current_stream_capturing()):
            self.raise_if_cancelled()

    def guarded(self, compute: Callable[[], Tensor]) -> Tensor:
        """Run on the network's device. What overflows float16 is run again in float32, which then stays on."""
        device = self.device
        with torch.inference_mode(), torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            result = compute()
            if self.dtype != torch.float16 or is_finite(result):
                return result
            del result
            self._compute_in(torch.float32)
            result = compute()
            if is_finite(result):
                log.warning("The %s overflowed float16, and now computes in float32", self.component.label)
            else:
                self._compute_in(torch.float16)
            return result

    def _compute_in(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.clear_caches()


def is_finite(tensor: Tensor) -> bool:
    return bool(finite_flag(tensor))


def finite_flag(tensor: Tensor) -> Tensor:
    """Stays on the device, so that asking does not wait for it."""
    if tensor.is_mps:  # its minimum and maximum can pass over a NaN
        return tensor.isfinite().all()
    return torch.stack(torch.aminmax(tensor)).isfinite().all()


def require_finite(flag: Tensor, component: Component) -> None:
    if not flag:
        raise SanaError(
            f"the {component.label} gave non-finite values, so there is no picture; its file or its input may be damaged:"
            " download the file again, or try dtype float32"
        )
