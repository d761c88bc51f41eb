"""What the networks have in common: precision, derived state, and safety in float16."""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from ..errors import SanaError, log
from ..files.versions import FileVersion, require_unchanged
from ..ops import Operations
from ..runtime.devices import CPU, current, free_memory, is_out_of_memory
from ..runtime.graphs import MAX_GRAPHS, Graphs
from ..runtime.precision import FLOAT8, checksum, dtype_name, is_finite
from ..weights.components import Component
from ..weights.formats import DenseWeight, Weight
from .layers import Layer, Linear
from .placement import Placement


class SharedMemory(Protocol):
    """What a network asks of `GpuMemory`."""

    def free_bytes(self) -> int: ...
    def prepare(self, *networks: "Network") -> None: ...
    def can_give_way(self) -> bool: ...
    def give_way(self) -> None: ...


class Network(Layer):
    component: ClassVar[Component]

    def __init__(self, dtype: torch.dtype, graph_patience: int, most_graphs: int = MAX_GRAPHS) -> None:
        super().__init__()
        self.dtype = dtype  # of the activations; weights that are stored narrower are widened as they are used
        self.graphs = Graphs(self.label, graph_patience, most_graphs)
        self.host_cache: dict[Hashable, Any] = {}  # derived state that outlasts a move
        self.placement: Placement | None = None
        self.memory: SharedMemory | None = None
        self.sources: list[FileVersion] = []
        self.mapped_files: list[FileVersion] = []  # the sources, if the weights still lie in them
        self.raise_if_cancelled: Callable[[], None] | None = None  # called between layers

    @property
    def label(self) -> str:
        return self.component.label

    @property
    def device(self) -> torch.device:
        return self.placement.device if self.placement else next(self.parameters()).device

    def use_operations(self, operations: Operations) -> None:
        self.clear_caches()
        for layer in self._layers():
            layer.ops = operations

    def float8_layers(self) -> Sequence[Layer]:
        """Those in which FP8 saves more than converting their input costs."""
        return []

    def use_float8(self, layers: Collection[Layer]) -> None:
        """In these layers, and in no others. A network that is on a GPU leaves it."""
        self.leave()
        self.clear_caches()
        for layer in self._layers():
            layer.in_float8 = layer in layers

    @property
    def precision(self) -> str:
        are_in_float8 = [layer.in_float8 for layer in self.float8_layers()]
        if not any(are_in_float8):
            return dtype_name(self.dtype)
        return FLOAT8 if all(are_in_float8) else f"partly {FLOAT8}"

    def clear_caches(self) -> None:
        """Drop all that was computed from the weights. Whoever changes a weight must call this."""
        self.host_cache.clear()
        self._clear_device_state()

    def _clear_device_state(self) -> None:
        """Fused copies, cached prompts and graphs."""
        self.graphs.clear()
        for layer in self._layers():
            layer.derived.clear()

    def _layers(self) -> list[Layer]:
        return [module for module in self.modules() if isinstance(module, Layer)]

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self.leave()
        self._clear_device_state()
        return super()._apply(*args, **kwargs)

    @torch.inference_mode()
    def enter(self, device: torch.device) -> None:
        """Make ready to run on a GPU, with all large weights streamed. `GpuMemory` then makes resident what fits."""
        self.leave()
        self._clear_device_state()
        self.placement = Placement(self, device)
        self.placement.enter()
        self._move_adapters(device)

    @torch.inference_mode()
    def leave(self) -> None:
        """Give up the GPU."""
        if self.placement is not None:
            self._clear_device_state()
            self.placement.leave()
            self._move_adapters(CPU)
            self.placement = self.memory = None
            self.graphs.are_paused = False

    def _move_adapters(self, device: torch.device) -> None:
        for layer in self._layers():
            if layer.adapter is not None:
                layer.adapter.to(device)

    def prepare(self, *others: "Network") -> None:
        """Before a job, which the `others` take part in."""
        if self.memory is not None:
            self.memory.prepare(self, *others)

    def free_bytes(self) -> int | None:
        """What it may use for its work, or None where the device does not say."""
        return free_memory(self.device) if self.memory is None else self.memory.free_bytes()

    def occasional_parts(self) -> Sequence[torch.nn.Module]:
        """Those that not every picture needs, and so the first to be streamed."""
        return []

    def rehearse(self) -> None:
        """Make the usual calls on small inputs, whose results do not matter."""
        raise NotImplementedError

    @contextmanager
    def uncancelled(self) -> Iterator[None]:
        cancel, self.raise_if_cancelled = self.raise_if_cancelled, None
        try:
            yield
        finally:
            self.raise_if_cancelled = cancel

    def check_cancelled(self, x: Tensor) -> None:
        is_recording = x.is_cuda and torch.cuda.is_current_stream_capturing()
        if self.raise_if_cancelled and not is_recording:
            self.raise_if_cancelled()

    def run(self, compute: Callable[[], Tensor]) -> Tensor:
        """Compute on the network's device. A mapped file that changes meanwhile spoils the result."""
        require_unchanged(self.mapped_files)
        result = self._without_overflow(compute)
        require_unchanged(self.mapped_files)
        return result

    def _without_overflow(self, compute: Callable[[], Tensor]) -> Tensor:
        """What overflows float16 is run again in float32, which then stays on."""
        with torch.inference_mode(), current(self.device):
            result = self._within_memory(compute)
            if self.dtype != torch.float16 or is_finite(result):
                return result
            del result
            self._compute_in(torch.float32)
            result = self._within_memory(compute)
            if is_finite(result):
                log.warning("The %s overflowed float16, and now computes in float32", self.label)
            else:
                self._compute_in(torch.float16)
            return result

    def _within_memory(self, compute: Callable[[], Tensor]) -> Tensor:
        while True:
            try:
                return compute()
            except RuntimeError as error:
                if not (is_out_of_memory(error) and self.memory and self.memory.can_give_way()):
                    raise
            self.memory.give_way()  # out here, where the error no longer holds the tensors of the failed run

    def _compute_in(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.clear_caches()

    def require_finite(self, total: Tensor) -> None:
        """`total` is the `checksum` of something that this network gave."""
        if not math.isfinite(total):
            precision = "float16, and in float32 too" if self.dtype == torch.float16 else self.precision
            raise SanaError(
                f"the {self.label} gave non-finite values in {precision}, so there is no picture;"
                f" {self._cause_of_non_finite_values()}"
            )

    def _cause_of_non_finite_values(self) -> str:
        for name, weight in named_weights(self):
            if not is_finite(weight.dense()):
                file = self.sources[0].path if self.sources else "its file"
                return f"tensor {name} of {file} is not finite itself, so download or convert that file again"
        has_lora = any(layer.adapter is not None for layer in self._layers())
        mend = "lower the LoRA's strength" if has_lora else "check its input, and that its file is the right one"
        if self.dtype == torch.bfloat16:
            mend += ", or try dtype float32"
        return f"its weights are finite, so {mend}"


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
        if not math.isfinite(sum(total for _, total in pending)):  # one trip to the host for all of them
            for network, total in pending:
                network.require_finite(total)


def named_weights(root: torch.nn.Module) -> Iterator[tuple[str, Weight]]:
    """Every parameter, in its format."""
    for path, module in root.named_modules():
        for leaf, parameter in module.named_parameters(recurse=False):
            is_matrix = isinstance(module, Linear) and leaf == "weight"
            yield f"{path}.{leaf}".removeprefix("."), module.matrix if is_matrix else DenseWeight.of(parameter)


def parameter_shapes(root: torch.nn.Module) -> dict[str, tuple[int, ...]]:
    """Of all parameters, as they would be unpacked and without padding."""
    shapes = {name: tuple(parameter.shape) for name, parameter in root.named_parameters()}
    for path, module in root.named_modules():
        if isinstance(module, Linear):
            shapes[f"{path}.weight"] = (module.outputs, module.inputs)
    return shapes
