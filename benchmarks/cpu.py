"""A picture on this CPU, beside OpenVINO and Diffusers. Each case is a fresh process that draws two pictures.

The cases take turns, so that a slow spell of the machine falls on all of them. Each figure is the median of the runs.

To hold all of them to AVX2, set ATEN_CPU_CAPABILITY=avx2, ONEDNN_MAX_CPU_ISA=AVX2 and MKL_ENABLE_INSTRUCTIONS=AVX2.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from sana_core import Pipeline

from .flags import parser_for, prepare
from .measures import peak_resident_bytes
from .prompts import new_prompt

Draw = Callable[[str, Callable[..., None]], object]  # It takes a prompt, and a function to tell each stage's name.


def _ours(args: argparse.Namespace, vae: str | None = None, dtype: str = "auto") -> Draw:
    pipeline = Pipeline.load(args.gguf, vae=vae and args.random / vae, device="cpu", dtype=dtype)
    return lambda prompt, progress: pipeline(prompt, progress=progress)


def _openvino(args: argparse.Namespace) -> Draw:
    from .openvino_peer import OpenVinoSprint

    return OpenVinoSprint(args.diffusers, args.random / "openvino")


def _diffusers(args: argparse.Namespace) -> Draw:
    from .reference import draw, load_reference

    reference = load_reference(args.diffusers, torch.float32, exact=False)
    return lambda prompt, _: draw(reference, prompt)


CASES: dict[str, Callable[[argparse.Namespace], Draw]] = {
    "new-install": _ours,  # It comes first, and leaves the instruction's cache on disk for the others.
    "ours": _ours,
    "taesana": partial(_ours, vae="taesana"),
    "dc-ae-lite": partial(_ours, vae="dc-ae-lite"),
    "float32": partial(_ours, dtype="float32"),
    "openvino": _openvino,
    "diffusers": _diffusers,
}


def _timed(args: argparse.Namespace) -> dict[str, Any]:
    start = time.perf_counter()
    draw, ends = CASES[args.case](args), {}
    loaded = time.perf_counter()
    draw(new_prompt(), lambda *_: None)
    first = last = time.perf_counter()
    figures = {"load, s": loaded - start, "first picture, s": first - loaded}
    if args.case != "new-install":
        draw(new_prompt(), lambda stage, *_: ends.update({stage: time.perf_counter()}))
        figures["picture, s"] = time.perf_counter() - first
    for stage, end in ends.items():
        figures[f"{stage}, s"], last = end - last, end
    return figures | {"peak resident, GB": peak_resident_bytes() / 1e9, "threads": torch.get_num_threads()}


def main(args: argparse.Namespace) -> None:
    if args.case:
        print(json.dumps({name: round(value, 1) for name, value in _timed(args).items()}))
        return
    from .random_models import ensure_autoencoders  # here, as Diffusers would count in each case's memory

    report, files = prepare(args), ["--gguf", args.gguf, "--diffusers", args.diffusers, "--random", args.random]
    ensure_autoencoders(args.random)
    if "openvino" in args.only:
        subprocess.run(
            [sys.executable, "-m", "benchmarks.openvino_peer", args.diffusers, args.random / "openvino"], check=True
        )
    runs: dict[str, list[dict[str, float]]] = {case: [] for case in args.only}
    for number in range(1, args.runs + 1):
        with tempfile.TemporaryDirectory() as cache:
            for case, own in runs.items():
                command = [sys.executable, "-m", __spec__.name, "--case", case, *files]
                output = subprocess.check_output(command, env=os.environ | {"HF_ASSETS_CACHE": cache})
                own.append(json.loads(output.splitlines()[-1]))
                report.add(f"{case}, run {number}", own[-1])
    for case, own in runs.items():
        report.add(case, {name: statistics.median(run[name] for run in own) for name in own[0]})


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--case", choices=CASES, help=argparse.SUPPRESS)
    main(parser.parse_args())
