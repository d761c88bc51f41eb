"""Turning FP8 on. Its support varies with the card, PyTorch and Triton, so each shape is tried before it is trusted."""

import functools
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from ..devices.fast_paths import fast_paths
from ..devices.hardware import computing_on, is_nvidia, is_out_of_memory
from ..devices.precision import asks_for_float8, dtype_name
from ..errors import log
from ..models.dcae import ResBlock
from ..models.layers import Layer, Linear
from ..models.network import Network
from ..ops import Operations, float8
from ..ops.convolution import ResWeights
from ..ops.dispatch import last_line, uses_triton

_ADA = (8, 9)
_WORST_ERROR = 0.08  # FP8's rounding gives 0.04 in a matmul, and 0.055 in two convolutions
_TRIAL_SIDES = (19, 23)


def apply_float8(networks: Iterable[Network], device: torch.device, wanted: object) -> None:
    """Turn FP8 on if it is `wanted`. What cannot compute in it keeps its precision, with a notice."""
    if not asks_for_float8(wanted):
        return
    for network in networks:
        layers = [layer for layer in network.float8_layers() if _is_aligned(layer)]
        if not layers:
            continue
        if cause := obstacle_on(device):
            layers = []
        else:
            faults = {layer: _fault_in(layer, device) for layer in layers}
            cause = next(filter(None, faults.values()), None)
            layers = [layer for layer, fault in faults.items() if not fault]
        if cause:
            part = "Part of the" if layers else "The"
            log.warning("%s %s computes in %s, as %s", part, network.label, dtype_name(network.dtype), cause)
        for layer in layers:
            layer.in_float8 = True


def obstacle_on(device: torch.device) -> str | None:
    if not is_nvidia(device) or torch.cuda.get_device_capability(device) < _ADA:
        return "float8 needs an NVIDIA card from the RTX 40 series on"
    return None if uses_triton(device) else "float8 needs Triton"


def _is_aligned(layer: Layer) -> bool:
    if isinstance(layer, Linear):
        return layer.inputs % float8.ALIGNMENT == layer.outputs % float8.ALIGNMENT == 0
    return isinstance(layer, ResBlock) and len(layer.conv1.weight) % float8.ALIGNMENT == 0


def _fault_in(layer: Layer, device: torch.device) -> str | None:
    if isinstance(layer, Linear):
        return _fault_of(_matmul, (layer.inputs, layer.outputs), device)
    assert isinstance(layer, ResBlock)
    return _fault_of(_convolutions, (len(layer.conv1.weight),), device)


@functools.cache
def _fault_of(trial: Callable[..., tuple[Tensor, Tensor]], widths: tuple[int, ...], device: torch.device) -> str | None:
    generator = torch.Generator(device).manual_seed(0)

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, device=device, dtype=torch.bfloat16)

    try:
        with computing_on(device):
            result, expected = (each.float() for each in trial(random, *widths))
            error = float((result - expected).norm() / expected.norm())
    except (RuntimeError, ValueError) as fault:
        if is_out_of_memory(fault):
            raise
        return f"this PyTorch cannot run float8 here ({last_line(fault)})"
    if fast_paths.kernels_failed:
        return "float8 needs Triton kernels that could not be built"
    return None if error < _WORST_ERROR else "float8 gave wrong results in a trial; try a newer PyTorch and Triton"


def _matmul(random: Callable[..., Tensor], inputs: int, outputs: int) -> tuple[Tensor, Tensor]:
    x, weight, bias = random(*_TRIAL_SIDES, inputs), random(outputs, inputs) * inputs**-0.5, random(outputs)
    return float8.float8_linear(x, float8.to_float8(weight), bias), x @ weight.T + bias


def _convolutions(random: Callable[..., Tensor], channels: int) -> tuple[Tensor, Tensor]:
    """Return what two blocks add to their input."""
    x = random(1, *_TRIAL_SIDES, channels) * random(1, *_TRIAL_SIDES, 1)
    weight, bias = random(channels, channels, 3, 3) * (9 * channels) ** -0.5, random(channels)
    block, ops = ResWeights(weight, bias, weight, random(channels).float(), bias.float() / 8, 1e-5), Operations()
    result = float8.float8_res_blocks(x, float8.Float8Chain.of([block, block]))
    return result - x, ops.res_block(ops.res_block(x, block), block) - x
