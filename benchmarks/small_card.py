"""A card that is bound by arithmetic, beside Diffusers with and without `torch.compile`.

The stand-in is a few of this GPU's multiprocessors, which a green context gives to this process alone. Eight of an
H100's have about the tensor cores and memory bandwidth of an RTX 4070. Hopper's own convolutions are off.
Without graphs the host can be the bottleneck, so the time that the card itself was busy is given too.
"""

import argparse
import gc
import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from sana_core import Pipeline
from sana_core.devices.hardware import fast_paths
from sana_core.ops import dispatch

from .flags import parser_for, prepare
from .measures import Report, median_ms, medians_in_turns
from .prompts import new_prompt
from .reference import compiled, draw, load_reference


def without_triton() -> Any:
    return patch.object(dispatch, "triton_kernels_for", lambda _: None)


def without_tf32() -> Any:
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


def without_kernels() -> Any:
    return patch.object(fast_paths, "kernels", False)


# Each way to run has a dtype, and what it does without.
PATHS: dict[str, tuple[str, list[Callable[[], Any]]]] = {
    "int8": ("int8", []),
    "with Triton": ("bfloat16", []),
    "without Triton": ("bfloat16", [without_triton]),
    "an RTX 20's precisions": ("float16", [without_triton, without_tf32]),
    "without any kernel": ("bfloat16", [without_kernels]),
}


def taking(path: str) -> ExitStack:
    stack = ExitStack()
    for lack in PATHS[path][1]:
        stack.enter_context(lack())
    return stack


def _kernels(job: Callable[[str], object]) -> Any:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        job(new_prompt())
    return profile.key_averages()


def _with_a_new_prompt(job: Callable[[str], object]) -> None:
    job(new_prompt())


def _with_graphs(pipeline: Pipeline, prompt: str) -> None:
    with patch.object(fast_paths, "graphs", True):
        pipeline(prompt)


def _ours_ms(args: argparse.Namespace, path: str) -> float:
    gc.collect()
    torch.cuda.empty_cache()
    with taking(path):
        pipeline = Pipeline.load(args.gguf, dtype=PATHS[path][0])
        time = median_ms(lambda: pipeline(new_prompt()), runs=5, warm_up=2)
        if path in args.profile:
            for kernel in sorted(_kernels(pipeline), key=lambda each: -each.device_time_total)[:24]:
                print(f"{kernel.device_time_total / 1000:7.1f} ms {kernel.count:5} {kernel.key[:150]}")
    return time


def _teraflops() -> float:
    """This shows how much of the GPU is in use."""
    x = torch.ones(8192, 8192, device="cuda", dtype=torch.bfloat16)
    return 2 * len(x) ** 3 / median_ms(lambda: x @ x, runs=3, warm_up=1) / 1e9


def _limit_memory(gib: float) -> None:
    torch.cuda.set_per_process_memory_fraction(min(1.0, gib * 2**30 / torch.cuda.mem_get_info()[1]))


def _in_turns_with_diffusers(args: argparse.Namespace, report: Report) -> None:
    _limit_memory(args.gib[0])  # Ours chooses as it loads what to hold.
    jobs: dict[str, Any] = {dtype: Pipeline.load(args.gguf, dtype=dtype) for dtype in ("int8", "bfloat16")}
    _limit_memory(math.inf)
    load = partial(load_reference, args.diffusers, torch.bfloat16, "cuda", exact=False)
    jobs |= {"Diffusers": partial(draw, load()), "compiled Diffusers": partial(draw, compiled(load(), "default"))}
    graphed = {f"{dtype} with graphs": partial(_with_graphs, jobs[dtype]) for dtype in ("int8", "bfloat16")}
    prompted = {name: partial(_with_a_new_prompt, job) for name, job in (jobs | graphed).items()}
    for name, time in medians_in_turns(prompted, runs=7, warm_up=6).items():
        report.add(f"in turns, {name}, ms", time)
    for name, job in jobs.items():
        report.add(f"{name}, busy, ms", sum(kernel.device_time_total for kernel in _kernels(job)) / 1000)


def main(args: argparse.Namespace) -> None:
    from torch.cuda.green_contexts import GreenContext  # PyTorch has its streams from 2.11 on.

    report = prepare(args)
    torch.zeros(1, device="cuda")
    context: Any = GreenContext.create(num_sms=args.multiprocessors, device_id=0)
    context.set_context()
    fast_paths.graphs = False
    stream = context.Stream()  # A graph runs on the multiprocessors of the stream that recorded it.
    with (
        patch("sana_core.ops.kernels.tiled_conv.is_hopper", lambda _: False),
        patch("sana_core.runtime.graphs._capture_stream", lambda _: stream),
        # Compiled code sets the device at each call, which would leave the green context for the whole GPU.
        patch("torch._C._cuda_setDevice", lambda _: None),
        torch.cuda.stream(context.Stream()),
    ):
        report.add("a matmul at the start, TFLOP/s", _teraflops())
        for gib in args.gib:
            _limit_memory(gib)
            for path in args.paths:
                report.add(f"{gib:g} GiB, {path}, ms", _ours_ms(args, path))
        _in_turns_with_diffusers(args, report)
        report.add("a matmul at the end, TFLOP/s", _teraflops())
    report.add_kernels("kernels")
    gc.collect()  # The graphs must go before their context does.


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--multiprocessors", type=int, default=8)
    parser.add_argument("--gib", type=float, nargs="+", default=[11.5, 5.5], help="the memory that ours may use")
    parser.add_argument("--paths", nargs="*", choices=PATHS, default=list(PATHS))
    parser.add_argument("--profile", nargs="+", choices=PATHS, default=[], help="list the slowest kernels of these")
    main(parser.parse_args())
