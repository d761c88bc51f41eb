"""One call's settings, checked and completed before any model is touched."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import limits
from ..devices.hardware import CPU
from ..errors import SanaError
from ..models.sana import DenoiserSizes
from ..ops.wrapping import WRAPS, Wrap
from ..pictures import fitting, reading
from ..pictures.photos import Photo
from ..pictures.sizes import Size
from ..sampling import schedule
from ..sampling.noise import Seed
from ..settings import Settings
from .frames import Frame, frame_for

_SMALL_PIXELS = 2**21


@dataclass(frozen=True, eq=False)
class Source:
    """A picture to start from and its mask, both (1, height, width, channels)."""

    pixels: Tensor
    mask: Tensor | None = None


@dataclass(frozen=True)
class Request:
    """What a call draws. Each list has one entry for each picture.

    A setting that has no effect holds its neutral value, so requests that are equal draw alike from the same pictures.
    """

    prompts: list[str]
    seeds: list[Seed]
    sources: list[Source] | None = field(compare=False)
    photos: list[Photo] | None = field(compare=False)  # They take the place of sources in an edit, or with a mask.
    frame: Frame
    sigmas: list[float]
    guidance: float
    negative_prompt: str
    negative_scale: float
    control_pictures: list[Source] | None = field(compare=False)
    control_strength: float
    instruction: str
    tile_size: int | None
    wrap: Wrap
    source_prompts: list[str] | None  # They make it an edit.
    edit_scale: float
    refinement: "Request | None" = None  # It enlarges each picture that this one draws.

    @classmethod
    def checked(cls, settings: Settings, model: DenoiserSizes | None = None, device: torch.device = CPU) -> "Request":
        """Check and complete the settings. Until the `model` is known, they are checked as Sprint's."""
        is_sprint = model is None or model.is_sprint
        is_edit = settings.source_prompt is not None
        _check_types(settings)
        guidance = limits.check_guidance(settings.guidance)
        cfg_scale = limits.check_cfg_scale(_or_else(settings.cfg_scale, guidance))
        batch_size = limits.check_whole("batch size", settings.batch_size, 1, limits.MAX_BATCH)
        negative_scale = limits.check_negative_scale(_or_else(settings.negative_scale, schedule.DEFAULT_NEGATIVE_SCALE))
        avoids_by_attention = is_sprint and (settings.negative_prompt or "").strip()
        control_strength = limits.check_control_strength(_or_else(settings.control_strength, 1))
        edit_scale = limits.check_edit_scale(_or_else(settings.edit_scale, 1))
        wrap = checked_wrap(settings.seamless)
        angles = None if settings.angles is None else list(settings.angles)
        upscale = limits.check_number("upscale", _or_else(settings.upscale, 1), 1, limits.MAX_UPSCALE)
        if upscale > 1 and settings.image is None:
            return cls._with_refinement(settings, upscale, model)
        strength = _strength(settings, angles, upscale > 1)
        sigmas = _edit_sigmas(settings, angles, model) if is_edit else _sigmas(settings.steps, strength, angles, model)

        prompts = _prompts(settings.prompt)
        if is_edit and len(prompts) == 1:  # One prompt serves all the frames of a clip.
            prompts *= max(1, len(reading.as_list(settings.image)))
        pictures = _one_or_one_each("images", settings.image, len(prompts))
        masks = _one_or_one_each("masks", _unstacked(settings.mask, prompts), len(prompts))
        controls = _one_or_one_each("control images", settings.control_image, len(prompts))
        input_size = None
        if sizing := pictures or controls:  # The first is kept open, so that it is read only once.
            sizing[0] = reading.opened(sizing[0], "image" if pictures else "control_image", is_map=not pictures)
            input_size = reading.size_of(sizing[0])
        refines = not is_edit and schedule.only_refines(strength, angles)
        native_side = limits.DEFAULT_SIDE if model is None else model.native_side
        frame = frame_for(settings, input_size, native_side, upscale, refines)
        limits.check_batch(*frame.size, len(prompts) * batch_size)

        photos = _photos(pictures, masks, frame.size, wrap) if masks or is_edit else []
        # A lone picture of a usual size goes to the GPU as bytes, which is a quarter of the traffic.
        is_small = len(pictures) == 1 and max(math.prod(input_size or ()), math.prod(frame.size)) <= _SMALL_PIXELS
        device = device if is_small and device.type == "cuda" else CPU
        pixels = (
            reading.to_pixels(picture, cover=frame.size, device=device) for picture in ([] if photos else pictures)
        )
        sources = [Source(fitting.fit(picture, *frame.size, wrap)) for picture in pixels]
        maps = (reading.to_pixels(control, "control_image", frame.size, is_map=True) for control in controls)
        controls = [Source(fitting.fit(control, *frame.size, wrap)) for control in maps]
        # At strength 1 nothing of the picture is left, unless custom angles start lower.
        uses_sources = strength < 1 or sigmas[0] < 1

        seeds = _seeds(settings, len(prompts), batch_size)
        if is_edit and _is_one_number(settings.seed):  # Frames share their noise, so that a clip does not flicker.
            seeds = seeds[:batch_size] * len(prompts)
        return cls(
            prompts=_repeated(prompts, batch_size),
            seeds=seeds,
            sources=_for_each(sources, len(seeds)) if uses_sources else None,
            photos=_for_each(photos, len(seeds)),
            frame=frame,
            sigmas=sigmas,
            guidance=guidance if is_sprint else cfg_scale,
            negative_prompt=settings.negative_prompt or "",
            negative_scale=max(1, negative_scale) if avoids_by_attention else 1,
            control_pictures=_for_each(controls, len(seeds)),
            control_strength=control_strength if controls else 0,
            instruction=settings.instruction,
            tile_size=checked_tile_size(settings.tile_size),
            wrap=wrap,
            source_prompts=_repeated(_source_prompts(settings, len(prompts)), batch_size) if is_edit else None,
            edit_scale=edit_scale if is_edit else 1,
        )

    @classmethod
    def _with_refinement(cls, settings: Settings, upscale: float, model: DenoiserSizes | None) -> "Request":
        """Return a draft's request. The strength is that of the second pass."""
        draft = cls.checked(replace(settings, upscale=None, strength=None), model)
        strength = _or_else(settings.strength, schedule.UPSCALE_STRENGTH)
        sigmas = _sigmas(settings.steps, strength, None, model)
        if strength == 0:
            raise SanaError("strength 0 would refine nothing; raise it, or leave upscale out")
        frame = draft.frame.enlarged(upscale, schedule.only_refines(strength))
        limits.check_batch(*frame.size, len(draft.seeds))
        return replace(draft, refinement=replace(draft, frame=frame, sigmas=sigmas))

    def part(self, places: Sequence[int]) -> "Request":
        """Return the request of some of the pictures."""
        lists = ("prompts", "seeds", "sources", "photos", "control_pictures", "source_prompts")
        chosen: dict[str, Any] = {name: [each[at] for at in places] for name in lists if (each := getattr(self, name))}
        return replace(self, **chosen)

    @property
    def needs_a_model(self) -> bool:
        """Return False at strength 0, where the result is the input."""
        return len(self.sigmas) > 1


def each_alone(settings: Settings) -> list[Settings]:
    """Return the settings that draw each picture of one prompt's batch on its own."""
    single = replace(settings, batch_size=1)
    return [
        replace(single, seed=seed.value, variation_seed=seed.variation if seed.variation_strength else None)
        for seed in _seeds(settings, 1, settings.batch_size)
    ]


def checked_tile_size(tile_size: Any) -> int | None:
    return None if tile_size is None else limits.check_whole("tile size", tile_size, limits.CELL, limits.MAX_SIDE)


def checked_wrap(seamless: Any) -> Wrap:
    return WRAPS[limits.check_choice("seamless", _or_else(seamless, "off"), WRAPS)]


def _or_else(value: Any, default: Any) -> Any:
    return default if value is None else value


def _check_types(settings: Settings) -> None:
    if settings.angles is not None and not _is_a_list(settings.angles):
        raise SanaError(f"angles must be a list such as [1.5708, 1.3, 0], not {type(settings.angles).__name__}")
    limits.check_text("negative_prompt", _or_else(settings.negative_prompt, ""))
    if _is_a_list(settings.trained_size):
        raise SanaError("trained_size must be True or False; give the size as width and height")


def _strength(settings: Settings, angles: list[float] | None, enlarges: bool) -> float:
    if settings.mask is not None and settings.image is None:
        raise SanaError("a mask needs a picture to repaint; give one (-i PICTURE), or leave the mask out")
    usual = 1.0 if settings.image is None else schedule.default_strength(angles, enlarges)
    strength = limits.check_number("strength", _or_else(settings.strength, usual), 0, 1)
    if settings.image is None and strength < 1:
        raise SanaError(
            f"strength {strength:g} needs a picture to start from; give one (-i PICTURE), or leave strength out"
        )
    return strength


def _sigmas(steps: Any, strength: float, angles: Any, model: DenoiserSizes | None) -> list[float]:
    steps = _or_else(steps, schedule.default_steps(model is None or model.is_sprint))
    if model is None or model.is_sprint:
        return schedule.flow_sigmas(schedule.angles(steps, strength, angles))
    if angles is not None:
        raise SanaError("angles (--sigmas) are Sprint's schedule, and this Sana is not Sprint; give steps instead")
    return schedule.shifted_sigmas(steps, strength, schedule.shift_for(model.native_side))


def _edit_sigmas(settings: Settings, angles: list[float] | None, model: DenoiserSizes | None) -> list[float]:
    if settings.image is None:
        raise SanaError("a source prompt describes a picture to edit; give one (-i), or leave the source prompt out")
    if model and not model.is_sprint:
        raise SanaError("editing needs Sprint, and this is plain Sana; use Sprint, or leave the source prompt out")
    if angles is not None:
        return _sigmas(None, _or_else(settings.strength, 1), angles, model)
    strength = _or_else(settings.strength, schedule.EDIT_STRENGTH)
    return schedule.flow_sigmas(schedule.edit_angles(_or_else(settings.steps, schedule.EDIT_STEPS), strength))


def _source_prompts(settings: Settings, count: int) -> list[str]:
    prompts = _one_or_one_each("source prompts", _prompts(settings.source_prompt), count)
    if not all(map(str.strip, prompts)):
        raise SanaError("the source prompt is empty; describe the picture as it is now")
    return prompts * (count // len(prompts))


def _is_a_list(value: Any) -> bool:
    if isinstance(value, np.ndarray | Tensor):
        return value.ndim > 0
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | dict | set)


def _prompts(prompt: Any) -> list[str]:
    if not (prompts := list(prompt) if _is_a_list(prompt) else [prompt]):
        raise SanaError("the list of prompts is empty; give at least one")
    return [limits.check_text("a prompt", text) for text in prompts]


def _seeds(settings: Settings, prompts: int, batch_size: int) -> list[Seed]:
    strength = limits.check_variation_strength(_or_else(settings.variation_strength, 0))
    seeds = _one_for_each("seed", settings.seed, prompts * batch_size)
    following = [(seed + 1) & limits.MAX_SEED for seed in seeds]
    variations = _one_for_each("variation seed", _or_else(settings.variation_seed, following), len(seeds))
    if strength == 0:
        return [Seed(seed) for seed in seeds]
    if _is_one_number(settings.seed):  # A prompt's variations all stray from its first seed.
        seeds = _repeated(seeds[::batch_size], batch_size)
    return [Seed(seed, variation, strength) for seed, variation in zip(seeds, variations, strict=True)]


def _is_one_number(seed: Any) -> bool:
    return not _is_a_list(seed) or (isinstance(seed, np.ndarray | Tensor) and len(seed) == 1)


def _one_for_each(name: str, seed: Any, count: int) -> list[int]:
    if _is_one_number(seed):
        first = limits.check_seed(seed, name)
        return [(first + number) & limits.MAX_SEED for number in range(count)]
    seeds = list(seed)
    if len(seeds) != count:
        raise SanaError(f"there are {len(seeds)} {name}s for {count} pictures; give one {name}, or one for each")
    return [limits.check_seed(number, name) for number in seeds]


def _unstacked(mask: Any, prompts: list[str]) -> Any:
    """Split a stack of masks, (count, height, width), which looks like one mask with its channels first."""
    if not isinstance(mask, np.ndarray | Tensor) or mask.ndim != 3 or mask.shape[2] in reading.CHANNEL_COUNTS:
        return mask
    return list(mask) if len(mask) == len(prompts) or len(mask) not in reading.CHANNEL_COUNTS else mask


def _one_or_one_each(name: str, given: Any, prompts: int) -> list[Any]:
    listed = [] if given is None else reading.as_list(given)
    if given is not None and len(listed) not in (1, prompts):
        raise SanaError(f"there are {len(listed)} {name} for {prompts} prompts; give one, or one for each prompt")
    return listed


def _photos(pictures: list[Any], masks: list[Any], size: Size, wrap: Wrap) -> list[Photo]:
    pairs = zip(cycle(pictures), cycle(masks or [None]))
    return [Photo(picture, mask, size, wrap) for picture, mask in islice(pairs, max(len(pictures), len(masks)))]


def _for_each(values: list[Any], pictures: int) -> list[Any] | None:
    """Return one for each picture. Those that share an input get the same object, so that it is encoded once."""
    return _repeated(values, pictures // len(values)) if values else None


def _repeated(values: list[Any], times: int) -> list[Any]:
    return [values[place // times] for place in range(len(values) * times)]
