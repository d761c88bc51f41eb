"""Drawing a file of prompts into a folder. A run that was killed goes on where it stopped."""

import argparse
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

from ..errors import SanaError, log
from ..files import check_writable, remove_scraps
from ..limits import CELL, MAX_SEED, check_number
from ..sampling.noise import Seed
from .lazy_pipeline import LazyPipeline, Settings, check_settings, with_seed
from .pictures import PICTURE_KEYS, numbered, record_of, recorded_in, save_picture
from .prompt_file import Line, read_prompts
from .sd_cpp_flags import split_lora_tags

_GPU_BATCH = 8
_VARYING = ("prompt", "seed", "variation_seed")
_PLAIN_NAME = re.compile(r'[^\\/:*?"<>|\x00-\x1f.][^\\/:*?"<>|\x00-\x1f]{0,79}')


@dataclass(frozen=True)
class _Job:
    line: int
    path: Path
    settings: Settings
    record: dict[str, Any]


class _Batch:
    def __init__(self, args: argparse.Namespace, defaults: Settings) -> None:
        self.args, self.defaults = args, defaults
        self.folder: Path = args.output or Path("output")
        self.faulty_lines: set[int] = set()
        self.done = 0
        self._names: set[str] = set()

    def report(self, line: int, fault: object) -> None:
        if line not in self.faulty_lines:
            self.faulty_lines.add(line)
            with tqdm.external_write_mode():
                log.error("error: %s, line %d: %s", self.args.prompts, line, fault)

    def plan(self, lines: Sequence[Line]) -> Iterator[_Job]:
        """The pictures that are still to draw."""
        for place, line in enumerate(lines):
            try:
                yield from self._jobs(place, line)
            except SanaError as error:
                self.report(line.number, error)

    def _jobs(self, place: int, line: Line) -> Iterator[_Job]:
        if line.fault:
            raise SanaError(line.fault)
        count = self.args.batch_count
        settings = self.defaults | {"seed": (self.defaults["seed"] + place * count) & MAX_SEED} | line.settings
        settings["prompt"], settings["loras"] = split_lora_tags(settings["prompt"], self.args.lora_model_dir)
        for key in line.settings.keys() & PICTURE_KEYS:
            settings[key] = self.args.prompts.parent / line.settings[key]
        name = re.sub(r"(?i)\.png$", "", settings.pop("name", f"{place + 1:05d}"))
        if not _PLAIN_NAME.fullmatch(name):
            raise SanaError(f"the name {name[:80]!r} must be a plain file name of up to 80 characters")
        for seed, path in zip(_seeds(settings, count), numbered(self.folder / f"{name}.png", count), strict=True):
            own = with_seed(settings, seed)
            check_writable(path)
            record = record_of(own, self.args)
            if path.name.casefold() in self._names:
                raise SanaError(f"an earlier line has the name {path.name} too; give each its own")
            self._names.add(path.name.casefold())
            if not os.path.lexists(path):
                if (
                    own["image"] is None and own["control_image"] is None
                ):  # a picture is checked when its turn comes, so that it is read once
                    check_settings(own)
                yield _Job(line.number, path, own, record)
            elif recorded_in(path) == record:
                self.done += 1
            else:
                raise SanaError(f"{path} is there with other settings; move it, or choose another folder")

    def draw(self, pipeline: LazyPipeline, jobs: Sequence[_Job]) -> list[tuple[_Job, Image.Image]]:
        varying = {key: [job.settings[key] for job in jobs] for key in _VARYING if jobs[0].settings[key] is not None}
        try:
            return list(zip(jobs, pipeline(jobs[0].settings | varying), strict=True))
        except SanaError as error:
            if len(jobs) > 1:
                return list(chain.from_iterable(self.draw(pipeline, [job]) for job in jobs))  # to find the bad line
            self.report(jobs[0].line, error)
            return []


def _seeds(settings: Settings, count: int) -> list[Seed]:
    given = {key: settings[key] for key in ("seed", "variation_seed", "variation_strength")}
    return check_settings(given | {"prompt": "", "width": CELL, "height": CELL}, count).seeds


def _groups(jobs: Sequence[_Job], size: int) -> Iterator[Sequence[_Job]]:
    """Pictures can share a call if they differ only in prompt and seeds."""
    alike = defaultdict(list)
    for job in jobs:
        alike[repr(job.settings | {key: job.settings[key] is None for key in _VARYING})].append(job)
    for group in alike.values():
        yield from (group[start : start + size] for start in range(0, len(group), size))


def draw_all(args: argparse.Namespace, defaults: Settings) -> int:
    batch, lines = _Batch(args, defaults), read_prompts(args.prompts)
    # A bad flag is one error, not one for each line. Lines may bring the picture that --strength and --mask need.
    check_number("strength", defaults["strength"] or 0, 0, 1)
    check_settings(defaults | {"strength": None, "mask": defaults["mask"] if defaults["image"] else None})
    if not args.writes_record:
        log.warning("--disable-image-metadata is ignored: --prompts resumes by the pictures' records")
    check_writable(batch.folder / "picture.png")
    remove_scraps(batch.folder)
    jobs, drawn = list(batch.plan(lines)), 0
    if jobs:
        pipeline = LazyPipeline(args)
        if any(job.settings["strength"] != 0 for job in jobs):
            pipeline.load()  # here, where a bad model stops the run
        size = _GPU_BATCH if pipeline.is_on_gpu else 1
        writing: deque[Future[None]] = deque()
        bar = tqdm(total=batch.done + len(jobs), initial=batch.done, unit="picture", delay=0.5)
        with bar, ThreadPoolExecutor(min(os.cpu_count() or 1, 2 * size)) as writers:
            for group in _groups(jobs, size):
                for job, picture in batch.draw(pipeline, group):
                    writing.append(writers.submit(save_picture, picture, job.path, job.record, pipeline.default_steps))
                    drawn += 1
                # A full disk stops the run, and a slow one does not fill the memory.
                while writing and (writing[0].done() or len(writing) > 3 * size):
                    writing.popleft().result()
                bar.update(len(group))
            for pending in writing:
                pending.result()
    log.info("%s: %d drawn, %d there already, %d bad lines", batch.folder, drawn, batch.done, len(batch.faulty_lines))
    return int(bool(batch.faulty_lines))
