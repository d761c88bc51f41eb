"""The flags that choose a model and a device."""

import argparse
import os
from typing import TYPE_CHECKING, Any

from ..errors import SanaError
from ..hub import catalogue, download
from ..limits import NATIVE_SIDES
from ..weights.components import Component

if TYPE_CHECKING:
    from ..pipeline import Pipeline


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    group.add_argument(
        "-m",
        "--model",
        metavar="FOLDER|NAME",
        help=f"a Diffusers folder, a folder of GGUF files, or one of {', '.join(catalogue.NAMES)},"
        " downloaded on first use (default: the first; mini is the install check, and needs no download)",
    )
    for component in Component:
        group.add_argument(component.flag, metavar="PATH", help=f"the {component.label}: a file or its folder")
    group.add_argument("--tokenizer", metavar="PATH", help="tokenizer.json or its folder (default: found with Gemma)")
    add_lora_flag(group)
    group.add_argument(
        "--native-size",
        type=int,
        choices=NATIVE_SIDES,
        help="the size that a plain Sana was trained on, if no config.json lies beside it",
    )
    group.add_argument("--device", help="cpu, cuda, cuda:1, mps (default: the best one there is)")
    group.add_argument(
        "--dtype",
        choices=["auto", "float32", "bfloat16", "float16"],
        default="auto",
        help="default: by device and part",
    )


def add_lora_flag(flags: argparse._ActionsContainer, purpose: str = "for") -> None:
    words = f"a LoRA {purpose} the denoiser (default strength: 1); repeat the flag to stack them"
    flags.add_argument(
        "--lora", type=lora_and_strength, action="append", default=[], metavar="FILE[:STRENGTH]", help=words
    )


def lora_and_strength(text: str) -> tuple[str, float]:
    """Paths can hold colons too, as C:\\ does."""
    file, _, strength = text.rpartition(":")
    if not file or os.path.exists(text):
        return text, 1.0
    try:
        return file, float(strength)
    except ValueError:
        if os.path.isfile(file):
            raise argparse.ArgumentTypeError(f"the strength '{strength}' is not a number such as 0.8") from None
        return text, 1.0


def _model_name(args: argparse.Namespace) -> str | None:
    """The package that the flags ask for by name. A folder of that name comes first."""
    if args.model is None:
        return None if args.diffusion_model or args.llm or args.vae else catalogue.DEFAULT_PACKAGE
    if os.path.isdir(args.model):
        return None
    if args.model not in catalogue.NAMES:
        raise SanaError(f"{args.model}: is not a folder, nor one of {', '.join(catalogue.NAMES)}; check --model")
    return args.model


def locate_model(args: argparse.Namespace) -> dict[str, Any]:
    """`Pipeline.load`'s arguments for the files. Of a package, only the parts that no flag gives are fetched."""
    given = {Component.DENOISER: args.diffusion_model, Component.GEMMA: args.llm, Component.VAE: args.vae}
    tokenizer, name = args.tokenizer, _model_name(args)
    if name:
        package = catalogue.package(name)
        files = [file for file in package.files if not given[file.component] and not (tokenizer and file.is_tokenizer)]
        paths = download.fetch(package, files, lambda _: "in one folder for --model")
        for file in files:
            if file.is_tokenizer:
                tokenizer = paths[file]
            else:
                given[file.component] = given[file.component] or paths[file]
    parts = dict(zip(("denoiser", "text_encoder", "vae"), given.values(), strict=True))
    return {"model": None if name else args.model, "tokenizer": tokenizer, **parts}


def load_pipeline(args: argparse.Namespace) -> "Pipeline":
    from ..pipeline import Pipeline
    from ..runtime.devices import choose_device

    choose_device(args.device)  # a slip here should not wait for a download
    return Pipeline.load(
        **locate_model(args),
        device=args.device,
        dtype=args.dtype,
        loras=args.lora,
        native_side=args.native_size,
    )
