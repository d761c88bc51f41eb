"""Errors against Diffusers in float32, at full size: ours in each precision, and Diffusers' own in bfloat16."""

import argparse
import statistics
from typing import Any

import torch
from torch import Tensor

from sana_core.autoencoder import inference
from sana_core.devices.fast_paths import fast_paths
from sana_core.loading import Model, load_model
from sana_core.models.autoencoder import LATENT_SCALE
from sana_core.models.conditioning import Conditioning
from sana_core.runtime.runner import runner_of
from sana_core.sampling import engine, samplers, schedule
from sana_core.sampling.noise import Seed
from sana_core.text.instruction import INSTRUCTION
from sana_core.text.prompt import encode_prompts

from .flags import parser_for, prepare
from .measures import relative_error
from .prompts import new_prompt
from .reference import draw, load_reference

Stages = dict[str, Tensor]


@torch.no_grad()
def theirs(reference: Any, prompt: str, seed: int) -> Stages:
    text, mask = reference.encode_prompt(prompt, complex_human_instruction=[INSTRUCTION], device=reference.device)
    latent = draw(reference, prompt, seed=seed, output_type="latent")
    picture = reference.vae.decode(latent.to(reference.vae.dtype) / LATENT_SCALE).sample
    return {"text": text[:, mask[0].bool()], "latent": latent, "picture": picture.permute(0, 2, 3, 1)}


def ours(model: Model, prompt: str, seed: int) -> Stages:
    text, _ = encode_prompts(model.gemma, model.tokenizer, [(prompt, INSTRUCTION)])
    levels = schedule.flow_sigmas(schedule.angles())
    (batch,) = engine.batches(engine.blank(32, 32, 32), None, levels, [Seed(seed)], 1)
    denoise = engine.guided(model.denoiser, Conditioning.of(text, 4.5), levels)
    latent = batch.on(text.device).sample(samplers.scm, denoise)
    return {"text": text, "latent": latent, "picture": next(inference.decode(model.vae, latent / LATENT_SCALE))}


def main(args: argparse.Namespace) -> None:
    report, device = prepare(args), "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.allow_tf32 = False
    jobs = [(new_prompt(), seed) for seed in range(args.pictures)]
    exact = load_reference(args.diffusers, torch.float32, device)
    truths = [theirs(exact, *job) for job in jobs]
    del exact

    def add(name: str, results: list[Stages]) -> None:
        pairs = list(zip(results, truths, strict=True))
        errors = {stage: statistics.mean(relative_error(a[stage], b[stage]) for a, b in pairs) for stage in truths[0]}
        report.add(name, {stage: float(f"{error:.3g}") for stage, error in errors.items()})

    reference = load_reference(args.diffusers, torch.bfloat16, device)
    add("Diffusers, bfloat16", [theirs(reference, *job) for job in jobs])
    del reference
    for dtype, kernels in (("bfloat16", True), ("bfloat16", False), ("float16", True), ("float32", True)):
        fast_paths.kernels = kernels
        model = load_model(args.diffusers, dtype=dtype)
        for _ in range(3 if device == "cuda" else 0):  # until the graphs are recorded
            ours(model, new_prompt(), 0)
        add(f"ours, {dtype}{'' if kernels else ', without Triton'}", [ours(model, *job) for job in jobs])
        report.add("graph replays", runner_of(model.gemma).graphs.replays + runner_of(model.denoiser).graphs.replays)
    report.add_kernels("kernels")


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--pictures", type=int, default=3, help="how many to average over")
    main(parser.parse_args())
