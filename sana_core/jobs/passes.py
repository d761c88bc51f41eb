"""From a request to its results, in one or more passes of the model. A front end supplies the model as a `Draw`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import chain, groupby
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from ..devices.threads import Threads
from ..limits import CELL
from ..pictures import fitting, masks, regions, sizes
from ..pictures.photos import Canvas, Photo, paint, without_idle_alpha
from ..pictures.regions import Box, Mask
from ..pictures.transfer import from_signed
from .request import Request, Source

Batches = Iterator[Iterable[Tensor]]
# It encodes a request's sources, samples, and yields pictures from -1 to 1, all at the size that is drawn.
# An edit has one source, and first yields that as the autoencoder gives it back.
Draw = Callable[[Request], Batches]
Changed = TypeVar("Changed")
Patch = tuple[Box, Tensor, Tensor]  # where it lies, its pixels and their opacity

IDLE_EDIT = "An edit at strength 0 or edit scale 0 changes nothing. Raise that value."
_EDGE_CELLS = 64  # along a region. A soft edge is three of them wide.
_CHANGE_CELLS = 128
# An edit that moves a colour by less than the first leaves the photo alone. From the second on, it replaces it.
_CHANGES = (0.03, 0.08)


@torch.inference_mode()
def results(request: Request, draw: Draw) -> Iterator[Iterable[Canvas]]:
    """Yield batches of pictures at the size of the result."""
    if photos := request.photos:
        for photo, places in groupby(range(len(photos)), photos.__getitem__):
            yield from ([result] for result in _painted(request.part(list(places)), photo, draw))
    elif not request.needs_a_model:
        yield from ([source.pixels] for source in request.sources or ())
    elif request.refinement:
        for place, draft in enumerate(_one_by_one(_whole(request, draw))):
            yield from _whole(replace(request.refinement.part([place]), sources=[Source(draft)]), draw)
    else:
        yield from _whole(request, draw)


def as_drawn(request: Request) -> Request:
    """Return a request for one pass over the whole picture, whose inputs have the size that is drawn."""
    frame = request.frame

    def fitted(source: Source | Photo) -> Source:
        if isinstance(source, Source):
            return Source(frame.to_drawn(source.pixels, request.wrap))
        pixels = source.pixels(source.box, frame.drawn_size, request.wrap)
        return Source(pixels, source.mask.over(source.box) if source.mask else None)

    return replace(
        request,
        sources=each_once(fitted, request.sources or request.photos),
        control_pictures=each_once(fitted, request.control_pictures),
    )


def each_once(change: Callable[..., Changed], inputs: list[Source] | list[Photo] | None) -> list[Changed]:
    """Change each input. One that several pictures share is changed once, and they share the result."""
    return list(map(cache(change), inputs or ()))


def start_of(request: Request, encode: Callable[[Source], Tensor], channels: int) -> tuple[Tensor, Tensor | None]:
    """Return the latent that each picture of a pass starts from, and its mask in cells."""
    grid = [side // CELL for side in reversed(request.frame.drawn_size)]
    if not request.sources:
        return torch.zeros(1, channels, *grid, dtype=torch.float32).expand(len(request.seeds), -1, -1, -1), None
    masked = [source for source in request.sources if source.mask is not None]
    cells = each_once(lambda source: masks.to_cells(source.mask[..., 0], grid), masked)
    return torch.cat(each_once(encode, request.sources)), torch.cat(cells) if cells else None


def _whole(request: Request, draw: Draw) -> Batches:
    def finished(picture: Tensor) -> Tensor:
        # With no source to match, it can be cropped.
        if request.frame.is_scaled and request.sources is None and not any(request.wrap):
            return from_signed(fitting.cover(picture, *request.frame.size))
        return request.frame.from_drawn(from_signed(picture), request.wrap)

    return (map(finished, batch) for batch in draw(as_drawn(request)))


def _one_by_one(batches: Batches) -> Iterator[Tensor]:
    return chain.from_iterable(map(list, batches))  # A batch is checked once all of it has been read.


def _painted(request: Request, photo: Photo, draw: Draw) -> Iterator[Canvas]:
    """Yield the photo with what each seed draws. Only one result is held at a time."""
    frame = request.frame
    areas: list[tuple[Box, Mask | None]] = [(photo.box, photo.mask)]
    if photo.mask and frame.by_regions:
        parts = regions.split(photo.mask, frame.mask_padding, frame.native_side)
        areas = [
            (regions.region_around(part.box, frame.size, frame.mask_padding, frame.native_side), part) for part in parts
        ]
    drawn = [_patches(request, photo, box, mask, draw) for box, mask in areas if request.needs_a_model]
    with Threads(1) as pool:
        for _ in request.seeds:
            copy = pool.submit(photo.copy)  # For a large photo, that takes as long as a GPU draws.
            for patches in drawn:
                patch = next(patches)
                paint(copy.result(), *patch)
            yield without_idle_alpha(copy.result())


def _patches(request: Request, photo: Photo, box: Box, mask: Mask | None, draw: Draw) -> Iterator[Patch]:
    frame = request.frame
    size = sizes.nearest_trained_size(*box.size, frame.native_side) if frame.by_regions else frame.drawn_size
    source = Source(photo.pixels(box, size, request.wrap), mask.over(box) if mask else None)
    controls = each_once(
        lambda control: Source(fitting.stretch(box.of(control.pixels), *size, request.wrap)), request.control_pictures
    )
    sources = [source] * len(request.seeds)
    batches = draw(replace(request, frame=replace(frame, drawn_size=size), sources=sources, control_pictures=controls))
    pictures = map(from_signed, _one_by_one(batches))
    unedited = next(pictures) if request.source_prompts else None
    for picture in pictures:
        opacity = source.mask
        if unedited is not None:
            changed = _resized(_changed(picture, unedited).cpu(), *box.size)
            opacity = changed if opacity is None else changed.mul_(opacity)
        if frame.by_regions and source.mask is not None:
            picture = _with_a_soft_edge(picture, source.pixels, source.mask)
        assert opacity is not None
        # A region is resized on the device. A whole photo might not fit there.
        picture = picture.cpu() if sizes.is_large(*box.size, frame.native_side) else picture
        yield box, fitting.stretch(picture, *box.size, request.wrap).cpu(), opacity


def _changed(edited: Tensor, unedited: Tensor) -> Tensor:
    """Return how surely the edit changed each place. Both came through the autoencoder, so its softening cancels."""
    difference = _coarse((edited - unedited).abs().amax(3, keepdim=True), _CHANGE_CELLS)
    sureness = ((difference - _CHANGES[0]) / (_CHANGES[1] - _CHANGES[0])).clamp_(0, 1)
    return _blurred(F.max_pool2d(sureness, 3, stride=1, padding=1), 1)


def _with_a_soft_edge(picture: Tensor, source: Tensor, mask: Tensor) -> Tensor:
    """Carry the colours around a mask a little way into it.

    Fading to the photo's own pixels would bring back what was to be removed, or an outpainting's grey.
    """
    difference = _coarse(source.to(picture) - picture, _EDGE_CELLS)
    is_kept = (masks.to_cells(mask[..., 0], difference.shape[2:]) <= masks.FAINTEST).to(picture)
    # Beside the edge, about two fifths of the neighbours are kept. Further in there are fewer, so the change fades.
    change = _blurred(difference * is_kept, 3) / _blurred(is_kept, 3).clamp(min=0.4)
    return (picture + _resized(change, picture.shape[2], picture.shape[1])).clamp_(0, 1)


def _coarse(pixels: Tensor, cells: int) -> Tensor:
    """Return (1, channels, rows, columns), with so many cells along the longer side."""
    grid = [max(1, round(side * cells / max(pixels.shape[1:3]))) for side in pixels.shape[1:3]]
    return F.interpolate(pixels.movedim(3, 1), grid, mode="bilinear", antialias=True)


def _blurred(coarse: Tensor, reach: int) -> Tensor:
    return F.avg_pool2d(F.pad(coarse, [reach] * 4, mode="replicate"), 2 * reach + 1, stride=1)


def _resized(coarse: Tensor, width: int, height: int) -> Tensor:
    return F.interpolate(coarse, (height, width), mode="bilinear").movedim(1, 3)
