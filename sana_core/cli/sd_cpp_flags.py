"""stable-diffusion.cpp's flags that `generate` has no form of, so that they do not stop a command."""

import argparse
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from ..datasets.prompt_files.decoding import read_text
from ..errors import SanaError, log
from ..limits import CELL, MAX_SIDE, MAX_STEPS, check_whole
from ..sampling import schedule

_IGNORED_SWITCHES = """
    --auto-fit --canny --clip-on-cpu --color --control-net-cpu --convert-name
    --diffusion-conv-direct --diffusion-fa --disable-auto-resize-ref-image --eager-load --fa
    --force-sdxl-vae-conv-scale --hires --increase-ref-index --metadata-all --metadata-brief --metadata-raw
    --preview-noisy --stream-layers --taesd-preview-only --temporal-tiling --vae-conv-direct
    --vae-on-cpu
"""
_IGNORED_WITH_A_VALUE = """
    --ad-model --ad-negative-prompt --ad-prompt --audio-vae --backend --cache-mode --cache-option --clip-skip --clip_g
    --clip_l --clip_vision --control-video --embd-dir
    --embeddings-connectors --end-img --eta --extra-ad-args --extra-tiling-args --flow-shift --fps
    --high-noise-cfg-scale --high-noise-diffusion-model --high-noise-eta --high-noise-guidance
    --high-noise-img-cfg-scale --high-noise-sampling-method --high-noise-skip-layer-end --high-noise-skip-layer-start
    --high-noise-skip-layers --high-noise-slg-scale --high-noise-steps --hires-denoising-strength --hires-height
    --hires-scale --hires-sigmas --hires-steps --hires-upscale-tile-size --hires-upscaler --hires-upscalers-dir
    --hires-width --image --imat-in --imat-out --img-cfg-scale --ip-adapter --ip-adapter-image --ip-adapter-strength
    --llm_vision --log-level --lora-apply-mode --max-vram --metadata-format --model-args --moe-boundary --motion-module
    --output-begin-idx --params-backend --photo-maker --pm-id-embed-path --pm-id-images-dir --pm-style-strength
    --prediction --preview --preview-interval --preview-path --pulid-id-embedding --pulid-id-weight --pulid-weights
    --qwen-image-layers --qwen2vl --qwen2vl_vision -r --ref-audio --ref-image --ref-image-args --ref-video
    --ref-video-audio --rpc-servers --scheduler --scm-mask --scm-policy --skip-layer-end --skip-layer-start
    --skip-layers --slg-scale --split-mode --t5xxl --tensor-type-rules --timestep-shift --type
    --uncond-diffusion-model --upscale-model --upscale-repeats --upscale-tile-size --vace-strength --vae-format
    --vae-relative-tile-size --vae-tile-overlap --video-frames
"""
_WHY_IGNORED = {
    "--diffusion-fa": "the attention is fused already",
    "--fa": "the attention is fused already",
    "--scheduler": "Sana has its own schedule; give --steps or --sigmas",
    "--type": "weights keep their file's type; see --dtype and the convert command",
    "--vae-tile-overlap": "tiles are exact, so they need no blending",
    "--image": "give a picture to start from with -i",
}
_HONOURED_SWITCHES = (
    "-v",
    "--verbose",
    "--vae-tiling",
    "--disable-image-metadata",
    "--circular",
    "--circularx",
    "--circulary",
)
_HONOURED_WITH_A_VALUE = (
    "-t", "--threads", "-M", "--mode", "--rng", "--sampler-rng", "--vae-tile-size", "--lora-model-dir",
    "--extra-sample-args", "--prompt-file", "--negative-prompt-file", "--taesd", "--tae",
)  # fmt: skip
_HONOURED = _HONOURED_SWITCHES + _HONOURED_WITH_A_VALUE
HELP = f"stable-diffusion.cpp's {', '.join(_HONOURED)} work too. Its other flags get a notice."

_DEFAULT_TILE_CELLS = 16

Given = dict[str, str]  # each flag's value; a switch has ""


def split_off(words: Sequence[str]) -> tuple[list[str], Given]:
    """Take these flags out of the words. Kept from argparse, they spoil no abbreviation of our own flags."""
    switches = {*_IGNORED_SWITCHES.split(), *_HONOURED_SWITCHES}
    with_a_value = {*_IGNORED_WITH_A_VALUE.split(), *_HONOURED_WITH_A_VALUE}
    left, given, rest = [], {}, iter(words)
    for word in rest:
        flag, equals, value = word.partition("=")
        if word in switches:
            given[word] = ""
        elif flag in with_a_value:
            found = value if equals else next(rest, None)
            if found is None:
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
            log.warning(
                "%s in --extra-sample-args is ignored: %s", key, "--sigmas wins" if meaning else "Sana has none"
            )
            continue
        try:
            angles[meaning] = float(value)
        except ValueError:
            raise SanaError(f"{key} must be an angle such as 1.3, not {value!r}") from None
    if angles:
        steps = check_whole("steps", schedule.DEFAULT_STEPS if args.steps is None else args.steps, 1, MAX_STEPS)
        if "middle" in angles and steps != 2:
            log.warning("sana_intermediate_timestep in --extra-sample-args is ignored: it is for two steps")
        args.angles = schedule.default_schedule(steps, **angles)


def _whole(flag: str, text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise SanaError(f"{flag} must be a whole number, not {text!r}") from None
