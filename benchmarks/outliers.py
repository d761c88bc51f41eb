"""Whether float8 survives channels that are 1,000 times larger than the rest, as trained networks have them."""

import argparse
from typing import Any

import torch

from sana_core import Pipeline
from sana_core.cli.choices import decibels
from sana_core.loading import Model, in_float8, load_model
from sana_core.models import float8
from sana_core.models.dcae import ResBlock
from sana_core.models.gpu_memory import GpuMemory

from .flags import parser_for, prepare
from .prompts import new_prompt

_TIMES = 1000


@torch.inference_mode()
def plant_outliers(model: Model) -> None:
    """In one channel of each stream that FP8 reads, and between each pair of its convolutions."""
    memory = model.denoiser.memory
    for network in (model.denoiser, model.vae):
        network.leave()  # so that the host's copies change
    biases: list[Any] = [block.attn2.get_parameter("to_out.0.bias") for block in model.denoiser.blocks[::4]]
    for stage in model.vae.float8_layers():
        if isinstance(stage, ResBlock):
            biases += [stage.conv1.bias, stage.norm.bias]
    for bias in biases:
        bias[3] = _TIMES
    if isinstance(memory, GpuMemory):
        memory.add([model.denoiser, model.vae])


def main(args: argparse.Namespace) -> None:
    if args.emulate:
        float8.obstacle_on = lambda device: None
    report, model, prompt = prepare(args), load_model(args.diffusers), new_prompt()
    for label in ("without outliers", "with outliers"):
        exact = Pipeline(*model)(prompt, output="tensor")
        with in_float8(model):
            report.add("precisions", [model.denoiser.precision, model.vae.precision])
            rounded = Pipeline(*model)(prompt, output="tensor")  # it raises if the picture is not finite
        report.add(f"{label}, dB against the usual precision", decibels(rounded, exact))
        plant_outliers(model)


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--emulate", action="store_true", help="the same arithmetic on a CPU, which takes minutes")
    main(parser.parse_args())
