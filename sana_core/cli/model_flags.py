"""The flags that choose a model and a device."""

import argparse
import os
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import log
from ..hub import catalogue
from ..hub.catalogue import File, Package
from ..hub.download import fetch
from ..limits import NATIVE_SIDES
from ..runtime.components import Component
from ..settings import ModelSettings
from .progress import DownloadBar

if TYPE_CHECKING:
    from ..loading import Model

FLAGS = {
    Component.DENOISER: "--diffusion-model",
    Component.GEMMA: "--llm",
    Component.VAE: "--vae",
    Component.CONTROL_NET: "--control-net",
}


def flag_for(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    add_file_flags(group, list(Component), "downloaded on first use")
    add = group.add_argument
    add(
        "--native-size",
        dest="native_side",
        type=int,
        choices=NATIVE_SIDES,
        help="the size that a plain Sana was trained on, if neither its name nor a config.json says so",
    )
    add("--noise-lora", metavar="FILE", help='HyperNoise, for Sprint; its authors draw with --instruction ""')
    add("--device", help="cpu, cuda, cuda:1, mps, xpu (default: the best one there is)")
    add(
        "--dtype",
        choices=["auto", "float32", "bfloat16", "float16", "int8", "float8"],
        default="auto",
        help="default: by device and component",
    )
    add("--offload-to-cpu", dest="offload", action="store_true", help="keep no large weight on the GPU")


def add_file_flags(flags: argparse._ActionsContainer, components: Sequence[Component], how_named: str) -> None:
    flags.add_argument(
        "-m",
        "--model",
        metavar="FOLDER|NAME",
        help=f"a Diffusers folder, a folder of GGUF files, a whole checkpoint, or one of {', '.join(catalogue.NAMES)},"
        f" {how_named} (default: the first; mini is the install check, and needs no download)",
    )
    for component in components:
        names = f", or {' or '.join(catalogue.AUTOENCODERS)}" if component is Component.VAE else ""
        flags.add_argument(
            FLAGS[component],
            dest=component.setting,
            metavar="PATH",
            help=f"the {component.label}: a file or its folder{names}",
        )
    flags.add_argument("--tokenizer", metavar="PATH", help="tokenizer.json or its folder (default: found with Gemma)")
    add_weight_flags(flags)


def add_weight_flags(flags: argparse._ActionsContainer) -> None:
    flags.add_argument(
        "--lora",
        dest="loras",
        type=lora_and_strength,
        action="append",
        default=[],
        metavar="FILE[:STRENGTH]",
        help="a LoRA for the denoiser (default strength: 1); repeat the flag to stack them",
    )
    flags.add_argument(
        "--mmap",
        action=argparse.BooleanOptionalAction,
        default=False,
        help="map the model's files in place of copying them; they must then not be overwritten (default: copy)",
    )


def lora_and_strength(text: str) -> tuple[str, float]:
    """Split FILE[:STRENGTH]. Paths can hold colons too, as C:\\ does."""
    file, _, strength = text.rpartition(":")
    if not file or os.path.exists(text):
        return text, 1.0
    try:
        return file, float(strength)
    except ValueError:
        if os.path.isfile(file):
            raise argparse.ArgumentTypeError(f"the strength '{strength}' is not a number such as 0.8") from None
        return text, 1.0


def model_settings(args: argparse.Namespace) -> ModelSettings:
    names = {setting.name for setting in fields(ModelSettings)}
    return ModelSettings(**{name: value for name, value in vars(args).items() if name in names})


def fetch_with_a_bar(package: Package, files: Sequence[File]) -> dict[File, Path]:
    with closing(DownloadBar()) as bar:
        return fetch(package, files, bar, thorough=False, place_by_hand=lambda _: "in one folder, and name that")


def load(settings: ModelSettings, threads: int = 0) -> "Model":
    """Load a model. Unlike Python, the command line downloads a named one on first use."""
    import torch

    from ..loading import load_model

    if threads > 0:
        torch.set_num_threads(min(threads, os.cpu_count() or 1))
    start = time.perf_counter()
    model = load_model(**vars(settings), fetch=fetch_with_a_bar)
    for runner in model.runners:
        log.debug("%s: %s, %s on %s", runner.label, runner.sources[0].path, runner.precision, runner.device)
    log.debug("Loaded in %.1f s", time.perf_counter() - start)
    return model
