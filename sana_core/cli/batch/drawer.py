"""One pipeline at work on groups of jobs, in this process or in one of Ray's."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...errors import SanaError, without_notices
from ...limits import CELL
from ..input_pictures import InputPictures
from ..lazy_pipeline import LazyPipeline, Settings
from ..records import CONTENTS
from .jobs import VARYING, Job, flags_alone, lora_contents, model_contents
from .writer import Writer

Fault = tuple[int, str]  # a line's number, and what is wrong with it

GPU_GROUP = 8


class Drawer:
    def __init__(self, args: argparse.Namespace, defaults: Settings, inputs: InputPictures) -> None:
        self._args, self._defaults, self._inputs = args, defaults, inputs
        self._pipeline = LazyPipeline(args)
        self._lora_contents: list[list[Any]] = []  # of those in use
        self.writer = Writer(args.captions)

    def draw(self, jobs: Sequence[Job]) -> list[Fault]:
        """A fault for each job that failed. What is no line's own fault, such as a bad model, is an error."""
        first = jobs[0]
        if first.settings["strength"] != 0 and not self._pipeline.is_loaded:
            self._load(first.record.get(CONTENTS, {}))
        varying = {key: [job.settings[key] for job in jobs] for key in VARYING if first.settings[key] is not None}
        try:
            settings, drawn_from = self._inputs.opened(first.settings | varying)
            if settings["strength"] != 0:
                self._use_loras(settings["loras"])
                if self._lora_contents:
                    drawn_from[CONTENTS] = first.record.get(CONTENTS, {}) | {"loras": self._lora_contents}
            pictures = list(self._pipeline(settings))
        except SanaError as error:
            if len(jobs) > 1:
                return [fault for job in jobs for fault in self.draw([job])]  # to find the bad line
            if self._fails_without_any_line(error):
                raise
            return [(first.line, str(error))]
        for job, picture in zip(jobs, pictures, strict=True):
            self.writer.write(replace(job, record=job.record | drawn_from), picture, self._pipeline.default_steps)
        return []

    def _load(self, planned: dict[str, Any]) -> None:
        self._pipeline.load()
        self._lora_contents = lora_contents(self._args.lora)
        for flag, found in model_contents(self._args).items():
            if found != planned.get(flag):
                option = flag.replace("_", "-")
                raise SanaError(f"a file of --{option} has changed since this run began; run the command again")

    def _use_loras(self, loras: list[tuple[str, float]]) -> None:
        if self._pipeline.use_prompt_loras(loras):
            self._lora_contents = lora_contents(self._args.lora + loras)

    def _fails_without_any_line(self, error: SanaError) -> bool:
        """Whether the flags and the model alone give the same error, on a picture too small to take long."""
        if not self._pipeline.is_loaded:
            return False
        small = {"width": CELL, "height": CELL, "trained_size": None}
        try:
            with without_notices():
                self._use_loras([])
                list(self._pipeline(self._inputs.opened(flags_alone(self._defaults) | small)[0]))
        except SanaError as own:
            return str(own) == str(error)
        return False
