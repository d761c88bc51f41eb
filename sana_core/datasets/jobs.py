"""From a row of the file to the pictures that it asks for."""

import functools
import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image

from .. import limits
from ..checkpoints.checkpoint import Access
from ..checkpoints.folders import open_component
from ..checkpoints.sizes import denoiser_sizes
from ..checkpoints.variants import with_native_side
from ..errors import BrokenModelError, SanaError, without_notices
from ..hub.catalogue import BUNDLED, package_name
from ..jobs.grouping import kind_of
from ..jobs.request import Request, each_alone
from ..models.sana import DenoiserSizes
from ..pipeline import Pipeline
from ..records.fingerprints import model_record, with_lora_files
from ..records.input_pictures import InputPictures, picture_paths
from ..records.picture_files import numbered
from ..records.record import SETTING_KEYS, Record
from ..runtime.components import Component
from ..settings import PICTURE_KEYS, Location, ModelSettings, Settings
from ..text.habits import split_lora_tags
from ..weights.low_rank import Lora
from .ledger import Assignment
from .prompt_files.rows import FILE_NAME, Row

_RANDOM = -1
# Another value of one of these settings may give the same picture.
_MAY_DRAW_ALIKE = set(SETTING_KEYS) - {"prompt", "seed", *PICTURE_KEYS}
_FRAMING = ("width", "height", "trained_size", "mask_padding")
_MOST_WAITING = 512
_PLAIN_NAME = re.compile(r'[^\\/:*?"<>|\x00-\x1f.][^\\/:*?"<>|\x00-\x1f]{0,79}')


@dataclass(frozen=True)
class Dataset:
    """A whole run. `load` is called only once a picture needs the model, and in each of Ray's workers."""

    file: Path  # of prompts, or a folder of pictures
    folder: Path
    defaults: Settings
    model: ModelSettings
    load: Callable[[ModelSettings], Pipeline]
    format: str | None = None
    captions: bool = False
    prompt_column: str | None = None
    encoding: str | None = None
    lora_folder: Location = None
    ray: str | None = None
    loras: Sequence[Lora] | None = None  # These are the pipeline's, as they were when the run began.
    threads: int = 0  # Each of Ray's CPU workers takes so many cores.


@dataclass(frozen=True)
class Job:
    """One picture."""

    line: int
    path: Path
    settings: Settings
    loras: list[tuple[str, float]]  # Its prompt names these.
    record: Record


@dataclass
class JobMaker:
    dataset: Dataset
    inputs: InputPictures

    def number_for_seed(self, seed: int) -> int:
        """Return the line number that gives this seed."""
        return ((seed - self.dataset.defaults.seed) & limits.MAX_SEED) // self.dataset.defaults.batch_size + 1

    def jobs(self, row: Row, given: Assignment) -> list[Job]:
        dataset = self.dataset
        seed = dataset.defaults.seed + (given.number - 1) * dataset.defaults.batch_size
        values = {"seed": seed & limits.MAX_SEED} | row.settings
        if "guidance" in values:
            values["cfg_scale"] = None
        if values["seed"] == _RANDOM:
            values["seed"] = given.random_seed
        if values.get("variation_seed") == _RANDOM:
            values["variation_seed"] = random.Random(given.random_seed).getrandbits(32)
        values["prompt"], loras = split_lora_tags(values["prompt"], dataset.lora_folder)
        values |= {key: dataset.file.parent / values[key] for key in PICTURE_KEYS if key in values}
        first_path = dataset.folder / (values.pop(FILE_NAME, None) or self._file_name(values.pop("name", None), given))
        settings = replace(dataset.defaults, **values)
        model = model_record(dataset.model, opens_files=False) if settings.strength == 0 else self._model_record
        shared = with_lora_files(model, loras) | self.inputs.hashes(settings)
        return [
            Job(row.line, numbered(first_path, number), alone, loras, shared.with_settings(**vars(alone)))
            for number, alone in enumerate(each_alone(settings), 1)
        ]

    def _file_name(self, asked_for: str | None, given: Assignment) -> str:
        suffix = self.dataset.format or "png"
        name = re.sub(rf"(?i)\.(png|{suffix})$", "", f"{given.number:05d}" if asked_for is None else asked_for)
        if not _PLAIN_NAME.fullmatch(name) or re.search("[\ud800-\udfff]", name):
            raise SanaError(f"the name {name[:80]!a} must be a plain file name of up to 80 characters")
        return f"{name}.{suffix}"

    def differences(self, stored: Record, job: Job) -> list[str]:
        """Return the keys in which a picture is not the job's. Settings count by their effect."""
        keys = stored.differences(job.record)
        stored_values = {key: stored.get(key, getattr(Settings, key)) for key in _MAY_DRAW_ALIKE.intersection(keys)}
        with suppress(SanaError):  # A value that cannot be drawn is not the job's.
            if stored_values and self._draws_alike(job.settings, stored_values):
                return [key for key in keys if key not in stored_values]
        return keys

    def _draws_alike(self, settings: Settings, other_values: dict[str, Any]) -> bool:
        if other_values.keys().isdisjoint(_FRAMING):  # Then no picture need be decoded.
            blanks: dict[str, Any] = dict.fromkeys(picture_paths(settings), Image.new("RGB", (1, 1)))
            settings = replace(settings, width=limits.CELL, height=limits.CELL, **blanks)
        return Request.checked(settings, self._sizes) == Request.checked(replace(settings, **other_values), self._sizes)

    @functools.cached_property
    def _sizes(self) -> DenoiserSizes | None:
        """The denoiser's sizes from its header. A package that is fetched has those of the usual Sprint."""
        model = self.dataset.model
        if (location := model.denoiser or {None: model.model, "mini": BUNDLED}.get(package_name(model))) is None:
            return None
        with without_notices():
            checkpoint = open_component(Path(location), Component.DENOISER, Access.HEADER)
            return denoiser_sizes(with_native_side(checkpoint, model.native_side))

    @functools.cached_property
    def _model_record(self) -> Record:
        try:
            return model_record(self.dataset.model)
        except SanaError as error:
            raise BrokenModelError(*error.args) from error


def without_a_row(defaults: Settings) -> Settings:
    """Leave out the settings that wait for a row to bring a picture."""
    return defaults if defaults.image else replace(defaults, strength=None, mask=None, source_prompt=None, upscale=None)


def check_job(job: Job) -> None:
    """Refuse bad settings. A job with an input picture is checked when it is drawn, so that it is read once."""
    if job.settings.image is None and job.settings.control_image is None:
        Request.checked(job.settings)


def groups(jobs: Iterable[Job], size: int) -> Iterator[list[Job]]:
    """Yield jobs that can share a call. A job with rare settings waits for company only so long."""
    waiting: dict[str, list[Job]] = {}
    for job in jobs:
        kind = f"{kind_of(job.settings)} {job.loras}"
        waiting.setdefault(kind, []).append(job)
        if len(waiting[kind]) == size:
            yield waiting.pop(kind)
        elif len(waiting) * size > _MOST_WAITING:
            yield waiting.pop(next(iter(waiting)))
    yield from waiting.values()
