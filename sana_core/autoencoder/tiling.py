"""Running an autoencoder's stages in bounded memory, with the same result as running them whole.

Local stages run on tiles with a halo as wide as they can see. A global stage runs in bands, twice: first to add
up its sums, then as a local stage. A seamless picture's halo comes from its opposite edge.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import groupby, pairwise, product
from math import prod
from typing import cast

import torch
from torch import Tensor

from ..models.autoencoder import GlobalStage, Stage
from ..ops.wrapping import NO_WRAP, Span, Wrap, window

Report = Callable[[float], None]  # It gets the share of a stage that has just been done.


@dataclass(frozen=True)
class _Step:
    apply: Callable[[Tensor], Tensor]
    zoom: Fraction
    halo: int  # input cells that must be right around the tile


def peak_values(stages: Sequence[Stage], cells: int) -> int:
    """Return the most values held at once when `stages` run whole on an input of so many cells."""
    peak = 0
    for stage in stages:
        peak = max(peak, cells * stage.footprint)
        cells = cells * stage.zoom.numerator**2 // stage.zoom.denominator**2
    return peak


def run(stages: Sequence[Stage], x: Tensor, budget: int, report: Report, wrap: Wrap = NO_WRAP) -> Tensor:
    """Apply the stages to (batch, height, width, channels), holding about `budget` values for each picture."""
    if peak_values(stages, x.shape[1] * x.shape[2]) <= budget:
        if not any(wrap):
            for stage in stages:
                x = stage(x)
                report(1)
            return x
        budget = sys.maxsize  # A halo adds little to a picture that fits, so it stays one tile.
    for is_global, neighbours in groupby(stages, lambda stage: isinstance(stage, GlobalStage)):
        if is_global:
            for stage in neighbours:
                x = _in_bands(cast(GlobalStage, stage), x, budget, report, wrap)
        else:
            x = _in_tiles(list(neighbours), x, budget, report, wrap)
    return x


def _in_bands(stage: GlobalStage, x: Tensor, budget: int, report: Report, wrap: Wrap) -> Tensor:
    height, width = x.shape[1:3]
    rows = budget // (stage.footprint * width)
    if rows >= height and not any(wrap):
        return run([stage], x, budget, report)
    bands = _spans(height, max(stage.reach, rows - 2 * stage.reach), 1)
    partial_sums = []
    left, right = _widened((0, width), stage.reach, width, wrap.columns)
    for start, stop in bands:
        top, bottom = _widened((start, stop), stage.reach, height, wrap.rows)
        band = window(x, (top, bottom), (left, right)).contiguous()
        partial_sums.append(stage.sums(band, slice(start - top, stop - top), slice(-left, width - left)))
        report(0)
    step = _Step(partial(stage, sums=torch.stack(partial_sums).sum(0)), stage.zoom, stage.reach)
    return _assemble([step], x, bands, [(0, width)], report, wrap)


def _in_tiles(stages: Sequence[Stage], x: Tensor, budget: int, report: Report, wrap: Wrap) -> Tensor:
    steps: list[_Step] = []
    for stage in reversed(stages):
        steps.insert(0, _Step(stage, stage.zoom, stage.halo(steps[0].halo if steps else 0)))
    unit = prod(step.zoom for step in steps).denominator  # A tile must hold whole cells of the output.
    height, width = x.shape[1:3]
    down = [(0, height)]
    across = [(0, width)]
    least = -(-max(steps[0].halo, 1) // unit) * unit  # Smaller tiles would be nearly all halo.
    while _tile_peak(stages, steps, down, across, wrap) > budget and _longest(down + across) > least:
        if _longest(down) >= _longest(across):
            down = _spans(height, _longest(down) - unit, unit)
        else:
            across = _spans(width, _longest(across) - unit, unit)
    return _assemble(steps, x, down, across, report, wrap)


def _tile_peak(
    stages: Sequence[Stage], steps: Sequence[_Step], down: list[Span], across: list[Span], wrap: Wrap
) -> float:
    peak = 0.0
    zoom = 1.0
    halos = [2 if wraps else min(2, len(spans) - 1) for spans, wraps in zip((down, across), wrap, strict=True)]
    for stage, step in zip(stages, steps, strict=True):
        sides = (_longest(spans) * zoom + count * step.halo for spans, count in zip((down, across), halos, strict=True))
        peak = max(peak, prod(sides) * stage.footprint)
        zoom = zoom * float(step.zoom)
    return peak


def _longest(spans: list[Span]) -> int:
    return max(stop - start for start, stop in spans)


def _spans(size: int, most: int, unit: int) -> list[Span]:
    """Return nearly equal pieces of at most `most` cells, which start at multiples of `unit`."""
    units = size // unit
    count = -(-units // max(1, most // unit))
    return list(pairwise(units * piece // count * unit for piece in range(count + 1)))


def _widened(span: Span, halo: int, size: int, wraps: bool) -> Span:
    start, stop = span
    return (start - halo, stop + halo) if wraps else (max(0, start - halo), min(size, stop + halo))


def _assemble(
    steps: Sequence[_Step], x: Tensor, down: list[Span], across: list[Span], report: Report, wrap: Wrap
) -> Tensor:
    zoom = prod(step.zoom for step in steps)
    share = 1 / (len(down) * len(across))
    result = None
    for rows, columns in product(down, across):
        piece = x
        for step, spans in zip([*steps, None], _windows(steps, x, rows, columns, wrap), strict=True):
            piece = window(piece, *spans)
            if step:
                piece = step.apply(piece.contiguous())
                report(share)
        if share == 1:
            return piece
        if result is None:
            result = piece.new_empty(len(x), int(x.shape[1] * zoom), int(x.shape[2] * zoom), piece.shape[3])
        window(result, _zoomed(rows, zoom), _zoomed(columns, zoom)).copy_(piece)
    assert result is not None
    return result


def _windows(steps: Sequence[_Step], x: Tensor, rows: Span, columns: Span, wrap: Wrap) -> Iterator[tuple[Span, Span]]:
    """Return what to keep of the piece before each step, and after the last. A change of scale trims the halo."""

    def along(span: Span, size: int, wraps: bool) -> Iterator[Span]:
        held = (0, size)
        for number, step in enumerate(steps):
            keep = _widened(span, step.halo, size, wraps) if number == 0 or step.zoom != 1 else held
            yield keep[0] - held[0], keep[1] - held[0]
            span = _zoomed(span, step.zoom)
            held = _zoomed(keep, step.zoom)
            size = int(size * step.zoom)
        yield span[0] - held[0], span[1] - held[0]

    return zip(along(rows, x.shape[1], wrap.rows), along(columns, x.shape[2], wrap.columns), strict=True)


def _zoomed(span: Span, zoom: Fraction | int) -> Span:
    return int(span[0] * zoom), int(span[1] * zoom)
