"""Draws batches of anti-aliased shapes. Pictures are (batch, 3, side, side) in [-1, 1]; lengths are in pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tools.training.judge import COLOURS, SHAPES

SIDE = 256
PALETTE = torch.tensor(list(COLOURS.values())) / 127.5 - 1
EDGE_WIDTH = 2.0


def place(unit: Tensor) -> Tensor:
    """Maps (batch, 3) numbers in [-1, 1] to the centre's x and y and the radius, in a picture of `SIDE`."""
    return torch.tensor([SIDE / 2, SIDE / 2, 60.0]) + unit * torch.tensor([20.0, 20.0, 12.0])


def coverage(placement: Tensor, kind: Tensor, side: int, stride: int = 1) -> Tensor:
    """How much of each pixel the shape covers. `kind` weighs `SHAPES`, so one shape can morph into another."""
    axis = (torch.arange(side // stride) + 0.5) * stride
    centre_x, centre_y, radius = placement.T[..., None, None, None]
    x, y = (axis - centre_x).abs(), axis[:, None] - centre_y
    circle = (x * x + y * y).sqrt() - radius
    square = torch.maximum(x, y.abs()) - 0.9 * radius
    y = y - 0.25 * radius  # centres the triangle's height rather than its mass
    triangle = torch.maximum(y, 0.866 * x - 0.5 * y) - 0.68 * radius
    weights = kind.T[..., None, None, None]
    distance = weights[0] * circle + weights[1] * square + weights[2] * triangle
    return (0.5 - distance / max(EDGE_WIDTH, stride)).clamp(0, 1)


def paint(background: Tensor, colour: Tensor, cover: Tensor) -> Tensor:
    return torch.lerp(background, colour[..., None, None], cover)


def one_hot(shape: Tensor) -> Tensor:
    return F.one_hot(shape, len(SHAPES)).float()


def random_kinds(count: int) -> Tensor:
    """Mostly pure shapes, and some morphs."""
    first, second = one_hot(torch.randint(len(SHAPES), (2, count)))
    return torch.lerp(first, second, torch.rand(count, 1) * (torch.rand(count, 1) < 0.2))


def random_colours(count: int) -> Tensor:
    """Mostly named colours, and some from anywhere in the cube."""
    named = PALETTE[torch.randint(len(PALETTE), (count,))]
    return torch.where(torch.rand(count, 1) < 0.6, named, torch.rand(count, 3) * 2 - 1)


def clutter(count: int, side: int, stride: int = 1, layers: int = 2, washed: float = 0.15) -> Tensor:
    """Shapes anywhere in the frame. A `washed` share lies on smooth colour, which stands in for photographs."""
    knots = int(torch.randint(2, side // 16, ()))
    wash = F.interpolate(torch.randn(count, 3, knots, knots), size=side // stride, mode="bilinear")
    wash = 0.4 * wash * (torch.rand(count, 1, 1, 1) < washed)
    picture = (random_colours(count)[..., None, None] + wash).clamp(-1, 1)
    for _ in range(layers):
        placement = torch.rand(count, 3) * torch.tensor([side, side, 50.0]) + torch.tensor([0, 0, 28.0])
        picture = paint(picture, random_colours(count), coverage(placement, random_kinds(count), side, stride))
    return picture


def single_shapes(count: int, side: int) -> Tensor:
    """One shape near the centre of a plain background."""
    placement = place(torch.rand(count, 3) * 2 - 1) - torch.tensor([1, 1, 0]) * (SIDE - side) / 2
    cover = coverage(placement, random_kinds(count), side)
    return paint(random_colours(count)[..., None, None], random_colours(count), cover)
