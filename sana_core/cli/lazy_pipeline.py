"""From the command line's settings to pictures."""

import argparse
import os
import time
from collections.abc import Iterator
from typing import Any

import torch
from PIL import Image

from ..errors import SanaError, log
from ..limits import CELL, MAX_SIDE
from ..pictures.transfer import to_images
from ..pipeline import Pipeline, Progress
from ..request import Request
from ..sampling.noise import Seed
from ..sampling.schedule import DEFAULT_PLAIN_STEPS, DEFAULT_STEPS
from .model_flags import load_from_flags

Settings = dict[str, Any]  # `Pipeline`'s arguments, the `cfg_scale`, and the `loras` that the prompt names


def check_settings(settings: Settings, batch_size: int = 1) -> Request:
    """Refuse what can be refused before a model is loaded."""
    return Request.checked(**_arguments(settings), batch_size=batch_size)


def with_seed(settings: Settings, seed: Seed) -> Settings:
    """The settings that draw one picture of a batch alone."""
    variation = {"variation_seed": seed.variation} if seed.variation_strength else {}
    return settings | {"seed": seed.value} | variation


def _arguments(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if key not in ("cfg_scale", "loras")}


class LazyPipeline:
    """The pipeline, loaded when it is first needed, and the flags whose meaning depends on which model it is."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._pipeline: Pipeline | None = None
        self._prompt_loras: list[tuple[str, float]] = []

    def load(self) -> Pipeline:
        if self._pipeline is None:
            args = self._args
            if args.threads > 0:
                torch.set_num_threads(min(args.threads, os.cpu_count() or 1))
            pipeline = Pipeline(*load_from_flags(args))
            name, method = ("Sana Sprint", "scm") if pipeline.is_sprint else ("plain Sana, not Sprint", "euler")
            if args.sampling_method not in (None, method):
                raise SanaError(f"this denoiser is {name}; use --sampling-method {method}, or leave the flag out")
            if pipeline.is_sprint and args.cfg_scale not in (None, 1):
                log.warning("Sprint has no classifier-free guidance, so --cfg-scale is ignored; use --guidance")
            self._pipeline = pipeline
        return self._pipeline

    @property
    def is_loaded(self) -> bool:
        return self._pipeline is not None

    def use_prompt_loras(self, loras: list[tuple[str, float]]) -> bool:
        """Add these to those of the flags. Returns whether their files had to be read."""
        if loras == self._prompt_loras:
            return False
        self.load().use_loras(self._args.lora + loras)
        self._prompt_loras = loras
        return True

    @property
    def default_steps(self) -> int | None:
        if self._pipeline is None:
            return None
        return DEFAULT_STEPS if self._pipeline.is_sprint else DEFAULT_PLAIN_STEPS

    def __call__(
        self, settings: Settings, batch_size: int = 1, progress: Progress | None = None
    ) -> Iterator[Image.Image]:
        """Each picture as soon as it is done."""
        if settings["strength"] == 0:
            for source in check_settings(settings, batch_size).sources or ():
                yield from to_images([source.pixels])
            return
        args, pipeline, arguments = self._args, self.load(), _arguments(settings)
        self.use_prompt_loras(settings["loras"])
        if not pipeline.is_sprint and settings["cfg_scale"] is not None:
            arguments["guidance"] = settings["cfg_scale"]
        if args.vae_tile_cells:
            arguments["tile_size"] = min(MAX_SIDE, args.vae_tile_cells * CELL)
        start = time.perf_counter()
        for picture in pipeline(**arguments, batch_size=batch_size, progress=progress, output="iterator"):
            log.debug("Drew %d x %d after %.3f s", *picture.size, time.perf_counter() - start)
            yield picture
