"""Live frames in a real ComfyUI, as a socket client sees them. Each frame has a changed sketch."""

import argparse
import asyncio
import base64
import io
import itertools
import math
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import aiohttp
import numpy as np
import psutil
import torch
from PIL import Image, ImageDraw

from sana_core.cli import main as command_line

from .flags import parser_for, prepare
from .measures import Report
from .prompts import new_prompt
from .server import Graph, Server, serve, set_inputs, workflow
from .waits import install

_PAD_SIDE = 768  # as in the page
_WARM_UP = 20  # frames, until the graphs are recorded
_READINGS = 10


def sketches() -> Iterator[str]:
    """A stroke that wanders over a transparent pad. They are made beforehand, so that the client costs nothing."""
    pad, made = Image.new("RGBA", (_PAD_SIDE, _PAD_SIDE)), []
    for step in range(100):
        x, y = (_PAD_SIDE / 2 + 250 * math.sin(step / period) for period in (7, 11))
        ImageDraw.Draw(pad).ellipse((x - 32, y - 32, x + 32, y + 32), (2 * step, 40, 220 - 2 * step))
        pad.save(file := io.BytesIO(), "PNG")
        made.append("data:image/png;base64," + base64.b64encode(file.getvalue()).decode())
    return itertools.cycle(made)


def footprint(server: Server) -> dict[str, Any]:
    files = [path for path in server.base.rglob("*") if path.is_file() and "custom_nodes" not in path.parts]
    reading = {
        "host MiB": round(psutil.Process(server.process.pid).memory_info().rss / 2**20),
        "history": len(server.ask("/history")),
        "files": len(files),
        "KiB on disk": sum(path.lstat().st_size for path in files) // 2**10,
    }
    if torch.cuda.is_available():
        reading["GPU MiB in PyTorch's pool"] = server.ask("/system_stats")["devices"][0]["torch_vram_total"] // 2**20
        reading["GPU MiB free"] = torch.cuda.mem_get_info()[0] // 2**20
    return reading


async def stream(server: Server, graph: Graph, frames: int, label: str, report: Report) -> None:
    """The next input goes when a frame has come, so no input is passed over and each wait is that of one frame."""
    address, pads, ids = f"http://127.0.0.1:{server.port}/sana_sprint/live", sketches(), itertools.count()
    async with aiohttp.ClientSession() as session, session.ws_connect(address, max_msg_size=0) as socket:

        async def seconds_for_a_frame(**extras: Any) -> float:
            start = time.perf_counter()
            await socket.send_json({"id": next(ids), "inputs": {"sketch": next(pads)}} | extras)
            while (message := await socket.receive()).type != aiohttp.WSMsgType.BINARY:
                if message.type != aiohttp.WSMsgType.TEXT or "error" in message.json():
                    raise RuntimeError(f"{message.data}\n{server.log[-2000:]}")
            return time.perf_counter() - start

        await seconds_for_a_frame(graph=graph)
        for _ in range(_WARM_UP):
            await seconds_for_a_frame()
        times, readings = [], [footprint(server)]
        for _ in range(_READINGS):
            times += [await seconds_for_a_frame() for _ in range(max(1, frames // _READINGS))]
            readings.append(footprint(server))
        typing = [await seconds_for_a_frame(inputs={"prompt": new_prompt()}) for _ in range(2 * _WARM_UP)]
    report.add(f"{label}, ms for a new prompt", 1000 * float(np.median(typing[_WARM_UP:])))
    report.add(f"{label}, frames a second", len(times) / sum(times))
    for percentile in (50, 95):
        report.add(f"{label}, ms at the {percentile}th percentile", 1000 * float(np.percentile(times, percentile)))
    for name in readings[0]:
        report.add(f"{label}, {name} over {len(times)} frames", [reading[name] for reading in readings])


def _full_size_graphs(args: argparse.Namespace, base: Path) -> dict[str, Graph]:
    names, taesana = install(base, "gguf", args.gguf), args.taesana
    if taesana is None:
        from .random_models import write_taesana

        taesana = write_taesana(args.random / "taesana").parent
    (base / "models/vae/taesana").symlink_to(taesana.absolute(), target_is_directory=True)
    return {
        "TAESANA": set_inputs(workflow("live"), **names | {"vae_name": "taesana/taesana_decoder.pth"}),
        "DC-AE": set_inputs(workflow("live"), **names),
    }


def main(args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        base = Path(scratch)
        (base / "models").mkdir()
        if args.miniature:
            report, graphs = Report(args.out), {"the miniature": workflow("live_miniature")}
            command_line(["download", "mini", "--comfyui", scratch])
        else:
            report, graphs = prepare(args), _full_size_graphs(args, base)
        with serve(args.comfyui, base, [] if torch.cuda.is_available() else ["--cpu"]) as server:
            for label, graph in graphs.items():
                frames = min(args.frames, 500) if label == "DC-AE" else args.frames
                asyncio.run(stream(server, graph, frames, label, report))


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("comfyui", type=Path, help="a ComfyUI checkout that this Python can run")
    parser.add_argument("--taesana", type=Path, help="a folder with the real TAESANA, in place of random weights")
    parser.add_argument("--miniature", action="store_true", help="the live_miniature template, which suits a CPU")
    parser.add_argument("--frames", type=int, default=10_000, help="DC-AE draws at most 500")
    main(parser.parse_args())
