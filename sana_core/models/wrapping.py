"""Seamless pictures. If every convolution sees the opposite edge in place of zeros, the picture is a torus."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..errors import SanaError

Span = tuple[int, int]


class Wrap(NamedTuple):
    """Which sides of a picture close on themselves."""

    rows: bool = False
    columns: bool = False


NO_WRAP = Wrap()
WRAPS = {"off": NO_WRAP, "x": Wrap(columns=True), "y": Wrap(rows=True), "both": Wrap(True, True)}


def wrap_named(name: Any) -> Wrap:
    if not isinstance(name, str) or name not in WRAPS:
        raise SanaError(f"seamless cannot be {name!r}; use x, y or both")
    return WRAPS[name]


def window(x: Tensor, rows: Span, columns: Span) -> Tensor:
    """Return a part of (batch, height, width, channels). Past an edge, it goes on from the opposite one."""
    for axis, (start, stop) in enumerate((rows, columns), 1):
        if start >= 0 and stop <= x.shape[axis]:
            x = x.narrow(axis, start, stop - start)
        else:
            x = x.index_select(axis, torch.arange(start, stop, device=x.device) % x.shape[axis])
    return x
