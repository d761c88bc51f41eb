"""From the command line's settings to pictures."""

import argparse
from typing import Any

from PIL import Image

from ..errors import SanaError, log
from ..pictures.images import open_image
from ..pipeline import Pipeline, Progress
from ..request import Request
from ..sampling.schedule import DEFAULT_PLAIN_STEPS, DEFAULT_STEPS
from .model_flags import load_pipeline

Settings = dict[str, Any]  # `Pipeline`'s arguments, but with the input picture as a path


def _arguments(settings: Settings) -> dict[str, Any]:
    return settings | {"image": None if settings["image"] is None else open_image(settings["image"])}


def check_settings(settings: Settings, batch_size: int = 1) -> Request:
    """Refuse what can be refused before a model is loaded."""
    return Request.checked(**_arguments(settings), batch_size=batch_size)


class LazyPipeline:
    """The pipeline, loaded when it is first needed, and the flags whose meaning depends on which model it is."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._pipeline: Pipeline | None = None
        self._said_no_negative = False

    def load(self) -> Pipeline:
        if self._pipeline is None:
            pipeline = load_pipeline(self._args)
            name, method = ("Sana Sprint", "scm") if pipeline.is_sprint else ("plain Sana, not Sprint", "euler")
            if self._args.sampling_method not in (None, method):
                raise SanaError(f"this denoiser is {name}; use --sampling-method {method}, or leave the flag out")
            if pipeline.is_sprint and self._args.cfg_scale not in (None, 1):
                log.warning("Sprint has no classifier-free guidance, so --cfg-scale is ignored; use --guidance")
            self._pipeline = pipeline
        return self._pipeline

    @property
    def is_on_gpu(self) -> bool:
        return self._pipeline is not None and self._pipeline._denoiser.device.type == "cuda"

    @property
    def default_steps(self) -> int | None:
        return None if self._pipeline is None else DEFAULT_STEPS if self._pipeline.is_sprint else DEFAULT_PLAIN_STEPS

    def __call__(self, settings: Settings, batch_size: int = 1, progress: Progress | None = None) -> list[Image.Image]:
        if settings["strength"] == 0 and (unchanged := check_settings(settings, batch_size).unchanged_input()):
            return unchanged
        pipeline, arguments = self.load(), _arguments(settings)
        if not pipeline.is_sprint:
            if self._args.cfg_scale is not None and settings["guidance"] == self._args.guidance:
                arguments["guidance"] = self._args.cfg_scale
        elif arguments.pop("negative_prompt") and not self._said_no_negative:
            self._said_no_negative = True
            log.warning("Sprint takes no negative prompt, so -n is ignored")
        return pipeline(**arguments, batch_size=batch_size, progress=progress)
