"""Queue an API workflow on a ComfyUI server, follow it, and save its pictures. It needs only aiohttp."""

import argparse
import asyncio
import json
import re
import sys
import uuid
from pathlib import Path
from typing import Any

import aiohttp

Graph = dict[str, Any]


class Failure(Exception):
    pass


def set_input(graph: Graph, target: str, value: str) -> None:
    """`target` is an input's name, for every node that has it, or NODE.NAME for one node by its id or title."""
    owner, _, name = target.rpartition(".")
    nodes = [node for key, node in graph.items() if owner in ("", key, node.get("_meta", {}).get("title"))]
    holders = [node["inputs"] for node in nodes if not isinstance(node["inputs"].get(name, []), list)]
    if not holders:
        raise Failure(f"the workflow has no input {target} that takes a value")
    if len({json.dumps(inputs[name]) for inputs in holders}) > 1:
        raise Failure(f"{name} differs from node to node; choose one by its id or title, as in NODE.{name}")
    for inputs in holders:
        try:
            inputs[name] = value if isinstance(inputs[name], str) else json.loads(value)
        except ValueError:
            raise Failure(f"{target} takes a value like {json.dumps(inputs[name])}, not {value!r}") from None


async def upload(session: aiohttp.ClientSession, picture: Path) -> str:
    form = aiohttp.FormData(quote_fields=False)
    form.add_field("image", picture.read_bytes(), filename=picture.name)
    async with session.post("upload/image", data=form, raise_for_status=True) as reply:
        return (await reply.json())["name"]  # the server renames it if the name is taken


async def queue(session: aiohttp.ClientSession, graph: Graph, client_id: str) -> str:
    async with session.post("prompt", json={"prompt": graph, "client_id": client_id}) as reply:
        answer = await reply.json()
    errors = [error for node in answer.get("node_errors", {}).values() for error in node["errors"]]
    if errors or "error" in answer:
        raise Failure("; ".join(f"{error['message']}: {error['details']}" for error in errors or [answer["error"]]))
    return answer["prompt_id"]


async def follow(socket: aiohttp.ClientWebSocketResponse, job: str) -> None:
    async for message in socket:
        if message.type != aiohttp.WSMsgType.TEXT:  # previews are binary
            continue
        event = message.json()
        kind, data = event["type"], event["data"]
        if kind == "sana_sprint.notice":
            print(f"note: {data['text']}", file=sys.stderr)
        elif data.get("prompt_id") != job:
            continue
        elif kind == "progress":
            print(f"node {data['node']}: {data['value']}/{data['max']}", file=sys.stderr)
        elif kind == "execution_error":
            raise Failure(f"{data['node_type']}: {data['exception_message'].strip()}")
        elif kind == "execution_interrupted":
            raise Failure("the job was cancelled")
        elif kind == "executing" and data["node"] is None:  # only now is the job in the history
            return
    raise Failure("the server closed the connection")


async def save(session: aiohttp.ClientSession, job: str, folder: Path) -> None:
    async with session.get(f"history/{job}", raise_for_status=True) as reply:
        outputs = (await reply.json())[job]["outputs"].values()
    for picture in (each for output in outputs for each in output.get("images", []) if each["type"] == "output"):
        async with session.get("view", params=picture, raise_for_status=True) as reply:
            print(store(await reply.read(), folder, f"{picture['subfolder']}/{picture['filename']}"))


def store(data: bytes, folder: Path, name: str) -> Path:
    """Save under the server's name and subfolder. If another picture has that name, it gets _2, _3 and so on."""
    first = folder.joinpath(*(part for part in re.split(r"[\\/:]", name) if part != ".."))
    first.parent.mkdir(parents=True, exist_ok=True)
    target, number = first, 1
    while True:
        try:
            target.touch(exist_ok=False)
            break
        except FileExistsError:
            if target.read_bytes() == data:  # The server has answered from its cache.
                return target
        number += 1
        target = first.with_stem(f"{first.stem}_{number}")
    scratch = target.with_name(f".{uuid.uuid4().hex}.part")
    scratch.write_bytes(data)
    return scratch.replace(target)


def read_workflow(path: Path) -> Graph:
    try:
        graph = json.loads(path.read_bytes())
    except ValueError as error:
        raise Failure(f"{path}: is not JSON ({error})") from None
    if not isinstance(graph, dict) or not all(isinstance(node, dict) and "inputs" in node for node in graph.values()):
        raise Failure(f"{path}: is not an API workflow; take one from workflows/api, or use ComfyUI's Export (API)")
    return graph


async def run(args: argparse.Namespace) -> None:
    graph, client_id = read_workflow(args.workflow), uuid.uuid4().hex
    for setting in args.set:
        target, equals, value = setting.partition("=")
        if not equals:
            raise Failure(f"--set takes NAME=VALUE, not {setting!r}")
        set_input(graph, target, value)
    savers = [node for node in graph.values() if node.get("class_type") == "SanaSprintSave"]
    if savers and not any(node["inputs"].get("keep", True) for node in savers):
        raise Failure("this client fetches files, and with keep off the server writes none; add --set keep=true")
    args.output.mkdir(parents=True, exist_ok=True)
    address = args.server if "://" in args.server else f"http://{args.server}"
    async with aiohttp.ClientSession(address.rstrip("/") + "/") as session:
        if args.image:
            set_input(graph, "image", await upload(session, args.image))
        # Listen before queueing: a job can be over in milliseconds.
        async with session.ws_connect("ws", params={"clientId": client_id}, max_msg_size=0) as socket:
            job = await queue(session, graph, client_id)
            await follow(socket, job)
        await save(session, job, args.output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workflow", type=Path, help="in API format, as in workflows/api")
    parser.add_argument("--server", default="http://127.0.0.1:8188", help="default: %(default)s")
    parser.add_argument("--set", action="append", default=[], metavar="[NODE.]NAME=VALUE", help="change an input")
    parser.add_argument("--image", type=Path, help="a picture to upload for Load Image")
    parser.add_argument("-o", "--output", type=Path, default=Path(), metavar="FOLDER", help="default: this one")
    try:
        asyncio.run(run(parser.parse_args()))
    except (Failure, OSError, aiohttp.ClientError) as error:
        sys.exit(f"error: {error}")
