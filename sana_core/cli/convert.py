"""Write a denoiser or a DC-AE as a GGUF file. Of the denoisers, only 0.6B also suits the stable-diffusion.cpp fork."""

import argparse
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import SanaError
from ..files.writing import check_writable
from ..limits import NATIVE_SIDES
from ..weights.components import Component, MissingComponentError
from .model_flags import add_lora_flag, add_mmap_flag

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
        choices=sorted(set().union(*_TYPES.values())),
        metavar="TYPE",
        help="; ".join(f"for a {component.label}: {', '.join(kinds)}" for component, kinds in _TYPES.items()),
    )
    add("-o", "--output", required=True, type=Path, metavar="FILE", help="a .gguf")
    add("--decoder-only", action="store_true", help="leave out the DC-AE's encoder, which only image-to-image needs")
    add("--native-size", type=int, choices=NATIVE_SIDES, help="the size that a plain Sana was trained on, to record")
    add_lora_flag(parser, "to merge into")
    add_mmap_flag(parser)


def run(args: argparse.Namespace) -> None:
    check_writable(args.output)
    if args.output.suffix.lower() != ".gguf":
        raise SanaError(f"{args.output}: the name must end in .gguf")

    from ..export.conversion import convert
    from ..weights.variants import with_native_side
    from .progress import StageBars

    component, source = _open(args)
    if args.lora and component is not Component.DENOISER:
        raise SanaError(f"a LoRA changes the denoiser, and this is a {component.label}; leave out --lora")
    if component is Component.DENOISER:
        source = with_native_side(source, args.native_size)
    with closing(StageBars()) as bars:
        summary = convert(source, component, args.type, args.output, args.decoder_only, args.lora, bars)
    print(f"Wrote the {component.label} to {args.output}")
    print("Tensors:", ", ".join(f"{count} {kind}" for kind, count in summary.counts.most_common()))
    print(f"Size: {args.output.stat().st_size / 1e6:,.1f} MB")
    print(f"Output error against the source: {summary.error:.2%} (relative, on a fixed random input)")
    print("The source's licence applies to this file.")


def _open(args: argparse.Namespace) -> tuple[Component, "Checkpoint"]:
    """A file is what it is. Where the source holds both, the type chooses, and q8_0 prefers the denoiser."""
    from ..weights.access import Access
    from ..weights.folders import open_component

    access = Access.for_loading(args.mmap)
    suitable = [component for component, kinds in _TYPES.items() if args.type in kinds]
    if args.decoder_only:
        if Component.VAE not in suitable:
            raise SanaError(f"--decoder-only is for a DC-AE; use --type {' or '.join(_TYPES[Component.VAE])}")
        suitable = [Component.VAE]
    held = _components_of(args.source)
    if held and not set(held) & set(suitable):
        if held[0] is Component.GEMMA:
            raise SanaError(f"{args.source}: this is a {held[0].label}; convert it with llama.cpp")
        if held[0] is Component.CONTROL_NET:
            raise SanaError(f"{args.source}: this is a {held[0].label}, which cannot be converted; use it as it is")
        advice = "leave out --decoder-only" if args.decoder_only else f"its types are {', '.join(_TYPES[held[0]])}"
        raise SanaError(f"{args.source}: this is a {held[0].label}; {advice}")
    first, *others = [component for component in suitable if component in held] or suitable
    try:
        return first, open_component(args.source, first, access)
    except MissingComponentError as error:
        if others:
            with suppress(SanaError):
                return others[0], open_component(args.source, others[0], access)
        raise SanaError(str(error)) from error  # this command has no flag for a component


def _components_of(source: Path) -> list[Component]:
    """Empty for a folder that may hold any."""
    from ..weights.access import Access
    from ..weights.kinds import components_in
    from ..weights.reading import read_checkpoint

    if source.is_dir():
        return [component for component in Component if component.diffusers_folder == source.name]
    return list(components_in(read_checkpoint(source, Access.HEADER)))
