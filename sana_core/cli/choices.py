"""What each faster choice gains and costs on the user's own files, for `check`."""

import argparse
import math
import time
from pathlib import Path

from torch import Tensor

from ..errors import SanaError, first_line, without_notices
from ..hub import cache, catalogue
from ..loading import Model, in_float8, replace_vae
from ..models.float8 import obstacle_on
from ..pipeline import Pipeline
from ..text.prompt import clear_prompt_cache
from ..weights.variants import MINIATURE_SIDE
from .model_flags import locate_vae

_PROMPT = "a red circle on a blue background"
_CPU_SIDE = 256  # a whole picture would take a minute
_GPU_RUNS = 7  # enough to record the graphs and replay them


def report_choices(model: Model, args: argparse.Namespace) -> None:
    """The same picture in FP8, and with each other autoencoder."""
    paths = [*_at_hand(model), *(locate_vae(each, args) for each in args.with_vae)]
    others = [path for path in dict.fromkeys(Path(str(each)) for each in paths) if path != model.vae.sources[0].path]
    has_float8 = obstacle_on(model.vae.device) is None
    if not (others or has_float8):
        return
    side = _CPU_SIDE if model.vae.device.type == "cpu" else model.denoiser.sizes.native_side
    print(f"A picture of {side} px, and how close each choice comes to the first:")
    usual, seconds = _timed_picture(model, side)
    print(f"  {model.vae.kind:<11} {seconds:7.3f} s")
    if has_float8:
        print(f"  {'float8':<11} {_float8_outcome(model, side, usual)}", flush=True)
    for path in others:
        other = replace_vae(model, path, args.dtype, args.mmap)
        picture, seconds = _timed_picture(other, side)
        print(f"  {other.vae.kind:<11} {seconds:7.3f} s {decibels(picture, usual):6.1f} dB  {path.name}", flush=True)


def _float8_outcome(model: Model, side: int, usual: Tensor) -> str:
    """Its failure is no fault of the precision in use, and does not end the check."""
    try:
        with in_float8(model):
            precisions = f"denoiser {model.denoiser.precision}, {model.vae.kind} {model.vae.precision}"
            picture, seconds = _timed_picture(model, side)
    except (SanaError, RuntimeError) as error:
        return f"does not work here: {first_line(error)}"
    return f"{seconds:7.3f} s {decibels(picture, usual):6.1f} dB  {precisions}"


def _at_hand(model: Model) -> list[Path]:
    """Without touching the network."""
    if model.vae.native_side == MINIATURE_SIDE:
        return [catalogue.BUNDLED_TAESANA]
    files = (catalogue.package(name).files[0] for name in catalogue.AUTOENCODERS)
    cached = (list(cache.copies(file).values()) for file in files)
    return [copies[0] for copies in cached if copies]


def _timed_picture(model: Model, side: int) -> tuple[Tensor, float]:
    pipeline = Pipeline(*model)
    with without_notices():  # The small size is this check's own choice.
        for _ in range(1 if model.vae.device.type == "cpu" else _GPU_RUNS):
            clear_prompt_cache(model.gemma)
            start = time.perf_counter()
            picture = pipeline(_PROMPT, width=side, height=side, output="tensor")
    return picture, time.perf_counter() - start


def decibels(picture: Tensor, reference: Tensor) -> float:
    error = float((picture - reference).square().mean())
    return -10 * math.log10(error) if error else math.inf
