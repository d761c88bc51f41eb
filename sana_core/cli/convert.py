"""Write a denoiser or a DC-AE as a GGUF file."""

import argparse
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import SanaError
from ..files import check_writable
from ..limits import NATIVE_SIDES
from ..weights.components import Component
from .model_flags import add_lora_flag

if TYPE_CHECKING:
    from ..weights.checkpoint import Checkpoint

_TYPES = {Component.DENOISER: ("bf16", "q8_0", "q6_k", "q5_k_m", "q4_k_m"), Component.VAE: ("f16", "q8_0")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE", help="a denoiser or a DC-AE: its file, its folder or the model's folder")
    add(
        "--type",
        required=True,
        type=str.lower,
        choices=list(dict.fromkeys(kind for kinds in _TYPES.values() for kind in kinds)),
        metavar="TYPE",
        help="; ".join(f"for a {component.label}: {', '.join(kinds)}" for component, kinds in _TYPES.items()),
    )
    add("-o", "--output", required=True, type=Path, metavar="FILE", help="a .gguf")
    add("--decoder-only", action="store_true", help="leave out the DC-AE's encoder, which only image-to-image needs")
    add("--native-size", type=int, choices=NATIVE_SIDES, help="the size that a plain Sana was trained on, to record")
    add_lora_flag(parser, "to merge into")


def run(args: argparse.Namespace) -> None:
    check_writable(args.output)
    if args.output.suffix.lower() != ".gguf":
        raise SanaError(f"{args.output}: the name must end in .gguf")

    from ..export.conversion import convert
    from ..weights.layouts import config_for_side
    from .progress import StageBars

    component, source = _open(args)
    if args.lora and component is not Component.DENOISER:
        raise SanaError(f"a LoRA changes the denoiser, and this is a {component.label}; leave out --lora")
    if args.native_size:
        source.config |= config_for_side(args.native_size)
    with closing(StageBars()) as bars:
        summary = convert(source, component, args.type, args.output, args.decoder_only, args.lora, bars)
    print(f"Wrote the {component.label} to {args.output}")
    print("Tensors:", ", ".join(f"{count} {kind}" for kind, count in summary.counts.most_common()))
    print(f"Size: {args.output.stat().st_size / 1e6:,.1f} MB")
    print(f"Output error against the source: {summary.error:.2%} (relative, on a fixed random input)")
    print("The source's licence applies to this file.")


def _open(args: argparse.Namespace) -> tuple[Component, "Checkpoint"]:
    """A file is what it is. In a folder the type chooses, and q8_0 prefers the denoiser."""
    from ..weights.folders import open_component
    from ..weights.kinds import identify
    from ..weights.reading import read_checkpoint

    parts = [component for component, kinds in _TYPES.items() if args.type in kinds]
    if args.decoder_only:
        if Component.VAE not in parts:
            raise SanaError(f"--decoder-only is for a DC-AE; use --type {' or '.join(_TYPES[Component.VAE])}")
        parts = [Component.VAE]
    folders = {component.diffusers_folder: component for component in Component}
    found = folders.get(args.source.name) if args.source.is_dir() else identify(read_checkpoint(args.source))
    if found is Component.GEMMA:
        raise SanaError(f"{args.source}: this is a {found.label}; convert it with llama.cpp")
    if found is not None and found not in parts:
        advice = "leave out --decoder-only" if args.decoder_only else f"its types are {', '.join(_TYPES[found])}"
        raise SanaError(f"{args.source}: this is a {found.label}; {advice}")
    first, *others = [found] if found else parts
    try:
        return first, open_component(args.source, first)
    except SanaError as error:
        if others and f"holds no {first.label}" in str(error):  # a damaged denoiser is not passed over
            with suppress(SanaError):
                return others[0], open_component(args.source, others[0])
        raise
