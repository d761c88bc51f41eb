"""Which LoRAs a pipeline's next call gets, when several threads choose."""

import threading
from collections.abc import Sequence
from contextvars import ContextVar

from ..weights.low_rank import Lora

# A web framework runs each request in a new context, so a pool's thread does not keep an earlier request's choice.
_choosing_thread: ContextVar[int | None] = ContextVar("choosing_thread", default=None)


class ChosenLoras:
    """A thread that has chosen keeps its own choice. Every other thread gets the latest."""

    def __init__(self, first: Sequence[Lora]) -> None:
        self._latest, self._own = first, threading.local()

    def set(self, loras: Sequence[Lora]) -> None:
        self._latest = self._own.loras = loras
        _choosing_thread.set(threading.get_ident())

    def get(self) -> Sequence[Lora]:
        has_chosen = _choosing_thread.get() == threading.get_ident()
        return getattr(self._own, "loras", self._latest) if has_chosen else self._latest
