"""Our int8 arithmetic on two trained networks that are not Sana's, which it downloads from Hugging Face.

The convolutions run in Stable Diffusion's decoder, on scikit-image's photographs. The matmuls run in SmolLM2, beside
llama.cpp's arithmetic, which rounds weights and inputs by blocks of 32.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import skimage.data
import torch
import torch.nn.functional as F
import transformers
from diffusers import AutoencoderKL
from torch import Tensor, nn

from sana_core import ops
from sana_core.cli.comparison import decibels
from sana_core.devices.threads import on_this_thread
from sana_core.ops import int8
from sana_core.ops.dispatch import in_int8
from sana_core.ops.matmul import to_int8
from sana_core.text.instruction import INSTRUCTION
from sana_core.weights.formats import DenseWeight
from sana_core.weights.int8 import PackedInt8Weight

from .flags import parser_for
from .measures import Report, relative_error

_LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket")
_PROMPTS = (
    INSTRUCTION + "a red fox asleep in deep snow",
    "An old lighthouse on a cliff at dusk, with waves breaking below and gulls in the wind, in oils.",
    "Portrait of a woman in a yellow raincoat under neon signs, shallow depth of field, 35 mm film grain.",
    "A cutaway drawing of a steam locomotive, with each part numbered, in ink on yellowed paper.",
)


def _replace_forwards(root: nn.Module, kind: type, forward: Callable[[Any, Tensor], Tensor] | None) -> None:
    for layer in root.modules():
        if isinstance(layer, kind):
            vars(layer)["forward"] = partial(forward or type(layer).forward, layer)


def _our_conv(layer: nn.Conv2d, x: Tensor) -> Tensor:
    return ops.conv(x.permute(0, 2, 3, 1).contiguous(), layer.weight, layer.bias).permute(0, 3, 1, 2)


def _our_linear(layer: nn.Linear, x: Tensor, is_swapped: bool = False) -> Tensor:
    return ops.linear(x, to_int8(DenseWeight.of(layer.weight), layer.in_features, is_swapped), layer.bias)


def _gpu_linear(layer: nn.Linear, x: Tensor) -> Tensor:
    """A GPU's kernel gives the exact product of these two."""
    tokens, weight = (PackedInt8Weight(int8.pack_rows(rows), rows.shape).dense() for rows in (x[0], layer.weight))
    return F.linear(tokens[None], weight, layer.bias)


def _by_blocks(x: Tensor) -> Tensor:
    blocks = x.unflatten(-1, (-1, 32))
    steps = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-30) / 127
    return ((blocks / steps).round() * steps).flatten(-2)


def _llama_linear(layer: nn.Linear, x: Tensor) -> Tensor:
    return F.linear(_by_blocks(x), _by_blocks(layer.weight), layer.bias)


def convolutions(report: Report) -> None:
    vae: Any = AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse").requires_grad_(False)
    for name in _PHOTOGRAPHS:
        photograph = torch.from_numpy(getattr(skimage.data, name)()).permute(2, 0, 1)[None] / 127.5 - 1
        latent = vae.encode(F.interpolate(photograph, (256, 256), mode="area")).latent_dist.mode()
        pictures = []
        for forward in (None, _our_conv):
            _replace_forwards(vae.decoder, nn.Conv2d, forward)
            pictures.append(vae.decode(latent).sample.clamp(-1, 1) / 2)
        report.add(f"{name}, dB against float32", decibels(*pictures))


def matmuls(report: Report) -> None:
    model = transformers.AutoModel.from_pretrained(_LANGUAGE_MODEL, dtype=torch.float32).requires_grad_(False)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(_LANGUAGE_MODEL)
    states = []
    for forward in (None, _llama_linear, _our_linear, partial(_our_linear, is_swapped=True), _gpu_linear):
        _replace_forwards(model, nn.Linear, forward)
        inputs = (tokenizer(prompt, return_tensors="pt").input_ids for prompt in _PROMPTS)
        states.append(torch.cat([model(ids).last_hidden_state[0] for ids in inputs]))
    theirs, *ours = (relative_error(result, states[0]) for result in states[1:])
    report.add("SmolLM2, llama.cpp's relative error", theirs)
    for way, error in zip(("a CPU's denoiser", "a CPU's Gemma", "a GPU"), ours, strict=True):
        report.add(f"ours over that, as in {way}", error / theirs)


if __name__ == "__main__":
    figures = Report(parser_for(__doc__).parse_args().out)
    figures.add("levels", int8.limits())
    with torch.inference_mode(), on_this_thread(in_int8, True):
        convolutions(figures)
        matmuls(figures)
