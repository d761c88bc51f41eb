"""Handing a network to ComfyUI's model management."""

import weakref
from collections.abc import Collection
from typing import Any, NoReturn

import comfy.model_management
import comfy.model_patcher
import torch
from comfy.cli_args import args

from ...sana_core.devices.hardware import CPU
from ...sana_core.errors import SanaError
from ...sana_core.models.network import Network, named_weights
from ...sana_core.runtime.dequantizing import dequantize_if_there_is_room
from ...sana_core.runtime.gpu_memory import WORKING_BYTES
from ...sana_core.runtime.runner import Runner, runner_of
from ...sana_core.runtime.warm_up import warm_up
from ...sana_core.weights.formats import QuantizedWeight
from . import memory
from .foreign import Attributes

_ALL_OF_IT = 1e32


class SanaPatcher(comfy.model_patcher.ModelPatcher):
    """ComfyUI patches the weights on the host, and the core then places them on the GPU.

    ComfyUI's own partial loading moves only its own kinds of layer. Devices other than CUDA take a network whole.
    """

    is_sana = True

    @property
    def network(self) -> Network:
        return next(child for child in self.model.children() if isinstance(child, Network))

    @property
    def runner(self) -> Runner:
        return runner_of(self.network)

    def partially_load(self, device_to: torch.device, extra_memory: float = 0, *args: Any, **kwargs: Any) -> Any:
        before, network, is_gpu = self.loaded_size(), self.network, device_to.type == "cuda"
        if self.runner.placement is None and is_gpu:
            self.model.model_loaded_weight_memory = 0  # someone may have moved it behind ComfyUI's back
        patch_on = CPU if is_gpu else device_to
        super().partially_load(patch_on, _ALL_OF_IT, *args, **kwargs)
        # ComfyUI patches only modules that have no children, which leaves out the modulation tables.
        passed_over = [key for key in self.patches if key not in self.backup]
        for key in passed_over:
            self.patch_weight_to_device(key, patch_on)
        if is_gpu and self.runner.placement is not None:
            self.runner.prepare()
        else:
            self._clear_caches_if(self.patches)
            if is_gpu:
                memory.gpu_memory(device_to).add([network])
        self.model.device, self.model.sana_loaded_by = device_to, weakref.ref(self)
        return self.loaded_size() - before

    def partially_unload(self, device_to: torch.device, memory_to_free: float = 0, *args: Any, **kwargs: Any) -> int:
        if self.runner.placement is None:
            return 0
        self.unpatch_hooks()
        return memory.gpu_memory(self.load_device).shed(self.runner, int(memory_to_free))

    def unpatch_model(self, device_to: torch.device | None = None, unpatch_weights: bool = True, **kwargs: Any) -> Any:
        if unpatch_weights:
            self.unpatch_hooks()
            self.runner.leave()
            self._clear_caches_if(self.backup)
        return super().unpatch_model(device_to, unpatch_weights, **kwargs)

    def loaded_size(self) -> int:
        placement = self.runner.placement
        return super().loaded_size() if placement is None else min(placement.resident_bytes, self.model_size())

    def make_ready(self, working_bytes: int) -> None:
        """Asking ComfyUI takes milliseconds even when it has nothing to do, so it is asked only when it might."""
        working_bytes = max(working_bytes, WORKING_BYTES)
        if self._is_loaded_with_room(working_bytes):
            self.runner.prepare()
            return
        with memory.sparing_our_other_networks(self):
            comfy.model_management.load_models_gpu([self], memory_required=working_bytes)

    def _is_loaded_with_room(self, working_bytes: int) -> bool:
        runner = self.runner
        if runner.placement is None or not self._is_the_loaded_clone():
            return False
        is_alone = not memory.holds_other_models(self.load_device)
        return is_alone or (runner.placement.is_resident and (runner.free_bytes() or 0) >= working_bytes)

    def _is_the_loaded_clone(self) -> bool:
        has_our_patches = self.model.current_weight_patches_uuid == self.patches_uuid and not self.hook_backup
        return has_our_patches and self.model.sana_loaded_by() is self

    def add_patches(self, patches: dict[Any, Any], *args: Any, **kwargs: Any) -> Any:
        self._refuse_quantized_weights(patches)
        return super().add_patches(patches, *args, **kwargs)

    def add_hook_patches(self, hook: Any, patches: dict[Any, Any], *args: Any, **kwargs: Any) -> Any:
        self._refuse_quantized_weights(patches)
        return super().add_hook_patches(hook, patches, *args, **kwargs)

    def _reaches_quantized_weights(self, patches: dict[Any, Any]) -> bool:
        return any((key if isinstance(key, str) else key[0]) in self.model.sana_quantized_weights for key in patches)

    def _refuse_quantized_weights(self, patches: dict[Any, Any]) -> None:
        """ComfyUI would take their bytes for numbers."""
        if self._reaches_quantized_weights(patches):
            raise SanaError(
                "this node cannot change quantized weights; load the BF16 file,"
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
            self.network.clear_caches()


def refuse_saving(*args: Any, **kwargs: Any) -> NoReturn:
    raise SanaError("the stock save nodes would write a file that no loader reads; use `sana-sprint convert`")


def manage(holder: Any, network: Network, device: torch.device, kind: type[SanaPatcher] = SanaPatcher) -> SanaPatcher:
    """Return a patcher for `holder`, whose child `network` is."""
    warm_up(network, device)
    dequantize_if_there_is_room(network, device)
    runner_of(network).cancel_with(comfy.model_management.throw_exception_if_processing_interrupted)
    if args.disable_cuda_graphs:
        runner_of(network).graphs.enabled = False
    weights = dict(named_weights(holder))
    holder.sana_quantized_weights = {name for name, weight in weights.items() if isinstance(weight, QuantizedWeight)}
    size = sum(weight.data.nbytes for weight in weights.values())
    return kind(holder, load_device=device, offload_device=CPU, size=size)


class Holder(Attributes):
    """ComfyUI sets attributes, `device` among them, on the module that it manages."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
