"""What a folder remembers: the number that each line was given, and the pictures that were planned.

It is a database, so that memory does not grow with the file. If it is lost, the pictures' records rebuild it.
"""

import json
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from filelock import FileLock, Timeout

from ..errors import SanaError, explaining, log, refusing
from ..files.writing import can_lock

STATE_FOLDER = ".sana-sprint"
_VERSION = 1
_FACT = re.compile("yes|[0-9a-f]{64}")
_SCHEMA = """
CREATE TABLE IF NOT EXISTS lines (
    content BLOB, occurrence INTEGER, number INTEGER, random_seed TEXT, PRIMARY KEY (content, occurrence)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS numbers (number INTEGER PRIMARY KEY);
CREATE TABLE IF NOT EXISTS pictures (name TEXT PRIMARY KEY, number INTEGER, entry TEXT);
CREATE TABLE IF NOT EXISTS unclaimed (prompt BLOB, number INTEGER, random_seed TEXT, PRIMARY KEY (prompt, number));
CREATE INDEX IF NOT EXISTS unclaimed_numbers ON unclaimed (number);
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT);
CREATE TEMP TABLE seen (key BLOB PRIMARY KEY, count INTEGER) WITHOUT ROWID;
"""


class Assignment(NamedTuple):
    number: int
    random_seed: int  # A line whose seed is -1 gets this one.


class Ledger(sqlite3.Connection):
    def _value(self, query: str, *values: Any) -> Any:
        """Return the first value of the first row, or None if there is no row."""
        return (self.execute(query, values).fetchone() or [None])[0]

    def fact(self, name: str) -> str | None:
        return self._value("SELECT value FROM facts WHERE name = ?", name)

    def note(self, name: str, value: str = "yes") -> None:
        self.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", [name, value])

    def count_occurrence(self, key: bytes | str) -> int:
        """Return 1 the first time that this run sees a line's content or a file's name, 2 the next, and so on."""
        self.execute("INSERT INTO seen VALUES (?, 1) ON CONFLICT (key) DO UPDATE SET count = count + 1", [key])
        return self._value("SELECT count FROM seen WHERE key = ?", key)

    def assignment(self, content: bytes, occurrence: int) -> Assignment | None:
        query = "SELECT number, random_seed FROM lines WHERE content = ? AND occurrence = ?"
        found = self.execute(query, [content, occurrence]).fetchone()
        return found and Assignment(found[0], int(found[1]))

    def assign(self, content: bytes, occurrence: int, given: Assignment) -> None:
        self.execute(
            "INSERT INTO lines VALUES (?, ?, ?, ?)", [content, occurrence, given.number, str(given.random_seed)]
        )
        self.reserve(given.number)

    def reserve(self, number: int) -> None:
        self.execute("INSERT OR IGNORE INTO numbers VALUES (?)", [number])

    def unused_number(self, place: int) -> int:
        """Return the line's own place in its file, unless that has been given out."""
        if not self._value("SELECT 1 FROM numbers WHERE number = ?", place):
            return place
        number = self._value("SELECT max(number) + 1 FROM numbers")
        while self._value("SELECT 1 FROM unclaimed WHERE number = ?", number):
            number += 1
        return number

    def add_unclaimed(self, prompt: bytes, found: Assignment) -> None:
        """Note a picture that was in the folder before there was a ledger, and whose line has not come yet."""
        self.execute("INSERT OR IGNORE INTO unclaimed VALUES (?, ?, ?)", [prompt, found.number, str(found.random_seed)])

    def unclaimed(self, prompt: bytes, place: int, most: int) -> list[Assignment]:
        """Return the unclaimed pictures of a prompt, with the one at the line's own place first."""
        query = "SELECT number, random_seed FROM unclaimed WHERE prompt = ? AND number {} ? ORDER BY number LIMIT ?"
        found = [row for test in ("=", "!=") for row in self.execute(query.format(test), [prompt, place, most])]
        return [Assignment(number, int(seed)) for number, seed in found]

    def claim(self, prompt: bytes, number: int) -> None:
        self.execute("DELETE FROM unclaimed WHERE prompt = ? AND number = ?", [prompt, number])

    def entry(self, name: str) -> dict[str, Any] | None:
        """Return a picture's row in the manifest, if it has been planned."""
        return json.loads(self._value("SELECT entry FROM pictures WHERE name = ?", name) or "null")

    def add_picture(self, name: str, number: int, entry: dict[str, Any]) -> None:
        self.execute(
            "INSERT INTO pictures VALUES (?, ?, ?) ON CONFLICT (name) DO UPDATE"
            " SET number = excluded.number, entry = excluded.entry"
            " WHERE (number, entry) != (excluded.number, excluded.entry)",
            [name, number, json.dumps(entry, default=str)],
        )

    def replace_entry(self, name: str, entry: dict[str, Any]) -> None:
        self.execute("UPDATE pictures SET entry = ? WHERE name = ?", [json.dumps(entry), name])

    def is_sound(self) -> bool:
        """Check the pages, and then the values in them, which SQLite does not check."""
        if self.execute("PRAGMA main.integrity_check(1)").fetchone() != ("ok",):
            return False
        assignments = "SELECT number, random_seed FROM lines UNION ALL SELECT number, random_seed FROM unclaimed"
        return (
            all(isinstance(number, int) and seed.lstrip("-").isdecimal() for number, seed in self.execute(assignments))
            and all(entry.keys() >= {"text", "seed"} for _, entry in self.pictures())
            and all(_FACT.fullmatch(value) for (value,) in self.execute("SELECT value FROM facts"))
        )

    def pictures(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for name, entry in self.execute("SELECT name, entry FROM pictures ORDER BY number, length(name), name"):
            yield name, json.loads(entry)


@contextmanager
def opened_ledger(folder: Path) -> Iterator[Ledger]:
    """Open the ledger under the folder's lock, which the system frees however the run ends."""
    state = folder / STATE_FOLDER
    path = state / "ledger.sqlite"
    with ExitStack() as lock:
        with (
            explaining(f"{state}: cannot be written", "choose another folder", OSError),
            refusing(f"{folder}: another run is drawing into it; wait, or choose another folder", Timeout),
        ):
            state.mkdir(parents=True, exist_ok=True)
            if can_lock(state):
                lock.enter_context(FileLock(state / "lock", timeout=0))
            else:
                log.warning("%s cannot be locked, so start no second run there", folder)
            _set_aside_if_damaged(path)
        with (
            explaining(f"{path}: is damaged", "remove it, and it is rebuilt from the pictures", sqlite3.DatabaseError),
            explaining(f"{path}: cannot be written", "make room, and run this command again", sqlite3.OperationalError),
            _connected(path) as ledger,
        ):
            yield ledger


def _set_aside_if_damaged(path: Path) -> None:
    with suppress(sqlite3.DatabaseError, ValueError, TypeError, AttributeError), _connected(path) as ledger:
        if ledger.is_sound():
            return
    if path.is_file():
        log.warning("%s is damaged, so it is rebuilt from the pictures", path)
        path.replace(path.with_suffix(".damaged"))  # It is kept, as a full disk can look like damage.


@contextmanager
def _connected(path: Path) -> Iterator[Ledger]:
    address = quote(os.fsencode(path.absolute().as_posix())).removeprefix("/")
    # SQLite's own locks fail on some network drives, and the folder's lock does their job.
    with closing(sqlite3.connect(f"file:///{address}?nolock=1", uri=True, factory=Ledger)) as ledger:
        if ledger.execute("PRAGMA user_version").fetchone()[0] > _VERSION:
            raise SanaError(f"{path}: is from a later release of sana-sprint; upgrade, or choose another folder")
        ledger.executescript(f"PRAGMA temp_store = FILE; PRAGMA user_version = {_VERSION}; {_SCHEMA}")
        yield ledger
