"""Which pictures are still to draw. A line is known by its content and occurrence, not by where it stands."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ...errors import SanaError
from ...files import check_writable
from ...pictures.stored import is_cut_off
from ...prompt_files.rows import Row
from ...prompt_files.values import clean
from ..pictures import FORMATS, recorded_in
from ..records import differences
from .jobs import Job, JobMaker, check_job
from .ledger import Assignment, Ledger
from .manifest import entry_for
from .tally import Tally
from .writer import save_caption

_AHEAD = 256  # jobs whose numbers are stored at once, before any is drawn
_ROWS_BETWEEN_COMMITS = 20_000
_CANDIDATES = 32
_HEADER_BYTES = 2**10  # a file that is cut shorter has no record left
_MAX_NUMBER = 10**9
_NUMBERED = re.compile(r"(\d{5,9})(_\d+)?")
_HAS_READ_THE_FOLDER = "has read the folder"


def _digest(value: Any) -> bytes:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=16).digest()


def _prompt_digest(prompt: Any) -> bytes:
    return _digest(clean(str(prompt)))


class Planner:
    def __init__(self, maker: JobMaker, ledger: Ledger, tally: Tally, folder: Path, has_captions: bool) -> None:
        self._maker, self._ledger, self._tally = maker, ledger, tally
        self._folder, self._has_captions = folder, has_captions

    def jobs(self, rows: Iterable[Row]) -> Iterator[Job]:
        if not self._ledger.knows(_HAS_READ_THE_FOLDER):
            self._read_the_folder()
        ready: list[Job] = []
        for place, row in enumerate(rows, 1):
            try:
                ready += self._jobs_to_draw(row, place)
            except SanaError as error:
                self._tally.report(row.line, str(error))
            if len(ready) >= _AHEAD or place % _ROWS_BETWEEN_COMMITS == 0:
                self._ledger.commit()
                yield from ready
                ready = []
        self._ledger.commit()
        self._tally.finish_planning()
        yield from ready

    def _jobs_to_draw(self, row: Row, place: int) -> list[Job]:
        if row.fault:
            raise SanaError(row.fault)
        if not row.settings:  # a comment keeps its number
            self._ledger.reserve(place)
            return []
        content = _digest(row.settings)
        occurrence = self._ledger.count_occurrence(content)
        known = self._ledger.assignment(content, occurrence)
        given = known or Assignment(self._ledger.unused_number(place), secrets.randbits(32))
        jobs = self._maker.jobs(row, given)
        if not known and (found := self._claim(row, place, jobs[0])):
            given, jobs = found, self._maker.jobs(row, found)
        for job in jobs:
            if not self._ledger.is_first_use(job.path.name):
                raise SanaError(f"an earlier line has the name {job.path.name} too; give each its own")
        undone = [job for job in jobs if not self._is_done(job)]
        if undone:
            check_job(undone[0])
            if "name" in row.settings:
                check_writable(undone[-1].path)
        if not known:
            self._ledger.assign(content, occurrence, given)
        for job in jobs:
            self._ledger.add_picture(
                job.path.name, given.number, _digest(job.record), entry_for(job.record, row.extras)
            )
            if self._has_captions and not any(job is each for each in undone):
                save_caption(job)
        self._tally.add_planned(len(undone), len(jobs) - len(undone))
        return undone

    def _is_done(self, job: Job) -> bool:
        if not os.path.lexists(job.path):
            return False
        planned = self._ledger.record_digest(job.path.name)
        if is_cut_off(job.path) and (planned or recorded_in(job.path) or job.path.stat().st_size < _HEADER_BYTES):
            return False
        if planned == _digest(job.record):
            return True
        stored = recorded_in(job.path)
        if stored is None:
            raise SanaError(f"{job.path} is there already and has no record; move it, or choose another folder")
        if changed := differences(stored, job.record):
            cause = f"is there with other settings ({', '.join(changed)})"
            raise SanaError(f"{job.path} {cause}; move it, or choose another folder")
        return True

    def _read_the_folder(self) -> None:
        """Pictures from before the ledger: release 0.1.0 kept none, and a copy may leave it behind."""
        with os.scandir(self._folder) as entries:
            for path in (Path(entry.path) for entry in entries):
                record = recorded_in(path) if path.suffix in FORMATS and path.name.isprintable() else None
                if record is None or not isinstance(record.get("seed"), int):
                    continue
                numbered = _NUMBERED.fullmatch(path.stem)
                number = int(numbered[1]) if numbered else self._maker.number_for_seed(record["seed"])
                number = number if number <= _MAX_NUMBER else 0
                if not (numbered and numbered[2]):
                    found = Assignment(number, record["seed"])
                    self._ledger.add_unclaimed(_prompt_digest(record.get("prompt")), found)
                if numbered:  # another name's number is only inferred from its seed
                    self._ledger.reserve(number)
                self._ledger.add_picture(path.name, number, _digest(record), entry_for(record, {}))
        self._ledger.note(_HAS_READ_THE_FOLDER)

    def _claim(self, row: Row, place: int, any_job: Job) -> Assignment | None:
        """The number under which this line was drawn before there was a ledger."""
        prompt = _prompt_digest(any_job.record["prompt"])
        candidates = self._ledger.unclaimed(prompt, place, _CANDIDATES)
        # A line whose picture has other settings is still that line, and is reported as such.
        fallback = (each for each in candidates if each.number == place)
        found = next((each for each in candidates if self._was_drawn_as(row, each)), None) or next(fallback, None)
        if found is None:
            return None
        self._ledger.claim(prompt, found.number)
        if row.settings.keys() >= {"name", "seed"}:  # then the seed said nothing of its number
            return found._replace(number=self._ledger.unused_number(place))
        return found

    def _was_drawn_as(self, row: Row, candidate: Assignment) -> bool:
        job = self._maker.jobs(row, candidate)[0]
        stored = recorded_in(job.path)
        return stored is not None and not differences(stored, job.record)
