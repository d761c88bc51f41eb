"""Errors against Diffusers in float32, at full size: ours in each precision, and Diffusers' own in bfloat16."""

import argparse
import statistics
from typing import Any

import torch
from torch import Tensor

from sana_core import Pipeline
from sana_core.autoencoder import inference
from sana_core.models.dcae import LATENT_SCALE
from sana_core.ops.dispatch import fast_paths
from sana_core.request import Request
from sana_core.sampling import schedule
from sana_core.text.instruction import INSTRUCTION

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


def ours(pipeline: Pipeline, prompt: str, seed: int) -> Stages:
    text, lengths = pipeline._encode_prompts([prompt], INSTRUCTION)
    request = Request([prompt], [seed], 1024, 1024, schedule.flow_levels(schedule.angles()), 4.5, None, "")
    latent = pipeline._sample(
        request, [seed], torch.zeros(1, 32, 32, 32, device=text.device), text, lengths, lambda *_: None
    )
    return {"text": text, "latent": latent, "picture": next(inference.decode(pipeline._vae, latent / LATENT_SCALE))}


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
        pipeline = Pipeline.load(args.diffusers, dtype=dtype)
        for _ in range(3 if device == "cuda" else 0):  # until the graphs are recorded
            ours(pipeline, new_prompt(), 0)
        add(f"ours, {dtype}{'' if kernels else ', without Triton'}", [ours(pipeline, *job) for job in jobs])
        report.add("graph replays", pipeline._gemma.graphs.replays + pipeline._denoiser.graphs.replays)
    report.add("kernels", {"used": sorted(fast_paths.kernels_used), "failed": fast_paths.kernels_failed})


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--pictures", type=int, default=3, help="how many to average over")
    main(parser.parse_args())
