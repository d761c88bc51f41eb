"""The flags that choose a model and a device."""

import argparse
from typing import TYPE_CHECKING

from ..parts import Part

if TYPE_CHECKING:
    from ..pipeline import Pipeline


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    group.add_argument("-m", "--model", metavar="FOLDER", help="a Diffusers folder, or a folder of GGUF files")
    for part in Part:
        group.add_argument(part.flag, metavar="PATH", help=f"the {part.label}: a file or its folder")
    group.add_argument("--tokenizer", metavar="PATH", help="tokenizer.json or its folder (default: found with Gemma)")
    group.add_argument("--device", help="cpu, cuda, cuda:1, mps (default: the best one there is)")
    group.add_argument(
        "--dtype",
        choices=["auto", "float32", "bfloat16", "float16"],
        default="auto",
        help="default: by device and part",
    )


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
    )
