"""Draw pictures from a prompt, or from a prompt and a picture."""

import argparse
import os
import secrets
import signal
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import limits
from ..errors import SanaError, log
from ..settings import COMMAND_SEED, ModelSettings, Settings
from ..text.habits import split_lora_tags
from . import sd_cpp_flags
from .model_flags import add_model_flags, flag_for, load, model_settings
from .progress import StageBars

if TYPE_CHECKING:
    from ..pipeline import Pipeline

_FILE_FLAGS = ("prompt_column", "encoding", "captions", "ray")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_source = parser.add_mutually_exclusive_group().add_argument
    add_source("--prompts", type=Path, metavar="FILE", help="one prompt a line; or JSON, CSV, TSV or Parquet")
    for setting in fields(Settings):
        kind = setting.metadata["kind"]
        flags = setting.metadata["flags"] or [flag_for(setting.name)]
        reading = {"action": "store_true"} if kind is bool else {"type": _angles if kind is list else kind}
        add_flag: Any = add_source if setting.name == "prompt" else add
        add_flag(*flags, dest=setting.name, help=setting.metadata["help"], **reading)
    parser.set_defaults(**vars(Settings(prompt=None, seed=COMMAND_SEED)))
    add("--from", dest="source", type=Path, metavar="PICTURE", help="draw it again; other flags override its settings")
    add("-o", "--output", type=Path, help="a file, or a folder for many inputs (default: output.png, output)")
    add("--format", choices=["png", "jpg", "webp"], help="default: as -o ends, or png")
    add("--sampling-method", choices=["scm", "euler"], help="Sprint's is scm, and plain Sana's is euler")
    add = parser.add_argument_group("with --prompts").add_argument
    add("--prompt-column", metavar="NAME", help="the column or key of the prompt (default: prompt, text or caption)")
    add("--encoding", help="of the file, such as gbk or cp1252 (default: UTF-8, or as its BOM says)")
    add("--captions", action="store_true", help="write each prompt to a .txt beside its picture")
    add("--ray", nargs="?", const="local", metavar="ADDRESS", help="use every GPU of this machine, or of a Ray cluster")
    add_model_flags(parser)
    parser.epilog = sd_cpp_flags.HELP


def _angles(text: str) -> list[float]:
    try:
        return [float(word) for word in text.strip("[] ").replace(",", " ").split()]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a list of numbers such as 1.5708,1.3,0") from None


def run(args: argparse.Namespace) -> int:
    # These checks come before the slow imports, so that the commonest slip is answered at once.
    for name, side in (("width", args.width), ("height", args.height)):
        if side is not None:
            limits.check_side(name, side)
    limits.check_whole("--batch-count", args.batch_size, 1, limits.MAX_BATCH)
    for name in ("seed", "variation_seed"):
        if (getattr(args, name) or 0) < 0:
            setattr(args, name, secrets.randbits(32))
            log.info("Drawing with %s %d; give that to repeat or resume this run", flag_for(name), getattr(args, name))
    if args.control_net is None and (args.control_image or args.control_strength is not None):
        raise SanaError("--control-image and --control-strength need a ControlNet; add --control-net PATH")
    args.prompt = args.prompt or ""
    settings = Settings(**{setting.name: getattr(args, setting.name) for setting in fields(Settings)})
    if args.prompts is not None:
        if args.prompts.is_dir():
            raise SanaError(f"{args.prompts}: is a folder; give --prompts a file, or give the folder to -i")
        return _draw_all(args, args.prompts, settings)
    if args.image is not None and os.path.isdir(args.image):
        return _draw_all(args, args.image, replace(settings, image=None))
    return _draw_one(args, settings)


def _load_pipeline(threads: int, sampling_method: str | None, model: ModelSettings) -> "Pipeline":
    from ..pipeline import Pipeline

    pipeline = Pipeline(load(model, threads))
    name, method = ("Sana Sprint", "scm") if pipeline.is_sprint else ("plain Sana, not Sprint", "euler")
    if sampling_method not in (None, method):
        raise SanaError(f"this denoiser is {name}; use --sampling-method {method}, or leave the flag out")
    return pipeline


def _draw_all(args: argparse.Namespace, source: Path, defaults: Settings) -> int:
    from ..datasets.jobs import Dataset
    from ..datasets.run import draw_all

    if not args.writes_record:
        log.warning("--disable-image-metadata is ignored: a folder resumes by the pictures' records")
    options = {key: getattr(args, key) for key in (*_FILE_FLAGS, "lora_folder", "threads")}
    loader = partial(_load_pipeline, args.threads, args.sampling_method)
    folder = args.output or Path("output")
    dataset = Dataset(source, folder, defaults, model_settings(args), loader, args.format, **options)
    with _exiting_cleanly():
        return int(draw_all(dataset).bad_rows > 0)


def _exiting_cleanly() -> ExitStack:
    """Let a run write its manifest on `docker stop` or a closed terminal. What `nohup` ignores stays ignored."""
    restoring = ExitStack()
    for ending in (kind for kind in signal.Signals if kind.name in ("SIGTERM", "SIGHUP")):  # Windows has no SIGHUP.
        if (before := signal.getsignal(ending)) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
            restoring.callback(signal.signal, ending, before)
    return restoring


def _draw_one(args: argparse.Namespace, settings: Settings) -> int:
    from ..jobs.request import Request, each_alone
    from ..records.fingerprints import model_record
    from ..records.input_pictures import InputPictures, fitted_inputs, picture_paths
    from ..records.picture_files import OutputFiles, picture_file

    if misplaced := [name for name in _FILE_FLAGS if getattr(args, name)]:
        raise SanaError(f"{flag_for(misplaced[0])} is for a file of prompts; give --prompts FILE")
    if args.control_net is not None and args.control_image is None:
        raise SanaError("--control-net needs a picture to follow; add --control-image PICTURE")
    prompt, loras = split_lora_tags(settings.prompt, args.lora_folder)
    settings = replace(settings, prompt=prompt)
    model = replace(model_settings(args), loras=args.loras + loras)
    opened, hashes = InputPictures(settings).opened(settings)
    Request.checked(opened)  # A bad setting is refused before the model loads.
    shared = model_record(model, opens_files=settings.strength != 0) | hashes
    records = [shared.with_settings(**vars(alone)) for alone in each_alone(settings)]
    inputs = [path for path in (args.source, *picture_paths(settings).values()) if path]
    files = OutputFiles(args.output or Path(f"output.{args.format or 'png'}"), args.format, records, inputs)
    with closing(StageBars()) as bars:
        pipeline = None if settings.strength == 0 else _load_pipeline(args.threads, args.sampling_method, model)
        pictures = pipeline(**vars(opened), progress=bars, output="iterator") if pipeline else fitted_inputs(opened)
        is_sprint = pipeline.is_sprint if pipeline else None
        start = time.perf_counter()
        for place, picture in enumerate(pictures):
            log.debug("Drew %d x %d after %.3f s", *picture.size, time.perf_counter() - start)
            record = records[place].with_precisions(pipeline.model.precisions if pipeline else {})
            path = files.write(
                place, picture_file(picture, files.format, record if args.writes_record else None, is_sprint)
            )
            bars.close()
            log.info("Saved %s", path)
    return 0
