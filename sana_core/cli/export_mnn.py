"""Write the MNN folder that the Local Dream app reads."""

import argparse
from contextlib import closing, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from ..errors import SanaError
from ..files import check_writable
from ..hub.catalogue import BUNDLED
from ..weights.components import Component
from .model_flags import add_lora_flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-m", "--model", metavar="FOLDER", help="a Sana Sprint: a Diffusers folder, a folder of GGUF files, or mini")
    add("-o", "--output", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    for component in Component:
        add(component.flag, metavar="PATH", help=f"another {component.label}: a file or its folder")
    add("--tokenizer", metavar="PATH", help="tokenizer.json or its folder (default: found with Gemma)")
    add_lora_flag(parser, "to merge into")


def run(args: argparse.Namespace) -> None:
    if not all(map(find_spec, ("MNN", "_tools", "onnxscript"))):
        raise SanaError('export-mnn needs MNN and ONNX Script; install them with: pip install "sana-sprint[mnn]"')
    _check_folder(args.output)

    from ..export.local_dream import export
    from ..pipeline import Pipeline
    from .progress import StageBars

    # Not through the shared model flags, which may download: this command never touches the network.
    if args.model == "mini" and not Path(args.model).is_dir():
        args.model = BUNDLED
    parts = {"denoiser": args.diffusion_model, "text_encoder": args.llm, "vae": args.vae, "tokenizer": args.tokenizer}
    pipeline = Pipeline.load(args.model, **parts, device="cpu", dtype="float32", loras=args.lora)
    tokenizer = _tokenizer_json(args)
    with closing(StageBars()) as bars:
        export(pipeline, tokenizer, args.output, partial(bars, "export"))
    size = sum(file.stat().st_size for file in args.output.rglob("*") if file.is_file())
    print(f"Wrote {args.output} ({size / 1e6:,.1f} MB)")
    print("The source's licences apply to these files. Keep gemma/LICENSE-GEMMA with them.")


def _tokenizer_json(args: argparse.Namespace) -> Path:
    """The pipeline also takes other forms of the tokenizer, and the app does not."""
    from ..text.tokenizer import _candidates, find_tokenizer
    from ..weights.folders import open_component

    gemma = open_component(args.llm or args.model, Component.GEMMA)
    place = Path(args.tokenizer or gemma.path.absolute().parent)
    for path in _candidates(place) if place.is_dir() else [place]:
        if path.suffix.lower() == ".json":
            with suppress(SanaError):  # in a shared folder it may belong to another model
                find_tokenizer(gemma, path)
                return path
    raise SanaError(f"{place}: the app needs this Gemma's tokenizer.json; give that file with --tokenizer")


def _check_folder(folder: Path) -> None:
    if folder.is_dir() and any(not entry.name.startswith(".") for entry in folder.glob("*")):
        raise SanaError(f"{folder}: is not empty; give a new or empty folder")
    check_writable(folder / "dit.mnn")
