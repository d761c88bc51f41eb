"""From a row of the file to the pictures that it asks for."""

import argparse
import functools
import random
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ... import limits
from ...errors import SanaError
from ...prompt_files.rows import Row
from ...request import checked_seeds
from ..input_pictures import InputPictures
from ..lazy_pipeline import Settings, check_settings, with_seed
from ..model_flags import files_by_flag
from ..pictures import numbered
from ..records import PICTURE_KEYS, Record, fingerprint, record_of
from ..sd_cpp_flags import split_lora_tags
from .ledger import Assignment

VARYING = ("prompt", "seed", "variation_seed")  # pictures that differ only in these can share a call
_RANDOM = -1
_MOST_WAITING = 512
_PLAIN_NAME = re.compile(r'[^\\/:*?"<>|\x00-\x1f.][^\\/:*?"<>|\x00-\x1f]{0,79}')


class ModelError(Exception):
    """A `SanaError` that is no line's fault, and stops the run."""


@dataclass(frozen=True)
class Job:
    """One picture."""

    line: int
    path: Path
    settings: Settings
    record: Record


class JobMaker:
    def __init__(self, args: argparse.Namespace, defaults: Settings, inputs: InputPictures, folder: Path) -> None:
        self._args, self._defaults, self._inputs, self._folder = args, defaults, inputs, folder

    def number_for_seed(self, seed: int) -> int:
        """The line number that gives this seed."""
        return ((seed - self._defaults["seed"]) & limits.MAX_SEED) // self._args.batch_count + 1

    def jobs(self, row: Row, given: Assignment) -> list[Job]:
        args, count = self._args, self._args.batch_count
        seed = (self._defaults["seed"] + (given.number - 1) * count) & limits.MAX_SEED
        settings = self._defaults | {"seed": seed} | row.settings
        if "guidance" in row.settings:
            settings["cfg_scale"] = None
        if settings["seed"] == _RANDOM:
            settings["seed"] = given.random_seed
        if settings["variation_seed"] == _RANDOM:
            settings["variation_seed"] = random.Random(given.random_seed).getrandbits(32)
        settings["prompt"], settings["loras"] = split_lora_tags(settings["prompt"], args.lora_model_dir)
        for key in row.settings.keys() & PICTURE_KEYS:
            settings[key] = args.prompts.parent / row.settings[key]
        suffix = args.format or "png"
        name = re.sub(rf"(?i)\.(png|{suffix})$", "", settings.pop("name", f"{given.number:05d}"))
        if not _PLAIN_NAME.fullmatch(name) or re.search("[\ud800-\udfff]", name):
            raise SanaError(f"the name {name[:80]!a} must be a plain file name of up to 80 characters")
        recorded = self._inputs.hashes(settings), self._contents(settings)
        paths = numbered(self._folder / f"{name}.{suffix}", count)
        seeds = checked_seeds(settings["seed"], settings["variation_seed"], settings["variation_strength"], 1, count)
        each_own = (with_seed(settings, each) for each in seeds)
        return [
            Job(row.line, path, own, record_of(own, args, *recorded)) for own, path in zip(each_own, paths, strict=True)
        ]

    def _contents(self, settings: Settings) -> dict[str, Any]:
        if settings["strength"] == 0:  # no model is loaded
            return {}
        loras = self._flag_loras + lora_contents(settings["loras"])
        return self._model_contents | ({"loras": loras} if loras else {})

    @functools.cached_property
    def _flag_loras(self) -> list[list[Any]]:
        return lora_contents(self._args.lora)

    @functools.cached_property
    def _model_contents(self) -> dict[str, Any]:
        try:
            return model_contents(self._args)
        except SanaError as error:
            raise ModelError from error


def model_contents(args: argparse.Namespace) -> dict[str, str]:
    return {flag: fingerprint(set(files)) for flag, files in files_by_flag(args).items()}


def lora_contents(loras: list[tuple[str, float]]) -> list[list[Any]]:
    return [[fingerprint([Path(file)]), strength] for file, strength in loras]


def flags_alone(defaults: Settings) -> Settings:
    """The flags without those that wait for a line to bring a picture."""
    return defaults if defaults["image"] else defaults | {"strength": None, "mask": None}


def check_job(job: Job) -> None:
    """An input picture is checked when its turn comes, so that it is read only once."""
    if job.settings["image"] is None and job.settings["control_image"] is None:
        check_settings(job.settings)


def groups(jobs: Iterable[Job], size: int) -> Iterator[list[Job]]:
    """Jobs that can share a call. A job with rare settings waits for company only so long."""
    waiting: dict[str, list[Job]] = {}
    for job in jobs:
        kind = repr(job.settings | {key: job.settings[key] is None for key in VARYING})
        waiting.setdefault(kind, []).append(job)
        if len(waiting[kind]) == size:
            yield waiting.pop(kind)
        elif len(waiting) * size > _MOST_WAITING:
            yield waiting.pop(next(iter(waiting)))
    yield from waiting.values()
