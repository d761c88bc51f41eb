"""Timing jobs as a client sees them: from posting the graph to holding the picture's bytes."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import aiohttp

from .server import Graph, Server

Result = TypeVar("Result")


class Client:
    def __init__(self, session: aiohttp.ClientSession, socket: aiohttp.ClientWebSocketResponse, name: str) -> None:
        self._session, self._socket, self._name = session, socket, name

    async def post(self, graph: Graph, is_anonymous: bool = False) -> None:
        body = {"prompt": graph} | ({} if is_anonymous else {"client_id": self._name})
        async with self._session.post("/prompt", json=body) as reply:
            if not reply.ok:
                raise RuntimeError(await reply.text())

    async def run_unseen(self, graph: Graph) -> None:
        """Without a client's id nothing is sent back, and only the queue's length tells of the job's end."""
        await self.post(graph, is_anonymous=True)
        has_begun = False
        async for message in self._socket:
            if (event := message.json())["type"] == "status":
                is_busy = event["data"]["status"]["exec_info"]["queue_remaining"] > 0
                if has_begun and not is_busy:
                    return
                has_begun |= is_busy
        raise RuntimeError("the server closed the connection")

    async def next_picture(self) -> bytes:
        """From a file, or from the socket if none is kept. Live previews must be off."""
        async for message in self._socket:
            if message.type == aiohttp.WSMsgType.BINARY:
                return message.data[8:]
            event = message.json()
            if event["type"] == "execution_error":
                raise RuntimeError(event["data"]["exception_message"] + "".join(event["data"]["traceback"][-6:]))
            if event["type"] == "executed" and (pictures := event["data"]["output"].get("images")):
                async with self._session.get("/view", params=pictures[0], raise_for_status=True) as reply:
                    return await reply.read()
        raise RuntimeError("the server closed the connection")


def _with_client(server: Server, work: Callable[[Client], Awaitable[Result]]) -> Result:
    async def run() -> Result:
        name = uuid.uuid4().hex
        async with (
            aiohttp.ClientSession(f"http://127.0.0.1:{server.port}") as session,
            session.ws_connect("/ws", params={"clientId": name}, max_msg_size=0) as socket,
        ):
            return await work(Client(session, socket, name))

    return asyncio.run(run())


def one_by_one(server: Server, graphs: Sequence[Graph], gets_picture: bool = True) -> list[float]:
    """The seconds that each takes, on an idle server."""

    async def work(client: Client) -> list[float]:
        times = []
        for graph in graphs:
            await asyncio.sleep(0.03)  # the server tidies up after it has reported a picture
            start = time.perf_counter()
            if gets_picture:
                await client.post(graph)
                await client.next_picture()
            else:
                await client.run_unseen(graph)
            times.append(time.perf_counter() - start)
        return times

    return _with_client(server, work)


def queued(server: Server, graphs: Sequence[Graph]) -> float:
    """Pictures a second, from the first post to the last picture."""

    async def work(client: Client) -> float:
        start = time.perf_counter()
        for graph in graphs:
            await client.post(graph)
        for _ in graphs:
            await client.next_picture()
        return len(graphs) / (time.perf_counter() - start)

    return _with_client(server, work)
