"""Say what a model file is and where it goes, from its header alone."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a GGUF, safetensors or .pth file, or any shard of a model")


def run(args: argparse.Namespace) -> None:
    from .describe import describe

    for label, text in describe(args.file).items():
        print(f"{label + ':':<8}{text}")
