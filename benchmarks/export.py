"""Time and peak memory of `convert` and `export-mnn` at full size, and checks of what they write."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from sana_core import Pipeline

from .measures import Report, psnr
from .random_models import ensure_models

_PROMPT, _SEED = "a red fox in the snow", 1


def measure(report: Report, label: str, *arguments: object) -> None:
    """Run a command. Its memory is sampled, and counts the processes that it starts."""
    start, before = time.perf_counter(), os.times()
    process = psutil.Popen([sys.executable, "-m", "sana_core", *map(str, arguments)])
    resident = private = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            # Until a child has started its own program, it shows its parent's memory.
            children = [each for each in process.children(recursive=True) if each.cmdline() != process.cmdline()]
            usage = [each.memory_info() for each in (process, *children)]
            resident = max(resident, sum(each.rss for each in usage))
            private = max(private, sum(each.rss - getattr(each, "shared", 0) for each in usage))
        time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    after = os.times()
    report.add(f"{label}: seconds", time.perf_counter() - start)
    report.add(f"{label}: CPU seconds", sum(after[2:4]) - sum(before[2:4]))
    report.add(f"{label}: peak GB", resident / 1e9)
    report.add(f"{label}: peak GB without mapped files", private / 1e9)


def gguf(report: Report, models: Path, scratch: Path) -> None:
    for label, source in (("0.6B", models / "diffusers"), ("1.6B", models / "1.6b")):
        target = scratch / f"{label}.gguf"
        measure(report, f"{label} to q4_k_m", "convert", source, "--type", "q4_k_m", "-o", target)
        report.add(f"{label} to q4_k_m: MB", target.stat().st_size / 1e6)
        pipelines = (Pipeline.load(models / "gguf", denoiser=each, device="cpu") for each in (target, source))
        pictures = (pipeline(_PROMPT, seed=_SEED, width=256, height=256)[0] for pipeline in pipelines)
        report.add(f"{label} to q4_k_m: dB against the source at 256 px", psnr(*pictures))


def mnn(report: Report, models: Path, scratch: Path) -> None:
    from . import local_dream

    folder = scratch / "phone"
    measure(report, "export-mnn", "export-mnn", "--model", models / "diffusers", "-o", folder)
    report.add("export-mnn: MB", sum(file.stat().st_size for file in folder.rglob("*.*")) / 1e6)
    for graph in sorted(folder.rglob("*.mnn")):
        report.add(graph.name, local_dream.interface(graph))
    picture = local_dream.draw(folder, _PROMPT, _SEED)
    (expected,) = Pipeline.load(models / "diffusers", device="cpu")(_PROMPT, seed=_SEED)
    report.add("MNN against the pipeline: dB", psnr(picture, expected))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format", choices=["gguf", "mnn"])
    parser.add_argument("models", type=Path, help="the folder of benchmarks.random_models, which is made if need be")
    parser.add_argument("--tokenizer", type=Path, help="Gemma's real tokenizer.json")
    parser.add_argument("--report", type=Path, default=Path("export.json"))
    args = parser.parse_args()
    ensure_models(args.models, args.tokenizer, large=args.format == "gguf")
    with tempfile.TemporaryDirectory() as scratch:
        {"gguf": gguf, "mnn": mnn}[args.format](Report(args.report), args.models, Path(scratch))
