"""Repairs in large photos: whether the miniature draws what is asked, and how time and memory grow with the photo."""

import argparse
import random
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import psutil
from PIL import Image

from sana_core import Pipeline
from sana_core.pictures.regions import Box
from tools.training.judge import COLOURS, SHAPES, judge

from .flags import parser_for, prepare
from .measures import Report, medians_in_turns, peak_resident_bytes
from .prompts import new_prompt

_GRAIN = 6  # levels
_LARGE = (6000, 4000)
_REPAIRED = Box(100, 100, 280, 280)


def grainy(size: tuple[int, int], colour: str) -> Image.Image:
    """Return a plain photo with grain, which no autoencoder gives back."""
    grain = np.random.default_rng(0).integers(-_GRAIN, _GRAIN + 1, (199, 199, 1))
    tile = (grain + COLOURS[colour]).clip(0, 255).astype(np.uint8)
    return Image.fromarray(np.tile(tile, (size[1] // 199 + 1, size[0] // 199 + 1, 1))[: size[1], : size[0]])


def mask_of(size: tuple[int, int], *boxes: Box) -> Image.Image:
    mask = Image.new("L", size)
    for box in boxes:
        mask.paste(255, box)
    return mask


def repairs(miniature: Pipeline, count: int, size: tuple[int, int] = (4000, 3000)) -> Iterator[bool]:
    """Yield whether each square mask of 100 to 400 px got its shape and colour. Every fifth touches an edge."""
    rng = random.Random(0)
    for seed in range(count):
        colour, background = rng.sample(list(COLOURS), 2)
        shape = rng.choice(SHAPES)
        side = rng.randint(100, 400)
        left, top = (rng.randint(0, length - side) for length in size)
        box = Box(0, 0, side, side).moved(left if seed % 5 else 0, top)
        prompt = f"a {colour} {shape} on a {background} background"
        (result,) = miniature(
            prompt, image=grainy(size, background), mask=mask_of(size, box), seed=seed, strength=1, steps=4
        )
        reading = judge(result.crop(box))
        yield (reading.colour, reading.shape) == (colour, shape)


def _repair(pipeline: Pipeline, size: tuple[int, int], tries: int = 1) -> Callable[[], object]:
    inputs: dict[str, Any] = {"image": grainy(size, "blue"), "mask": mask_of(size, _REPAIRED), "batch_size": tries}
    return lambda: pipeline(new_prompt(), strength=1, steps=4, **inputs)


def _megabytes_beyond_results(pipeline: Pipeline, tries: int) -> float:
    _repair(pipeline, (512, 512))()
    repair = _repair(pipeline, _LARGE, tries)
    before = psutil.Process().memory_info().rss
    repair()
    return (peak_resident_bytes() - before - tries * 4 * _LARGE[0] * _LARGE[1]) / 1e6  # Pillow's pixels have 4 bytes.


def main(args: argparse.Namespace) -> None:
    report = Report(args.out) if args.miniature else prepare(args)
    pipeline = Pipeline.load("mini" if args.miniature else args.gguf)
    if args.tries:
        print(_megabytes_beyond_results(pipeline, args.tries))
        return
    report.add("repairs that are right, of 100", sum(repairs(Pipeline.load("mini"), 100)))
    jobs = {"1 megapixel": _repair(pipeline, (1024, 1024)), "24 megapixels": _repair(pipeline, _LARGE)}
    for name, time in medians_in_turns(jobs, args.runs, warm_up=args.runs).items():
        report.add(f"a repair in {name}, ms", time)
    for tries in (1, 8):  # A process's peak never falls, so each has its own.
        printed = subprocess.check_output([sys.executable, "-m", __spec__.name, *sys.argv[1:], "--tries", str(tries)])
        report.add(f"{tries} tries beyond their results, MB", float(printed.splitlines()[-1]))
    report.add("weights", "miniature" if args.miniature else report.figures["weights"])


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--miniature", action="store_true", help="time it in place of the full-size model")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--tries", type=int, help=argparse.SUPPRESS)
    main(parser.parse_args())
