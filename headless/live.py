"""Type a prompt into Sana Sprint Live, word by word, and save the frames that come back. It needs only aiohttp."""

import argparse
import asyncio
import base64
import json
import sys
from pathlib import Path

import aiohttp

_SECONDS_A_WORD = 0.2


async def type_words(socket: aiohttp.ClientWebSocketResponse, first: dict[str, object], words: list[str]) -> None:
    """It does not wait for frames. If the server is slower, it passes over all but the newest input."""
    await socket.send_json(first)
    for count in range(2, len(words) + 1):
        await asyncio.sleep(_SECONDS_A_WORD)
        await socket.send_json({"id": count, "inputs": {"prompt": " ".join(words[:count])}})


async def save_frames(socket: aiohttp.ClientWebSocketResponse, last_id: int, folder: Path) -> None:
    async for message in socket:
        if message.type == aiohttp.WSMsgType.BINARY:
            number = int.from_bytes(message.data[:4], "big")
            scratch = folder / ".frame.part"
            scratch.write_bytes(message.data[4:])
            print(scratch.replace(folder / f"frame_{number:03d}.jpg"))
            if number == last_id:  # the last input is always drawn
                return
        elif message.type == aiohttp.WSMsgType.TEXT:
            if "error" in (event := message.json()):
                raise ValueError(event["error"])
            print(f"note: {event['notice']}", file=sys.stderr)
    raise ConnectionError("the server closed the connection")


async def run(args: argparse.Namespace) -> None:
    words = args.prompt.split() or [""]
    inputs = {"prompt": words[0]}
    if args.sketch:  # the server goes by the file's bytes, not by the type that is named here
        inputs["sketch"] = "data:image/png;base64," + base64.b64encode(args.sketch.read_bytes()).decode()
    try:
        first = {"id": 1, "graph": json.loads(args.workflow.read_bytes()), "inputs": inputs}
    except ValueError as error:
        raise ValueError(f"{args.workflow}: is not JSON ({error})") from None
    args.output.mkdir(parents=True, exist_ok=True)
    address = args.server if "://" in args.server else f"http://{args.server}"
    async with (
        aiohttp.ClientSession(address.rstrip("/") + "/") as session,
        session.ws_connect("sana_sprint/live", max_msg_size=0) as socket,
    ):
        await asyncio.gather(type_words(socket, first, words), save_frames(socket, len(words), args.output))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workflow", type=Path, help="in API format, such as workflows/api/live.json")
    parser.add_argument("prompt")
    parser.add_argument("--sketch", type=Path, help="a PNG, JPEG or WebP file to draw over")
    parser.add_argument("--server", default="http://127.0.0.1:8188", help="default: %(default)s")
    parser.add_argument("-o", "--output", type=Path, default=Path("frames"), metavar="FOLDER", help="default: frames")
    try:
        asyncio.run(run(parser.parse_args()))
    except (ValueError, OSError, aiohttp.ClientError) as error:
        sys.exit(f"error: {error}")
