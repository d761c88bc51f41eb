"""One pipeline at work on groups of jobs. Threads write its pictures while the next are drawn."""

import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from PIL import Image

from ..errors import SanaError, explaining, without_notices
from ..files.writing import write_whole
from ..jobs.grouping import draw_together
from ..limits import CELL
from ..pipeline import Pipeline
from ..records.fingerprints import model_record, with_loaded_loras
from ..records.input_pictures import InputPictures, fitted_inputs
from ..records.picture_files import SUFFIXES, picture_file
from ..records.record import CONTENTS, Record
from ..settings import Settings
from ..weights.low_rank import Lora
from .jobs import Dataset, Job, without_a_row

Fault = tuple[int, str]  # These are a line's number and what is wrong with it.
GPU_GROUP = 8
MOVE_IT = "move it, or choose another folder"
_MOST_THREADS = 8
_MOST_WAITING_PIXELS = 2**25


class Drawer:
    def __init__(self, dataset: Dataset, inputs: InputPictures) -> None:
        self._dataset = dataset
        self._inputs = inputs
        self._pipeline: Pipeline | None = None
        self._loras: Sequence[Lora] = ()
        self.writers = ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1), "sana-writer")
        self._waiting: deque[Future[None]] = deque()
        self._most_waiting = 0

    def draw(self, jobs: Sequence[Job]) -> list[Fault]:
        """Return a fault for each job that failed. What is no line's own fault, such as a bad model, is an error."""
        if jobs[0].settings.strength != 0 and self._pipeline is None:
            self._load(jobs[0].record)
        faults = []
        for job, error in draw_together(jobs, self._draw, SanaError):
            if self._fails_without_any_line(error):
                raise error
            faults.append((job.line, str(error)))
        self.wait_for_files(leaving=self._most_waiting)
        return faults

    def wait_for_files(self, leaving: int = 0) -> None:
        """Wait until only so many are unwritten. So a full disk stops the run, and a slow one fills no memory."""
        while self._waiting and (len(self._waiting) > leaving or self._waiting[0].done()):
            self._waiting.popleft().result()

    def _load(self, planned: Record) -> None:
        self._pipeline = self._dataset.load(self._dataset.model)
        self._loras = self._pipeline.loras if self._dataset.loras is None else self._dataset.loras
        # This caches their fingerprints, while their files are still as they were read.
        with_loaded_loras(Record(), self._loras)
        for key, found in model_record(replace(self._dataset.model, loras=())).contents.items():
            if found != planned.contents.get(key):
                raise SanaError(f"a file of --{key.replace('_', '-')} has changed since this run began; run it again")

    def _draw(self, jobs: Sequence[Job], settings: Settings) -> None:
        """Hand the pictures to the writers, with records of the very files that they were drawn from."""
        settings, drawn_from = self._inputs.opened(settings)
        pipeline = None if settings.strength == 0 else self._pipeline
        loras = pipeline.read_loras([*self._loras, *jobs[0].loras]) if pipeline else []
        if loras:
            drawn_from[CONTENTS] = jobs[0].record.contents | with_loaded_loras(Record(), loras).contents
        pictures = pipeline(**vars(settings), loras=loras) if pipeline else fitted_inputs(settings)
        is_sprint = pipeline.is_sprint if pipeline else None
        for job, picture in zip(jobs, pictures, strict=True):
            record = (job.record | drawn_from).with_precisions(pipeline.model.precisions if pipeline else {})
            self._waiting.append(self.writers.submit(self._save, job, picture, record, is_sprint))
            self._most_waiting = max(2, min(64, _MOST_WAITING_PIXELS // (picture.width * picture.height)))

    def _save(self, job: Job, picture: Image.Image, record: Record, is_sprint: bool | None) -> None:
        if self._dataset.captions:
            save_caption(job)
        write_whole(job.path, picture_file(picture, SUFFIXES[job.path.suffix.lower()], record, is_sprint))

    def _fails_without_any_line(self, error: Exception) -> bool:
        """Return whether the defaults and the model alone give the same error, in a trial on a tiny picture."""
        defaults = without_a_row(self._dataset.defaults)
        small = replace(defaults, width=CELL, height=CELL, trained_size=False, batch_size=1)
        try:
            if self._pipeline:
                with without_notices():
                    self._pipeline(**vars(self._inputs.opened(small)[0]), loras=self._loras)
        except SanaError as trial_error:
            return str(trial_error) == str(error)
        return False


def save_caption(job: Job) -> None:
    """Write the caption unless one is there, as that may have been edited."""
    path = job.path.with_suffix(".txt")
    if not os.path.lexists(path):
        write_whole(path, _caption(job.settings.prompt))


def remove_stale_caption(job: Job, earlier_prompt: str | None) -> None:
    """Remove the caption of the prompt that had this name before, and refuse any other file in its place."""
    path = job.path.with_suffix(".txt")
    if earlier_prompt == job.record["prompt"] or not os.path.isfile(path):
        return
    with explaining(f"{path}: cannot be replaced", MOVE_IT, OSError):
        found = path.read_bytes()
        if found == _caption(job.settings.prompt):
            return
        if earlier_prompt is None or found != _caption(earlier_prompt):
            raise SanaError(f"{path} is there already, and is not this line's caption; {MOVE_IT}")
        path.unlink()


def _caption(prompt: str) -> bytes:
    return " ".join(prompt.split()).encode(errors="replace")
