"""Run your files on your device against float32 on the CPU, and print a report to paste into a bug report."""

import argparse
import importlib.metadata
import platform
from dataclasses import replace

from .. import __version__
from .model_flags import add_model_flags, load, model_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_flags(parser)
    parser.add_argument(
        "--with-vae",
        action="append",
        default=[],
        metavar="PATH|NAME",
        help="another autoencoder to time and compare, besides those that `download` has fetched; can be repeated",
    )


def run(args: argparse.Namespace) -> int:
    import torch

    from ..devices.hardware import fast_paths
    from ..ops.dispatch import last_line
    from ..runtime import int8
    from .comparison import failed_stages, report_choices

    print(f"sana-sprint {__version__}, Python {platform.python_version()}, {platform.platform()}")
    others = (f"{name} {_version(name)}" for name in ("triton", "triton-windows", "numba", "gguf", "tokenizers"))
    print(f"torch {torch.__version__}", *others, sep=", ")
    settings = model_settings(args)
    tested = load(settings)
    exact = load(replace(settings, device="cpu", dtype="float32"))
    device = tested.denoiser.device
    print(f"device: {device}", torch.cuda.get_device_name(device) if device.type == "cuda" else "")
    failures = failed_stages(tested, exact)

    for runner in (exact.gemma, exact.denoiser, exact.vae) if device.type == "cpu" and int8.runs_on(device) else ():
        trial = int8.run_trial(runner.network)
        print(f"{runner.label} in int8: {trial}; {'close enough' if trial.is_passed else 'too far'} for auto")
    replayed = [runner.label for runner in (tested.gemma, tested.denoiser, tested.vae) if runner.graphs.replays]
    print("CUDA graphs:", ", ".join(replayed) or "none")
    print("Kernels:", ", ".join(sorted(fast_paths.kernels_used)) or "none")
    for name, error in fast_paths.kernels_failed.items():
        print(f"kernel {name} could not be built: {last_line(error)}")
    if not failures:
        del tested, exact
        report_choices(settings, args.with_vae)
        print("All stages agree.")
        return 0
    is_float32 = all(runner.precision == "float32" for runner in tested.runners)
    print(f"FAILED: {', '.join(failures)}. Try {'--device cpu' if is_float32 else '--dtype float32'}.")
    return 1


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "absent"
