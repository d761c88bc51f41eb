"""The error type that callers catch, and the log that carries notices."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("sana_sprint")
# JSON that does not parse, or that has another shape than the code which reads it expects, raises one of these.
BAD_JSON = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class SanaError(Exception):
    """A problem that the user can fix. The message is one line: what, why, and what to do."""


class BrokenModelError(SanaError):
    """The loaded model is at fault, and not the call."""


def first_line(error: BaseException) -> str:
    """Return another library's error, short enough to quote in one of ours."""
    return str(error).partition("\n")[0][:160]


@contextmanager
def refusing(message: str, *kinds: type[Exception]) -> Iterator[None]:
    """Answer these errors of a library with one of ours."""
    try:
        yield
    except kinds as error:
        raise SanaError(message) from error


@contextmanager
def explaining(problem: str, fix: str, *kinds: type[Exception]) -> Iterator[None]:
    """Answer them with one that quotes their cause, between the problem and the fix."""
    try:
        yield
    except kinds as error:
        raise SanaError(f"{problem} ({getattr(error, 'strerror', None) or first_line(error)}); {fix}") from error


@contextmanager
def without_notices() -> Iterator[None]:
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


@contextmanager
def without_warnings() -> Iterator[None]:
    """Silence a library that warns of what we report ourselves. Python 3.10 has no one call for this."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
