"""Mixed requests to `sana-sprint serve` on the miniature, with bad ones and dropped connections among them."""

import argparse
import base64
import io
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import psutil
from PIL import Image

from tools.training.judge import COLOURS, judge

from .picture_server import PictureServer, decoded, serving

_KINDS = ("OpenAI", "txt2img", "img2img", "bad field", "damaged picture", "bad prompt", "dropped")


def _png(colour: tuple[int, ...], cut: int | None = None) -> str:
    file = io.BytesIO()
    Image.new("RGB", (64, 64), colour).save(file, "PNG")
    return base64.b64encode(file.getvalue()[:cut]).decode()


def call(server: PictureServer, number: int) -> str:
    """Make one request, and raise unless its answer is its own. Returns its kind."""
    rng = random.Random(number)
    kind, (colour, background) = rng.choice(_KINDS), rng.sample(list(COLOURS), 2)
    side, own_colour = rng.choice([256, 256, 300]), tuple(rng.randbytes(3))
    body = {"prompt": f"a {colour} circle on a {background} background", "seed": number, "width": side, "height": side}
    if kind == "dropped":
        server.send("/sdapi/v1/txt2img", body).close()
    elif kind == "img2img":
        status, answer = server.ask(
            "/sdapi/v1/img2img", body | {"init_images": [_png(own_colour)], "denoising_strength": 0}
        )
        assert status == 200 and decoded(answer["images"][0]).getpixel((9, 9)) == own_colour, answer
    elif kind in ("OpenAI", "txt2img"):
        route = "/v1/images/generations" if kind == "OpenAI" else "/sdapi/v1/txt2img"
        status, answer = server.ask(route, body | {"size": f"{side}x{side}"})
        assert status == 200, answer
        item = answer["data"][0] if kind == "OpenAI" else answer["parameters"] | {"b64_json": answer["images"][0]}
        reading = judge((picture := decoded(item["b64_json"])).resize((256, 256)))
        assert (item["seed"], picture.width, reading.colour, reading.background) == (number, side, colour, background)
    else:
        fault: Any
        route, fault, words = {
            "bad field": ("txt2img", {"width": -number}, "width"),
            "damaged picture": ("img2img", {"init_images": [_png(own_colour, cut=60)]}, "init_images"),
            "bad prompt": ("txt2img", {"prompt": "(a:2) " * (65 + number % 9)}, f"{65 + number % 9} weights"),
        }[kind]
        status, answer = server.ask(f"/sdapi/v1/{route}", body | fault)
        assert status == 400 and words in answer["detail"], answer
    return kind


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=5000)
    tenth, kinds = parser.parse_args().requests // 10, Counter[str]()
    with serving("-m", "mini", "--vae", "taesana") as running, ThreadPoolExecutor(16) as callers:
        for first in range(0, 10 * tenth, tenth):
            kinds.update(callers.map(partial(call, running), range(first, first + tenth)))
            print(
                f"{kinds.total()} requests, {psutil.Process(running.process.pid).memory_info().rss >> 20} MiB",
                flush=True,
            )
        print(dict(kinds), "Log:", running.log_file.read_text())
