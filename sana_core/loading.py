"""Loading a whole model onto a device."""

import functools
import gc
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .errors import SanaError
from .models.autoencoder import Autoencoder
from .models.building import build_autoencoder, build_control_net, build_denoiser, build_gemma, dtype_for
from .models.control_net import ControlNet
from .models.denoiser import Denoiser
from .models.float8 import apply_float8
from .models.gemma import Gemma
from .models.gpu_memory import GpuMemory, Residency
from .models.network import Network, parameter_shapes
from .models.rehearsal import get_ready
from .runtime.devices import choose_device
from .runtime.precision import FLOAT8
from .runtime.threads import Threads
from .text.tokenizer import Tokenizer, find_tokenizer
from .weights.access import Access
from .weights.checkpoint import Checkpoint
from .weights.components import Component, MissingComponentError
from .weights.folders import open_component
from .weights.lora import Lora, read_lora
from .weights.reading import read_checkpoint

Location = str | os.PathLike | None
Loras = Iterable[str | os.PathLike | tuple[str | os.PathLike, float]] | None


class Model(NamedTuple):
    denoiser: Denoiser
    gemma: Gemma
    tokenizer: Tokenizer
    vae: Autoencoder
    control_net: ControlNet | None = None


def load_model(
    model: Location = None,
    *,
    denoiser: Location = None,
    text_encoder: Location = None,
    vae: Location = None,
    tokenizer: Location = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    loras: Loras = (),
    native_side: int | None = None,
    mmap: bool = False,
    offload: bool = False,
    control_net: Location = None,
) -> Model:
    """The arguments are `Pipeline.load`'s."""
    target = choose_device(device)
    dtypes = {component: dtype_for(component, target, dtype) for component in Component}
    tokenizer_path = _path("tokenizer", tokenizer)
    own_paths = {
        Component.DENOISER: _path("denoiser", denoiser),
        Component.GEMMA: _path("text_encoder", text_encoder),
        Component.VAE: _path("vae", vae),
    }
    if control_net is not None:
        own_paths[Component.CONTROL_NET] = _path("control_net", control_net)
    files = _open_all(_path("model", model), own_paths, mmap)
    built = build_denoiser(files[Component.DENOISER], dtypes[Component.DENOISER], native_side)
    built.use_loras(read_loras(built, loras))
    gemma = build_gemma(files[Component.GEMMA], dtypes[Component.GEMMA])
    autoencoder = build_autoencoder(files[Component.VAE], dtypes[Component.VAE])
    _check_channels(files[Component.GEMMA], Component.GEMMA, gemma.sizes.width, built.sizes.text_width)
    _check_channels(files[Component.VAE], Component.VAE, autoencoder.latent_channels, built.sizes.latent_channels)
    networks: list[Network] = [gemma, built, autoencoder]
    control = None
    if control_net is not None:
        control = build_control_net(files[Component.CONTROL_NET], dtypes[Component.CONTROL_NET])
        control.check_fits(built)
        networks.append(control)
    apply_float8(networks, target, dtype)
    with Threads(1) as pool:  # reading the tokenizer takes as long as moving the weights
        found = pool.submit(find_tokenizer, files[Component.GEMMA], tokenizer_path)
        _place(networks, target, offload)
        return Model(built, gemma, found.result(), autoencoder, control)


def replace_vae(model: Model, location: Path, dtype: str | torch.dtype | None = None, mmap: bool = False) -> Model:
    """The same denoiser and Gemma, with another autoencoder."""
    device, memory = model.denoiser.device, model.denoiser.memory
    checkpoint = open_component(location, Component.VAE, Access.for_loading(mmap))
    vae = build_autoencoder(checkpoint, dtype_for(Component.VAE, device, dtype))
    _check_channels(checkpoint, Component.VAE, vae.latent_channels, model.denoiser.sizes.latent_channels)
    apply_float8([vae], device, dtype)
    if isinstance(memory, GpuMemory):
        memory.add([vae])
    else:
        vae.to(device)
    return model._replace(vae=vae)


@contextmanager
def in_float8(model: Model) -> Iterator[None]:
    """For comparing the two precisions without a second copy of the weights."""
    networks, device, memory = [model.denoiser, model.vae], model.denoiser.device, model.denoiser.memory

    def place_again() -> None:
        if isinstance(memory, GpuMemory):
            memory.add(networks)

    try:
        apply_float8(networks, device, FLOAT8)
        place_again()
        yield
    finally:
        for network in networks:
            network.use_float8([])
        place_again()


def _place(networks: Sequence[Network], device: torch.device, offload: bool) -> None:
    if device.type != "cuda":
        for network in networks:
            network.to(device)
        return
    if torch.cuda.memory_allocated(device):
        gc.collect()  # a model that was dropped holds its memory until then, as its graphs refer back to it
    for network in networks:
        get_ready(network, device)
    GpuMemory(device, Residency.NONE if offload else Residency.ALL).add(networks)


def read_loras(denoiser: Denoiser, loras: Any) -> list[Lora]:
    pairs = _files_and_strengths(loras)
    shapes = parameter_shapes(denoiser) if pairs else {}
    return [read_lora(file, shapes, strength) for file, strength in pairs]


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


def _path(name: str, location: Any) -> Path | None:
    if location is not None and not _is_path(location):
        raise SanaError(f"{name} must be a path, not {type(location).__name__}")
    if location is not None and "\0" in os.fsdecode(location):
        raise SanaError(f"{name} holds a NUL character, which no path can")
    return None if location is None else Path(location)


def _open_all(folder: Path | None, own_paths: dict[Component, Path | None], mmap: bool) -> dict[Component, Checkpoint]:
    if folder is not None and not os.path.exists(folder):
        raise SanaError(f"{folder}: is not a folder or a file; give a Diffusers folder, or a folder of GGUF files")
    files, read = {}, functools.cache(read_checkpoint)
    for component, own_path in own_paths.items():
        location = own_path or folder
        if location is None:
            raise MissingComponentError(f"no {component.label} was given; give a whole model, or its file", component)
        files[component] = open_component(location, component, Access.for_loading(mmap), read)
    return files


def _check_channels(checkpoint: Checkpoint, component: Component, given: int, needed: int) -> None:
    if given != needed:
        raise checkpoint.error(f"gives {given} channels and the denoiser takes {needed}; use its own {component.label}")
