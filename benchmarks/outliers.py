"""Whether float8 survives channels that are 1,000 times larger than the rest, as trained networks have them."""

import argparse
from typing import Any

import torch

from sana_core import Pipeline
from sana_core.cli.choices import decibels
from sana_core.loading import Model, load_model
from sana_core.models.dcae import ResBlock
from sana_core.runtime import float8
from sana_core.runtime.gpu_memory import GpuMemory
from sana_core.runtime.runner import runner_of

from .flags import parser_for, prepare
from .prompts import new_prompt

_TIMES = 1000


@torch.inference_mode()
def plant_outliers(model: Model) -> None:
    """In one channel of each stream that FP8 reads, and between each pair of its convolutions."""
    memory = runner_of(model.denoiser).memory
    for network in (model.denoiser, model.vae):
        runner_of(network).leave()  # so that the host's copies change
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
    report, prompt = prepare(args), new_prompt()
    models = [load_model(args.diffusers, dtype=dtype) for dtype in ("auto", "float8")]
    report.add("precisions", [models[1].denoiser.precision, models[1].vae.precision])
    for label in ("without outliers", "with outliers"):
        exact, rounded = (Pipeline(model)(prompt, output="tensor") for model in models)  # Each raises unless finite.
        report.add(f"{label}, dB against the usual precision", decibels(rounded, exact))
        for model in models:
            plant_outliers(model)


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--emulate", action="store_true", help="the same arithmetic on a CPU, which takes minutes")
    main(parser.parse_args())
