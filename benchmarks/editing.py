"""How well an edit recolours a shape of the miniature's and leaves it in place, beside image-to-image."""

import math
import random
import statistics
from collections.abc import Iterator

from sana_core import Pipeline
from tools.training.judge import COLOURS, SHAPES, judge

_PICTURES = 30


def outcomes(mini: Pipeline, edits: bool) -> Iterator[tuple[bool, float]]:
    """Yield whether each shape has the asked colour, and how many pixels its centre has moved."""
    rng = random.Random(0)
    for seed in range(_PICTURES):
        (old, new, background), shape = rng.sample(list(COLOURS), 3), rng.choice(list(SHAPES))
        source, target = (f"a {colour} {shape} on a {background} background" for colour in (old, new))
        (picture,) = mini(source, seed=seed)
        (result,) = mini(target, image=picture, seed=1000 + seed, source_prompt=source if edits else None)
        yield judge(result).colour == new, math.dist(judge(picture).centre, judge(result).centre)


if __name__ == "__main__":
    for name, edits in (("edit", True), ("image-to-image", False)):
        right, moves = zip(*outcomes(Pipeline.load("mini", dtype="float32"), edits), strict=True)
        print(
            f"{name}: {sum(right)} of {len(right)} right; moved {statistics.median(moves):.1f} px, at most {max(moves):.1f}"
        )
