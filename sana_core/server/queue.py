"""The pictures that are waiting, and the one thread that draws them."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from ..pipeline import Pipeline
from ..settings import Settings

_VARYING = ("prompt", "seed", "variation_seed", "source_prompt")


@dataclass(eq=False)
class Job:
    """One picture. Cancelling its result takes it out of the queue."""

    settings: Settings
    inputs: dict[str, Callable[[], Any]]  # They decode the settings that are pictures.
    result: Future[Image.Image] = field(default_factory=Future)

    @property
    def kind(self) -> object:
        """Jobs of one kind can share a batch."""
        return vars(self.settings) | {key: getattr(self.settings, key) is None for key in _VARYING}, self.inputs.keys()


class _AllGoneError(Exception):
    pass


class Queue:
    def __init__(self, pipeline: Pipeline, at_once: int) -> None:
        self._pipeline, self._at_once = pipeline, at_once
        self._waiting: list[Job] = []
        self._changed = threading.Condition()
        self.drawing, self.progress = 0, 0.0  # pictures, and the share of their steps that is done
        threading.Thread(target=self._work, name="sana-drawer", daemon=True).start()

    def __len__(self) -> int:
        return self.drawing + len(self._waiting)

    def add(self, jobs: list[Job]) -> None:
        with self._changed:
            self._waiting = [job for job in self._waiting if not job.result.done()] + jobs
            self._changed.notify()

    def _work(self) -> None:
        while True:
            self._draw(self._next_batch())
            self.drawing, self.progress = 0, 0.0

    def _next_batch(self) -> list[Job]:
        """Take the oldest job, with those like it that are waiting already. It never waits for more."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            waiting = [job for job in self._waiting if not job.result.done()]
            kind = waiting and waiting[0].kind
            batch = [job for job in waiting if job.kind == kind][: self._at_once]
            self._waiting, self.drawing = [job for job in waiting if job not in batch], len(batch)
        return batch

    def _draw(self, batch: list[Job]) -> None:
        batch = [job for job in batch if not job.result.done()]

        def on_progress(stage: str, share: float) -> None:
            self.progress = share if stage == "sample" else self.progress
            if all(job.result.done() for job in batch):
                raise _AllGoneError

        if not batch:
            return
        try:
            own = {key: [getattr(job.settings, key) for job in batch] for key in _VARYING}
            own = {key: values for key, values in own.items() if values[0] is not None}
            own |= {key: [job.inputs[key]() for job in batch] for key in batch[0].inputs}
            pictures = self._pipeline(**vars(batch[0].settings) | own, progress=on_progress, output="iterator")
            for job, picture in zip(batch, pictures, strict=False):
                with suppress(InvalidStateError):  # Its caller has gone.
                    job.result.set_result(picture)
            return
        except Exception as error:
            if len(batch) == 1:
                with suppress(InvalidStateError):
                    batch[0].result.set_exception(error)
                return
        for job in batch:  # One bad job must fail alone.
            self._draw([job])
