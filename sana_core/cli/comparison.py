"""What `check` measures: each stage against float32 on the CPU, and what each faster choice gains and costs."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from ..autoencoder.inference import decode, encode
from ..devices.precision import INT8, asks_for_int8
from ..errors import SanaError, first_line, without_notices
from ..hub import cache, catalogue
from ..limits import MINIATURE_SIDE
from ..loading import Model
from ..models.autoencoder import LATENT_SCALE
from ..pipeline import Pipeline
from ..runtime import int8
from ..sampling.denoising import build_conditioning, denoise
from ..sampling.schedule import DEFAULT_GUIDANCE
from ..settings import ModelSettings
from ..text import prompt
from .model_flags import load

PROMPT = "a red circle on a blue background"
_CELLS = 8  # 256 px
_WORST_ERROR = 0.1  # Rounding to bfloat16 gives a few hundredths, and a faulty backend about 1.
_CPU_SIDE = 256  # A whole picture would take a minute.
_GPU_RUNS = 7  # These record the graphs and replay them.


def failed_stages(tested: Model, exact: Model) -> list[str]:
    """Print each stage's error and time, and return the names of those that are wrong.

    Each stage starts from the exact result of the one before, so that its error is its own.
    """
    failures = []

    def compare(name: str, precision: str, work: Callable[[Model], Tensor]) -> Tensor:
        expected = work(exact)
        agrees = False
        try:
            result, seconds = _timed(lambda: work(tested).float().cpu(), tested.denoiser.device)
            error = float((result - expected).norm() / expected.norm())
            agrees = error < _WORST_ERROR
            outcome = f"error {error:<9.2g} {seconds:7.3f} s  {'ok' if agrees else 'FAILED'}"
        except RuntimeError as fault:
            outcome = f"FAILED: {first_line(fault)}"
        print(f"{name:<9} {precision:<9} {outcome}", flush=True)
        if not agrees:
            failures.append(name)
        return expected

    vae = tested.vae
    noise = torch.randn(1, vae.network.latent_channels, _CELLS, _CELLS, generator=torch.Generator().manual_seed(0))
    text = build_conditioning(compare("Gemma", tested.gemma.precision, _encode_prompt), DEFAULT_GUIDANCE)
    sigma = torch.ones(1)
    latent = compare("denoiser", tested.denoiser.precision, lambda model: denoise(model.denoiser, noise, sigma, text))
    picture = compare("decode", vae.precision, lambda model: next(decode(model.vae, latent / LATENT_SCALE)))
    if vae.network.encoder_stages:
        compare("encode", vae.precision, lambda model: encode(model.vae, picture.clamp(-1, 1)))
    return failures


def _encode_prompt(model: Model) -> Tensor:
    prompt.clear_prompt_cache(model.gemma)
    return torch.stack(prompt.encode(model.gemma, [prompt.tokenize(model.tokenizer, PROMPT)]))


def _timed(work: Callable[[], Tensor], device: torch.device) -> tuple[Tensor, float]:
    """Return the result and its seconds. A GPU is warmed up first."""
    for _ in range(1 if device.type == "cpu" else _GPU_RUNS):
        start = time.perf_counter()
        result = work()
    return result, time.perf_counter() - start


def report_choices(settings: ModelSettings, vaes: Sequence[str]) -> None:
    """Draw the same picture with each other autoencoder, and on a GPU in int8."""
    settings = replace(settings, dtype="auto") if asks_for_int8(settings.dtype) else settings
    model = load(settings)
    usual_vae = model.vae.sources[0].path
    device = model.vae.device
    others = [*map(str, _at_hand(model)), *vaes]
    choices = {Path(vae).name: replace(settings, vae=vae) for vae in others if Path(vae) != usual_vae}
    if device.type != "cpu" and int8.runs_on(device):
        choices = {INT8: replace(settings, dtype=INT8)} | choices
    if not choices:
        return
    side = _CPU_SIDE if device.type == "cpu" else model.denoiser.network.sizes.native_side
    print(f"A picture of {side} px, and how close each choice comes to the first:")
    usual, seconds = _timed_picture(model, side)
    print(f"  {model.vae.network.kind:<11} {seconds:7.3f} s")
    for name, choice in choices.items():
        del model  # A small machine has room for only one.
        model = load(choice)
        try:
            picture, seconds = _timed_picture(model, side)
            outcome = f"{seconds:7.3f} s {decibels(picture, usual):6.1f} dB"
        except (SanaError, RuntimeError) as error:  # This is no fault of the usual choice, and does not end the check.
            outcome = f"does not work here: {first_line(error)}"
        print(f"  {model.vae.network.kind:<11} {outcome}  {name}", flush=True)


def _at_hand(model: Model) -> list[Path]:
    """List the other autoencoders that need no download."""
    if model.vae.network.native_side == MINIATURE_SIDE:
        return [catalogue.BUNDLED_TAESANA]
    files = (catalogue.package(name).files[0] for name in catalogue.AUTOENCODERS)
    return [copy for file in files for copy in islice(cache.copies(file).values(), 1)]


def _timed_picture(model: Model, side: int) -> tuple[Tensor, float]:
    pipeline = Pipeline(model)

    def draw() -> Tensor:
        prompt.clear_prompt_cache(model.gemma)
        return pipeline(PROMPT, width=side, height=side, output="tensor")

    with without_notices():  # The small size is this check's own choice.
        return _timed(draw, model.vae.device)


def decibels(picture: Tensor, reference: Tensor) -> float:
    error = float((picture - reference).square().mean())
    return -10 * math.log10(error) if error else math.inf
