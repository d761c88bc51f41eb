"""The flags that choose a model and a device."""

import argparse
import os
from typing import TYPE_CHECKING

from ..limits import NATIVE_SIDES
from ..parts import Part

if TYPE_CHECKING:
    from ..pipeline import Pipeline


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    group.add_argument("-m", "--model", metavar="FOLDER", help="a Diffusers folder, or a folder of GGUF files")
    for part in Part:
        group.add_argument(part.flag, metavar="PATH", help=f"the {part.label}: a file or its folder")
    group.add_argument("--tokenizer", metavar="PATH", help="tokenizer.json or its folder (default: found with Gemma)")
    group.add_argument(
        "--lora",
        type=lora_and_strength,
        action="append",
        default=[],
        metavar="FILE[:STRENGTH]",
        help="a LoRA for the denoiser (default strength: 1); repeat the flag to stack them",
    )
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


def load_pipeline(args: argparse.Namespace) -> "Pipeline":
    from ..pipeline import Pipeline

    return Pipeline.load(
        args.model,
        denoiser=args.diffusion_model,
        text_encoder=args.llm,
        vae=args.vae,
        tokenizer=args.tokenizer,
        device=args.device,
        dtype=args.dtype,
        loras=args.lora,
        native_side=args.native_size,
    )
