"""How a run is going, on the terminal."""

import sys
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from ..errors import log

_FAULTS_SHOWN = 200
_SECONDS_BETWEEN_LOGGED_BARS = 10


class Tally:
    def __init__(self, prompts: Path) -> None:
        self._prompts = prompts
        interval = 0.1 if sys.stderr.isatty() else _SECONDS_BETWEEN_LOGGED_BARS
        # The total is known once the whole file has been read.
        self._bar = tqdm(unit="picture", delay=0.5, mininterval=interval)
        self._last_fault = (0, "")
        self._notices: set[str] = set()
        self._to_draw = self.drawn = self.done = self.faults = 0

    def add_planned(self, to_draw: int, done: int) -> None:
        self._to_draw += to_draw
        self.done += done
        self._bar.update(done)

    def finish_planning(self) -> None:
        self._bar.total = self._to_draw + self.done

    def add_tried(self, pictures: int, faults: Sequence[tuple[int, str]]) -> None:
        """Count pictures that were tried. Each fault is one that was not drawn."""
        self.drawn += pictures - len(faults)
        self._bar.update(pictures - len(faults))
        for line, fault in faults:
            self.report(line, fault)

    def report(self, line: int, fault: str) -> None:
        """Report a line's fault once, however many pictures the line has."""
        if (line, fault) == self._last_fault:
            return
        self._last_fault = (line, fault)
        self.faults += 1
        if self.faults <= _FAULTS_SHOWN:
            with tqdm.external_write_mode():
                log.error(
                    "error: %s, %s %d: %s", self._prompts, "picture" if self._prompts.is_dir() else "line", line, fault
                )
                if self.faults == _FAULTS_SHOWN:
                    log.error("Further bad lines are only counted")

    def notice(self, text: str) -> None:
        """Give a notice once, though every worker has it."""
        if text not in self._notices and len(self._notices) < _FAULTS_SHOWN:
            self._notices.add(text)
            with tqdm.external_write_mode():
                log.warning("%s", text)

    def close(self) -> None:
        self._bar.close()
