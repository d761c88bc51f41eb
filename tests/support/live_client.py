"""A client of the live socket, and the sketches that it sends."""

import asyncio
import base64
import io
from contextlib import contextmanager

from PIL import Image


def data_url(picture, file_format="PNG"):
    picture.save(file := io.BytesIO(), file_format)
    return f"data:image/{file_format.lower()};base64,{base64.b64encode(file.getvalue()).decode()}"


class LiveClient:
    def __init__(self, socket, wait):
        self.socket, self._wait, self.last_id, self.notices = socket, wait, 0, []

    def send(self, graph=None, **inputs):
        self.last_id += 1
        self._wait(self.socket.send_json({"id": self.last_id, "inputs": inputs} | ({"graph": graph} if graph else {})))

    def send_text(self, text):
        self._wait(self.socket.send_str(text))

    def receive(self, timeout=60):
        """An input's id with its picture or error. Once the socket has closed, None with the reason's code."""
        while True:
            message = self._wait(self.socket.receive(timeout))
            if isinstance(message.data, bytes):
                return int.from_bytes(message.data[:4], "big"), Image.open(io.BytesIO(message.data[4:]))
            if not isinstance(message.data, str):
                return None, self.socket.close_code
            if "error" in (event := message.json()):
                return event.get("id"), event["error"]
            self.notices.append(event["notice"])

    def draw(self, graph=None, **inputs):
        self.send(graph, **inputs)
        number, result = self.receive()
        assert number == self.last_id, result
        return result


@contextmanager
def live_client(server):
    import aiohttp

    async def new_session():
        return aiohttp.ClientSession()

    async def connect():
        return await session.ws_connect(f"http://127.0.0.1:{server.port}/sana_sprint/live")

    loop = asyncio.new_event_loop()
    session = loop.run_until_complete(new_session())
    try:
        yield LiveClient(loop.run_until_complete(connect()), loop.run_until_complete)
    finally:
        loop.run_until_complete(session.close())
        loop.close()
