"""Handing a network to ComfyUI's memory management."""

import weakref
from collections.abc import Collection
from typing import Any, NoReturn

import comfy.model_management
import comfy.model_patcher
import torch
from comfy.cli_args import args
from torch import nn

from ...sana_core.errors import SanaError
from ...sana_core.models.network import Network, named_weights
from ...sana_core.runtime.devices import free_memory
from ...sana_core.weights.formats import PackedWeight

_SPARE_BYTES = 2**32


class WholePatcher(comfy.model_patcher.ModelPatcher):
    """Loads and unloads a network whole. A partial load would leave our plain layers behind on the CPU."""

    def partially_load(self, device_to: torch.device, extra_memory: float = 0, *args: Any, **kwargs: Any) -> Any:
        loaded = super().partially_load(device_to, 1e32, *args, **kwargs)
        # ComfyUI patches only modules that have no children, which leaves out the modulation tables.
        passed_over = [key for key in self.patches if key not in self.backup]
        for key in passed_over:
            self.patch_weight_to_device(key, device_to)
        self._clear_caches_if(passed_over)
        self.model.sana_loaded_by = weakref.ref(self)
        return loaded

    def partially_unload(self, *args: Any, **kwargs: Any) -> int:
        return 0

    def make_ready(self, working_bytes: int) -> None:
        """Asking ComfyUI takes milliseconds even when it has nothing to do, so it is asked only when it might."""
        is_loaded = self.loaded_size() > 0 and self.model.sana_loaded_by() is self
        is_loaded = is_loaded and self.model.current_weight_patches_uuid == self.patches_uuid
        if not is_loaded or self.hook_backup or (free_memory(self.load_device) or 0) < working_bytes + _SPARE_BYTES:
            comfy.model_management.load_models_gpu([self], memory_required=working_bytes)

    def add_patches(self, patches: dict[Any, Any], *args: Any, **kwargs: Any) -> Any:
        self._check_patches(patches)
        return super().add_patches(patches, *args, **kwargs)

    def add_hook_patches(self, hook: Any, patches: dict[Any, Any], *args: Any, **kwargs: Any) -> Any:
        self._check_patches(patches)
        return super().add_hook_patches(hook, patches, *args, **kwargs)

    def _check_patches(self, patches: dict[Any, Any]) -> None:
        """The stock LoRA loaders match few of Sana's keys, and would take packed bytes for numbers."""
        mend = "for a LoRA, use the Sana Sprint LoRA Loader"
        if not patches and not self.is_clip:
            raise SanaError(f"this node found nothing in Sana's denoiser to change; {mend}")
        packed = packed_weights(self.model)
        if any((key if isinstance(key, str) else key[0]) in packed for key in patches):
            raise SanaError(f"this node cannot change quantized weights; {mend}")

    # Hooks change weights in place. Every other change comes with a move, which makes a network clear its caches.
    def patch_hooks(self, *args: Any, **kwargs: Any) -> Any:
        self._clear_caches_if(self.hook_patches)
        return super().patch_hooks(*args, **kwargs)

    def unpatch_hooks(self, *args: Any, **kwargs: Any) -> Any:
        self._clear_caches_if(self.hook_backup)
        return super().unpatch_hooks(*args, **kwargs)

    def _clear_caches_if(self, changes: Collection[Any]) -> None:
        for module in self.model.modules() if changes else ():
            if isinstance(module, Network):
                module.clear_caches()


def packed_weights(holder: nn.Module) -> set[str]:
    return {name for name, weight in named_weights(holder) if isinstance(weight, PackedWeight)}


def refuse_saving(*args: Any, **kwargs: Any) -> NoReturn:
    raise SanaError("the stock save nodes would write a file that no loader reads; use `sana-sprint convert`")


def manage(holder: nn.Module, network: Network, device: torch.device, offload_device: torch.device) -> WholePatcher:
    """A patcher for `holder`, which contains `network`. Its size counts graphs and caches as well as weights."""
    network.raise_if_cancelled = comfy.model_management.throw_exception_if_processing_interrupted
    if getattr(args, "disable_cuda_graphs", False):
        network.graphs.enabled = False
    size = comfy.model_management.module_size(holder) + (network.reserve_bytes() if device.type == "cuda" else 0)
    return WholePatcher(holder, load_device=device, offload_device=offload_device, size=size)


class Holder(nn.Module):
    """ComfyUI sets attributes, `device` among them, on the module that it manages."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
