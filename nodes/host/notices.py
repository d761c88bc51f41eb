"""Warnings, for the console and for the client that queued the job. web/sana_sprint.js shows each one once."""

import logging

from ...sana_core.errors import log
from . import current_prompt

EVENT = "sana_sprint.notice"

_logged: set[str] = set()


class _ToClient(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _send(record.getMessage())


_handler = _ToClient(logging.WARNING)


def forward_warnings() -> None:
    log.addHandler(_handler)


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
