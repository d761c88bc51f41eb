"""Loading a whole model onto a device."""

import functools
import gc
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .checkpoints.building import build
from .checkpoints.checkpoint import Access, Checkpoint
from .checkpoints.folders import open_component
from .checkpoints.lora import read_lora
from .checkpoints.reading import read_checkpoint
from .checkpoints.variants import with_native_side
from .devices.hardware import choose_device
from .devices.precision import choose_dtype, follow
from .devices.threads import Threads
from .errors import SanaError
from .hub.catalogue import Fetch, resolve_names
from .hub.download import cached
from .models.autoencoder import Autoencoder
from .models.gemma import Gemma
from .models.sana import ControlNet, Denoiser
from .runtime.components import Component, MissingComponentError
from .runtime.gpu_memory import GpuMemory, Residency
from .runtime.placement import dequantize_if_there_is_room
from .runtime.runner import Runner
from .runtime.warm_up import start_gpu, warm_up
from .sampling.denoising import check_control_net
from .settings import Location, ModelSettings, checked_names
from .text.tokenizer import Tokenizer, find_tokenizer
from .weights.low_rank import Lora

LoraChoices = Iterable[str | os.PathLike | tuple[str | os.PathLike, float] | Lora] | None


class Model(NamedTuple):
    denoiser: Runner[Denoiser]
    gemma: Runner[Gemma]
    vae: Runner[Autoencoder]
    control_net: Runner[ControlNet] | None
    tokenizer: Tokenizer
    settings: ModelSettings

    @property
    def runners(self) -> list[Runner]:
        return [runner for runner in self if isinstance(runner, Runner)]

    @property
    def precisions(self) -> dict[str, str]:
        return {runner.component.setting: runner.precision for runner in self.runners}


def load_model(model: Location = None, *, fetch: Fetch = cached, **options: Any) -> Model:
    """Load what the fields of `ModelSettings` name. `fetch` finds the files of a name."""
    settings = ModelSettings(model, **checked_names(options, ModelSettings))
    device = choose_device(settings.device)
    dtypes = {component: _dtype_of(component, settings.dtype, device) for component in Component}
    paths = resolve_names(settings, fetch)
    if device.type == "cuda" and torch.cuda.memory_allocated(device):
        gc.collect()  # A model that was dropped holds its memory until then, as its graphs refer back to it.
    with Threads(1) as pool:
        pool.submit(start_gpu, device)  # A failure there comes again at its first use.
        files = _open_all(paths, Access.for_loading(settings.mmap))
        files[Component.DENOISER] = with_native_side(files[Component.DENOISER], settings.native_side)
        runners = {component: build(file, component, device, dtypes[component]) for component, file in files.items()}
    denoiser, gemma, vae, *_ = runners.values()
    _check_channels(gemma, gemma.network.sizes.hidden_size, denoiser.network.sizes.text_size)
    _check_channels(vae, vae.network.latent_channels, denoiser.network.sizes.latent_channels)
    if control_net := runners.get(Component.CONTROL_NET):
        check_control_net(control_net, denoiser)
    noise_loras = [read_lora(Path(settings.noise_lora), denoiser, is_for_noise=True)] if settings.noise_lora else []
    denoiser.use_loras([*read_loras(denoiser, settings.loras), *noise_loras])
    with Threads(1) as pool:  # Reading the tokenizer takes as long as moving the weights.
        tokenizer = pool.submit(find_tokenizer, files[Component.GEMMA], paths.tokenizer)
        _place(list(runners.values()), device, settings.offload)
        return Model(denoiser, gemma, vae, control_net, tokenizer.result(), replace(settings, loras=()))


def _dtype_of(component: Component, wanted: Any, device: torch.device) -> Any:
    if isinstance(wanted, Mapping):
        return follow(wanted.get(component.setting), device)
    choose_dtype(device, wanted)  # A bad one is refused before any file is read.
    return wanted or "auto"


def _place(runners: Sequence[Runner], device: torch.device, offload: bool) -> None:
    if device.type != "cuda":
        for runner in runners:
            dequantize_if_there_is_room(runner.network, device)
            runner.network.to(device)
        return
    for runner in runners:
        warm_up(runner, device)
    GpuMemory(device, Residency.NONE if offload else Residency.ALL).add(runners)


def read_loras(denoiser: Runner[Denoiser], loras: Any) -> list[Lora]:
    """Read LoRAs, each given as a file or as a file and its strength. One that has been read stays as it is."""
    if loras is None:
        return []
    given = loras.items() if isinstance(loras, Mapping) else loras
    choices = list(given) if isinstance(given, Iterable) and not _is_a_lora(given) else [given]
    if not all(map(_is_a_lora, choices)):
        raise SanaError(f"loras is {loras!r}; give a list of files, or of (file, strength) pairs")
    pairs = (choice if isinstance(choice, tuple | list) else (choice, 1.0) for choice in choices)
    return [file if isinstance(file, Lora) else read_lora(file, denoiser, strength) for file, strength in pairs]


def _is_a_lora(value: Any) -> bool:
    if isinstance(value, tuple | list) and len(value) == 2:
        return isinstance(value[0], str | os.PathLike) and hasattr(value[1], "__float__")
    return isinstance(value, str | os.PathLike | Lora)


def _open_all(paths: ModelSettings, access: Access) -> dict[Component, Checkpoint]:
    files = {}
    read = functools.cache(read_checkpoint)
    for component in Component:
        given = getattr(paths, component.setting)
        if given is None and component is Component.CONTROL_NET:
            continue
        if (location := given or paths.model) is None:
            raise MissingComponentError(f"no {component.label} was given; give a whole model, or its file", component)
        files[component] = open_component(Path(location), component, access, read)
    return files


def _check_channels(runner: Runner, given: int, needed: int) -> None:
    if given != needed:
        raise SanaError(
            f"{runner.sources[0].path}: gives {given} channels and the denoiser takes {needed};"
            f" use its own {runner.component.label}"
        )
