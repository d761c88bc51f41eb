"""From a checkpoint to a network, strictly: every tensor is used, none is missing, and all have their shape."""

from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn

from ..errors import SanaError
from ..limits import NATIVE_SIDES
from ..runtime.devices import wide
from ..weights.checkpoint import Checkpoint, Stored, list_some
from ..weights.components import Component
from ..weights.layouts import config_for_side
from ..weights.packed import DECODERS, block_layout
from .dcae import Autoencoder, AutoencoderSizes
from .denoiser import Denoiser, DenoiserSizes
from .gemma import EMBEDDING, Gemma, GemmaSizes
from .layers import Linear, Norm, frozen
from .network import Network, is_finite


def outline(checkpoint: Checkpoint, component: Component, dtype: torch.dtype = torch.float32) -> Network:
    """The network with its slots still empty, once it is clear that the checkpoint fits them."""
    network: Network
    if component is Component.DENOISER:
        network = Denoiser(DenoiserSizes.of(checkpoint), dtype)
    elif component is Component.GEMMA:
        network = Gemma(GemmaSizes.of(checkpoint), checkpoint.tensors[EMBEDDING], dtype)
    else:
        network = Autoencoder(AutoencoderSizes.of(checkpoint), dtype)
    _check(network, checkpoint)
    return network


def build_denoiser(checkpoint: Checkpoint, dtype: torch.dtype, native_side: int | None = None) -> Denoiser:
    """`native_side` says which Sana this is, where the file cannot. For Sprint it sets only the default size."""
    if native_side is not None:
        if native_side not in NATIVE_SIDES:
            raise SanaError(f"there is no Sana for {native_side!r} px; use one of {NATIVE_SIDES}")
        checkpoint = replace(checkpoint, config=checkpoint.config | config_for_side(native_side))
    return cast(Denoiser, _filled(checkpoint, Component.DENOISER, dtype))


def build_gemma(checkpoint: Checkpoint, dtype: torch.dtype) -> Gemma:
    return cast(Gemma, _filled(checkpoint, Component.GEMMA, dtype))


def build_autoencoder(checkpoint: Checkpoint, dtype: torch.dtype) -> Autoencoder:
    return cast(Autoencoder, _filled(checkpoint, Component.VAE, dtype))


def _check(network: Network, checkpoint: Checkpoint) -> None:
    slots = dict(network.named_parameters())
    held_elsewhere = {EMBEDDING} if isinstance(network, Gemma) else set()
    if missing := slots.keys() - checkpoint.tensors.keys():
        raise checkpoint.damaged(f"tensor {list_some(missing)} is missing")
    if unknown := checkpoint.tensors.keys() - slots.keys() - held_elsewhere:
        raise checkpoint.damaged(f"tensor {list_some(unknown)} is unknown")
    for name, slot in slots.items():
        stored = checkpoint.tensors[name]
        if not _fits(stored, tuple(slot.shape), _stays_packed(network, name, stored)):
            raise checkpoint.damaged(f"tensor {name} has the shape {stored.shape}, not {tuple(slot.shape)}")


def _filled(checkpoint: Checkpoint, component: Component, dtype: torch.dtype) -> Network:
    network = outline(checkpoint, component, dtype)
    for name, slot in list(network.named_parameters()):
        stored = checkpoint.tensors[name]
        path, _, leaf = name.rpartition(".")
        owner = network.get_submodule(path)
        if isinstance(owner, Linear) and _stays_packed(network, name, stored):
            owner.quant, value = stored.quant, stored.data.reshape(owner.outputs, -1)
            # Other formats are decoded on the host, which a graph cannot record.
            network.graphs.enabled &= stored.quant in DECODERS
        else:
            value = _held(stored.dense().reshape(slot.shape), owner, leaf, network.dtype)
        setattr(owner, leaf, frozen(value))
    return network


def _stays_packed(network: Network, name: str, stored: Stored) -> bool:
    path, _, leaf = name.rpartition(".")
    return stored.quant is not None and leaf == "weight" and isinstance(network.get_submodule(path), Linear)


def _fits(stored: Stored, shape: tuple[int, ...], may_be_padded: bool) -> bool:
    """Axes of size 1 are free, as a 1x1 convolution comes in either shape."""
    allowed = [shape]
    if may_be_padded and stored.quant:
        block = block_layout(stored.quant)[0]
        allowed.append((shape[0], -(-shape[1] // block) * block))
    return any([n for n in stored.shape if n != 1] == [n for n in each if n != 1] for each in allowed)


def _held(tensor: Tensor, owner: nn.Module, leaf: str, dtype: torch.dtype) -> Tensor:
    if isinstance(owner, Norm) or leaf == "scale_shift_table":
        return tensor.to(wide(dtype))
    if tensor.itemsize < dtype.itemsize and leaf == "weight":
        return tensor  # stays in the mapped file, and is widened piece by piece
    converted = tensor.to(dtype)
    # A weight beyond float16 keeps its type, for the run in float32 that will follow.
    return tensor if dtype == torch.float16 and converted is not tensor and not is_finite(converted) else converted
