"""From a checkpoint to a network, strictly: every tensor is used, none is missing, and all have their shape."""

import torch
from torch import Tensor, nn

from .devices import wide
from .models.dcae import Autoencoder, AutoencoderSizes
from .models.denoiser import Denoiser, DenoiserSizes
from .models.gemma import EMBEDDING, Gemma, GemmaSizes
from .models.layers import Linear, Norm, frozen
from .models.network import Network, is_finite
from .weights.checkpoint import Checkpoint, Stored, list_some
from .weights.packed import DECODERS, block_layout


def build_denoiser(checkpoint: Checkpoint, dtype: torch.dtype) -> Denoiser:
    denoiser = Denoiser(DenoiserSizes.of(checkpoint), dtype)
    _fill(denoiser, checkpoint)
    return denoiser


def build_gemma(checkpoint: Checkpoint, dtype: torch.dtype) -> Gemma:
    gemma = Gemma(GemmaSizes.of(checkpoint), checkpoint.tensors[EMBEDDING], dtype)
    _fill(gemma, checkpoint, held_elsewhere=frozenset({EMBEDDING}))
    return gemma


def build_autoencoder(checkpoint: Checkpoint, dtype: torch.dtype) -> Autoencoder:
    autoencoder = Autoencoder(AutoencoderSizes.of(checkpoint), dtype)
    _fill(autoencoder, checkpoint)
    return autoencoder


def _fill(network: Network, checkpoint: Checkpoint, held_elsewhere: frozenset[str] = frozenset()) -> None:
    slots = dict(network.named_parameters())
    if missing := slots.keys() - checkpoint.tensors.keys():
        raise checkpoint.damaged(f"tensor {list_some(missing)} is missing")
    if unknown := checkpoint.tensors.keys() - slots.keys() - held_elsewhere:
        raise checkpoint.damaged(f"tensor {list_some(unknown)} is unknown")
    for name, slot in slots.items():
        stored = checkpoint.tensors[name]
        path, _, leaf = name.rpartition(".")
        owner = network.get_submodule(path)
        stays_packed = isinstance(owner, Linear) and leaf == "weight" and stored.quant is not None
        if not _fits(stored, tuple(slot.shape), stays_packed):
            raise checkpoint.damaged(f"tensor {name} has the shape {stored.shape}, not {tuple(slot.shape)}")
        if not (stored.quant or stored.data.is_floating_point()) or (stored.data.itemsize == 1 and not stored.quant):
            raise checkpoint.error(f"tensor {name} is of type {stored.data.dtype}; use a BF16, F16, F32 or GGUF file")
        if isinstance(owner, Linear) and stays_packed:
            owner.quant, value = stored.quant, stored.data.reshape(owner.outputs, -1)
            # Other formats are decoded on the host, which a graph cannot record.
            network.graphs.enabled &= stored.quant in DECODERS
        else:
            value = _held(stored.dense().reshape(slot.shape), owner, leaf, network.dtype)
        setattr(owner, leaf, frozen(value))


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
