"""Threads: a pool that outlasts Python's main thread, and settings that hold on one thread alone."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Result = TypeVar("Result")


class Threads(ThreadPoolExecutor):
    """Python shuts its pools when the main thread ends, though others go on. The caller then does the work."""

    def submit(self, work: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        try:
            return super().submit(work, *args, **kwargs)
        except RuntimeError:
            done: Future[Result] = Future()
        try:
            done.set_result(work(*args, **kwargs))
        except Exception as error:
            done.set_exception(error)
        return done


@contextmanager
def on_this_thread(variable: ContextVar[Any], value: Result) -> Iterator[Result]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)
