"""Warnings, for the console and for the client that queued the job. web/messages.js shows them."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..sana_core.errors import log
from . import current_prompt

EVENT = "sana_sprint.notice"
_REMEMBERED = 1024

_logged: set[str] = set()
_sent: set[tuple[str, str]] = set()  # by job
_collecting = threading.local()
_redirects: dict[str, Callable[[str], None]] = {}  # by client


class _ToClient(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        collector = getattr(_collecting, "texts", None)
        if collector is not None:
            collector.append(record.getMessage())
        elif not getattr(record, "is_sent", False):
            _send_to_the_jobs_client(record.getMessage(), every_time=False)


_handler = _ToClient(logging.WARNING)


def forward_warnings() -> None:
    log.addHandler(_handler)


@contextmanager
def collected() -> Iterator[list[str]]:
    """Collect this thread's warnings, for work that belongs to no job."""
    texts: list[str] = []
    _collecting.texts = texts
    try:
        yield texts
    finally:
        del _collecting.texts


@contextmanager
def redirected(client: str, on_notice: Callable[[str], None]) -> Iterator[None]:
    """Hand over the notices of a client that is not on ComfyUI's own socket."""
    _redirects[client] = on_notice
    try:
        yield
    finally:
        del _redirects[client]


def say(text: str, every_time: bool = False) -> None:
    """The client hears it with each job, since it may be another client. The page shows it once, or `every_time`."""
    _log_once(text)
    _send_to_the_jobs_client(text, every_time)


def say_to(client: str | None, text: str) -> None:
    """Tell the client of a job that has not started."""
    _log_once(text)
    _send(client, {"text": text, "every_time": True})


def _is_new(remembered: set[Any], entry: Any) -> bool:
    if entry in remembered:
        return False
    if len(remembered) >= _REMEMBERED:
        remembered.clear()
    remembered.add(entry)
    return True


def _log_once(text: str) -> None:
    if _is_new(_logged, text):
        log.warning("%s", text, extra={"is_sent": True})


def _send_to_the_jobs_client(text: str, every_time: bool) -> None:
    job, node = current_prompt.running_ids()
    if (server := current_prompt.server()) and (job is None or _is_new(_sent, (job, text))):
        _send(server.client_id, {"text": text, "every_time": every_time, "node": node})


def _send(client: str | None, notice: dict[str, Any]) -> None:
    if isinstance(client, str) and (on_notice := _redirects.get(client)):
        on_notice(notice["text"])
    elif client:  # with no id, it would go to everyone
        current_prompt.server().send_sync(EVENT, notice, client)
