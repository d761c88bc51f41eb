"""Draw pictures from a prompt, or from a prompt and a picture."""

import argparse
import secrets
from contextlib import closing
from pathlib import Path
from typing import Any

from .. import limits, schedule
from ..errors import SanaError, log
from .model_flags import add_model_flags, load_pipeline


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-p", "--prompt", required=True, help="what to draw, in English or Chinese")
    add("-o", "--output", type=Path, default=Path("output.png"), help="a .png, .jpg or .webp (default: output.png)")
    add("-W", "--width", type=int, help="a multiple of 32 (default: as the model or the input picture)")
    add("-H", "--height", type=int, help="likewise")
    add("--steps", type=int, help="Sprint is made for 1 to 4 (default: 2, and 20 for plain Sana)")
    add("--guidance", type=float, default=schedule.DEFAULT_GUIDANCE, help="trained on 4 to 5 (default: 4.5)")
    add("-s", "--seed", type=int, default=42, help="negative for a random one (default: 42)")
    add("-b", "--batch-count", type=int, default=1, help="pictures to draw; each has the next seed")
    add("-i", "--init-img", type=Path, metavar="PICTURE", help="a picture to start from")
    add("--strength", type=float, help="0 keeps that picture and 1 ignores it (default: 0.75)")
    add("--sigmas", type=_angles, metavar="ANGLES", help="falling angles in place of --steps, such as 1.5708,1.3,0")
    add("--sampling-method", choices=["scm", "euler"], help="Sprint's is scm, and plain Sana's is euler")
    add("--cfg-scale", type=float, help="plain Sana's guidance (default: --guidance); Sprint ignores it")
    add("-n", "--negative-prompt", default="", help="what plain Sana should avoid; Sprint ignores it")
    add_model_flags(parser)


def _angles(text: str) -> list[float]:
    try:
        return [float(word) for word in text.strip("[] ").replace(",", " ").split()]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a list of numbers such as 1.5708,1.3,0") from None


def _settings_for(is_sprint: bool, args: argparse.Namespace) -> dict[str, Any]:
    """The flags whose meaning depends on the model."""
    name, method = ("Sana Sprint", "scm") if is_sprint else ("plain Sana, not Sprint", "euler")
    if args.sampling_method not in (None, method):
        raise SanaError(f"this denoiser is {name}; use --sampling-method {method}, or leave the flag out")
    if not is_sprint:
        guidance = args.guidance if args.cfg_scale is None else args.cfg_scale
        return {"negative_prompt": args.negative_prompt, "guidance": guidance}
    if args.negative_prompt:
        log.warning("Sprint takes no negative prompt, so -n is ignored")
    if args.cfg_scale not in (None, 1):
        log.warning("Sprint has no classifier-free guidance, so --cfg-scale is ignored; use --guidance")
    return {}


def run(args: argparse.Namespace) -> None:
    # Before the slow imports, so that the commonest slip is answered at once.
    limits.check_size(*(limits.CELL if side is None else side for side in (args.width, args.height)))

    from ..images import open_image
    from ..request import Request
    from .pictures import output_paths, save_picture
    from .progress import StageBars

    if args.init_img is None and args.strength not in (None, 1):
        raise SanaError("--strength needs a picture to start from; add -i PICTURE")
    if args.cfg_scale is not None:
        limits.check_number("--cfg-scale", args.cfg_scale, 0, limits.MAX_GUIDANCE)
    if args.seed < 0:
        args.seed = secrets.randbits(32)
        log.info("Seed: %d", args.seed)
    settings = {
        "width": args.width,
        "height": args.height,
        "steps": args.steps,
        "guidance": args.guidance,
        "seed": args.seed,
        "batch_size": args.batch_count,
        "image": None if args.init_img is None else open_image(args.init_img),
        "strength": args.strength,
        "angles": args.sigmas,
    }
    request = Request.checked(args.prompt, **settings)
    paths = output_paths(args.output, len(request.prompts))
    with closing(StageBars()) as bars:
        pictures = request.unchanged_input()
        if pictures is None:
            pipeline = load_pipeline(args)
            pictures = pipeline(args.prompt, **settings | _settings_for(pipeline.is_sprint, args), progress=bars)
    for picture, path in zip(pictures, paths, strict=True):
        save_picture(picture, path)
        log.info("Saved %s", path)
