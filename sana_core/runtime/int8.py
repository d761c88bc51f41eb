"""Turning int8 on, and the trial that `auto` first puts the user's own weights through."""

import hashlib
import json
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

from .. import __version__, ops
from ..devices.hardware import CPU, computing_on, fast_paths
from ..devices.threads import on_this_thread
from ..errors import SanaError
from ..files.writing import cache_folder, write_whole
from ..models.autoencoder import LATENT_SCALE, Autoencoder, Upsample, run_stages
from ..models.gemma import Gemma
from ..models.layers import Linear, Network
from ..models.sana import Conditioning, Denoiser
from ..ops.dispatch import cpu_kernels, in_int8, uses_triton
from ..ops.int8 import add_shortcut, limits
from ..ops.matmul import to_int8
from ..weights.formats import Weight
from ..weights.int8 import ALIGNMENT
from .runner import Runner

NEEDS = "an x86 CPU with AVX2, or Triton and an NVIDIA card from the RTX 30 series on"
LEAST_DECIBELS = 40
WORST_ERROR = 0.06
_DECODE = "decode"
# "a red fox asleep in deep snow at dawn, soft light, detailed fur", in Gemma's tokens
_PROMPT = (2, 235250, 3118, 25341, 30702, 575, 5271, 8529, 696, 29819, 235269, 4072, 2611, 235269, 11352, 10749)


def runs_on(device: torch.device) -> bool:
    return limits() is not None if device.type == "cpu" else uses_triton(device)


def pays_on(device: torch.device) -> bool:
    """Return whether `auto` considers int8. Without Numba, the rounding takes the time that the products save."""
    return device.type == "cpu" and runs_on(device) and fast_paths.kernels and cpu_kernels() is not None


def apply_int8(runner: Runner, device: torch.device) -> None:
    """Replace the matmuls' weights one by one, so that none is held twice. Convolutions round theirs as they run."""
    runner.is_int8 = True
    _separate_shortcuts(runner.network)
    with computing_on(device), on_this_thread(in_int8, True):
        for layer in _matmuls(runner.network):
            layer.matrix = to_int8(layer.matrix, layer.inputs, _is_swapped(runner.network), device)


def _is_swapped(network: Network) -> bool:
    """Gemma has large weights and few tokens, so its tokens are packed in the weights' place."""
    return isinstance(network, Gemma)


def _matmuls(network: Network) -> list[Linear]:
    """List those of the blocks. The embeddings and the last layer are cheap, and the whole picture hangs on them."""
    layers = (layer for block in getattr(network, "blocks", [network]) for layer in block.modules())
    return [layer for layer in layers if isinstance(layer, Linear) and layer.inputs % ALIGNMENT == 0]


def _separate_shortcuts(network: Network) -> None:
    """Take DC-AE's shortcuts out of the doublings' weights, where their ones would take all the levels."""
    for stage in network.modules():
        if isinstance(stage, Upsample) and stage.shortcut:
            stage.shortcut = False
            stage.register_forward_hook(lambda _, inputs, result: add_shortcut(result, *inputs))


class Trial(dict[str, float]):
    """How far int8 is from float32: a relative error for each result, and for a decode, the error in its range."""

    @property
    def is_passed(self) -> bool:
        worst = {_DECODE: 10 ** (-LEAST_DECIBELS / 20)}
        return all(error <= worst.get(name, WORST_ERROR) for name, error in self.items())

    def __str__(self) -> str:
        return ", ".join(
            f"{name} {-20 * math.log10(error + 1e-9):.1f} dB (at least {LEAST_DECIBELS})"
            if name == _DECODE
            else f"{name} off by {error:.1%} (at most {WORST_ERROR:.0%})"
            for name, error in self.items()
        )


def stored_trial(identity: object, build: Callable[[], Network]) -> Trial:
    """Return the trial of a float32 network. It is kept on disk, for as long as the `identity` of its files holds."""
    key = repr((identity, __version__, torch.__version__, limits()))
    path = cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.int8.json"
    with suppress(OSError, ValueError, TypeError):
        if stored := Trial({name: float(error) for name, error in dict(json.loads(path.read_bytes())).items()}):
            return stored
    trial = run_trial(build())
    with suppress(OSError, SanaError):  # The cache may be read-only or full.
        write_whole(path, json.dumps(trial).encode())
    return trial


@computing_on(CPU)
def run_trial(network: Network) -> Trial:
    """Run small inputs through a float32 network in both precisions. It is of no other use afterwards.

    Each matrix is rounded for its one use, so that none is held twice.
    """
    calls = small_calls(network)
    expected = {name: call() for name, call in calls.items()}
    _separate_shortcuts(network)
    for layer in _matmuls(network):
        vars(layer)["forward"] = partial(_rounded_linear, layer.matrix, layer.bias, _is_swapped(network))
    trial = Trial()
    with on_this_thread(in_int8, True):
        for name, call in calls.items():
            error = (call() - expected[name]).square().mean().sqrt()
            trial[name] = float(error / (2 if name == _DECODE else expected[name].square().mean().sqrt()))
    return trial


def _rounded_linear(matrix: Weight, bias: Tensor | None, is_swapped: bool, x: Tensor) -> Tensor:
    return ops.linear(x, to_int8(matrix, x.shape[-1], is_swapped), bias)


def small_calls(network: Network) -> dict[str, Callable[[], Tensor]]:
    """Return a float32 network's calls on fixed random inputs, which take seconds on a CPU. A decode comes first."""
    random = partial(torch.randn, generator=torch.Generator().manual_seed(0), dtype=torch.float32, device=CPU)
    if isinstance(network, Gemma):
        tokens = network.embed([[token % network.embedding.shape[0] for token in _PROMPT]])
        return {"output": partial(network, tokens, network.empty_cache())}
    if isinstance(network, Denoiser):
        text = random(1, len(_PROMPT), network.sizes.text_size)
        one = text.new_ones(1)
        conditioning = Conditioning(text, one.int() * len(_PROMPT), 4.5 * one)
        return {
            "output": partial(
                network, random(1, network.sizes.latent_channels, 8, 8), sigma=0.8 * one, conditioning=conditioning
            )
        }
    assert isinstance(network, Autoencoder)
    latent = random(1, 4, 4, network.latent_channels) / LATENT_SCALE

    def decode() -> Tensor:
        return run_stages(network.decoder_stages, latent).clamp(-1, 1)

    encode = {"encode": partial(run_stages, network.encoder_stages, decode())} if network.encoder_stages else {}
    return {_DECODE: decode, **encode}
