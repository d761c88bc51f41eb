"""Loading a whole model onto a device."""

import functools
import gc
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .checkpoints.access import Access
from .checkpoints.building import build_autoencoder, build_control_net, build_denoiser, build_gemma, dtype_for
from .checkpoints.checkpoint import Checkpoint
from .checkpoints.folders import open_component
from .checkpoints.lora import read_lora
from .checkpoints.reading import read_checkpoint
from .devices.hardware import choose_device
from .devices.threads import Threads
from .errors import SanaError
from .hub.download import cached
from .hub.locating import Fetch, located
from .models.autoencoder import Autoencoder
from .models.components import Component, MissingComponentError
from .models.control_net import ControlNet
from .models.denoiser import Denoiser
from .models.gemma import Gemma
from .models.network import Network
from .runtime.dequantizing import dequantize_if_there_is_room
from .runtime.float8 import apply_float8
from .runtime.gpu_memory import GpuMemory, Residency
from .runtime.warm_up import warm_up
from .sampling.denoising import check_control_net
from .settings import Location, ModelSettings, checked_names
from .text.tokenizer import Tokenizer, find_tokenizer
from .weights.low_rank import Lora

Loras = Iterable[str | os.PathLike | tuple[str | os.PathLike, float]] | None


class Model(NamedTuple):
    denoiser: Denoiser
    gemma: Gemma
    tokenizer: Tokenizer
    vae: Autoencoder
    control_net: ControlNet | None
    settings: ModelSettings


def load_model(model: Location = None, *, fetch: Fetch = cached, **options: Any) -> Model:
    """The options are those of `ModelSettings`. `fetch` finds the files of a name."""
    settings = ModelSettings(model, **checked_names(options, ModelSettings))
    target = choose_device(settings.device)
    dtypes = {component: dtype_for(component, target, settings.dtype) for component in Component}
    paths = located(settings, fetch)
    files = _open_all(paths, Access.for_loading(settings.mmap))
    built = build_denoiser(files[Component.DENOISER], dtypes[Component.DENOISER], settings.native_side)
    noise_loras = [read_lora(Path(settings.noise_lora), built, is_for_noise=True)] if settings.noise_lora else []
    built.use_loras([*read_loras(built, settings.loras), *noise_loras])
    gemma = build_gemma(files[Component.GEMMA], dtypes[Component.GEMMA])
    autoencoder = build_autoencoder(files[Component.VAE], dtypes[Component.VAE])
    _check_channels(files[Component.GEMMA], Component.GEMMA, gemma.sizes.width, built.sizes.text_width)
    _check_channels(files[Component.VAE], Component.VAE, autoencoder.latent_channels, built.sizes.latent_channels)
    networks: list[Network] = [built, gemma, autoencoder]
    control = None
    if Component.CONTROL_NET in files:
        control = build_control_net(files[Component.CONTROL_NET], dtypes[Component.CONTROL_NET])
        check_control_net(control, built)
        networks.append(control)
    apply_float8(networks, target, settings.dtype)
    with Threads(1) as pool:  # reading the tokenizer takes as long as moving the weights
        found = pool.submit(find_tokenizer, files[Component.GEMMA], paths.tokenizer)
        _place(networks, target, settings.offload)
        return Model(built, gemma, found.result(), autoencoder, control, replace(settings, loras=()))


def _place(networks: Sequence[Network], device: torch.device, offload: bool) -> None:
    if device.type != "cuda":
        for network in networks:
            dequantize_if_there_is_room(network, device)
            network.to(device)
        return
    if torch.cuda.memory_allocated(device):
        gc.collect()  # a model that was dropped holds its memory until then, as its graphs refer back to it
    for network in networks:
        warm_up(network, device)
    GpuMemory(device, Residency.NONE if offload else Residency.ALL).add(networks)


def read_loras(denoiser: Denoiser, loras: Any) -> list[Lora]:
    return [read_lora(file, denoiser, strength) for file, strength in _files_and_strengths(loras)]


def _files_and_strengths(loras: Any) -> list[tuple[Path, Any]]:
    if loras is None:
        return []
    if isinstance(loras, Mapping):
        loras = loras.items()
    elif _is_path(loras) or _is_file_and_strength(loras):
        loras = [loras]
    if isinstance(loras, Iterable):
        loras = list(loras)
    if not isinstance(loras, Sequence) or not all(_is_path(each) or _is_file_and_strength(each) for each in loras):
        raise SanaError(f"loras is {loras!r}; give a list of files, or of (file, strength) pairs")
    return [(Path(each), 1.0) if _is_path(each) else (Path(each[0]), each[1]) for each in loras]


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_file_and_strength(value: Any) -> bool:
    is_pair = isinstance(value, tuple | list) and len(value) == 2
    return is_pair and _is_path(value[0]) and hasattr(value[1], "__float__")


def _open_all(paths: ModelSettings, access: Access) -> dict[Component, Checkpoint]:
    files, read = {}, functools.cache(read_checkpoint)
    for component in Component:
        own = getattr(paths, component.setting)
        if own is None and component is Component.CONTROL_NET:
            continue
        if (location := own or paths.model) is None:
            raise MissingComponentError(f"no {component.label} was given; give a whole model, or its file", component)
        files[component] = open_component(Path(location), component, access, read)
    return files


def _check_channels(checkpoint: Checkpoint, component: Component, given: int, needed: int) -> None:
    if given != needed:
        raise checkpoint.error(f"gives {given} channels and the denoiser takes {needed}; use its own {component.label}")
