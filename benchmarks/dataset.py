"""`generate --prompts`: how fast pictures reach the disk, and what a long file costs before the first one."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch

from sana_core import Pipeline
from sana_core.datasets.drawer import GPU_GROUP

from .flags import parser_for, prepare
from .measures import Report, median_ms
from .prompts import new_prompt
from .server import ROOT

_WARM_UP_PICTURES = 8 * GPU_GROUP  # until the graphs are recorded
_PICTURES_FOR_MEMORY = 10


def write_prompts(path: Path, count: int) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{new_prompt()} {number}\n" for number in range(count))
    return path


@contextmanager
def generating(model: Path | str, prompts: Path, folder: Path) -> Iterator[subprocess.Popen[str]]:
    command = [sys.executable, "-m", "sana_core", "generate", "-m", str(model), "--prompts", str(prompts)]
    with (
        (folder.with_suffix(".log")).open("w") as log,
        subprocess.Popen([*command, "-o", str(folder)], cwd=ROOT, stderr=log, text=True) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def wait_for(picture: Path, process: subprocess.Popen[str]) -> None:
    while not picture.exists():
        if process.poll() is not None and not picture.exists():
            raise RuntimeError(picture.parent.with_suffix(".log").read_text())
        time.sleep(0.01)


def start_up(model: Path | str, lines: int, base: Path, report: Report) -> None:
    prompts, folder = write_prompts(base / f"{lines}.txt", lines), base / f"start-{lines}"
    started, peak = time.perf_counter(), 0
    with generating(model, prompts, folder) as process:
        wait_for(folder / "00001.png", process)
        report.add(f"{lines:,} lines, s from the command to the first picture", time.perf_counter() - started)
        while process.poll() is None and not (folder / f"{_PICTURES_FOR_MEMORY:05d}.png").exists():
            peak = max(peak, psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.01)
    report.add(f"{lines:,} lines, MB held over the first ten pictures", peak / 1e6)


def rate(model: Path, pictures: int, base: Path, report: Report) -> None:
    """From when the warm-up pictures are on the disk until the last is."""
    folder = base / "rate"
    with generating(model, write_prompts(base / "rate.txt", pictures), folder) as process:
        wait_for(folder / "metadata.jsonl", process)
    times = sorted(os.path.getmtime(path) for path in folder.glob("*.png"))[_WARM_UP_PICTURES:]
    on_disk = (len(times) - 1) / (times[-1] - times[0])
    pipeline = Pipeline.load(model)
    core = GPU_GROUP * 1000 / median_ms(lambda: pipeline([new_prompt() for _ in range(GPU_GROUP)]), runs=9, warm_up=6)
    report.add(f"{pictures:,} prompts, PNG files a second", on_disk)
    report.add("the core in eights, pictures a second", core)
    report.add("the share of the core's rate", on_disk / core)


def main(args: argparse.Namespace) -> None:
    report = Report(args.out) if args.miniature else prepare(args)
    model = "mini" if args.miniature else args.gguf.absolute()
    with tempfile.TemporaryDirectory() as scratch:
        for lines in (10, 1_000_000):
            start_up(model, lines, Path(scratch), report)
        if torch.cuda.is_available() and not args.miniature:
            rate(args.gguf.absolute(), args.pictures, Path(scratch), report)


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--miniature", action="store_true", help="only the start-up, with the install check")
    parser.add_argument("--pictures", type=int, default=2000, help="for the rate, which needs a GPU")
    main(parser.parse_args())
