"""Mixed requests to `sana-sprint serve` on the miniature, with bad ones and dropped connections among them."""

import argparse
import base64
import io
import random
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from sana_core.hub.catalogue import BUNDLED
from sana_core.pictures.regions import Box
from tools.training.judge import COLOURS, judge

from .photos import mask_of
from .picture_server import PictureServer, decoded, serving

_KINDS = (
    "OpenAI",
    "txt2img",
    "img2img",
    "bad field",
    "damaged picture",
    "bad prompt",
    "dropped",
    "LoRA",
    "large photo",
)
_LORAS = ("ink", "oil", "styles/chalk")
_LORA_PROMPT = "a red circle on a blue background"
_PHOTO = (2400, 1600)


def write_loras(folder: Path) -> Path:
    """Write three LoRAs for the miniature, which each change its picture in their own way."""
    weights = load_file(next(BUNDLED.glob("transformer/*.safetensors")))
    outputs, inputs = weights["proj_out.weight"].shape
    for seed, name in enumerate(_LORAS):
        random_values = partial(torch.randn, generator=torch.Generator().manual_seed(seed))
        factors = {"A": random_values(2, inputs) * inputs**-0.5, "B": random_values(outputs, 2) * 0.2}
        (folder / name).parent.mkdir(exist_ok=True)
        tensors = {f"transformer.proj_out.lora_{side}.weight": factor for side, factor in factors.items()}
        save_file(tensors, folder / f"{name}.safetensors")
    return folder


def _with_a_lora(server: PictureServer, name: str) -> np.ndarray:
    _, answer = server.ask(
        "/sdapi/v1/txt2img", {"prompt": f"{_LORA_PROMPT}<lora:{name}>", "seed": 1, "width": 64, "height": 64}
    )
    return np.asarray(decoded(answer["images"][0]), int)


def lora_pictures(server: PictureServer) -> dict[str, np.ndarray]:
    """Return what each LoRA draws while the server has no other caller."""
    return {name: _with_a_lora(server, name) for name in _LORAS}


def _png(picture: Image.Image, cut: int | None = None) -> str:
    file = io.BytesIO()
    picture.save(file, "PNG", compress_level=1)
    return base64.b64encode(file.getvalue()[:cut]).decode()


def call(server: PictureServer, alone: dict[str, np.ndarray], number: int) -> str:
    """Make one request, and raise unless its answer is its own. Returns its kind."""
    rng = random.Random(number)
    kind, (colour, background) = rng.choice(_KINDS), rng.sample(list(COLOURS), 2)
    side, own_colour = rng.choice([256, 256, 300]), tuple(rng.randbytes(3))
    body = {"prompt": f"a {colour} circle on a {background} background", "seed": number, "width": side, "height": side}
    if kind == "dropped":
        server.send("/sdapi/v1/txt2img", body).close()
    elif kind == "LoRA":
        name = rng.choice(_LORAS)
        pixels = _with_a_lora(server, name)
        # In bfloat16 a batch rounds otherwise than a single picture, which moves a few pixels along an edge.
        assert [other for other in alone if np.abs(pixels - alone[other]).mean() <= 1] == [name]
    elif kind == "large photo":
        files = {
            "init_images": [_png(Image.new("RGB", _PHOTO, own_colour))],
            "mask": _png(mask_of(_PHOTO, Box(50, 50, 250, 250))),
        }
        status, answer = server.ask("/sdapi/v1/img2img", body | files)
        picture = decoded(answer["images"][0])
        assert (picture.size, picture.getpixel((9, 9))) == (_PHOTO, own_colour)
    elif kind == "img2img":
        status, answer = server.ask(
            "/sdapi/v1/img2img",
            body | {"init_images": [_png(Image.new("RGB", (64, 64), own_colour))], "denoising_strength": 0},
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
            "damaged picture": (
                "img2img",
                {"init_images": [_png(Image.new("RGB", (64, 64), own_colour), cut=60)]},
                "init_images",
            ),
            "bad prompt": ("txt2img", {"prompt": "(a:2) " * (65 + number % 9)}, f"{65 + number % 9} weights"),
        }[kind]
        status, answer = server.ask(f"/sdapi/v1/{route}", body | fault)
        assert status == 400 and words in answer["detail"], answer
    return kind


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=5000)
    tenth, kinds = parser.parse_args().requests // 10, Counter[str]()
    with (
        tempfile.TemporaryDirectory() as loras,
        serving("-m", "mini", "--vae", "taesana", "--lora-model-dir", write_loras(Path(loras))) as running,
        ThreadPoolExecutor(16) as callers,
    ):
        calling = partial(call, running, lora_pictures(running))
        most = 0
        for first in range(0, 10 * tenth, tenth):
            for kind in callers.map(calling, range(first, first + tenth)):
                kinds[kind] += 1
                most = max(most, psutil.Process(running.process.pid).memory_info().rss)
            print(f"{kinds.total()} requests, at most {most >> 20} MiB", flush=True)
        print(dict(kinds), "Tracebacks:", running.log_file.read_text().count("Traceback"))
