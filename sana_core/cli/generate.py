"""Draw pictures from a prompt, or from a prompt and a picture."""

import argparse
import secrets
from contextlib import closing
from pathlib import Path
from typing import Any

from .. import limits
from ..errors import SanaError, log
from ..sampling import schedule
from . import sd_cpp_flags
from .model_flags import add_model_flags
from .start_up import import_torch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    source = parser.add_mutually_exclusive_group(required=True).add_argument
    source("-p", "--prompt", help="what to draw, in English or Chinese; (word:1.3) stresses a word")
    source("--prompts", type=Path, metavar="FILE", help="one prompt a line; or JSON, CSV, TSV or Parquet with settings")
    add(
        "-o",
        "--output",
        type=Path,
        help="a .png, .jpg or .webp, or a folder for --prompts (default: output.png, output)",
    )
    add("-W", "--width", type=int, help="a multiple of 32 (default: as the model or the input picture)")
    add("-H", "--height", type=int, help="likewise")
    add("--trained-size", action="store_true", help="draw at the nearest trained size, then resize to any -W and -H")
    add("--steps", type=int, help="Sprint is made for 1 to 4 (default: 2, and 20 for plain Sana)")
    add("--guidance", type=float, default=schedule.DEFAULT_GUIDANCE, help="trained on 4 to 5 (default: 4.5)")
    add("-s", "--seed", type=int, default=42, help="negative for a random one (default: 42)")
    add("-b", "--batch-count", type=int, default=1, help="pictures to draw; each has the next seed")
    add("-i", "--init-img", type=Path, metavar="PICTURE", help="a picture to start from")
    add("--mask", type=Path, metavar="PICTURE", help="white, or erased, where that picture is to be repainted")
    add("--strength", type=float, help="0 keeps that picture and 1 ignores it (default: 0.75)")
    add("--sigmas", type=_angles, metavar="ANGLES", help="falling angles in place of --steps, such as 1.5708,1.3,0")
    add("--sampling-method", choices=["scm", "euler"], help="Sprint's is scm, and plain Sana's is euler")
    add("--cfg-scale", type=float, help="plain Sana's guidance (default: --guidance); Sprint ignores it")
    add("-n", "--negative-prompt", default="", help="what to avoid")
    add("--negative-scale", type=float, help="how strongly Sprint avoids it; 1 or less is not at all (default: 5)")
    add("--variation-strength", type=float, help="from 0 to 1: how far each picture strays from --seed's")
    add("--variation-seed", type=int, help="the seed that it strays towards (default: the next one)")
    add("--control-image", type=Path, metavar="PICTURE", help="what --control-net is to follow, such as a scribble")
    add("--control-strength", type=float, help="how closely (default: 1)")
    add("--format", choices=["png", "jpg", "webp"], help="default: as -o ends, or png")
    add = parser.add_argument_group("with --prompts").add_argument
    add("--prompt-column", metavar="NAME", help="the column or key of the prompt (default: prompt, text or caption)")
    add("--encoding", help="of the file, such as gbk or cp1252 (default: UTF-8 or UTF-16)")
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
    # Before the slow imports, so that the commonest slip is answered at once.
    whole_cells = not (args.trained_size or args.mask)
    for name, side in (("width", args.width), ("height", args.height)):
        if side is not None:
            limits.check_side(name, side, whole_cells)
    limits.check_whole("--batch-count", args.batch_count, 1, limits.MAX_BATCH)
    if args.cfg_scale is not None:
        limits.check_number("--cfg-scale", args.cfg_scale, 0, limits.MAX_GUIDANCE)
    if args.seed < 0:
        args.seed = secrets.randbits(32)
        log.info("Drawing with --seed %d; give that to repeat or resume this run", args.seed)
    if args.variation_seed is not None and args.variation_seed < 0:
        args.variation_seed = secrets.randbits(32)
        log.info("Drawing with --variation-seed %d", args.variation_seed)
    if args.control_net is None and (args.control_image or args.control_strength is not None):
        raise SanaError("--control-image and --control-strength need a ControlNet; add --control-net PATH")
    prompt, loras = sd_cpp_flags.split_lora_tags(args.prompt or "", args.lora_model_dir)
    settings = {
        "prompt": prompt,
        "negative_prompt": args.negative_prompt,
        "seed": args.seed,
        "width": args.width,
        "height": args.height,
        "steps": args.steps,
        "guidance": args.guidance,
        "cfg_scale": args.cfg_scale,
        "image": args.init_img,
        "strength": args.strength,
        "angles": args.sigmas,
        "mask": args.mask,
        "trained_size": args.trained_size or None,  # what is not set stays out of a picture's record
        "negative_scale": args.negative_scale,
        "variation_seed": args.variation_seed,
        "variation_strength": args.variation_strength,
        "control_image": args.control_image,
        "control_strength": args.control_strength,
        "loras": loras,
    }
    import_torch(args.device)
    if args.prompts is None:
        _draw_one(args, settings)
        return 0
    from .batch.run import draw_all

    return draw_all(args, settings)


def _draw_one(args: argparse.Namespace, settings: dict[str, Any]) -> None:
    from .input_pictures import InputPictures
    from .lazy_pipeline import LazyPipeline, check_settings, with_seed
    from .pictures import output_paths, save_picture
    from .progress import StageBars
    from .records import PICTURE_KEYS, record_of

    for flag in ("prompt_column", "encoding", "captions", "ray"):
        if getattr(args, flag):
            raise SanaError(f"--{flag.replace('_', '-')} is for a file of prompts; give --prompts FILE")
    if args.init_img is None and args.strength not in (None, 1):
        raise SanaError("--strength needs a picture to start from; add -i PICTURE")
    if args.init_img is None and args.mask is not None:
        raise SanaError("--mask needs a picture to repaint; add -i PICTURE")
    if args.control_net is not None and args.control_image is None:
        raise SanaError("--control-net needs a picture to follow; add --control-image PICTURE")
    drawn_from, hashes = InputPictures(settings).opened(settings)
    seeds = check_settings(drawn_from, args.batch_count).seeds
    records = [record_of(with_seed(settings, seed), args, hashes) for seed in seeds]
    paths = output_paths(args.output, args.format, records, [settings[key] for key in PICTURE_KEYS if settings[key]])
    pipeline = LazyPipeline(args)
    with closing(StageBars()) as bars:
        for picture, path, record in zip(pipeline(drawn_from, args.batch_count, bars), paths, records, strict=True):
            save_picture(picture, path, record if args.writes_record else None, pipeline.default_steps)
            bars.close()
            log.info("Saved %s", path)
