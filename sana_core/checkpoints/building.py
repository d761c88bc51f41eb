"""From a checkpoint to a network, strictly: every tensor is used, none is missing, and all have their shape."""

import math
from typing import cast

import torch
from torch import Tensor, nn

from ..devices.precision import at_least_float32, choose_dtype, is_finite
from ..models.autoencoder import Autoencoder
from ..models.components import Component
from ..models.control_net import ControlNet
from ..models.dcae import DCAE
from ..models.denoiser import Denoiser
from ..models.gemma import EMBEDDING, Gemma
from ..models.layers import Linear, Norm, frozen
from ..models.network import Network
from ..models.taesana import Taesana
from ..runtime.runner import runner_of
from ..weights import quants
from ..weights.formats import DenseWeight, QuantizedWeight, Weight
from .access import Access
from .checkpoint import Checkpoint, list_some, without_ones
from .sizes import dcae_sizes, denoiser_sizes, gemma_sizes, taesana_sizes
from .taesana import is_taesana
from .variants import with_native_side


def dtype_for(component: Component, device: torch.device, wanted: str | torch.dtype | None = None) -> torch.dtype:
    return choose_dtype(device, wanted, may_overflow=component is Component.VAE)


def outline(checkpoint: Checkpoint, component: Component, dtype: torch.dtype = torch.float32) -> Network:
    """Return the network with placeholders for weights, once it is clear that the checkpoint fits them."""
    network: Network
    if component is Component.DENOISER:
        network = Denoiser(denoiser_sizes(checkpoint), dtype)
    elif component is Component.CONTROL_NET:
        network = ControlNet(denoiser_sizes(checkpoint), checkpoint.config["follows_first_block"], dtype)
    elif component is Component.GEMMA:
        network = Gemma(gemma_sizes(checkpoint), checkpoint.tensors[EMBEDDING], dtype)
    elif is_taesana(checkpoint.tensors):
        network = Taesana(taesana_sizes(checkpoint), dtype)
    else:
        network = DCAE(dcae_sizes(checkpoint), dtype)
    _check(network, checkpoint)
    return network


def build_denoiser(checkpoint: Checkpoint, dtype: torch.dtype, native_side: int | None = None) -> Denoiser:
    """`native_side` says which plain Sana this is, where the file cannot."""
    return cast(Denoiser, build(with_native_side(checkpoint, native_side), Component.DENOISER, dtype))


def build_control_net(checkpoint: Checkpoint, dtype: torch.dtype) -> ControlNet:
    return cast(ControlNet, build(checkpoint, Component.CONTROL_NET, dtype))


def build_gemma(checkpoint: Checkpoint, dtype: torch.dtype) -> Gemma:
    return cast(Gemma, build(checkpoint, Component.GEMMA, dtype))


def build_autoencoder(checkpoint: Checkpoint, dtype: torch.dtype) -> Autoencoder:
    return cast(Autoencoder, build(checkpoint, Component.VAE, dtype))


def build(checkpoint: Checkpoint, component: Component, dtype: torch.dtype) -> Network:
    """The network takes the tensors out of the checkpoint, so that one which it converts is not held twice."""
    network = outline(checkpoint, component, dtype)
    runner = runner_of(network)
    runner.sources = checkpoint.sources
    runner.mapped_files = checkpoint.sources if checkpoint.access is Access.MAP else []
    for name, parameter in list(network.named_parameters()):
        weight = checkpoint.tensors.pop(name)
        path, _, leaf = name.rpartition(".")
        owner = network.get_submodule(path)
        if isinstance(owner, Linear) and leaf == "weight":
            owner.matrix = matrix = _matrix(weight, owner, dtype)
            # Such a format is decoded on the host, which a graph cannot record.
            if isinstance(matrix, QuantizedWeight) and matrix.quant not in quants.DECODERS:
                runner.graphs.enabled = False
        else:
            values = weight.dense().reshape(parameter.shape)
            setattr(owner, leaf, frozen(_in_precision(values, owner, leaf, dtype)))
    return network


def _check(network: Network, checkpoint: Checkpoint) -> None:
    parameters = dict(network.named_parameters())
    held_elsewhere = {EMBEDDING} if isinstance(network, Gemma) else set()
    if missing := parameters.keys() - checkpoint.tensors.keys():
        raise checkpoint.unfit(f"tensor {list_some(missing)} is missing")
    if unknown := checkpoint.tensors.keys() - parameters.keys() - held_elsewhere:
        raise checkpoint.unfit(f"tensor {list_some(unknown)} is unknown")
    for name, parameter in parameters.items():
        weight, shape = checkpoint.tensors[name], tuple(parameter.shape)
        allowed = [shape]
        path, _, leaf = name.rpartition(".")
        if isinstance(weight, QuantizedWeight) and leaf == "weight" and isinstance(network.get_submodule(path), Linear):
            block = weight.block_values
            allowed.append((shape[0], -(-shape[1] // block) * block))
        if without_ones(weight.shape) not in map(without_ones, allowed):
            raise checkpoint.unfit(f"tensor {name} has the shape {weight.shape}, not {shape}")


def _matrix(weight: Weight, linear: Linear, dtype: torch.dtype) -> Weight:
    if isinstance(weight, QuantizedWeight):
        matrix = weight.reshaped((linear.outputs, math.prod(weight.shape) // linear.outputs))
        if isinstance(matrix, QuantizedWeight) and matrix.has_whole_rows:
            return matrix
    values = weight.dense().reshape(linear.outputs, linear.inputs)
    return DenseWeight.of(_in_precision(values, linear, "weight", dtype))


def _in_precision(tensor: Tensor, owner: nn.Module, leaf: str, dtype: torch.dtype) -> Tensor:
    if isinstance(owner, Norm) or leaf == "scale_shift_table":
        return tensor.to(at_least_float32(dtype))
    if tensor.itemsize < dtype.itemsize and leaf == "weight":
        return tensor  # stays narrow, and is widened piece by piece
    converted = tensor.to(dtype)
    if dtype == torch.float16 and converted is not tensor and not is_finite(converted):
        return tensor  # beyond float16, so it keeps its type for the run in float32 that will follow
    return converted
