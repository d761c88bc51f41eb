"""Handing a network to ComfyUI's model management. It unloads other models, and the core shares out the room."""

import functools
import weakref
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

import comfy.model_patcher
import torch
from comfy import model_management
from comfy.cli_args import args

from ...sana_core.checkpoints.building import build
from ...sana_core.checkpoints.checkpoint import Access, Checkpoint
from ...sana_core.checkpoints.folders import open_component
from ...sana_core.devices.hardware import CPU
from ...sana_core.devices.host_memory import PinnedMemory
from ...sana_core.errors import SanaError
from ...sana_core.hub.comfyui import LOADERS
from ...sana_core.models.layers import named_weights
from ...sana_core.runtime.components import Component, WrongComponentError
from ...sana_core.runtime.gpu_memory import WORKING_BYTES, GpuMemory, Residency
from ...sana_core.runtime.placement import dequantize_if_there_is_room
from ...sana_core.runtime.runner import Runner
from ...sana_core.runtime.warm_up import warm_up
from ...sana_core.weights.formats import DenseWeight
from .foreign import Attributes

_ALL_OF_IT = 1e32
_FLAG_ENDINGS = {Component.GEMMA: "text_enc", Component.VAE: "vae"}  # The others' is "unet".
_FLAG_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def open_file(path: Path, component: Component) -> Checkpoint:
    try:
        return open_component(path, component, Access.for_loading(args.mmap_torch_files and not args.disable_mmap))
    except WrongComponentError as error:
        raise SanaError(f"{error}, with the {LOADERS[error.found]}") from None


def build_runner(checkpoint: Checkpoint, component: Component, device: torch.device, dtype: str) -> Runner[Any]:
    """Build a network as ComfyUI's flags ask. The loader's own `dtype` wins over those such as --fp32-vae."""
    if dtype == "auto":
        ending = _FLAG_ENDINGS.get(component, "unet")
        flagged = (name for flag, name in _FLAG_DTYPES.items() if getattr(args, f"{flag}_{ending}"))
        dtype = next(flagged, "float32" if args.force_fp32 else "auto")
    runner = build(checkpoint, component, device, dtype)
    runner.cancel_with(model_management.throw_exception_if_processing_interrupted)
    runner.graphs.enabled &= not args.disable_cuda_graphs
    return runner


class SanaPatcher(comfy.model_patcher.ModelPatcher):
    """ComfyUI patches the weights on the host, and the core then places them on the GPU.

    ComfyUI's own partial loading moves only its own kinds of layer. Devices other than CUDA take a network whole.
    """

    is_sana = True

    @property
    def runner(self) -> Runner:
        return self.model.runner

    def partially_load(self, device_to: torch.device, extra_memory: float = 0, *args: Any, **kwargs: Any) -> Any:
        before = self.loaded_size()
        is_gpu = device_to.type == "cuda"
        if self.runner.placement is None and is_gpu:
            self.model.model_loaded_weight_memory = 0  # Someone may have moved it behind ComfyUI's back.
        patch_on = CPU if is_gpu else device_to
        super().partially_load(patch_on, _ALL_OF_IT, *args, **kwargs)
        # ComfyUI patches only modules that have no children, which leaves out the modulation tables.
        for key in self.patches.keys() - self.backup.keys():
            self.patch_weight_to_device(key, patch_on)
        if is_gpu and self.runner.placement is not None:
            self.runner.prepare()
        else:
            self._clear_caches_if(self.patches)
            if is_gpu:
                gpu_memory(device_to).add([self.runner])
        self.model.device = device_to
        self.model.sana_loaded_by = weakref.ref(self)
        return self.loaded_size() - before

    def partially_unload(self, device_to: torch.device, memory_to_free: float = 0, *args: Any, **kwargs: Any) -> int:
        if self.runner.placement is None:
            return 0
        self.unpatch_hooks()
        return gpu_memory(self.load_device).shed(self.runner, int(memory_to_free))

    def unpatch_model(self, device_to: torch.device | None = None, unpatch_weights: bool = True, **kwargs: Any) -> Any:
        if unpatch_weights:
            self.unpatch_hooks()
            self.runner.leave()
            self._clear_caches_if(self.backup)
        return super().unpatch_model(device_to, unpatch_weights, **kwargs)

    def loaded_size(self) -> int:
        placement = self.runner.placement
        return super().loaded_size() if placement is None else min(placement.resident_bytes, self.model_size())

    def make_ready(self, working_bytes: int, *others: "SanaPatcher") -> None:
        """Load it, together with others. Asking ComfyUI takes milliseconds, so it is asked only if it may have work."""
        working_bytes = max(working_bytes, WORKING_BYTES)
        if all(patcher._is_loaded_with_room(working_bytes) for patcher in (self, *others)):
            self.runner.prepare(*(patcher.runner for patcher in others))
            return
        with sparing_our_other_networks(self, *others):
            model_management.load_models_gpu([self, *others], memory_required=working_bytes)

    def _is_loaded_with_room(self, working_bytes: int) -> bool:
        if self.runner.placement is None or not self._is_the_loaded_clone():
            return False
        is_alone = not holds_other_models(self.load_device)
        return is_alone or (self.runner.placement.is_resident and (self.runner.free_bytes() or 0) >= working_bytes)

    def _is_the_loaded_clone(self) -> bool:
        has_our_patches = self.model.current_weight_patches_uuid == self.patches_uuid and not self.hook_backup
        return has_our_patches and self.model.sana_loaded_by() is self

    def add_patches(self, patches: dict[Any, Any], *args: Any, **kwargs: Any) -> Any:
        self._check_patches(patches)
        return super().add_patches(patches, *args, **kwargs)

    def add_hook_patches(self, hook: Any, patches: dict[Any, Any], *args: Any, **kwargs: Any) -> Any:
        self._check_patches(patches)
        return super().add_hook_patches(hook, patches, *args, **kwargs)

    def _reaches_quantized_weights(self, patches: dict[Any, Any]) -> bool:
        return any((key if isinstance(key, str) else key[0]) in self.model.sana_quantized_weights for key in patches)

    def _check_patches(self, patches: dict[Any, Any]) -> None:
        """Refuse patches of quantized weights, whose bytes ComfyUI would take for numbers."""
        if self._reaches_quantized_weights(patches):
            raise SanaError(
                "this node cannot change quantized weights; load the BF16 file, not in int8,"
                " or for a LoRA use the Sana Sprint LoRA Loader"
            )

    # Hooks change weights in place.
    def patch_hooks(self, *args: Any, **kwargs: Any) -> Any:
        self._clear_caches_if(self.hook_patches)
        return super().patch_hooks(*args, **kwargs)

    def unpatch_hooks(self, *args: Any, **kwargs: Any) -> Any:
        self._clear_caches_if(self.hook_backup)
        return super().unpatch_hooks(*args, **kwargs)

    def _clear_caches_if(self, changes: Collection[Any]) -> None:
        if changes:
            self.runner.clear_caches()


def refuse_saving(*args: Any, **kwargs: Any) -> NoReturn:
    raise SanaError("the stock save nodes would write a file that no loader reads; use `sana-sprint convert`")


def manage(holder: Any, device: torch.device, kind: type[SanaPatcher] = SanaPatcher) -> SanaPatcher:
    """Return a patcher for a module that holds a `runner` and its network."""
    warm_up(holder.runner, device)
    dequantize_if_there_is_room(holder.runner.network, device)
    weights = dict(named_weights(holder))
    holder.sana_quantized_weights = {name for name, weight in weights.items() if not isinstance(weight, DenseWeight)}
    size = sum(weight.data.nbytes for weight in weights.values())
    return kind(holder, load_device=device, offload_device=CPU, size=size)


class Holder(Attributes):
    """The module that ComfyUI manages, sets attributes on and moves. Its runner lets go of the weights first."""

    def __init__(self, runner: Runner) -> None:
        super().__init__()
        self.runner = runner
        self.network = runner.network

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self.runner.leave()
        return super()._apply(*args, **kwargs)


@functools.cache
def _pinned_memory() -> PinnedMemory:
    return PinnedMemory(0 if args.disable_pinned_memory else None)


@functools.cache
def gpu_memory(device: torch.device) -> GpuMemory:
    residency = Residency.NONE if args.novram else Residency.FOR_EVERY_PICTURE if args.lowvram else Residency.ALL
    return GpuMemory(device, residency, int(model_management.extra_reserved_memory()), _pinned_memory())


def _is_ours(loaded: Any) -> bool:
    return getattr(loaded.model, "is_sana", False)


def holds_other_models(device: torch.device) -> bool:
    return any(entry.device == device and not _is_ours(entry) for entry in model_management.current_loaded_models)


@contextmanager
def sparing_our_other_networks(*patchers: Any) -> Iterator[None]:
    """Hide our other networks while ComfyUI loads these. It would unload them whole, on a small card in every job."""
    loaded = model_management.current_loaded_models
    spared = [entry for entry in loaded if _is_ours(entry) and entry.device.type == "cuda"]
    spared = [entry for entry in spared if not any(patcher.is_clone(entry.model) for patcher in patchers)]
    loaded[:] = [entry for entry in loaded if entry not in spared]
    try:
        yield
    finally:
        loaded.extend(entry for entry in spared if entry.real_model() is not None)


def around_loading(executor: Any, patcher: Any, shape: Any, conds: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
    """Spare our other networks while ComfyUI's sampling loop loads the model and its ControlNets."""
    controls = [cond["control"] for cond in chain.from_iterable(conds.values()) if cond.get("control")]
    with sparing_our_other_networks(patcher, *(model for control in controls for model in control.get_models())):
        return executor(patcher, shape, conds, *args, **kwargs)
