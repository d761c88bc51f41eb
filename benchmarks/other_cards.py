"""Builds the int8 kernels for RTX 30, 40 and 50 cards, and holds them to those cards' limits. It needs no GPU."""

import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget

from sana_core.ops import ResWeights
from sana_core.ops.kernels import int8, rounding

CAPABILITIES = (86, 89, 120)
SHARED_BYTES = 99 * 1024


def _launch_all() -> None:
    def new(*shape: int) -> torch.Tensor:
        return torch.ones(shape, dtype=torch.bfloat16)

    weight = rounding.pack_rows(new(128, 128).float())
    for tokens in (32, 1024):
        int8.packed_linear(new(tokens, 128), weight, new(128))
    for channels in (128, 256, 512):
        x, filters, vector = new(1, 4, 4, channels), new(channels, channels, 3, 3), new(channels)
        rounding.channel_ranges(x[0])
        int8.rounded_res_block(x, ResWeights(filters, vector, filters, vector.float(), vector.float(), 1e-5))
        int8.convolve(x, new(4 * channels, channels, 2, 2), new(4 * channels))
        int8.add_shortcut(new(1, 8, 8, min(channels, 256)), x)
        int8.rounded_conv(x, filters, vector, 2)


def _built_for(capability: int) -> list[Any]:
    built = {}

    def build(kernel: Any, grid: tuple[int, ...], *args: Any, warps: int = 4, stages: int = 2) -> None:
        compiled = kernel.warmup(*args, grid=grid, num_warps=warps, num_stages=stages)
        built[compiled.hash] = compiled

    card = SimpleNamespace(
        get_current_device=lambda: capability,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(card)
    with patch.object(int8, "launch", build), patch.object(rounding, "launch", build):
        _launch_all()
    return list(built.values())


def _spilled_bytes(kernel: Any) -> int:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", path], text=True)
    return int(re.findall(r"STACK:(\d+)", usage)[0])


def main() -> None:
    for capability in CAPABILITIES:
        kernels = _built_for(capability)
        shared = max(kernel.metadata.shared for kernel in kernels)
        spills = [_spilled_bytes(kernel) for kernel in kernels]
        print(f"sm_{capability}: {len(kernels)} kernels, {shared} bytes of shared memory at most, spills {spills}")
        if shared > SHARED_BYTES:
            raise SystemExit(f"That card has only {SHARED_BYTES} bytes.")


if __name__ == "__main__":
    main()
