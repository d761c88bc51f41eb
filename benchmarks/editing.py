"""How well the miniature recolours a shape and leaves it in place, by an edit and by image-to-image."""

import math
import random
import statistics
from collections.abc import Iterator

import torch

from sana_core import Pipeline
from sana_core.pictures.transfer import from_signed, to_images
from tools.training import shapes
from tools.training.judge import COLOURS, SHAPES, judge

_PICTURES = 30


def outcomes(mini: Pipeline, edits: bool, seed: int = 0) -> Iterator[tuple[bool, float]]:
    """Yield whether each shape has the asked colour, and how many pixels its centre has moved."""
    rng, names = random.Random(seed), list(COLOURS)
    for number in range(_PICTURES):
        (old, new, background), shape = rng.sample(range(len(names)), 3), rng.randrange(len(SHAPES))
        placement = shapes.place(torch.tensor([[rng.uniform(-1, 1) for _ in range(3)]]))
        cover = shapes.coverage(placement, shapes.one_hot(torch.tensor([shape])), shapes.SIDE)
        painted = shapes.paint(shapes.PALETTE[[background], :, None, None], shapes.PALETTE[[old]], cover)
        (picture,) = to_images([from_signed(painted.permute(0, 2, 3, 1))])
        source, target = (f"a {names[each]} {SHAPES[shape]} on a {names[background]} background" for each in (old, new))
        (result,) = mini(target, image=picture, seed=number, source_prompt=source if edits else None)
        yield judge(result).colour == names[new], math.dist(judge(picture).centre, judge(result).centre)


if __name__ == "__main__":
    for name, edits in (("edit", True), ("image-to-image", False)):
        right, moves = zip(*outcomes(Pipeline.load("mini", dtype="float32"), edits), strict=True)
        median, most = statistics.median(moves), max(moves)
        print(f"{name}: {sum(right)} of {len(right)} right; moved {median:.1f} px at the median, {most:.1f} at most")
