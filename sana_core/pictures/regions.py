"""Where in a large photo to draw: around each group of masked pixels, with a margin for the model to see."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from .masks import FAINTEST
from .sizes import Size, nearest_trained_size

MAX_REGIONS = 32
_MARGIN = 1 / 4  # of the longer side of what is masked
_MOST_ZOOM = 4  # A smaller region would be a blur once it is enlarged to a trained size.
_CELLS = 64  # Masked pixels are first grouped in so many cells along a side.


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @property
    def size(self) -> Size:
        return self.right - self.left, self.bottom - self.top

    def of(self, pixels: Tensor) -> Tensor:
        return pixels[:, self.top : self.bottom, self.left : self.right]

    def moved(self, right: int, down: int) -> "Box":
        return Box(self.left + right, self.top + down, self.right + right, self.bottom + down)

    def grown(self, margin: int) -> "Box":
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def meets(self, other: "Box") -> bool:
        return (
            self.left <= other.right
            and other.left <= self.right
            and self.top <= other.bottom
            and other.top <= self.bottom
        )

    def joined(self, other: "Box") -> "Box":
        return Box(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))


class Mask(NamedTuple):
    """A mask that is 0 outside a box, so that its cost does not grow with the photo."""

    box: Box
    values: Tensor  # (1, height, width, 1)

    def over(self, box: Box) -> Tensor:
        """Return its values in another box, which must overlap its own."""
        ours = self.box
        padding = (ours.left - box.left, box.right - ours.right, ours.top - box.top, box.bottom - ours.bottom)
        return F.pad(self.values, (0, 0, *padding))


def split(mask: Mask, padding: int | None, native_side: int) -> list[Mask]:
    """Return the parts of a mask that lie so far apart that their margins do not meet."""
    cell = -(-max(mask.box.size) // _CELLS)
    is_masked = F.max_pool2d(mask.values[..., 0], cell, ceil_mode=True)[0] > FAINTEST
    runs = F.pad(is_masked, (1, 1)).diff().nonzero().reshape(-1, 4) * cell  # where each starts and ends in its row
    boxes = _grouped([Box(left, top, right, top + cell) for top, left, _, right in runs.tolist()], padding, native_side)
    wider = cell
    while len(boxes) > MAX_REGIONS:
        wider *= 2
        boxes = _grouped(boxes, wider, native_side)
    return [_trimmed(box.moved(*mask.box[:2]), box.of(mask.values)) for box in boxes]


def _grouped(boxes: list[Box], padding: int | None, native_side: int) -> list[Box]:
    groups: dict[Box, Box] = {}  # Each has itself with its margin.
    for box in boxes:
        padded = _padded(box, padding, native_side)
        while near := next((group for group, its_padded in groups.items() if its_padded.meets(padded)), None):
            del groups[near]
            box = box.joined(near)
            padded = _padded(box, padding, native_side)
        groups[box] = padded
    return list(groups)


def _trimmed(box: Box, values: Tensor) -> Mask:
    rows, columns = ((values[0, ..., 0].amax(axis) > FAINTEST).nonzero() for axis in (1, 0))
    inner = Box(int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1)
    return Mask(inner.moved(*box[:2]), inner.of(values))


def _padded(box: Box, padding: int | None, native_side: int) -> Box:
    side = max(box.size)
    return box.grown(round(max(side * _MARGIN, (native_side / _MOST_ZOOM - side) / 2)) if padding is None else padding)


def region_around(box: Box, photo: Size, padding: int | None, native_side: int) -> Box:
    """Add the margin, and widen it to a trained shape. At the photo's edge, the region moves inwards."""
    padded = _padded(box, padding, native_side)
    whole = Box(0, 0, *photo)
    # There the inner side gets both margins. So much would push the mask off the centre, where the model draws.
    if padding is None and padded.joined(whole) != whole:
        padded = box.grown((box.left - padded.left) // 2)
    width, height = map(min, padded.size, photo)
    shape = nearest_trained_size(width, height, native_side)
    zoom = max(width / shape[0], height / shape[1])
    width, height = (min(round(side * zoom), most) for side, most in zip(shape, photo, strict=True))
    left = min(max(0, (box.left + box.right - width) // 2), photo[0] - width)
    top = min(max(0, (box.top + box.bottom - height) // 2), photo[1] - height)
    return Box(left, top, left + width, top + height)
