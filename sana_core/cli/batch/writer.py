"""Writing pictures on threads, while the next are drawn."""

import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from PIL import Image

from ...files import replacing
from ..pictures import save_picture
from .jobs import Job

_MOST_THREADS = 8
_MOST_WAITING_PIXELS = 2**25


def save_caption(job: Job) -> None:
    """One that is there stays, as it may have been edited."""
    path = job.path.with_suffix(".txt")
    if not os.path.lexists(path):
        with replacing(path) as scratch:
            scratch.write_bytes(" ".join(job.settings["prompt"].split()).encode(errors="replace"))


class Writer:
    def __init__(self, has_captions: bool) -> None:
        self._has_captions = has_captions
        self._threads = ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1), "sana-writer")
        self._waiting: deque[Future[None]] = deque()

    def write(self, job: Job, picture: Image.Image, default_steps: int | None) -> None:
        """A full disk stops the run, and a slow one does not fill the memory."""
        self._waiting.append(self._threads.submit(self._save, job, picture, default_steps))
        most = max(2, min(64, _MOST_WAITING_PIXELS // (picture.width * picture.height)))
        while self._waiting and (self._waiting[0].done() or len(self._waiting) > most):
            self._waiting.popleft().result()

    def flush(self) -> None:
        while self._waiting:
            self._waiting.popleft().result()

    def close(self) -> None:
        self._threads.shutdown()

    def _save(self, job: Job, picture: Image.Image, default_steps: int | None) -> None:
        if self._has_captions:
            save_caption(job)
        save_picture(picture, job.path, job.record, default_steps)
