"""The error type that callers catch, and the log that carries notices."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("sana_sprint")


class SanaError(Exception):
    """A problem that the user can fix. The message is one line: what, why, and what to do."""


class BrokenModelError(SanaError):
    """The loaded model is at fault, and not the call."""


def first_line(error: BaseException) -> str:
    """Return another library's error, short enough to quote in one of ours."""
    return str(error).partition("\n")[0][:160]


@contextmanager
def without_notices() -> Iterator[None]:
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
