"""Measures the miniature through Diffusers' own pipeline: `python -m tools.training.evaluate [--sheet FILE.png]`."""

import argparse
import itertools
from pathlib import Path

import gguf
import numpy as np
import torch
from diffusers import SanaSprintPipeline
from PIL import Image
from transformers import Gemma2Model

from tools.training.judge import COLOURS, SHAPES, judge
from tools.training.prompts import CHINESE_COLOURS, CHINESE_SHAPES
from tools.training.shapes import SIDE
from tools.training.tokenizer import INSTRUCTION
from tools.training.train_mini import MINI

Scene = tuple[str, str, str]
SCENES = [(background, colour, shape) for background, colour in itertools.permutations(COLOURS, 2) for shape in SHAPES]
PLAIN = "a {c} {s} on a {b} background"
WORDINGS = ("{c} {s} on {b}", "A {b} background with a {c} {s}.", "{zb}色背景上的{zc}色{zs}")
RIGHT_ANGLE = 1.5708


def load(folder: Path, dtype: torch.dtype = torch.float32) -> SanaSprintPipeline:
    gemma = Gemma2Model.from_pretrained(folder / "text_encoder", dtype=dtype, attn_implementation="eager")
    pipeline = SanaSprintPipeline.from_pretrained(folder, text_encoder=gemma, dtype=dtype)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def round_to_q8(pipeline: SanaSprintPipeline) -> SanaSprintPipeline:
    """Rounds every matrix and kernel whose rows divide into Q8_0 blocks, in all three networks."""
    kind = gguf.GGMLQuantizationType.Q8_0
    for model in (pipeline.text_encoder, pipeline.transformer, pipeline.vae):
        for weight in model.parameters():
            if weight.ndim > 1 and weight[0].numel() % 32 == 0:
                rounded = gguf.dequantize(gguf.quantize(weight.detach().flatten(1).numpy(), kind), kind)
                weight.data = torch.from_numpy(rounded).reshape(weight.shape)
    return pipeline


def word(scene: Scene, wording: str = PLAIN) -> str:
    b, c, s = scene
    return wording.format(b=b, c=c, s=s, zb=CHINESE_COLOURS[b], zc=CHINESE_COLOURS[c], zs=CHINESE_SHAPES[s][0])


def draw(pipeline: SanaSprintPipeline, prompt: str, seed: int, steps: int = 2) -> np.ndarray:
    return pipeline(
        prompt,
        num_inference_steps=steps,
        intermediate_timesteps=1.3 if steps == 2 else None,
        height=SIDE,
        width=SIDE,
        use_resolution_binning=False,
        generator=torch.Generator().manual_seed(seed),
        output_type="np",
    ).images[0]


@torch.no_grad()
def redraw(pipeline: SanaSprintPipeline, picture: np.ndarray, prompt: str, seed: int, strength: float) -> np.ndarray:
    """Two-step img2img that starts at `strength` times the first angle. Diffusers' own can only drop whole steps."""
    rows, mask = pipeline.encode_prompt(prompt, complex_human_instruction=[INSTRUCTION])
    vae, generator = pipeline.vae, torch.Generator().manual_seed(seed)
    clean = vae.encode(torch.from_numpy(picture).permute(2, 0, 1)[None] * 2 - 1).latent * vae.config.scaling_factor
    first = strength * RIGHT_ANGLE
    for angle in torch.tensor([[first], [1.3]] if first > 1.3 else [[first]]):
        level = angle.sin() / (angle.sin() + angle.cos())
        noisy = torch.lerp(clean, torch.randn(clean.shape, generator=generator), level)
        flow = pipeline.transformer(noisy, rows, level, torch.tensor([0.45]), encoder_attention_mask=mask).sample
        clean = noisy - level * flow
    return pipeline.image_processor.postprocess(vae.decode(clean / vae.config.scaling_factor).sample, "np")[0]


def psnr(first: np.ndarray, second: np.ndarray) -> float:
    return float(-10 * np.log10(np.mean((first - second) ** 2)))


def report_prompts(pipeline: SanaSprintPipeline) -> list[list[np.ndarray]]:
    sheet = []
    for wording, steps in [*((PLAIN, steps) for steps in (1, 2, 3, 4)), *((wording, 2) for wording in WORDINGS)]:
        pictures = [draw(pipeline, word(scene, wording), seed, steps) for seed, scene in enumerate(SCENES)]
        readings = [judge(picture) for picture in pictures]
        right = sum((r.background, r.colour, r.shape) == scene for r, scene in zip(readings, SCENES, strict=True))
        centres = np.array([reading.centre for reading in readings])
        print(
            f"{word(SCENES[0], wording)!r}, {steps} steps: {right}/{len(SCENES)} right,",
            f"worst overlap {min(r.overlap for r in readings):.2f}, centre spread {centres.std():.1f} px",
        )
        if wording == PLAIN:
            sheet.append(pictures[::8][:10])
    return sheet


def report_strength(pipeline: SanaSprintPipeline) -> list[list[np.ndarray]]:
    sheet = []
    for label, shift in (("another prompt", 40), ("the same prompt", 0)):
        distances = []
        for seed in range(0, len(SCENES), 8):
            source, prompt = draw(pipeline, word(SCENES[seed]), seed), word(SCENES[(seed + shift) % len(SCENES)])
            pictures = [redraw(pipeline, source, prompt, seed + 1000, tenths / 10) for tenths in range(1, 11)]
            distances.append([np.abs(picture - source).mean() for picture in pictures])
        print(f"strength, {label}, {len(distances)} runs: mean distance {np.mean(distances, 0).round(4)}")
        print(f"  smallest rise from each strength to the next: {np.diff(distances).min(axis=0).round(4)}")
        sheet.append(pictures)
    return sheet


def report_precision(pipeline: SanaSprintPipeline, folder: Path) -> None:
    cases = [(word(SCENES[seed]), seed, 1 + index % 4) for index, seed in enumerate(range(0, len(SCENES), 4))]
    references = [draw(pipeline, *case) for case in cases]
    variants = {"Q8_0": round_to_q8(load(folder)), "float16": load(folder, torch.float16)}
    for label, variant in {**variants, "bfloat16": load(folder, torch.bfloat16)}.items():
        scores = [psnr(draw(variant, *case), reference) for case, reference in zip(cases, references, strict=True)]
        print(f"{label}: worst {np.min(scores):.1f} dB, median {np.median(scores):.1f} dB over {len(cases)} pictures")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=MINI, help="the Diffusers folder to measure")
    parser.add_argument("--sheet", type=Path, help="write a contact sheet: one to four steps, then ten strengths")
    arguments = parser.parse_args()
    pipeline = load(arguments.model)
    sheet = report_prompts(pipeline) + report_strength(pipeline)
    if arguments.sheet:
        Image.fromarray((np.vstack([np.hstack(row) for row in sheet]) * 255).round().astype(np.uint8)).save(
            arguments.sheet
        )
    report_precision(pipeline, arguments.model)


if __name__ == "__main__":
    main()
