"""Write the MNN folder for a build of the Local Dream app that has Sana support."""

import argparse
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from ..errors import SanaError
from ..files.writing import check_writable
from ..hub.catalogue import BUNDLED
from .model_flags import FLAGS, add_lora_flag, add_mmap_flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-m", "--model", metavar="FOLDER", help="a Sana Sprint: a Diffusers folder, a folder of GGUF files, or mini")
    add("-o", "--output", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    for component, flag in FLAGS.items():
        add(flag, metavar="PATH", help=f"another {component.label}: a file or its folder")
    add("--tokenizer", metavar="PATH", help="tokenizer.json or its folder (default: found with Gemma)")
    add_lora_flag(parser, "to merge into")
    add_mmap_flag(parser)


def run(args: argparse.Namespace) -> None:
    if not all(map(find_spec, ("MNN", "_tools", "onnxscript"))):
        raise SanaError('export-mnn needs MNN and ONNX Script; install them with: pip install "sana-sprint[mnn]"')
    _check_folder(args.output)

    from ..export.local_dream import export
    from ..loading import load_model
    from .progress import StageBars

    # Not through the shared model flags, which may download: this command never touches the network.
    if args.model == "mini" and not Path(args.model).is_dir():
        args.model = BUNDLED
    paths = {"denoiser": args.diffusion_model, "text_encoder": args.llm, "vae": args.vae, "tokenizer": args.tokenizer}
    model = load_model(args.model, **paths, device="cpu", dtype="float32", loras=args.lora, mmap=args.mmap)
    with closing(StageBars()) as bars:
        export(model, args.output, partial(bars, "export"))
    size = sum(file.stat().st_size for file in args.output.rglob("*") if file.is_file())
    print(f"Wrote {args.output} ({size / 1e6:,.1f} MB)")
    print("They need a build of Local Dream that has Sana support, which the public app may lack.")
    print("The source's licences apply to these files. Keep gemma/LICENSE-GEMMA with them.")


def _check_folder(folder: Path) -> None:
    if folder.is_dir() and any(not entry.name.startswith(".") for entry in folder.glob("*")):
        raise SanaError(f"{folder}: is not empty; give a new or empty folder")
    check_writable(folder / "dit.mnn")
