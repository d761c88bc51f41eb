"""Sharing a GPU's memory among the networks, and between their weights and their work."""

import enum
import itertools
import weakref
from collections.abc import Iterable, Sequence

import torch

from ..devices.hardware import free_memory, is_out_of_memory, reserved_bytes
from ..devices.host_memory import PinnedMemory
from ..errors import log
from ..files.versions import require_unchanged
from .components import Component
from .placement import Placement, Plan, Unit
from .runner import Runner

LEAST_WORKING_BYTES = 600 * 2**20  # a 1024 px picture, in tiles
WORKING_BYTES = 1536 * 2**20  # the same, whole
_WORTH_A_CHANGE = 256 * 2**20  # Moving weights drops the graphs.
# A tiled decode would stream the decoder once for each tile.
_PRIORITY = (Component.VAE, Component.DENOISER, Component.CONTROL_NET, Component.GEMMA)


class Residency(enum.Enum):
    """Which weights may stay on the GPU."""

    ALL = enum.auto()
    FOR_EVERY_PICTURE = enum.auto()  # not Gemma, nor the encoder
    NONE = enum.auto()


class GpuMemory:
    """Decides which weights are resident on one GPU.

    What every picture needs comes first, then room to decode whole, then Gemma and the encoder. Streaming Gemma costs
    less than tiling, and only for a new prompt.
    """

    def __init__(
        self,
        device: torch.device,
        residency: Residency = Residency.ALL,
        reserve: int | None = None,
        pinned: PinnedMemory | None = None,
    ) -> None:
        self.device = device
        self._residency = residency
        self._reserve = reserved_bytes(device) if reserve is None else reserve
        self._pinned = pinned or PinnedMemory()
        self._clock = itertools.count()
        self._last_use: weakref.WeakKeyDictionary[Runner, int] = weakref.WeakKeyDictionary()

    def free_bytes(self) -> int:
        return max(0, (free_memory(self.device) or 0) - self._reserve)

    @torch.inference_mode()
    def add(self, runners: Sequence[Runner]) -> None:
        for runner in runners:
            require_unchanged(runner.mapped_files)
            self._last_use[runner] = next(self._clock)
            runner.enter(self.device)
            runner.memory = self
        try:
            self._apply(self._plan())
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            self.offload()
        self._pin(runners)

    def prepare(self, *runners: Runner) -> None:
        """Check the plan before a job, as others may have taken memory since the last one, or given it back."""
        for runner in runners:
            self._last_use[runner] = next(self._clock)
        is_resident = all(placement.is_resident for _, placement in self._placed())
        if not is_resident or self.free_bytes() < LEAST_WORKING_BYTES:
            require_unchanged(file for runner in runners for file in runner.mapped_files)
            plan = self._plan()
            if sum(unit.device_bytes(None) for unit in self._units() if unit.moves_under(plan)) > _WORTH_A_CHANGE:
                self._apply(plan)
        self._pin(runners)

    def can_offload(self) -> bool:
        return any(len(runner.graphs) or placement.resident_bytes for runner, placement in self._placed())

    def offload(self) -> None:
        """After running out of memory, drop the graphs and stream half of what is resident."""
        self._drop_changed()
        placed = self._placed()
        held = sum(placement.resident_bytes for _, placement in placed)
        log.info("Sana ran out of GPU memory, and goes on with more of its weights on the host")
        for runner, _ in placed:
            runner.graphs.clear()
        self._apply(self._plan_within(held // 2 if held > _WORTH_A_CHANGE else 0, working=0))
        torch.cuda.empty_cache()

    @torch.inference_mode()
    def shed(self, runner: Runner, wanted: int) -> int:
        """Stream about so many more bytes of one network, and return how many."""
        assert runner.placement is not None
        runner.graphs.clear()
        runner.graphs.are_paused = True
        freed = 0
        for unit in sorted(runner.units, key=lambda unit: not unit.is_occasional):
            if unit.is_resident and freed < wanted:
                freed += unit.held_bytes
                runner.placement.evict([unit])
        return freed

    def _pin(self, runners: Sequence[Runner]) -> None:
        """Pin the streamed weights, as a graph can record a copy only from pinned memory.

        That copies them, so it waits until a network is about to run.
        """
        for runner in runners:
            placement = runner.placement
            if placement and (placement.needs_pinning or (runner.graphs.are_paused and placement.is_resident)):
                runner.graphs.are_paused = not placement.pin_streamed(self._pinned)

    def _placed(self) -> list[tuple[Runner, Placement]]:
        """Return the networks on the GPU, the last one used first."""
        runners = sorted(self._last_use, key=lambda runner: -self._last_use[runner])
        return [(runner, runner.placement) for runner in runners if runner.placement]

    def _current(self) -> list[Runner]:
        """Return the last one used of each component, in the order of their claim to memory."""
        latest = {runner.component: runner for runner, _ in reversed(self._placed())}
        return [latest[component] for component in _PRIORITY if component in latest]

    def _units(self) -> list[Unit]:
        return [unit for runner, _ in self._placed() for unit in runner.units]

    def _drop_changed(self) -> None:
        """Let go of each network whose mapped file was overwritten, as moving its weights would read that file."""
        for runner, _ in self._placed():
            if any(version.has_changed() for version in runner.mapped_files):
                runner.leave()

    def _plan(self) -> Plan:
        self._drop_changed()
        units = self._units()
        held = sum(unit.held_bytes for unit in units if unit.is_resident)
        total = (free_memory(self.device) or 0) - self._reserve + held
        spare = total - WORKING_BYTES - sum(unit.device_bytes(None) for unit in units)
        if self._residency is Residency.ALL and spare >= 0:
            return self._plan_for_all(spare)
        return self._plan_within(total - LEAST_WORKING_BYTES, working=WORKING_BYTES - LEAST_WORKING_BYTES)

    def _plan_for_all(self, spare: int) -> Plan:
        """Make everything resident, and dequantize the networks that `spare` bytes have room for."""
        plan: Plan = dict.fromkeys(self._units())
        for runner in self._current():
            growth = sum(unit.device_bytes(runner.network.dtype) - unit.device_bytes(None) for unit in runner.units)
            if 0 < growth <= spare and runner.network.dtype.itemsize == 2:
                plan |= dict.fromkeys(runner.units, runner.network.dtype)
                spare -= growth
        return plan

    def _plan_within(self, budget: int, working: int) -> Plan:
        """Fill a budget. `working` is set aside once the weights that every picture needs have their place."""
        plan: Plan = {}

        def admit(units: Iterable[Unit]) -> None:
            nonlocal budget
            for unit in units:
                if unit not in plan and (size := unit.device_bytes(None)) <= budget:
                    plan[unit] = None
                    budget -= size

        if self._residency is not Residency.NONE:
            admit(unit for runner in self._current() for unit in runner.units if not unit.is_occasional)
        budget -= working
        if self._residency is Residency.ALL:
            # Gemma comes before the encoder, and both before the networks that others have replaced.
            admit(unit for runner in reversed(self._current()) for unit in runner.units)
            admit(self._units())
        return plan

    def _apply(self, plan: Plan) -> None:
        placed = self._placed()
        with torch.inference_mode(), torch.cuda.device(self.device):
            for runner, placement in placed:  # Weights go out before any come in.
                if moving := [unit for unit in placement.units if unit.moves_under(plan)]:
                    runner.graphs.clear()
                    placement.evict(moving)
            for runner, placement in placed:
                placement.load(plan)
                runner.graphs.are_paused |= placement.needs_pinning
                log.debug("%s: %d MB on the GPU", runner.label, placement.resident_bytes // 10**6)
