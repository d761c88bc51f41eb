"""Say what a model file is and where it goes, from its header alone."""

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a GGUF, safetensors or .pth file, or any shard of a model")


def run(args: argparse.Namespace) -> None:
    from ..describe import describe

    lines = "\n".join(f"{label + ':':<8}{text}" for label, text in describe(args.file).items())
    encoding = sys.stdout.encoding or "utf-8"  # a pipe on Windows cannot spell every path
    print(lines.encode(encoding, "backslashreplace").decode(encoding))
