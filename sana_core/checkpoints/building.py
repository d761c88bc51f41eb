"""From a checkpoint to a network, strictly: every tensor is used, none is missing, and all have their shape."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..devices.hardware import CPU
from ..devices.precision import asks_for_int8, at_least_float32, choose_dtype, dtype_name, is_finite
from ..errors import log
from ..models.dcae import DCAE
from ..models.gemma import EMBEDDING, Gemma
from ..models.layers import Depthwise, Linear, Network, RMSNorm, frozen, parameter_shapes, parameter_slots
from ..models.sana import ControlNet, Denoiser
from ..models.taesana import Taesana
from ..runtime import int8
from ..runtime.components import Component
from ..runtime.runner import Runner
from ..weights import quants
from ..weights.formats import DenseWeight, QuantizedWeight, Weight
from .checkpoint import Access, Checkpoint, list_some, without_ones
from .sizes import dcae_sizes, denoiser_sizes, gemma_sizes, taesana_sizes
from .taesana import is_taesana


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
        network = Taesana(*taesana_sizes(checkpoint), dtype)
    else:
        network = DCAE(dcae_sizes(checkpoint), dtype)
    _check(network, checkpoint)
    return network


def build(
    checkpoint: Checkpoint, component: Component, device: torch.device = CPU, dtype: str | torch.dtype | None = None
) -> Runner[Any]:
    """Return a network on the host, in the precision that `dtype` means on `device`.

    None means the device's usual float type, and "auto" may also mean int8. The tensors are taken out of the
    checkpoint, so that one which is converted is not held twice.
    """
    is_int8 = _takes_int8(checkpoint, component, device, dtype)
    if is_int8 and device.type == "cpu":
        dtype = torch.float32
    network = outline(checkpoint, component, choose_dtype(device, dtype, may_overflow=component is Component.VAE))
    runner = Runner(network, component, checkpoint.sources, is_mapped=checkpoint.access is Access.MAP)
    for name, shape, owner, leaf in parameter_slots(network):
        weight = checkpoint.tensors.pop(name)
        kept_in = at_least_float32(network.dtype) if name.startswith("time_embed.") else network.dtype
        if isinstance(owner, Linear) and leaf == "weight":
            owner.matrix = matrix = _matrix(weight, owner, kept_in)
            # Such a format is decoded on the host, which a graph cannot record.
            if isinstance(matrix, QuantizedWeight) and matrix.quant not in quants.DECODERS:
                runner.graphs.enabled = False
        else:
            values = _in_precision(weight.dense().reshape(shape), owner, leaf, kept_in)
            if isinstance(owner, Depthwise) and leaf == "weight":  # In this order in memory, `taps` copies nothing.
                values = values.permute(1, 2, 3, 0).contiguous().permute(3, 0, 1, 2)
            setattr(owner, leaf, frozen(values))
    if is_int8:
        int8.apply_int8(runner, device)
    return runner


def _takes_int8(checkpoint: Checkpoint, component: Component, device: torch.device, dtype: Any) -> bool:
    if asks_for_int8(dtype):
        if not int8.runs_on(device):
            usual = dtype_name(choose_dtype(device, may_overflow=component is Component.VAE))
            log.warning("The %s computes in %s, as int8 needs %s", component.label, usual, int8.NEEDS)
        # On a GPU, rounding for TAESANA's narrow layers takes longer than the products save.
        return int8.runs_on(device) and (device.type == "cpu" or not is_taesana(checkpoint.tensors))
    if dtype_name(dtype) != "auto" or (trial := _int8_trial(checkpoint, component, device)) is None:
        return False
    if not trial.is_passed:
        log.info("%s is not run in int8, which would change its results too much: %s", checkpoint.path.name, trial)
    return trial.is_passed


def _int8_trial(checkpoint: Checkpoint, component: Component, device: torch.device) -> int8.Trial | None:
    """Return how well the weights stand int8, or None if `auto` does not consider it.

    It does for the files that were made to be small and fast. Mapped weights are meant to stay in their file.
    """
    if component is Component.VAE:
        is_meant = is_taesana(checkpoint.tensors) or checkpoint.sources[0].path.suffix.lower() == ".gguf"
    else:
        is_meant = any(isinstance(weight, QuantizedWeight) for weight in checkpoint.tensors.values())
    is_meant &= component is not Component.CONTROL_NET and checkpoint.access is not Access.MAP
    if not (is_meant and int8.pays_on(device)):
        return None
    identity = component, [(source.identity, source.status_changed) for source in checkpoint.sources]
    copy = replace(checkpoint, tensors=dict(checkpoint.tensors))
    return int8.stored_trial(identity, lambda: build(copy, component, CPU, torch.float32).network)


def _check(network: Network, checkpoint: Checkpoint) -> None:
    shapes = parameter_shapes(network)
    held_elsewhere = {EMBEDDING} if isinstance(network, Gemma) else set()
    if missing := shapes.keys() - checkpoint.tensors.keys():
        raise checkpoint.unfit(f"tensor {list_some(missing)} is missing")
    if unknown := checkpoint.tensors.keys() - shapes.keys() - held_elsewhere:
        raise checkpoint.unfit(f"tensor {list_some(unknown)} is unknown")
    for name, shape, owner, leaf in parameter_slots(network):
        weight = checkpoint.tensors[name]
        allowed = [shape]
        if isinstance(weight, QuantizedWeight) and leaf == "weight" and isinstance(owner, Linear):
            allowed.append(quants.padded(shape, weight.quant))
        if without_ones(weight.shape) not in map(without_ones, allowed):
            raise checkpoint.unfit(f"tensor {name} has the shape {weight.shape}, not {shape}")


def _matrix(weight: Weight, linear: Linear, dtype: torch.dtype) -> Weight:
    if isinstance(weight, QuantizedWeight):
        matrix = weight.reshaped((linear.outputs, math.prod(weight.shape) // linear.outputs))
        if matrix.has_whole_rows:
            return matrix
    return DenseWeight.of(_in_precision(weight.dense().reshape(linear.outputs, linear.inputs), linear, "weight", dtype))


def _in_precision(tensor: Tensor, owner: nn.Module, leaf: str, dtype: torch.dtype) -> Tensor:
    if isinstance(owner, RMSNorm) or leaf == "scale_shift_table":
        return tensor.to(at_least_float32(dtype))
    if tensor.itemsize < dtype.itemsize and leaf == "weight":
        return tensor  # It stays narrow, and is widened piece by piece.
    converted = tensor.to(dtype)
    if dtype == torch.float16 and converted is not tensor and not is_finite(converted):
        return tensor  # It is beyond float16, so it keeps its type for the run in float32 that will follow.
    return converted
