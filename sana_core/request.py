"""One call's settings, checked and completed before any model is touched."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image
from torch import Tensor

from . import limits
from .errors import SanaError
from .models.denoiser import DenoiserSizes
from .pictures import images
from .sampling import schedule

DEFAULT_SIDE = 1024


@dataclass(frozen=True)
class Request:
    prompts: list[str]  # one for each picture
    seeds: list[int]
    width: int
    height: int
    levels: list[float]
    guidance: float
    pixels: Tensor | None  # the picture to start from, fitted
    negative_prompt: str

    @classmethod
    def checked(
        cls,
        prompt: str | Sequence[str],
        *,
        width: int | None,
        height: int | None,
        steps: int | None,
        guidance: float,
        seed: int | Sequence[int],
        batch_size: int,
        image: Image.Image | None,
        strength: float | None,
        angles: Sequence[float] | None,
        negative_prompt: str = "",
        model: DenoiserSizes | None = None,
    ) -> "Request":
        """Until the `model` is known, the settings are checked as Sprint's."""
        limits.check_guidance(guidance)
        limits.check_whole("batch size", batch_size, 1, limits.MAX_BATCH)
        if strength is None:
            strength = 1.0 if image is None else schedule.DEFAULT_STRENGTH
        levels = _levels(steps, strength, angles, model)
        if image is None and strength < 1:
            raise SanaError(f"strength {strength:g} needs a picture to start from; give one, or leave strength out")

        pixels = None if image is None else images.to_pixels(image)
        usual = DEFAULT_SIDE if model is None else model.native_side
        limits.check_size(*(usual if side is None else side for side in (width, height)))
        if pixels is not None:
            width, height = images.size_for(pixels, width, height)
        width, height = width or usual, height or usual
        distinct = list(prompt) if isinstance(prompt, Sequence) and not isinstance(prompt, str) else [prompt]
        limits.check_size(width, height, len(distinct) * batch_size)
        prompts = [each for each in distinct for _ in range(batch_size)]
        # At strength 1 nothing of the picture is left, unless custom angles start lower.
        starts_from_noise = strength == 1 and levels[0] >= 1
        pixels = None if pixels is None or starts_from_noise else images.fit(pixels, width, height)
        return cls(prompts, _seeds(seed, len(prompts)), width, height, levels, float(guidance), pixels, negative_prompt)

    def unchanged_input(self) -> list[Image.Image] | None:
        """The result, if the strength is 0 and so no model is needed."""
        if len(self.levels) > 1 or self.pixels is None:
            return None
        return [images.Arriving(self.pixels).image() for _ in self.prompts]


def _levels(
    steps: int | None, strength: float, angles: Sequence[float] | None, model: DenoiserSizes | None
) -> list[float]:
    if model is None or model.is_sprint:
        return schedule.flow_levels(
            schedule.angles(schedule.DEFAULT_STEPS if steps is None else steps, strength, angles)
        )
    if angles is not None:
        raise SanaError("angles (--sigmas) are Sprint's schedule, and this Sana is not Sprint; give steps instead")
    steps = schedule.DEFAULT_PLAIN_STEPS if steps is None else steps
    return schedule.shifted_levels(steps, strength, schedule.shift_for(model.native_side))


def _seeds(seed: int | Sequence[int], count: int) -> list[int]:
    if not isinstance(seed, Sequence):
        limits.check_seed(seed)
        return [(int(seed) + number) & limits.MAX_SEED for number in range(count)]
    if len(seed) != count:
        raise SanaError(f"there are {len(seed)} seeds for {count} pictures; give one seed, or one for each")
    for each in seed:
        limits.check_seed(each)
    return list(seed)
