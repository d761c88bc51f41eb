"""Encoding and decoding with any autoencoder, in pieces where memory is short."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import torch
from torch import Tensor

from ..devices.hardware import ROOMY_BYTES, is_out_of_memory, upload
from ..errors import SanaError, log
from ..limits import CELL, check_latent, check_size
from ..models.autoencoder import Autoencoder, Stage
from ..ops.wrapping import NO_WRAP, Wrap
from ..runtime.runner import AUTOENCODER_GRAPHS, Runner
from . import tiling

Progress = Callable[[float], None]  # the share that is done

_MOST_VALUES = 7 * 2**28  # 2048 px runs whole. cuDNN slows down on larger tensors.
_USUAL_VALUES = 7 * 2**26  # a little over 1024 px: the most for a graph, and on a CPU
_LEAST_VALUES = 2**22
_INT8_TILE = 672  # the least that leaves whole the attention of a 1024 px picture
# Shares of free memory. Tiles come in many sizes, each of which the allocator caches, so they need more slack.
_WHOLE_SHARE = 0.7
_TILE_SHARE = 0.35


def decode(
    vae: Runner[Autoencoder],
    latents: Tensor,
    tile: int | None = None,
    progress: Progress | None = None,
    wrap: Wrap = NO_WRAP,
) -> Iterator[Tensor]:
    """Yield each unscaled latent as a picture (1, height, width, 3) from -1 to 1, on the network's device.

    `tile` asks for no more memory than a picture with sides of so many pixels would take.
    """
    check_latent(latents, vae.network.latent_channels)
    check_size(latents.shape[3] * CELL, latents.shape[2] * CELL, len(latents))
    return _run_each(vae, vae.network.decoder_stages, latents.permute(0, 2, 3, 1), CELL, tile, progress, wrap)


def encode(
    vae: Runner[Autoencoder],
    pictures: Tensor,
    tile: int | None = None,
    progress: Progress | None = None,
    wrap: Wrap = NO_WRAP,
) -> Tensor:
    """Turn pictures (batch, height, width, 3) from -1 to 1 into unscaled latents, on the network's device."""
    check_can_encode(vae)
    check_size(pictures.shape[2], pictures.shape[1], len(pictures))
    latents = _run_each(vae, vae.network.encoder_stages, pictures, 1, tile, progress, wrap)
    return torch.cat(list(latents)).permute(0, 3, 1, 2).contiguous()


def check_can_encode(vae: Runner[Autoencoder]) -> None:
    if not vae.network.encoder_stages:
        fix = (
            "put taesana_encoder.pth beside it" if vae.network.kind == "TAESANA" else "use a whole one: dc-ae-f16.gguf"
        )
        raise SanaError(f"this file holds only the decoder; to encode pictures, {fix}")


def working_bytes(vae: Runner[Autoencoder], height: int, width: int) -> int:
    """Return what it takes to run a picture of this size whole. Less will do, at some cost in time."""
    values = tiling.peak_values(vae.network.decoder_stages, height * width // CELL**2)
    return int(min(values, _MOST_VALUES) * vae.network.dtype.itemsize / _WHOLE_SHARE)


def _values_that_fit(free: int | None, whole: int, dtype: torch.dtype) -> int:
    """Return how many values to hold at once, of the `whole` that a picture would take."""
    if free is None:
        return min(whole, _USUAL_VALUES)
    if whole * dtype.itemsize <= free * _WHOLE_SHARE:
        return whole
    return min(whole, max(_LEAST_VALUES, int(free * _TILE_SHARE) // dtype.itemsize))


def _room(vae: Runner[Autoencoder]) -> tuple[int | None, bool]:
    """Return the free bytes, and whether they leave room for graphs. If they do not, the graphs are dropped."""
    free = vae.free_bytes()
    in_graphs = AUTOENCODER_GRAPHS * _USUAL_VALUES * vae.network.dtype.itemsize / _WHOLE_SHARE if vae.graphs else 0
    is_roomy = free is not None and free + in_graphs >= ROOMY_BYTES
    if not is_roomy:
        vae.graphs.clear()
    return free, is_roomy


def _run_each(
    vae: Runner[Autoencoder],
    stages: Sequence[Stage],
    batch: Tensor,
    cell: int,  # pixels along a side of one of the input's cells
    tile: int | None,
    progress: Progress | None,
    wrap: Wrap,
) -> Iterator[Tensor]:
    """Run the pictures one at a time. One fills a GPU already, and so its result cannot depend on its batch."""
    room = cache(partial(_room, vae))
    done = 0.0
    # On a CPU, int8's products are so fast that tiles cost less than fresh memory for a whole picture.
    tile = _INT8_TILE if tile is None and vae.is_int8 and vae.device.type == "cpu" else tile
    limit = min(_MOST_VALUES, _MOST_VALUES if tile is None else tiling.peak_values(stages, max(1, tile // cell) ** 2))

    def report(share: float) -> None:
        nonlocal done
        done += share / len(stages) / len(batch)
        vae.check_cancelled()
        if progress:
            progress(min(done, 1.0))

    def run(item: Tensor) -> Tensor:
        nonlocal limit
        free, is_roomy = room()
        item = item.to(vae.network.dtype).contiguous()
        whole = tiling.peak_values(stages, item.shape[1] * item.shape[2])
        while True:
            budget = min(limit, _values_that_fit(free, whole, vae.network.dtype))
            try:
                if not (is_roomy and vae.graphs.usable_on(vae.device) and budget == whole <= _USUAL_VALUES):
                    return tiling.run(stages, item, budget, report, wrap)
                run_whole = partial(tiling.run, stages, budget=whole, report=lambda *_: None, wrap=wrap)
                result = vae.graphs.run(run_whole, [item], context=wrap)
                report(len(stages))
                return result
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or budget <= _LEAST_VALUES:
                    raise
            limit = budget // 2
            log.info("The %s ran out of memory, and goes on in smaller tiles", vae.label)

    for item in batch.split(1):
        yield vae.run(partial(run, upload(item, vae.device)))
