"""stable-diffusion.cpp's flags that `generate` has no form of. Each is honoured, ignored or refused."""

import argparse
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from ..datasets.prompt_files.decoding import read_text
from ..errors import SanaError, log, refusing
from ..limits import CELL, MAX_SIDE, MAX_STEPS, check_whole
from ..sampling import schedule

# These tune its speed, its sampler or its output.
_IGNORED_SWITCHES = """
    --auto-fit --clip-on-cpu --color --control-net-cpu --convert-name --diffusion-conv-direct --diffusion-fa
    --disable-auto-resize-ref-image --eager-load --fa --force-sdxl-vae-conv-scale --increase-ref-index --metadata-all
    --metadata-brief --metadata-raw --preview-noisy --stream-layers --taesd-preview-only --temporal-tiling
    --vae-conv-direct --vae-on-cpu
"""
_IGNORED_WITH_A_VALUE = """
    --backend --cache-mode --cache-option --clip-skip --eta --extra-tiling-args --flow-shift --fps
    --high-noise-cfg-scale --high-noise-eta --high-noise-guidance --high-noise-img-cfg-scale
    --high-noise-sampling-method --high-noise-skip-layer-end --high-noise-skip-layer-start --high-noise-skip-layers
    --high-noise-slg-scale --high-noise-steps --hires-upscale-tile-size --imat-out --img-cfg-scale
    --ip-adapter-strength --log-level --lora-apply-mode --max-vram --metadata-format --model-args --moe-boundary
    --output-begin-idx --params-backend --pm-style-strength --prediction --preview --preview-interval --preview-path
    --pulid-id-weight --qwen-image-layers --ref-image-args --rpc-servers --scheduler --scm-mask --scm-policy
    --skip-layer-end --skip-layer-start --skip-layers --slg-scale --split-mode --tensor-type-rules --timestep-shift
    --type --upscale-tile-size --vace-strength --vae-format --vae-relative-tile-size --vae-tile-overlap
"""
# These add an input, a model or a pass, so without them the picture is not the one that was asked for.
_REFUSED = {
    "to enlarge a picture and refine it, give --upscale 2, and --strength for the second pass": """
        --hires --hires-denoising-strength --hires-height --hires-scale --hires-sigmas --hires-steps --hires-upscaler
        --hires-upscalers-dir --hires-width --upscale-model --upscale-repeats
    """,
    "no details are detected; repaint them with -i and --mask": """
        --ad-model --ad-negative-prompt --ad-prompt --extra-ad-args
    """,
    "Sana takes no reference; start from a picture with -i, or edit it with --source-prompt": """
        -r --ref-image --clip_vision --ip-adapter --ip-adapter-image --llm_vision --qwen2vl_vision --photo-maker
        --pm-id-embed-path --pm-id-images-dir --pulid-id-embedding --pulid-weights
    """,
    "no edges are traced; give --control-image a picture that is traced already": "--canny",
    "Sana reads its prompt with Gemma 2 alone; name that with --llm": """
        --clip_g --clip_l --embd-dir --embeddings-connectors --qwen2vl --t5xxl
    """,
    "Sana has one denoiser; name it with --diffusion-model": """
        --high-noise-diffusion-model --imat-in --uncond-diffusion-model
    """,
    "Sana draws still pictures; leave the flag out": """
        --audio-vae --control-video --end-img --motion-module --ref-audio --ref-video --ref-video-audio --video-frames
    """,
}
_WHY_REFUSED = {flag: why for why, flags in _REFUSED.items() for flag in flags.split()}
_WHY_IGNORED = {
    "--diffusion-fa": "the attention is fused already",
    "--fa": "the attention is fused already",
    "--scheduler": "Sana has its own schedule; give --steps or --sigmas",
    "--type": "weights keep their file's type; see --dtype and the convert command",
    "--vae-tile-overlap": "tiles are exact, so they need no blending",
}
_HONOURED_SWITCHES = (
    "-v", "--verbose", "--vae-tiling", "--disable-image-metadata", "--circular", "--circularx", "--circulary",
)  # fmt: skip
_HONOURED_WITH_A_VALUE = (
    "-t", "--threads", "-M", "--mode", "--rng", "--sampler-rng", "--vae-tile-size", "--lora-model-dir",
    "--extra-sample-args", "--prompt-file", "--negative-prompt-file", "--taesd", "--tae",
)  # fmt: skip
_HONOURED = _HONOURED_SWITCHES + _HONOURED_WITH_A_VALUE
HELP = f"stable-diffusion.cpp's {', '.join(_HONOURED)} work too. Its others get a notice or an error."

_DEFAULT_TILE_CELLS = 16

Given = dict[str, str]  # each flag's value; a switch has ""


def split_off(words: Sequence[str]) -> tuple[list[str], Given]:
    """Take these flags out of the words. Kept from argparse, they spoil no abbreviation of our own flags."""
    switches = {*_IGNORED_SWITCHES.split(), *_HONOURED_SWITCHES}
    with_a_value = {*_IGNORED_WITH_A_VALUE.split(), *_HONOURED_WITH_A_VALUE}
    left = []
    given = {}
    rest = iter(words)
    for word in rest:
        flag, equals, value = word.partition("=")
        if flag in _WHY_REFUSED:
            raise SanaError(f"{flag} cannot be honoured: {_WHY_REFUSED[flag]}")
        if word in switches:
            given[word] = ""
        elif flag in with_a_value:
            if (found := value if equals else next(rest, None)) is None:
                raise SanaError(f"{flag} needs a value")
            given[flag] = found
        else:
            left.append(word)
    for flag, ours in (("--prompt-file", "--prompt"), ("--negative-prompt-file", "--negative-prompt")):
        if flag in given:
            left.append(f"{ours}={read_text(Path(given[flag]))}")
    return left, given


def apply(given: Given, args: argparse.Namespace) -> None:
    """Set what these flags mean on `generate`'s arguments."""
    mode = given.get("-M", given.get("--mode", "img_gen"))
    if mode not in ("img_gen", "txt2img", "img2img"):
        raise SanaError(f"generate has only the mode img_gen, not {mode}; to convert a model, use the convert command")
    if given.keys() & {"-v", "--verbose"}:
        log.setLevel(logging.DEBUG)
    args.threads = _whole("--threads", given.get("-t", given.get("--threads", "0")))
    if "--vae-tiling" in given:
        sides = given.get("--vae-tile-size", str(_DEFAULT_TILE_CELLS)).lower().split("x")
        args.tile_size = min(MAX_SIDE, CELL * max(1, min(_whole("--vae-tile-size", side) for side in sides)))
    elif "--vae-tile-size" in given:
        log.warning("--vae-tile-size is ignored: it needs --vae-tiling")
    if args.output and re.search(r"%\d*d", args.output.name):
        log.warning("%s is taken as it is written; further pictures get _2, _3 and so on", args.output.name)
    if "--taesd-preview-only" not in given:
        args.vae = given.get("--taesd", given.get("--tae", args.vae))
    if axes := "".join(axis for axis in "xy" if given.keys() & {"--circular", f"--circular{axis}"}):
        args.seamless = "both" if axes == "xy" else axes
    args.lora_folder = given.get("--lora-model-dir")
    args.writes_record = "--disable-image-metadata" not in given
    if any(given.get(flag, "cpu") != "cpu" for flag in ("--rng", "--sampler-rng")):
        log.warning("Noise always comes from PyTorch's CPU generator, as with --rng cpu")
    _apply_sample_args(given.get("--extra-sample-args", ""), args)
    for flag in given:
        if flag not in _HONOURED:
            log.warning("%s is ignored: %s", flag, _WHY_IGNORED.get(flag, "it has no meaning here"))


def _apply_sample_args(text: str, args: argparse.Namespace) -> None:
    angles = {}
    for entry in filter(None, re.split(r"[,;]", text.replace(" ", ""))):
        key, _, value = entry.partition("=")
        meaning = {"sana_max_timestep": "first", "sana_intermediate_timestep": "middle"}.get(key)
        if meaning is None or args.angles is not None:
            why = "--sigmas wins" if meaning else "Sana has none"
            log.warning("%s in --extra-sample-args is ignored: %s", key, why)
            continue
        with refusing(f"{key} must be an angle such as 1.3, not {value!r}", ValueError):
            angles[meaning] = float(value)
    if angles:
        steps = check_whole("steps", schedule.DEFAULT_STEPS if args.steps is None else args.steps, 1, MAX_STEPS)
        if "middle" in angles and steps != 2:
            log.warning("sana_intermediate_timestep in --extra-sample-args is ignored: it is for two steps")
        args.angles = schedule.default_schedule(steps, **angles)


def _whole(flag: str, text: str) -> int:
    with refusing(f"{flag} must be a whole number, not {text!r}", ValueError):
        return int(text)
