"""Run your files on your device against float32 on the CPU, and print a report to paste into a bug report."""

import argparse
import importlib.metadata
import platform
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from .. import __version__
from ..errors import first_line
from .model_flags import add_model_flags, load, model_settings

if TYPE_CHECKING:
    from torch import Tensor

    from ..loading import Model
    from ..models.network import Network

_PROMPT = "a red circle on a blue background"
_CELLS = 8  # 256 px
_WORST_ERROR = 0.1  # rounding to bfloat16 gives a few hundredths; a faulty backend gives about 1
_WORST_FLOAT8_ERROR = 0.3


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

    from ..devices.fast_paths import fast_paths
    from ..ops.dispatch import last_line
    from ..runtime.runner import runner_of
    from .choices import report_choices

    print(f"sana-sprint {__version__}, Python {platform.python_version()}, {platform.platform()}")
    others = (f"{name} {_version(name)}" for name in ("triton", "triton-windows", "gguf", "tokenizers"))
    print(f"torch {torch.__version__}", *others, sep=", ")
    settings = model_settings(args)
    own, exact = load(settings), load(replace(settings, device="cpu", dtype="float32"))
    device = own.denoiser.device
    print(f"device: {device}", torch.cuda.get_device_name(device) if device.type == "cuda" else "")
    failures = _Comparison(own, exact).run_all()

    replayed = [network.label for network in (own.gemma, own.denoiser, own.vae) if runner_of(network).graphs.replays]
    print("CUDA graphs:", ", ".join(replayed) or "none")
    print("GPU kernels:", ", ".join(sorted(fast_paths.kernels_used)) or "none")
    for name, error in fast_paths.kernels_failed.items():
        print(f"kernel {name} could not be built: {last_line(error)}")
    if not failures:
        del own, exact
        report_choices(settings, args.with_vae)
        print("All stages agree.")
        return 0
    is_float32 = all(network.dtype == torch.float32 for network in (own.gemma, own.denoiser, own.vae))
    print(f"FAILED: {', '.join(failures)}. Try {'--device cpu' if is_float32 else '--dtype float32'}.")
    return 1


class _Comparison:
    """Each stage starts from the exact result of the one before, so that its error is its own."""

    def __init__(self, own: "Model", exact: "Model") -> None:
        self._own, self._exact = own, exact
        self._repeats = 6 if own.denoiser.device.type == "cuda" else 1  # These record a graph and replay it.
        self._failures: list[str] = []

    def run_all(self) -> list[str]:
        import torch

        from ..autoencoder.inference import decode, encode
        from ..models.autoencoder import LATENT_SCALE
        from ..models.conditioning import Conditioning
        from ..sampling.denoising import denoise
        from ..sampling.schedule import DEFAULT_GUIDANCE
        from ..text.instruction import INSTRUCTION
        from ..text.prompt import clear_prompt_cache, encode_prompts

        def encode_prompt(model: "Model") -> "Tensor":
            clear_prompt_cache(model.gemma)
            return encode_prompts(model.gemma, model.tokenizer, [(_PROMPT, INSTRUCTION)])[0]

        own = self._own
        noise = torch.randn(1, own.vae.latent_channels, _CELLS, _CELLS, generator=torch.Generator().manual_seed(0))
        conditioning = Conditioning.of(self._stage("Gemma", own.gemma, encode_prompt), DEFAULT_GUIDANCE)
        sigma = torch.ones(1)
        latent = self._stage(
            "denoiser", own.denoiser, lambda model: denoise(model.denoiser, noise, sigma, conditioning)
        )
        picture = self._stage("decode", own.vae, lambda model: next(decode(model.vae, latent / LATENT_SCALE)))
        if own.vae.can_encode:
            self._stage("encode", own.vae, lambda model: encode(model.vae, picture.clamp(-1, 1)), has_float8=False)
        return self._failures

    def _stage(
        self, name: str, network: "Network", work: Callable[["Model"], "Tensor"], has_float8: bool = True
    ) -> "Tensor":
        from ..devices.precision import FLOAT8, dtype_name

        precision = network.precision if has_float8 else dtype_name(network.dtype)
        expected, agrees = work(self._exact), False
        try:
            for _ in range(self._repeats):
                start = time.perf_counter()
                result = work(self._own).float().cpu()
            error = float((result - expected).norm() / expected.norm())
            agrees = error < (_WORST_FLOAT8_ERROR if FLOAT8 in precision else _WORST_ERROR)
            outcome = f"error {error:<9.2g} {time.perf_counter() - start:7.3f} s  {'ok' if agrees else 'FAILED'}"
        except RuntimeError as fault:
            outcome = f"FAILED: {first_line(fault)}"
        print(f"{name:<9} {precision:<9} {outcome}", flush=True)
        if not agrees:
            self._failures.append(name)
        return expected


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "absent"
