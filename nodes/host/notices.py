"""Warnings, for the console and for the client that queued the job. web/sana_sprint.js shows each one once."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ...sana_core.errors import log
from . import current_prompt

EVENT = "sana_sprint.notice"

_logged: set[str] = set()
_collecting = threading.local()


class _ToClient(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        collector = getattr(_collecting, "texts", None)
        if collector is None:
            _send(record.getMessage())
        else:
            collector.append(record.getMessage())


_handler = _ToClient(logging.WARNING)


def forward_warnings() -> None:
    log.addHandler(_handler)


@contextmanager
def collected() -> Iterator[list[str]]:
    """This thread's warnings, for work that belongs to no job."""
    texts: list[str] = []
    _collecting.texts = texts
    try:
        yield texts
    finally:
        del _collecting.texts


def say(text: str) -> None:
    """The console hears it once. The client hears it with each job, since it may be another client."""
    if text in _logged:
        _send(text)
    else:
        _logged.add(text)
        log.warning("%s", text)


def _send(text: str) -> None:
    server = current_prompt.server()
    if server and server.client_id:  # with no id, it would go to everyone
        server.send_sync(EVENT, {"text": text}, server.client_id)
