"""The owner of one network: where its weights are, its caches and LoRAs, and a second try after a failure."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar

import torch
from torch import Tensor

from ..devices.hardware import CPU, computing_on, free_memory, is_out_of_memory
from ..devices.host_memory import reusing_memory
from ..devices.precision import INT8, checksum, dtype_name, is_finite
from ..devices.threads import on_this_thread
from ..errors import BrokenModelError, log
from ..files.versions import FileVersion, require_unchanged
from ..models.autoencoder import Autoencoder, Upsample
from ..models.layers import Network, named_weights
from ..models.sana import Transformer
from ..models.taesana import Taesana
from ..ops.dispatch import in_int8
from ..weights.low_rank import Lora
from .components import Component
from .graphs import MAX_GRAPHS, Graphs
from .layers import Cache
from .loras import Loras
from .placement import Placement, Unit

if TYPE_CHECKING:
    from .gpu_memory import GpuMemory

AUTOENCODER_GRAPHS = 2
Net = TypeVar("Net", bound=Network, covariant=True)


class Runner(Generic[Net]):
    """All work on a network goes through `run`. The network itself knows nothing of its runner."""

    def __init__(self, network: Net, component: Component, sources: list[FileVersion], is_mapped: bool) -> None:
        self.network = network
        self.component = component
        self.label = network.kind if isinstance(network, Taesana) else component.label
        self.sources = sources
        self.mapped_files = sources if is_mapped else []  # The weights still lie in these.
        # A picture calls a transformer up to four times, so a size that never comes back is never recorded.
        patience = 5 if isinstance(network, Transformer) else 3
        self.graphs = Graphs(self.label, patience, AUTOENCODER_GRAPHS if component is Component.VAE else MAX_GRAPHS)
        self.loras = Loras(network)
        self.device_cache = Cache()
        self.host_cache = Cache()  # This one outlasts a move.
        self.placement: Placement | None = None
        self.memory: GpuMemory | None = None
        self.is_int8 = False  # in its large layers
        self.check_cancelled: Callable[[], None] = lambda: None
        self._upsamples = [module for module in network.modules() if isinstance(module, Upsample)]

    @property
    def device(self) -> torch.device:
        """Where the network runs. On a CUDA device, its large weights may be streamed from the host."""
        return self.placement.device if self.placement else next(self.network.parameters()).device

    @property
    def precision(self) -> str:
        return INT8 if self.is_int8 else dtype_name(self.network.dtype)

    @property
    def units(self) -> list[Unit]:
        return self.placement.units if self.placement else []

    def use_loras(self, loras: Sequence[Lora]) -> None:
        built = self.loras.built
        self.loras.use(loras)
        if self.loras.built != built:  # A graph holds on to its adapters.
            self.graphs.clear()

    def clear_caches(self) -> None:
        """Drop all that was computed from the weights. Whoever changes a weight must call this."""
        self.host_cache.clear()
        self._clear_device_caches()

    def _clear_device_caches(self) -> None:
        self.graphs.clear()
        self.device_cache.clear()
        for unit in self.units:
            unit.unfuse()

    @torch.inference_mode()
    def enter(self, device: torch.device) -> None:
        """Get ready to run on a GPU, with all large weights streamed. `GpuMemory` then makes resident what fits."""
        self.leave()
        self.placement = Placement(self.network, device)
        self.placement.enter()
        for stage in self._upsamples:  # A CPU computes these afresh, as that is cheap beside their memory.
            vars(stage)["kernels"] = partial(self.device_cache.remember, id(stage), stage.kernels)

    @torch.inference_mode()
    def leave(self) -> None:
        """Give the network its own layers and weights back. Whoever moves it must call this first."""
        self._clear_device_caches()
        self.loras.to(CPU)
        if self.placement is not None:
            self.placement.leave()
            self.placement = self.memory = None
            self.graphs.are_paused = False
            for stage in self._upsamples:
                vars(stage).pop("kernels", None)

    def prepare(self, *others: "Runner") -> None:
        """Settle the GPU's memory before a job, in which the `others` take part too."""
        if self.memory is not None:
            self.memory.prepare(self, *others)

    def free_bytes(self) -> int | None:
        """Return the memory that the work may use, or None where the device does not say."""
        return free_memory(self.device) if self.memory is None else self.memory.free_bytes()

    def cancel_with(self, raise_if_cancelled: Callable[[], None]) -> None:
        """Have a function called before each block and stage."""

        def check_cancelled(*_: object) -> None:
            if not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()):
                raise_if_cancelled()

        self.check_cancelled = check_cancelled
        for block in getattr(self.network, "blocks", ()):
            block.register_forward_pre_hook(check_cancelled)

    def run(self, compute: Callable[[], Tensor]) -> Tensor:
        """Compute on the network's device. A mapped file that changes meanwhile spoils the result."""
        require_unchanged(self.mapped_files)
        with computing_on(self.device), on_this_thread(in_int8, self.is_int8), reusing_memory():
            result = self._within_memory(compute)
            if self.network.dtype == torch.float16 and not is_finite(result):
                del result
                result = self._in_float32(compute)
        require_unchanged(self.mapped_files)
        return result

    def _in_float32(self, compute: Callable[[], Tensor]) -> Tensor:
        """Run again what overflowed float16.

        A transformer then stays in float32. An autoencoder overflows only on some pictures, and so goes back.
        """
        self._compute_in(torch.float32)
        stays = False
        try:
            result = self._within_memory(compute)
            if is_finite(result):
                stays = not isinstance(self.network, Autoencoder)
                outcome = "now computes" if stays else "ran this picture again"
                log.warning("The %s overflowed float16, and %s in float32", self.label, outcome)
            return result
        finally:
            if not stays:
                self._compute_in(torch.float16)

    def _within_memory(self, compute: Callable[[], Tensor]) -> Tensor:
        while True:
            try:
                for unit in self.placement.fusable if self.placement else ():
                    unit.fuse()
                return compute()
            except RuntimeError as error:
                if not (is_out_of_memory(error) and self.memory and self.memory.can_offload()):
                    raise
            self.memory.offload()  # Out here, the error no longer holds the tensors of the failed run.

    def _compute_in(self, dtype: torch.dtype) -> None:
        self.network.dtype = dtype
        self.clear_caches()

    def require_finite(self, result: Tensor) -> None:
        """Turn NaN and infinity into an error that names their cause, so that no picture is black."""
        if not math.isfinite(checksum(result)):
            precision = "float16, and in float32 too" if self.network.dtype == torch.float16 else self.precision
            raise BrokenModelError(
                f"the {self.label} gave non-finite values in {precision}, so there is no picture; {self._cause()}"
            )

    def _cause(self) -> str:
        for name, weight in named_weights(self.network):
            if not is_finite(weight.dense()):
                path = self.sources[0].path
                return f"tensor {name} of {path} is not finite itself, so download or convert that file again"
        other_fix = ", or try dtype float32" if self.precision in ("bfloat16", INT8) else ""
        fix = (
            "lower the LoRA's strength" if self.loras.in_use else "check its input, and that its file is the right one"
        )
        return f"its weights are finite, so {fix}{other_fix}"


class FiniteChecks:
    """`require_finite` for several results. On a GPU they wait for `settle`, so that the next stage can be queued."""

    def __init__(self) -> None:
        self._pending: list[tuple[Runner, Tensor]] = []

    def add(self, runner: Runner, result: Tensor) -> None:
        self._pending.append((runner, checksum(result)))
        if not result.is_cuda:
            self.settle()

    def settle(self) -> None:
        pending = self._pending
        self._pending = []
        if not math.isfinite(sum(total for _, total in pending)):  # They all share one trip to the host.
            for runner, total in pending:
                runner.require_finite(total)
