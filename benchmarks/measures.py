"""Times, memory, errors, and the report that holds them."""

import importlib.metadata
import json
import math
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from PIL import Image

from sana_core.devices.hardware import fast_paths


def relative_error(result: torch.Tensor, reference: torch.Tensor) -> float:
    if result.shape != reference.shape:
        raise ValueError(f"shapes differ: {result.shape} and {reference.shape}")
    reference = reference.double()
    return float((result.to(reference) - reference).norm() / reference.norm())


def psnr(picture: Image.Image, reference: Image.Image) -> float:
    error = np.mean((np.asarray(picture, float) - np.asarray(reference, float)) ** 2)
    return 10 * math.log10(255**2 / error) if error else math.inf


def seconds(work: Callable[[], object]) -> float:
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def median_ms(work: Callable[[], object], runs: int, warm_up: int) -> float:
    return 1000 * statistics.median([seconds(work) for _ in range(warm_up + runs)][warm_up:])


def medians_in_turns(jobs: Mapping[str, Callable[[], object]], runs: int, warm_up: int) -> dict[str, float]:
    """Return each job's median in ms. They take turns, so that a change in the machine's speed meets them all."""
    turns = [{name: seconds(job) for name, job in jobs.items()} for _ in range(warm_up + runs)][warm_up:]
    return {name: 1000 * statistics.median(turn[name] for turn in turns) for name in jobs}


def peak_resident_bytes() -> int:
    if sys.platform == "linux":  # where `getrusage` starts from the parent's peak
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _processor() -> str:
    return f"{os.cpu_count()} CPU cores with {torch.backends.cpu.get_cpu_capability()}"


class Report:
    """Figures by name, printed and saved as they come."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        hardware = torch.cuda.get_device_name() if torch.cuda.is_available() else _processor()
        self.figures: dict[str, Any] = {"hardware": hardware, "python": platform.python_version()}
        for package in ("torch", "triton", "diffusers", "transformers"):
            with suppress(importlib.metadata.PackageNotFoundError):
                self.figures[package] = importlib.metadata.version(package)

    def add(self, name: str, value: Any) -> None:
        self.figures[name] = value
        print(f"{name}: {value:.4g}" if isinstance(value, float) else f"{name}: {value}", flush=True)
        self._path.write_text(json.dumps(self.figures, indent=1))

    def add_kernels(self, name: str) -> None:
        failed = {kernel: repr(error) for kernel, error in fast_paths.kernels_failed.items()}
        self.add(name, {"used": sorted(fast_paths.kernels_used), "failed": failed})
