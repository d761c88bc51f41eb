"""A client's websocket, read without asyncio."""

import asyncio
import threading
import uuid
from collections import namedtuple
from contextlib import contextmanager
from queue import Queue

# `error` is our own sentence. Any other error fails the test.
Outcome = namedtuple("Outcome", "pictures notices error")


class RawError(AssertionError):
    def __init__(self, text, notices):
        super().__init__(text)
        self.notices = notices


class Listener:
    def __init__(self, server):
        self.server, self.id, self.events = server, uuid.uuid4().hex, Queue()

    def queue(self, graph, **extras):
        return self.server.queue(graph, client_id=self.id, **extras)

    def until(self, kind, **fields):
        """The events up to and with the first that matches, as (kind, data). Binary ones have the kind "bytes"."""
        seen = [self.events.get(timeout=120)]
        while seen[-1][0] != kind or any(seen[-1][1].get(name) != value for name, value in fields.items()):
            seen.append(self.events.get(timeout=120))
        return seen

    def run(self, graph, **extras):
        """A job's pictures and its events."""
        job = self.queue(graph, **extras)
        events = self.until("executing", node=None, prompt_id=job)
        return self.server.pictures(self.server.wait(job)), events

    def notices(self, graph):
        return self.outcome(graph, may_fail=False).notices

    def outcome(self, graph, may_fail=True):
        job = self.queue(graph)
        events = self.until("executing", node=None, prompt_id=job)
        errors = [data for kind, data in events if kind == "execution_error"] if may_fail else []
        notices = [data["text"] for kind, data in events if kind == "sana_sprint.notice"]
        if errors:
            if not any(mark in errors[0]["exception_type"] for mark in ("sana_core.", ".Sana")):
                raise RawError(errors[0]["exception_message"] + errors[0]["traceback"][-1], notices)
            return Outcome([], notices, errors[0]["exception_message"])
        return Outcome(self.server.pictures(self.server.wait(job)), notices, None)


@contextmanager
def listening(server):
    import aiohttp

    listener, loop = Listener(server), asyncio.new_event_loop()

    async def read():
        address = f"http://127.0.0.1:{server.port}/ws?clientId={listener.id}"
        async with aiohttp.ClientSession() as session, session.ws_connect(address) as socket:
            async for message in socket:
                event = {"type": "bytes", "data": message.data} if isinstance(message.data, bytes) else message.json()
                listener.events.put((event["type"], event["data"]))

    task = loop.create_task(read())
    thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([task])], daemon=True)
    thread.start()
    try:
        listener.until("status")
        yield listener
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()
