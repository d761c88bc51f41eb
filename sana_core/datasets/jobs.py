"""From a row of the file to the pictures that it asks for."""

import functools
import random
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .. import limits
from ..errors import SanaError
from ..pipeline import Pipeline
from ..request import Request, checked_seeds
from ..settings import PICTURE_KEYS, Location, ModelSettings, Settings
from ..text.lora_tags import split_lora_tags
from .fingerprints import lora_contents, model_contents
from .input_pictures import InputPictures
from .ledger import Assignment
from .picture_files import numbered
from .prompt_files.rows import Row
from .records import Record, record_of, with_seed

VARYING = ("prompt", "seed", "variation_seed")  # pictures that differ only in these can share a call
_RANDOM = -1
_MOST_WAITING = 512
_PLAIN_NAME = re.compile(r'[^\\/:*?"<>|\x00-\x1f.][^\\/:*?"<>|\x00-\x1f]{0,79}')


class ModelError(Exception):
    """A `SanaError` that is no line's fault, and stops the run."""


@dataclass(frozen=True)
class Dataset:
    """A whole run. `load` is called only once a picture needs the model, and in each of Ray's workers."""

    file: Path
    folder: Path
    defaults: Settings
    model: ModelSettings
    load: Callable[[ModelSettings], Pipeline]
    format: str = "png"
    captions: bool = False
    prompt_column: str | None = None
    encoding: str | None = None
    lora_folder: Location = None
    ray: str | None = None
    threads: int = 0  # Each of Ray's CPU workers takes so many cores.


@dataclass(frozen=True)
class Job:
    """One picture."""

    line: int
    path: Path
    settings: Settings
    loras: list[tuple[str, float]]  # Its prompt names these.
    record: Record


class JobMaker:
    def __init__(self, dataset: Dataset, inputs: InputPictures) -> None:
        self._dataset, self._defaults, self._inputs = dataset, dataset.defaults, inputs

    def number_for_seed(self, seed: int) -> int:
        """Return the line number that gives this seed."""
        return ((seed - self._defaults.seed) & limits.MAX_SEED) // self._defaults.batch_size + 1

    def jobs(self, row: Row, given: Assignment) -> list[Job]:
        dataset, count = self._dataset, self._defaults.batch_size
        own = {"seed": (self._defaults.seed + (given.number - 1) * count) & limits.MAX_SEED} | row.settings
        if "guidance" in own:
            own["cfg_scale"] = None
        if own["seed"] == _RANDOM:
            own["seed"] = given.random_seed
        if own.get("variation_seed") == _RANDOM:
            own["variation_seed"] = random.Random(given.random_seed).getrandbits(32)
        own["prompt"], loras = split_lora_tags(own["prompt"], dataset.lora_folder)
        own |= {key: dataset.file.parent / own[key] for key in PICTURE_KEYS if key in own}
        name = re.sub(rf"(?i)\.(png|{dataset.format})$", "", own.pop("name", f"{given.number:05d}"))
        if not _PLAIN_NAME.fullmatch(name) or re.search("[\ud800-\udfff]", name):
            raise SanaError(f"the name {name[:80]!a} must be a plain file name of up to 80 characters")
        settings, model = replace(self._defaults, **own), replace(dataset.model, loras=dataset.model.loras + loras)
        recorded = self._inputs.hashes(settings), {} if settings.strength == 0 else self._contents(loras)
        paths = numbered(dataset.folder / f"{name}.{dataset.format}", count)
        each_alone = (with_seed(settings, seed) for seed in checked_seeds(settings, 1, count))
        return [
            Job(row.line, path, alone, loras, record_of(alone, model, *recorded))
            for alone, path in zip(each_alone, paths, strict=True)
        ]

    def _contents(self, prompt_loras: list[tuple[str, float]]) -> Record:
        loras = self._model_loras + lora_contents(prompt_loras)
        return self._model_contents | ({"loras": loras} if loras else {})

    @functools.cached_property
    def _model_loras(self) -> list[list[Any]]:
        return lora_contents(self._dataset.model.loras)

    @functools.cached_property
    def _model_contents(self) -> dict[str, Any]:
        try:
            return model_contents(self._dataset.model)
        except SanaError as error:
            raise ModelError from error


def without_a_row(defaults: Settings) -> Settings:
    """Leave out the settings that wait for a row to bring a picture."""
    return defaults if defaults.image else replace(defaults, strength=None, mask=None, source_prompt=None)


def check_job(job: Job) -> None:
    """An input picture is checked when its turn comes, so that it is read only once."""
    if job.settings.image is None and job.settings.control_image is None:
        Request.checked(job.settings)


def groups(jobs: Iterable[Job], size: int) -> Iterator[list[Job]]:
    """Return jobs that can share a call. A job with rare settings waits for company only so long."""
    waiting: dict[str, list[Job]] = {}
    for job in jobs:
        kind = repr((vars(job.settings) | {key: getattr(job.settings, key) is None for key in VARYING}, job.loras))
        waiting.setdefault(kind, []).append(job)
        if len(waiting[kind]) == size:
            yield waiting.pop(kind)
        elif len(waiting) * size > _MOST_WAITING:
            yield waiting.pop(next(iter(waiting)))
    yield from waiting.values()
