"""Which pictures are still to draw. A line is known by its content and occurrence, not by where it stands."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import BrokenModelError, SanaError
from ..files.writing import check_writable
from ..records.picture_files import SUFFIXES, is_cut_off, recorded_in
from ..text.habits import clean
from .drawer import MOVE_IT, remove_stale_caption, save_caption
from .jobs import Dataset, Job, JobMaker, check_job
from .ledger import Assignment, Ledger
from .manifest import entry_for, recover_entries
from .prompt_files.rows import FILE_NAME, Row
from .tally import Tally

_AHEAD = 256  # So many jobs have their numbers stored at once, before any is drawn.
_ROWS_BETWEEN_COMMITS = 20_000
_HEADER_BYTES = 2**10  # A file that is cut shorter has no record left.
_MAX_NUMBER = 10**9
_NUMBERED = re.compile(r"(\d{5,9})(?:_(\d{1,4}))?")
_HAS_READ_THE_FOLDER = "has read the folder"


def _digest(value: Any) -> bytes:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=16).digest()


def _prompt_digest(prompt: Any) -> bytes:
    return _digest(clean(str(prompt)))


@dataclass
class Planner:
    dataset: Dataset
    maker: JobMaker
    ledger: Ledger
    tally: Tally

    def jobs(self, rows: Iterable[Row]) -> Iterator[Job]:
        if not self.ledger.fact(_HAS_READ_THE_FOLDER):
            self._read_the_folder()
        ready: list[Job] = []
        for place, row in enumerate(rows, 1):
            try:
                ready += self._jobs_to_draw(row, place)
            except BrokenModelError:  # It is no line's fault, and stops the run.
                raise
            except SanaError as error:
                check_writable(self.dataset.folder / "picture.png")  # A folder that went bad is no line's fault.
                self.tally.report(row.line, str(error))
            if len(ready) >= _AHEAD or place % _ROWS_BETWEEN_COMMITS == 0:
                self.ledger.commit()
                yield from ready
                ready = []
        self.ledger.commit()
        self.tally.finish_planning()
        yield from ready

    def _jobs_to_draw(self, row: Row, place: int) -> list[Job]:
        if row.fault:
            raise SanaError(row.fault)
        if not row.settings:  # A comment keeps its number.
            self.ledger.reserve(place)
            return []
        content = _digest(row.settings)
        occurrence = self.ledger.count_occurrence(content)
        known = self.ledger.assignment(content, occurrence)
        given = known or Assignment(self.ledger.unused_number(place), secrets.randbits(32))
        jobs = self.maker.jobs(row, given)
        prompt = _prompt_digest(jobs[0].record["prompt"])
        if earlier := None if known else self._drawn_without_ledger(row, place, prompt):
            says_nothing_of_its_number = "seed" in row.settings and row.settings.keys() & {"name", FILE_NAME}
            given = earlier._replace(number=given.number) if says_nothing_of_its_number else earlier
            jobs = self.maker.jobs(row, given)
        for job in jobs:
            if self.ledger.count_occurrence(job.path.name.casefold()) > 1:  # Windows and macOS ignore case.
                raise SanaError(f"an earlier line has the name {job.path.name} too; give each its own")
        # Records of 0.1.0 hold --cfg-scale even for a line whose own guidance takes its place.
        unread = {"cfg_scale"} if "guidance" in row.settings and (known or earlier) else set()
        if undone := [job for job in jobs if not self._is_done(job, given.number, unread)]:
            check_job(undone[0])
            if "name" in row.settings:
                check_writable(undone[-1].path)
        for job in undone if self.dataset.captions else []:
            remove_stale_caption(job, (self.ledger.entry(job.path.name) or {}).get("text"))
        if earlier:
            self.ledger.claim(prompt, earlier.number)
        if not known:
            self.ledger.assign(content, occurrence, given)
        for job in jobs:
            self.ledger.add_picture(job.path.name, given.number, entry_for(job.record, row.extras))
            if self.dataset.captions and not any(job is to_draw for to_draw in undone):
                save_caption(job)
        self.tally.add_planned(len(undone), len(jobs) - len(undone))
        return undone

    def _is_done(self, job: Job, number: int, unread: set[str]) -> bool:
        path = job.path
        if not os.path.lexists(path):
            for other in (path.with_suffix(suffix) for suffix in SUFFIXES if suffix != path.suffix):
                # A folder of inputs may hold both a.jpg and a.png.
                if os.path.lexists(other) and not self.dataset.file.is_dir() and recorded_in(other):
                    raise SanaError(f"{other} is there in another --format; {MOVE_IT}")
            return False
        stored = recorded_in(path)
        entry = self.ledger.entry(path.name)
        if is_cut_off(path) and (entry or stored or path.stat().st_size < _HEADER_BYTES):
            return False
        if stored is None:
            raise SanaError(f"{path} is there already and has no record; {MOVE_IT}")
        if changed := [key for key in self.maker.differences(stored, job) if key not in unread]:
            if "seed" in stored and not (entry and entry.items() >= entry_for(stored, {}).items()):
                self.ledger.add_picture(path.name, number, entry_for(stored, {}))  # It was put there since.
            raise SanaError(f"{path} is there with other settings ({', '.join(changed)}); {MOVE_IT}")
        return True

    def _read_the_folder(self) -> None:
        """Take in the pictures that are older than the ledger, which a copy of the folder may leave behind."""
        with os.scandir(self.dataset.folder) as entries:
            for path in (Path(entry.path) for entry in entries):
                record = recorded_in(path) if path.suffix.lower() in SUFFIXES and path.name.isprintable() else None
                if record is None or not isinstance(record.get("seed"), int):
                    continue
                numbered = _NUMBERED.fullmatch(path.stem)
                number = int(numbered[1]) if numbered else self.maker.number_for_seed(record["seed"])
                number = number if number <= _MAX_NUMBER else 0
                place_in_batch = int(numbered[2]) - 1 if numbered and numbered[2] else 0
                found = Assignment(number, record["seed"] - place_in_batch)
                self.ledger.add_unclaimed(_prompt_digest(record.get("prompt")), found)
                if numbered:  # Another name's number is only inferred from its seed.
                    self.ledger.reserve(number)
                self.ledger.add_picture(path.name, number, entry_for(record, {}))
        recover_entries(self.dataset.folder, self.ledger)
        self.ledger.note(_HAS_READ_THE_FOLDER)

    def _drawn_without_ledger(self, row: Row, place: int, prompt: bytes) -> Assignment | None:
        """Find the line's unclaimed picture. One with other settings is still its own, and is reported later."""
        with_other_settings = None
        for candidate in self.ledger.unclaimed(prompt, place, most=32):
            for job in self.maker.jobs(row, candidate):
                if stored := recorded_in(job.path):
                    if not self.maker.differences(stored, job):
                        return candidate
                    with_other_settings = with_other_settings or candidate
                    break
        return with_other_settings
