"""The text-to-image workflow in a real ComfyUI server with its default flags: agreement, time, and a long mixed run."""

import argparse
import gc
import random
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
import torch
from PIL import Image

from sana_core import Pipeline
from sana_core.cli import main as command_line
from sana_core.hub.comfyui import MODEL_FOLDERS
from sana_core.weights.components import Component
from sana_core.weights.folders import open_component

from .flags import parser_for, prepare
from .measures import Report, median_ms, psnr
from .prompts import new_prompt
from .server import Graph, Server, node_id, serve, set_inputs, workflow

_INPUTS = {Component.DENOISER: "unet_name", Component.GEMMA: "clip_name", Component.VAE: "vae_name"}
# Ends a workflow without saving anything. ComfyUI has no such node of its own.
_SINK = """
class Sink:
    RETURN_TYPES, FUNCTION, OUTPUT_NODE = (), "run", True
    INPUT_TYPES = classmethod(lambda cls: {"required": {"images": ("IMAGE",)}})
    def run(self, images):
        return ()

NODE_CLASS_MAPPINGS = {"Sink": Sink}
"""


def install(base: Path, label: str, folder: Path) -> dict[str, str]:
    """Link a model into ComfyUI's folders, and return the loaders' inputs."""
    names = {}
    for component, name in _INPUTS.items():
        file, link = (
            open_component(folder, component).path.absolute(),
            base / "models" / MODEL_FOLDERS[component] / label,
        )
        link.mkdir(parents=True)
        for sibling in (*file.parent.iterdir(), *folder.absolute().glob("tokenizer/tokenizer.json")):
            (link / sibling.name).symlink_to(sibling)
        file = next(file.parent.glob("*-00001-of-*")) if file.suffix == ".json" else file
        names[name] = f"{label}/{file.name}"
    return names


def unsaved(**inputs: Any) -> Graph:
    graph = set_inputs(workflow("text_to_image"), **inputs)
    saver = node_id(graph, "SaveImage")
    graph[saver] = {"class_type": "Sink", "inputs": {"images": graph[saver]["inputs"]["images"]}}
    return graph


def job_ms(server: Server, graph: Graph) -> float:
    """By the server's own clock, from the start of execution to its end."""
    entry = server.wait(server.queue(graph), poll=0.1)
    server.pictures(entry)
    stamps = [details["timestamp"] for _, details in entry["status"]["messages"]]
    return stamps[-1] - stamps[0]


def core_ms(folder: Path) -> float:
    pipeline = Pipeline.load(folder)
    return median_ms(lambda: pipeline(new_prompt()), runs=15, warm_up=6)


def agreement(server: Server, folder: Path, names: dict[str, str]) -> list[float]:
    """Decibels against the command line, before and after the server is told to free everything."""
    results, output = [], server.base / "expected.png"
    for width, height, tokens, free in (
        (1024, 1024, 20, None),
        (1344, 768, 90, "unload_models"),
        (512, 640, 5, "free_memory"),
    ):
        if free:
            server.ask("/free", {free: True})
        for _ in range(4):  # until the graphs are recorded
            job_ms(server, unsaved(text=new_prompt(tokens), width=width, height=height, **names))
        prompt = new_prompt(tokens)
        (picture,) = server.run(set_inputs(workflow("text_to_image"), text=prompt, width=width, height=height, **names))
        flags = ["--model", folder, "-p", prompt, "-W", width, "-H", height, "-s", 42, "-o", output]
        command_line(["generate", *map(str, flags)])
        results.append(round(psnr(picture, Image.open(output)), 1))
    return results


def memory_in_use(server: Server) -> tuple[float, float]:
    """Gigabytes on the whole GPU, and resident in the server."""
    device = server.ask("/system_stats")["devices"][0]
    held = device["vram_total"] - device["vram_free"] + device["torch_vram_free"]
    return round(held / 1e9, 2), round(psutil.Process(server.process.pid).memory_info().rss / 1e9, 2)


def soak(server: Server, names: dict[str, str], jobs: int, report: Report) -> None:
    rng, memory = random.Random(0), []
    gc.collect()  # this process shares the GPU
    torch.cuda.empty_cache()
    sizes = [(rng.randrange(512, 1409, 32), rng.randrange(512, 1409, 32)) for _ in range(40)]
    for _ in range(10):
        queued = []
        for width, height in rng.choices(sizes, k=jobs // 10):
            inputs = {"text": new_prompt(rng.randint(1, 320)), "steps": rng.randint(1, 4), "seed": rng.getrandbits(32)}
            queued.append(server.queue(unsaved(width=width, height=height, **inputs, **names)))
        for job in queued:
            server.pictures(server.wait(job, poll=0.1))
        memory.append(memory_in_use(server))
    report.add(f"GB in use on the GPU and by the server on the host, every {jobs // 10} jobs", memory)


def main(args: argparse.Namespace) -> None:
    report = prepare(args)
    with tempfile.TemporaryDirectory() as scratch:
        base, folders = Path(scratch), {"bf16": args.diffusers, "gguf": args.gguf}
        names = {label: install(base, label, folder) for label, folder in folders.items()}
        (base / "custom_nodes").mkdir()
        (base / "custom_nodes" / "sink.py").write_text(_SINK)
        with serve(args.comfyui, base) as server:
            try:
                for label, folder in folders.items():
                    times = [job_ms(server, unsaved(text=new_prompt(), **names[label])) for _ in range(21)]
                    report.add(f"{label}, ComfyUI, ms", statistics.median(times[6:]))
                    report.add(f"{label}, core, ms", core_ms(folder))
                    report.add(f"{label}, dB against the command line", agreement(server, folder, names[label]))
                soak(server, names["gguf"], args.jobs, report)
                server.ask("/free", {"free_memory": True})
                time.sleep(4)
                report.add("the same after /free", memory_in_use(server))
            finally:
                args.out.with_suffix(".log").write_text(server.log)
            signs = (
                "kernels are on",
                "graphs are on for the Sana",
                "graphs are on for the Gemma",
                "graphs are on for the DC-AE",
                "without",
                "could not",
            )
            report.add("lines in the log", {sign: server.log.count(sign) for sign in (*signs, "cudaMallocAsync")})


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("comfyui", type=Path, help="a ComfyUI checkout that this Python can run")
    parser.add_argument("--jobs", type=int, default=500, help="of the mixed run")
    main(parser.parse_args())
