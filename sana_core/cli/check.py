"""Run your files on your device against float32 on the CPU, and print a report to paste into a bug report."""

import argparse
import importlib.metadata
import platform
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from .. import __version__
from .model_flags import add_model_flags, load_pipeline

if TYPE_CHECKING:
    from torch import Tensor

    from ..models.network import Network
    from ..pipeline import Pipeline

_CELLS = 8  # 256 px
_WORST_ERROR = 0.1  # rounding to bfloat16 gives a few hundredths; a faulty backend gives about 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_flags(parser)


def run(args: argparse.Namespace) -> int:
    import torch

    from ..autoencoder import inference
    from ..models.dcae import LATENT_SCALE
    from ..ops.dispatch import fast_paths
    from ..text.instruction import INSTRUCTION

    print(f"sana-sprint {__version__}, Python {platform.python_version()}, {platform.platform()}")
    others = (f"{name} {_version(name)}" for name in ("triton", "triton-windows", "gguf", "tokenizers"))
    print(f"torch {torch.__version__}", *others, sep=", ")
    own = load_pipeline(args)
    exact = load_pipeline(argparse.Namespace(**vars(args) | {"device": "cpu", "dtype": "float32"}))
    device = own._denoiser.device
    print(f"device: {device}", torch.cuda.get_device_name(device) if device.type == "cuda" else "")
    repeats = 6 if own._denoiser.graphs.usable_on(device) else 1  # enough to record a graph and replay it
    failures = []

    def compare(stage: str, network: "Network", work: Callable[["Pipeline"], "Tensor"]) -> "Tensor":
        """Each stage starts from the exact result of the one before, so that its error is its own."""
        expected = work(exact)
        try:
            for _ in range(repeats):
                network.derived.pop("prompts", None)
                start = time.perf_counter()
                result = work(own).float().cpu()
            error = float((result - expected).norm() / expected.norm())
            verdict = "ok" if error < _WORST_ERROR else "FAILED"
            outcome = f"error {error:<9.2g} {time.perf_counter() - start:7.3f} s  {verdict}"
        except RuntimeError as fault:
            outcome = f"FAILED: {str(fault).partition(chr(10))[0]}"
        print(f"{stage:<9} {str(network.dtype).removeprefix('torch.'):<9} {outcome}", flush=True)
        if "FAILED" in outcome:
            failures.append(stage)
        return expected

    prompt = "a red circle on a blue background"
    noise = torch.randn(
        1, own._denoiser.sizes.latent_channels, _CELLS, _CELLS, generator=torch.Generator().manual_seed(0)
    )
    text = compare("Gemma", own._gemma, lambda each: each._encode_prompts([prompt], INSTRUCTION)[0])
    inputs = noise, torch.ones(1), torch.tensor([4.5]), text, torch.tensor([text.shape[1]])
    latent = compare("denoiser", own._denoiser, lambda each: each._denoiser.denoise(*inputs))
    picture = compare("decode", own._vae, lambda each: next(inference.decode(each._vae, latent / LATENT_SCALE)))
    if own._vae.encoder is not None:
        compare("encode", own._vae, lambda each: inference.encode(each._vae, picture.clamp(-1, 1)))

    replayed = [network.component.label for network in (own._gemma, own._denoiser, own._vae) if network.graphs.replays]
    print("CUDA graphs:", ", ".join(replayed) or "none")
    print("Triton kernels:", ", ".join(sorted(fast_paths.kernels_used)) or "none")
    for name, cause in fast_paths.kernels_failed.items():
        print(f"kernel {name} could not be built: {cause}")
    print(f"FAILED: {', '.join(failures)}. Try --dtype float32." if failures else "All stages agree.")
    return int(bool(failures))


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "absent"
