"""From the command line's settings to pictures."""

import argparse
from typing import Any

from PIL import Image

from ..errors import SanaError, log
from ..images import open_image
from ..request import Request
from .model_flags import load_pipeline

Settings = dict[str, Any]  # `Pipeline`'s arguments, but with the input picture as a path


def _arguments(settings: Settings) -> dict[str, Any]:
    return settings | {"image": None if settings["image"] is None else open_image(settings["image"])}


def check_settings(settings: Settings, batch_size: int = 1) -> Request:
    """Refuse what can be refused before a model is loaded."""
    return Request.checked(**_arguments(settings), batch_size=batch_size)


class Painter:
    """A loaded pipeline, and the flags whose meaning depends on which model it turned out to be."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._pipeline, self._args = load_pipeline(args), args
        self._said_no_negative = False
        name, method = ("Sana Sprint", "scm") if self._pipeline.is_sprint else ("plain Sana, not Sprint", "euler")
        if args.sampling_method not in (None, method):
            raise SanaError(f"this denoiser is {name}; use --sampling-method {method}, or leave the flag out")
        if self._pipeline.is_sprint and args.cfg_scale not in (None, 1):
            log.warning("Sprint has no classifier-free guidance, so --cfg-scale is ignored; use --guidance")

    @property
    def is_on_gpu(self) -> bool:
        return self._pipeline._denoiser.device.type == "cuda"

    def __call__(self, settings: Settings, **extras: Any) -> list[Image.Image]:
        arguments = _arguments(settings) | extras
        if not self._pipeline.is_sprint:
            if self._args.cfg_scale is not None and settings["guidance"] == self._args.guidance:
                arguments["guidance"] = self._args.cfg_scale
        elif arguments.pop("negative_prompt") and not self._said_no_negative:
            self._said_no_negative = True
            log.warning("Sprint takes no negative prompt, so -n is ignored")
        return self._pipeline(**arguments)
