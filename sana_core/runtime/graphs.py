"""CUDA graph replay for calls that keep coming with the same shapes."""

import functools
import gc
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..devices.hardware import ROOMY_BYTES, fast_paths, free_memory, is_nvidia, is_out_of_memory
from ..errors import first_line, log

MAX_GRAPHS = 8
_IDLE_CALLS = 256  # A full cache gives up a graph only after this many calls without it, so it cannot thrash.


@dataclass
class _Graph:
    graph: torch.cuda.CUDAGraph
    function: Callable[..., Tensor]  # It keeps alive the tensors that the graph reads.
    inputs: list[Tensor]
    output: Tensor
    last_call: int


@functools.cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    # The allocator keeps a cache for every stream that it meets, so all captures share one.
    return torch.cuda.Stream(device)


def _drop_cublas_workspaces() -> None:
    """Drop cuBLAS's workspaces, as a graph must hold one of its own, made and dropped inside the capture.

    The one that PyTorch keeps for the stream is freed whenever `torch.compile` records a graph, and in newer versions
    when any graph of that stream is dropped. A replay that still used it would be an illegal memory access.
    """
    getattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None)()


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, pool: Any) -> Iterator[None]:
    """Record into `graph`. The garbage collector is off, as freeing a dropped model's graphs would spoil that."""
    with ExitStack() as undo:
        if gc.isenabled():
            gc.disable()
            undo.callback(gc.enable)
        _drop_cublas_workspaces()
        graph.capture_begin(pool=pool, capture_error_mode="thread_local")
        undo.callback(graph.capture_end)
        undo.callback(_drop_cublas_workspaces)
        yield


class Graphs:
    """Runs a function eagerly until the same call has come `patience` times, then records it and replays it.

    The graphs share one memory pool. That is safe because they run one at a time and keep no result in it.
    """

    def __init__(self, label: str, patience: int, most: int = MAX_GRAPHS) -> None:
        self.label = label
        self.enabled = True
        self.are_paused = False
        self.replays = 0
        self._patience = patience
        self._most = most
        self._calls = 0
        self._capture_failed = False
        self._graphs: dict[Hashable, _Graph] = {}
        self._eager_calls: deque[Hashable] = deque(maxlen=_IDLE_CALLS)

    def __len__(self) -> int:
        return len(self._graphs)

    def usable_on(self, device: torch.device) -> bool:
        return self.enabled and not self.are_paused and fast_paths.graphs and is_nvidia(device)

    def clear(self) -> None:
        self._graphs.clear()
        self._eager_calls.clear()
        self._capture_failed = False

    def run(self, function: Callable[..., Tensor], inputs: Sequence[Tensor], context: Hashable = None) -> Tensor:
        """Call or replay `function`. `context` must name all else than inputs and weights that decides its result."""
        if not self.usable_on(inputs[0].device):
            return function(*inputs)
        self._calls += 1
        key = context, fast_paths.kernels, *((tensor.shape, tensor.dtype) for tensor in inputs)
        if recorded := self._graphs.get(key):
            for kept, fresh in zip(recorded.inputs, inputs, strict=True):
                kept.copy_(fresh)
            recorded.graph.replay()
            self.replays += 1
            recorded.last_call = self._calls
            return recorded.output.clone()
        self._eager_calls.append(key)
        if not self._capture_failed and self._eager_calls.count(key) >= self._patience and self._make_room():
            return self._record(key, function, inputs)
        return function(*inputs)

    def _make_room(self) -> bool:
        if len(self._graphs) >= self._most:
            stalest = min(self._graphs, key=lambda key: self._graphs[key].last_call)
            if self._calls - self._graphs[stalest].last_call < _IDLE_CALLS:
                return False
            del self._graphs[stalest]
        return True

    def _record(self, key: Hashable, function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> Tensor:
        self._eager_calls = deque((other for other in self._eager_calls if other != key), _IDLE_CALLS)
        kept = [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs]
        device = kept[0].device
        home = torch.cuda.current_stream(device)
        side = _capture_stream(device)
        pool = next((recorded.graph.pool() for recorded in self._graphs.values()), None)
        graph = torch.cuda.CUDAGraph()
        side.wait_stream(home)
        try:
            with torch.cuda.stream(side):
                # This run gives the answer, and builds every kernel before the capture starts.
                output = function(*kept)
                if (free_memory(device) or 0) < ROOMY_BYTES:
                    torch.cuda.empty_cache()  # The allocator cannot hand its cache back during a capture.
                try:
                    with _capturing(graph, pool):
                        output.copy_(function(*kept))
                except Exception as error:  # Whatever it was, the run above has shown that the call itself works.
                    self._capture_failed = True
                    cause = "out of memory" if is_out_of_memory(error) else first_line(error)
                    log.warning("The %s runs without new CUDA graphs, which is slower (%s)", self.label, cause)
                else:
                    if not self._graphs:
                        log.info("CUDA graphs are on for the %s", self.label)
                    self._graphs[key] = _Graph(graph, function, kept, output, self._calls)
        finally:
            home.wait_stream(side)
        output.record_stream(home)
        return output.clone()
