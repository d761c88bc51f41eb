"""The flags that every benchmark takes."""

import argparse
import os
from pathlib import Path

from .measures import Report


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--random", type=Path, default=Path("build/random"), help="where random weights are made and kept")
    add("--tokenizer", type=Path, help="Gemma's real tokenizer.json, for the random weights")
    add("--diffusers", type=Path, help="a real Diffusers folder, in place of random weights")
    add("--gguf", type=Path, help="a folder with the real GGUF package, in place of random weights")
    add("--out", type=Path, default=Path("build/benchmark.json"), help="the JSON report")
    return parser


def prepare(args: argparse.Namespace) -> Report:
    """Make the weights that were not given, and start the report."""
    report = Report(args.out)
    report.add("weights", {kind: "given" if getattr(args, kind) else "random" for kind in ("diffusers", "gguf")})
    args.diffusers, args.gguf = args.diffusers or args.random / "diffusers", args.gguf or args.random / "gguf"
    if args.random in (args.diffusers.parent, args.gguf.parent) and not (args.random / "gguf/tokenizer.json").exists():
        from .random_models import ensure_models

        ensure_models(args.random, args.tokenizer)
    if hasattr(os, "sync"):  # not on Windows
        os.sync()  # or the first figures share the disk with gigabytes of weights that are still being written
    return report
