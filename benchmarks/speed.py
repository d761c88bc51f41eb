"""Our time and Diffusers' on one GPU, from a new prompt to pixels on the host, whole and stage by stage."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import diffusers
import torch
from PIL import Image

from sana_core import Pipeline
from sana_core.autoencoder import inference
from sana_core.devices.hardware import fast_paths
from sana_core.loading import Model, load_model
from sana_core.sampling.denoising import build_conditioning, denoise
from sana_core.text.instruction import INSTRUCTION
from sana_core.text.prompt import encode, tokenize

from .flags import parser_for, prepare
from .measures import Report, median_ms, seconds
from .prompts import new_prompt
from .random_models import ensure_autoencoders, ensure_models
from .reference import compiled, draw, load_reference

Work = Callable[[], object]


class Bench:
    def __init__(self, report: Report, runs: int) -> None:
        self.report, self.runs = report, runs

    def ours(self, name: str, work: Work) -> None:
        self.report.add(f"{name}, ours, ms", median_ms(work, self.runs, warm_up=6))

    def theirs(self, name: str, work: Work, peer: str = "Diffusers") -> None:
        self.report.add(f"{name}, {peer}, ms", median_ms(work, self.runs, warm_up=3))


def our_stages(bench: Bench, label: str, model: Model) -> None:
    def encode_new_prompt() -> list[torch.Tensor]:
        return encode(model.gemma, [tokenize(model.tokenizer, new_prompt())])

    pipeline, conditioning = Pipeline(model), build_conditioning(encode_new_prompt(), 4.5)
    latent, level = torch.randn(1, 32, 32, 32, device="cuda"), torch.ones(1, device="cuda")
    bench.ours(label, lambda: pipeline(new_prompt()))
    bench.ours(f"{label}, Gemma", encode_new_prompt)
    bench.ours(f"{label}, one step", lambda: denoise(model.denoiser, latent, level, conditioning))
    bench.ours(f"{label}, decode", lambda: list(inference.decode(model.vae, latent)))
    bench.ours(f"{label}, 299 tokens", lambda: pipeline(new_prompt(299)))


@torch.no_grad()
def their_stages(bench: Bench, label: str, reference: Any) -> None:
    def encode() -> Any:
        return reference.encode_prompt(new_prompt(), complex_human_instruction=[INSTRUCTION], device="cuda")

    text, mask = encode()
    latent, level = torch.randn(1, 32, 32, 32, device="cuda").bfloat16(), torch.ones(1, device="cuda")
    bench.theirs(label, lambda: draw(reference, new_prompt()))
    bench.theirs(f"{label}, Gemma", encode)
    bench.theirs(f"{label}, one step", lambda: reference.transformer(latent, text, level, level, mask))
    bench.theirs(f"{label}, decode", lambda: reference.vae.decode(latent))
    bench.theirs(f"{label}, 299 tokens", lambda: draw(reference, new_prompt(299)))


def other_uses(bench: Bench, pipeline: Pipeline, reference: Any) -> None:
    photo: Image.Image = pipeline(new_prompt())[0]
    # Both make one model call: Diffusers drops one of two steps, and so does our schedule.
    bench.ours("image-to-image", lambda: pipeline(new_prompt(), image=photo, strength=0.5))
    bench.ours("edit", lambda: pipeline(new_prompt(), source_prompt=new_prompt(), image=photo))
    bench.ours("seamless", lambda: pipeline(new_prompt(), seamless="both"))
    bench.ours("known negative prompt", lambda: pipeline(new_prompt(), negative_prompt="blurry, out of focus"))
    bench.ours("one weight", lambda: pipeline(f"({new_prompt()}:1.3)"))
    bench.ours("8 prompts", lambda: pipeline([new_prompt() for _ in range(8)]))
    bench.ours("2048 px", lambda: pipeline(new_prompt(), width=2048, height=2048))
    if reference:
        from_picture = diffusers.SanaSprintImg2ImgPipeline(**reference.components)
        from_picture.set_progress_bar_config(disable=True)
        bench.theirs("image-to-image", lambda: draw(from_picture, new_prompt(), image=photo, strength=0.5))
        bench.theirs("8 prompts", lambda: draw(reference, [new_prompt() for _ in range(8)]))


def other_autoencoders(bench: Bench, model: Path, folder: Path) -> None:
    for label, path in ensure_autoencoders(folder).items():
        other = load_model(model, vae=path, dtype="bfloat16")
        our_stages(bench, label, other)
        redrawing(bench, label, Pipeline(other))


def int8(bench: Bench, label: str, model: Model) -> None:
    bench.report.add(f"{label}, precisions", [model.denoiser.precision, model.vae.precision])
    our_stages(bench, label, model)
    pipeline = Pipeline(model)
    bench.ours(f"{label}, 8 prompts", lambda: pipeline([new_prompt() for _ in range(8)]))


def redrawing(bench: Bench, label: str, pipeline: Pipeline) -> None:
    prompt = new_prompt()
    (photo,) = pipeline(prompt)
    bench.ours(f"{label}, image-to-image, known prompt", lambda: pipeline(prompt, image=photo, strength=0.5))


def changing_shapes(bench: Bench, model: Model) -> None:
    """Every run has a new size and prompt length. cuDNN meets each size once beforehand, outside the timing."""
    jobs = [(512 + 32 * (number % 6), 512 + 32 * (number // 6), 5 + 53 * number % 290) for number in range(36)]
    pipeline = Pipeline(model)
    for runner in model.runners:
        runner.graphs.clear()
    totals = {"off": 0.0, "on": 0.0}
    for width, height, tokens in jobs:
        for mode in ("unmeasured", "off", "on"):
            fast_paths.graphs = mode == "on"
            totals[mode] = totals.get(mode, 0) + seconds(
                partial(pipeline, new_prompt(tokens), width=width, height=height)
            )
    for mode in ("off", "on"):
        bench.report.add(f"changing shapes, graphs {mode}, mean ms", 1000 * totals[mode] / len(jobs))


def after_compiling(bench: Bench, reference: Any) -> Any:
    compiled(reference, "reduce-overhead")
    bench.report.add("Diffusers' compile, s", seconds(lambda: draw(reference, new_prompt())))
    return reference


def main(args: argparse.Namespace) -> None:
    bench = Bench(prepare(args), args.runs)

    def peer(denoiser: Path | None = None) -> Any:
        return (
            None
            if args.alone
            else load_reference(args.diffusers, torch.bfloat16, "cuda", denoiser=denoiser, exact=False)
        )

    rival = after_compiling(bench, peer()) if args.compile else None
    model, reference = load_model(args.diffusers, dtype="bfloat16"), peer()
    our_stages(bench, "0.6B BF16", model)
    if rival:
        bench.theirs("0.6B BF16", lambda: draw(rival, new_prompt()), peer="compiled Diffusers")
    if reference:
        their_stages(bench, "0.6B BF16", reference)
    other_uses(bench, Pipeline(model), reference)
    redrawing(bench, "DC-AE", Pipeline(model))
    other_autoencoders(bench, args.diffusers, args.random)
    changing_shapes(bench, model)
    fast_paths.kernels = False
    model.vae.graphs.clear()  # it keeps only two
    our_stages(bench, "without any kernel", model)
    fast_paths.kernels = True
    our_stages(bench, "GGUF package", load_model(args.gguf, dtype="bfloat16"))

    if args.large is None:
        ensure_models(args.random, args.tokenizer, large=True)
    large = args.large or args.random / "1.6b"
    large_model = load_model(args.diffusers, denoiser=large, dtype="bfloat16")
    our_stages(bench, "1.6B BF16", large_model)
    if reference:
        their_stages(bench, "1.6B BF16", peer(large))
    bench.report.add_kernels("kernels")
    # Last, as a kernel that fails changes what follows it.
    int8(bench, "0.6B int8", load_model(args.diffusers, dtype="int8"))
    int8(bench, "1.6B int8", load_model(args.diffusers, denoiser=large, dtype="int8"))
    bench.report.add_kernels("kernels, after int8")


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--large", type=Path, help="the real 1.6B transformer folder, in place of random weights")
    parser.add_argument("--runs", type=int, default=15, help="timed runs for each median")
    peers = parser.add_mutually_exclusive_group()
    peers.add_argument("--compile", action="store_true", help="also time compiled Diffusers, which takes minutes")
    peers.add_argument("--alone", action="store_true", help="leave Diffusers out")
    main(parser.parse_args())
