"""One pipeline at work on groups of jobs, in this process or in one of Ray's."""

import argparse
from collections.abc import Sequence

from ...errors import SanaError
from ..lazy_pipeline import LazyPipeline
from .jobs import VARYING, Job
from .writer import Writer

Fault = tuple[int, str]  # a line's number, and what is wrong with it

GPU_GROUP = 8


class Drawer:
    def __init__(self, args: argparse.Namespace) -> None:
        self._pipeline = LazyPipeline(args)
        self.writer = Writer(args.captions)

    def draw(self, jobs: Sequence[Job]) -> list[Fault]:
        """A fault for each job that failed. A bad model or a full disk is an error."""
        if jobs[0].settings["strength"] != 0:
            self._pipeline.load()
        varying = {key: [job.settings[key] for job in jobs] for key in VARYING if jobs[0].settings[key] is not None}
        try:
            pictures = list(self._pipeline(jobs[0].settings | varying))
        except SanaError as error:
            if len(jobs) == 1:
                return [(jobs[0].line, str(error))]
            return [fault for job in jobs for fault in self.draw([job])]  # to find the bad line
        for job, picture in zip(jobs, pictures, strict=True):
            self.writer.write(job, picture, self._pipeline.default_steps)
        return []
