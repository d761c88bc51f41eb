"""The flags that choose a model and a device."""

import argparse
import os
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import SanaError, log, without_notices
from ..hub import catalogue
from ..hub.download import Download
from ..limits import NATIVE_SIDES
from ..weights.components import Component

if TYPE_CHECKING:
    from ..loading import Model

FLAGS = {
    Component.DENOISER: "--diffusion-model",
    Component.GEMMA: "--llm",
    Component.VAE: "--vae",
    Component.CONTROL_NET: "--control-net",
}
_ARGUMENTS = {Component.DENOISER: "denoiser", Component.GEMMA: "text_encoder", Component.VAE: "vae"}


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    group.add_argument(
        "-m",
        "--model",
        metavar="FOLDER|NAME",
        help=f"a Diffusers folder, a folder of GGUF files, a whole checkpoint, or one of {', '.join(catalogue.NAMES)},"
        " downloaded on first use (default: the first; mini is the install check, and needs no download)",
    )
    for component, flag in FLAGS.items():
        names = f", or {' or '.join(catalogue.AUTOENCODERS)}" if component is Component.VAE else ""
        group.add_argument(flag, metavar="PATH", help=f"the {component.label}: a file or its folder{names}")
    group.add_argument("--tokenizer", metavar="PATH", help="tokenizer.json or its folder (default: found with Gemma)")
    add_lora_flag(group)
    group.add_argument(
        "--native-size",
        type=int,
        choices=NATIVE_SIDES,
        help="the size that a plain Sana was trained on, if neither its name nor a config.json says so",
    )
    group.add_argument("--device", help="cpu, cuda, cuda:1, mps (default: the best one there is)")
    group.add_argument(
        "--dtype",
        choices=["auto", "float32", "bfloat16", "float16", "float8"],
        default="auto",
        help="default: by device and component",
    )
    add_mmap_flag(group)
    group.add_argument("--offload-to-cpu", action="store_true", help="keep no large weight on the GPU, even if it fits")


def add_lora_flag(flags: argparse._ActionsContainer, purpose: str = "for") -> None:
    words = f"a LoRA {purpose} the denoiser (default strength: 1); repeat the flag to stack them"
    flags.add_argument(
        "--lora", type=lora_and_strength, action="append", default=[], metavar="FILE[:STRENGTH]", help=words
    )


def add_mmap_flag(flags: argparse._ActionsContainer) -> None:
    words = "map the model's files in place of copying them; they must then not be overwritten (default: copy)"
    flags.add_argument("--mmap", action=argparse.BooleanOptionalAction, default=False, help=words)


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


def _is_an_autoencoders_name(text: str | None) -> bool:
    return text in catalogue.AUTOENCODERS and not os.path.exists(str(text))


def locate_vae(vae: str | None, args: argparse.Namespace) -> str | Path | None:
    """A path as it is, and a package's name as its file. The miniature has a TAESANA of its own."""
    from .progress import DownloadBar

    if not _is_an_autoencoders_name(vae):
        return vae
    if _package_name(args) == "mini":
        if vae != "taesana":
            raise SanaError(f"{vae} is for Sana's latents, not the miniature's; use --vae taesana, or another --model")
        return catalogue.BUNDLED_TAESANA
    package = catalogue.package(str(vae))
    with closing(DownloadBar()) as bar:
        paths = Download(package, bar, lambda _: "in one folder for --vae").fetch(package.files, thorough=False)
    return paths[package.files[0]]


def _package_name(args: argparse.Namespace) -> str | None:
    """The package that the flags ask for by name. A folder or a file of that name comes first."""
    if args.model is None:
        names_files = args.diffusion_model or args.llm or (args.vae and not _is_an_autoencoders_name(args.vae))
        return None if names_files else catalogue.DEFAULT_PACKAGE
    if os.path.isdir(args.model) or (os.path.isfile(args.model) and args.model not in catalogue.NAMES):
        return None
    if args.model not in catalogue.NAMES:
        raise SanaError(f"{args.model}: is not a folder, nor one of {', '.join(catalogue.NAMES)}; check --model")
    return args.model


def _locate(args: argparse.Namespace) -> dict[str, Any]:
    """`load_model`'s arguments for the files. Of a package, only what no flag gives is fetched."""
    from .progress import DownloadBar

    name, vae = _package_name(args), locate_vae(args.vae, args)
    given = {"denoiser": args.diffusion_model, "text_encoder": args.llm, "vae": vae, "tokenizer": args.tokenizer}
    if name is None:
        return {"model": args.model, **given}
    package = catalogue.package(name)
    own_files = [file for file in package.files if not given[_ARGUMENTS[file.component]]]
    files = [file for file in own_files if not (file.is_tokenizer and args.tokenizer)]
    with closing(DownloadBar()) as bar:
        paths = Download(package, bar, lambda _: "in one folder for --model").fetch(files, thorough=False)
    for file in files:
        argument = "tokenizer" if file.is_tokenizer else _ARGUMENTS[file.component]
        given[argument] = given[argument] or paths.get(file)
    return given


def files_by_flag(args: argparse.Namespace) -> dict[str, list[Path]]:
    """The files that each flag leads to. A package's name stands for its files, so those are left out."""
    from ..weights.access import Access
    from ..weights.folders import open_component

    folder = args.model if _package_name(args) is None else None
    files: dict[str, list[Path]] = {"tokenizer": [Path(args.tokenizer)]} if args.tokenizer else {}
    for component, option in FLAGS.items():
        flag = option.removeprefix("--").replace("-", "_")
        location = getattr(args, flag)
        if location is None and component is not Component.CONTROL_NET:
            flag, location = "model", folder
        if location is not None and not (flag == "vae" and _is_an_autoencoders_name(location)):
            with without_notices():  # Loading gives them.
                sources = open_component(location, component, Access.HEADER).sources
            files.setdefault(flag, []).extend(source.path for source in sources)
    return files


def load_from_flags(args: argparse.Namespace) -> "Model":
    from ..loading import load_model
    from ..runtime.devices import choose_device

    choose_device(args.device)  # a slip here should not wait for a download
    paths, start = _locate(args), time.perf_counter()
    model = load_model(
        **paths,
        device=args.device,
        dtype=args.dtype,
        loras=args.lora,
        native_side=args.native_size,
        mmap=args.mmap,
        offload=args.offload_to_cpu,
        control_net=args.control_net,
    )
    for network in (model.denoiser, model.gemma, model.vae):
        log.debug("%s: %s, %s on %s", network.label, network.sources[0].path, network.precision, network.device)
    log.debug("Loaded in %.1f s", time.perf_counter() - start)
    return model
