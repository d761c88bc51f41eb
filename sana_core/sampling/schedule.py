"""Schedules: Sprint's trigflow angles with the flow sigmas that they stand for, and plain Sana's shifted sigmas."""

import math
from collections.abc import Sequence
from itertools import pairwise

from ..errors import SanaError
from ..limits import MAX_STEPS, check_number, check_whole

FIRST_ANGLE = 1.5708  # the reference's value, a little past pi/2
MIDDLE_ANGLE = 1.3
DEFAULT_STEPS = 2
DEFAULT_GUIDANCE = 4.5
DEFAULT_NEGATIVE_SCALE = 5.0
DEFAULT_STRENGTH = 0.75
UPSCALE_STRENGTH = 0.25
MOST_REFINING_STRENGTH = 0.4  # Up to here a picture of any size is only sharpened. Beyond, a large one turns to haze.
EDIT_STEPS = 4
EDIT_STRENGTH = 0.7
_LAST_EDIT_SHARE = 0.45  # of the first angle
_ROUNDING = 1e-6  # Without it, a strength that lands on an angle could run that angle twice.


def default_steps(is_sprint: bool) -> int:
    return DEFAULT_STEPS if is_sprint else 20


def angles(steps: int = DEFAULT_STEPS, strength: float = 1.0, custom: Sequence[float] | None = None) -> list[float]:
    """Return one falling angle for each model call, then zero. Strength 0 leaves only the zero."""
    steps, strength = _checked_steps_and_strength(steps, strength)
    whole = default_schedule(steps) if custom is None else _checked(custom)
    if strength in (0, 1):
        return whole if strength else [0.0]
    first = strength * FIRST_ANGLE
    return [first, *(angle for angle in whole[:-1] if angle < first - _ROUNDING), 0.0]


def default_strength(custom: Sequence[float] | None, enlarges: bool = False) -> float:
    """Return the strength of image-to-image. Custom angles that start below the usual one's are run as given."""
    usual = UPSCALE_STRENGTH if enlarges else DEFAULT_STRENGTH
    return 1.0 if custom is not None and _checked(custom)[0] < usual * FIRST_ANGLE else usual


def only_refines(strength: float, custom: Sequence[float] | None = None) -> bool:
    return angles(strength=strength, custom=custom)[0] <= MOST_REFINING_STRENGTH * FIRST_ANGLE + _ROUNDING


def edit_angles(steps: int, strength: float) -> list[float]:
    """Return angles that fall evenly and stop well above zero, where the prompts would no longer differ."""
    steps, strength = _checked_steps_and_strength(steps, strength)
    shares = (1 - (1 - _LAST_EDIT_SHARE) * step / max(1, steps - 1) for step in range(steps if strength else 0))
    return [*(strength * FIRST_ANGLE * share for share in shares), 0.0]


def default_schedule(steps: int, first: float = FIRST_ANGLE, middle: float = MIDDLE_ANGLE) -> list[float]:
    if steps == 2:
        return [first, middle, 0.0]
    return [first * (steps - step) / steps for step in range(steps + 1)]


def flow_sigmas(schedule: Sequence[float]) -> list[float]:
    """Return the share of noise in the sample at each angle."""
    return [math.sin(angle) / (math.sin(angle) + math.cos(angle)) for angle in schedule]


def shift_for(native_side: int) -> float:
    return 6.0 if native_side >= 4096 else 3.0


def shifted_sigmas(steps: int, strength: float, shift: float) -> list[float]:
    """Return even steps from `strength` to zero, bent towards the noisy end. This is KSampler's "simple" schedule."""
    steps, strength = _checked_steps_and_strength(steps, strength)
    times = (strength * (steps - step) / steps for step in range(steps if strength else 0))
    return [*(shift * time / (1 + (shift - 1) * time) for time in times), 0.0]


def _checked_steps_and_strength(steps: int, strength: float) -> tuple[int, float]:
    return check_whole("steps", steps, 1, MAX_STEPS), check_number("strength", strength, 0, 1)


def _checked(custom: Sequence[float]) -> list[float]:
    check_whole("the number of angles", len(custom), 1, MAX_STEPS + 1)
    whole = [check_number("an angle", angle, 0, FIRST_ANGLE + _ROUNDING) for angle in custom]
    if whole[-1] != 0:
        whole.append(0.0)
    if len(whole) < 2 or any(later >= earlier for earlier, later in pairwise(whole)):
        raise SanaError(f"the angles must fall at every step, as in {FIRST_ANGLE},{MIDDLE_ANGLE},0; got {whole}")
    return whole
