"""Settling GPU memory with ComfyUI. It makes room by unloading other models; the core shares that among ours."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import comfy.model_management
import torch
from comfy.cli_args import args

from ...sana_core.devices.pinned import PinnedMemory
from ...sana_core.runtime.gpu_memory import GpuMemory, Residency


@functools.cache
def _pinned_memory() -> PinnedMemory:
    return PinnedMemory(0 if args.disable_pinned_memory else None)


@functools.cache
def gpu_memory(device: torch.device) -> GpuMemory:
    residency = Residency.ALL
    if args.novram:
        residency = Residency.NONE
    elif args.lowvram:
        residency = Residency.FOR_EVERY_PICTURE
    return GpuMemory(device, residency, int(comfy.model_management.extra_reserved_memory()), _pinned_memory())


def _is_ours(loaded: Any) -> bool:
    return getattr(loaded.model, "is_sana", False)


def holds_other_models(device: torch.device) -> bool:
    return any(each.device == device and not _is_ours(each) for each in comfy.model_management.current_loaded_models)


@contextmanager
def sparing_our_other_networks(*patchers: Any) -> Iterator[None]:
    """While it loads these, ComfyUI would unload the others whole, and on a small card do so in every job."""
    loaded = comfy.model_management.current_loaded_models
    spared = [each for each in loaded if _is_ours(each) and each.device.type == "cuda"]
    spared = [each for each in spared if not any(patcher.is_clone(each.model) for patcher in patchers)]
    loaded[:] = [each for each in loaded if each not in spared]
    try:
        yield
    finally:
        loaded.extend(each for each in spared if each.real_model() is not None)


def around_loading(executor: Any, patcher: Any, shape: Any, conds: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
    """ComfyUI's sampling loop loads the model itself, with its ControlNets."""
    control_nets: list[Any] = []
    for cond in chain.from_iterable(conds.values()):
        control_nets += cond["control"].get_models() if cond.get("control") else []
    with sparing_our_other_networks(patcher, *control_nets):
        return executor(patcher, shape, conds, *args, **kwargs)
