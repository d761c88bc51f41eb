"""Running one network: where its weights are, its graphs, cancelling, and a second try after a failure."""

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor

from ..devices.hardware import CPU, computing_on, free_memory, is_out_of_memory
from ..devices.precision import is_finite
from ..errors import log
from ..files.versions import FileVersion, require_unchanged
from ..models.autoencoder import Autoencoder
from ..models.network import Network
from ..models.transformer import Transformer
from .graphs import MAX_GRAPHS, Graphs
from .placement import Placement

if TYPE_CHECKING:
    from .gpu_memory import GpuMemory

AUTOENCODER_GRAPHS = 2


def runner_of(network: Network) -> "Runner":
    network.runner = network.runner or Runner(network)
    return network.runner


class Runner:
    def __init__(self, network: Network) -> None:
        self._network = weakref.ref(network)  # A cycle would keep a dropped model's memory.
        # A picture calls a transformer up to four times, so a size that never comes back is never recorded.
        patience = 5 if isinstance(network, Transformer) else 3
        most = AUTOENCODER_GRAPHS if isinstance(network, Autoencoder) else MAX_GRAPHS
        self.graphs = Graphs(network.label, patience, most)
        self.placement: Placement | None = None
        self.memory: GpuMemory | None = None
        self.sources: list[FileVersion] = []
        self.mapped_files: list[FileVersion] = []  # These are the sources, if the weights still lie in them.
        self._raise_if_cancelled: Callable[[], None] = lambda: None

    @property
    def network(self) -> Network:
        return cast(Network, self._network())

    @torch.inference_mode()
    def enter(self, device: torch.device) -> None:
        """Get ready to run on a GPU, with all large weights streamed. `GpuMemory` then makes resident what fits."""
        self.leave()
        self.network.clear_device_caches()
        self.placement = Placement(self.network, device)
        self.placement.enter()
        self._move_adapters(device)

    @torch.inference_mode()
    def leave(self) -> None:
        if self.placement is not None:
            self.placement.leave()
            self._move_adapters(CPU)
            self.placement = self.memory = None
            self.graphs.are_paused = False
            self.network.clear_device_caches()  # This comes last, as a dropped network goes with its graphs.

    def _move_adapters(self, device: torch.device) -> None:
        for layer in self.network.all_layers():
            for adapter in filter(None, (layer.adapter, layer.noise_adapter)):
                adapter.to(device)

    def prepare(self, *others: Network) -> None:
        """Settle the GPU's memory before a job, in which the `others` take part too."""
        if self.memory is not None:
            self.memory.prepare(self, *map(runner_of, others))

    def free_bytes(self) -> int | None:
        """Return the memory that the work may use, or None where the device does not say."""
        return free_memory(self.network.device) if self.memory is None else self.memory.free_bytes()

    def cancel_with(self, raise_if_cancelled: Callable[[], None]) -> None:
        self._raise_if_cancelled = raise_if_cancelled
        for block in getattr(self.network, "blocks", ()):
            block.register_forward_pre_hook(lambda *_: self.check_cancelled())

    def check_cancelled(self) -> None:
        if not (self.placement and torch.cuda.is_current_stream_capturing()):
            self._raise_if_cancelled()

    def run(self, compute: Callable[[], Tensor]) -> Tensor:
        """Compute on the network's device. A mapped file that changes meanwhile spoils the result."""
        require_unchanged(self.mapped_files)
        with computing_on(self.network.device):
            result = self._without_overflow(compute)
        require_unchanged(self.mapped_files)
        return result

    def _without_overflow(self, compute: Callable[[], Tensor]) -> Tensor:
        """What overflows float16 is run again in float32.

        A transformer then stays in float32. An autoencoder overflows only on some pictures, and so goes back.
        """
        result = self._within_memory(compute)
        if self.network.dtype != torch.float16 or is_finite(result):
            return result
        del result
        self._compute_in(torch.float32)
        stays = False
        try:
            result = self._within_memory(compute)
            if is_finite(result):
                stays = not isinstance(self.network, Autoencoder)
                outcome = "now computes" if stays else "ran this picture again"
                log.warning("The %s overflowed float16, and %s in float32", self.network.label, outcome)
            return result
        finally:
            if not stays:
                self._compute_in(torch.float16)

    def _within_memory(self, compute: Callable[[], Tensor]) -> Tensor:
        while True:
            try:
                return compute()
            except RuntimeError as error:
                if not (is_out_of_memory(error) and self.memory and self.memory.can_offload()):
                    raise
            self.memory.offload()  # Out here, the error no longer holds the tensors of the failed run.

    def _compute_in(self, dtype: torch.dtype) -> None:
        self.network.dtype = dtype
        self.network.clear_caches()
