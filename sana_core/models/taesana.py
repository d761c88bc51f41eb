"""TAESANA, a tiny autoencoder for Sana's latents. Its own pictures run from 0 to 1, and its latents are scaled."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from ..limits import DEFAULT_SIDE
from ..weights.checkpoint import Checkpoint
from ..weights.variants import MINIATURE_SIDE
from .autoencoder import LATENT_SCALE, Autoencoder, Stage
from .layers import Conv
from .stages import COLOURS, Halving, Upsample

# The positions of the convolutions that change the width. Between them lie blocks, and layers without weights.
_DECODER_POSITIONS = (1, 7, 12, 17, 22, 27)
_ENCODER_POSITIONS = (0, 2, 5, 9, 13)
_LATENT_BOUND = 3.0
_MINIATURE_DECODER = (32, 32, 24, 16, 16, 8)


@dataclass(frozen=True)
class TaesanaSizes:
    latent_channels: int
    decoder: tuple[int, ...]  # widths, from the latent to the picture
    encoder: tuple[int, ...] | None

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "TaesanaSizes":
        def widths(half: str, positions: Sequence[int]) -> tuple[int, ...]:
            return tuple(checkpoint.size(f"{half}.{position}.conv.weight") for position in positions)

        encoder = widths("encoder", _ENCODER_POSITIONS) if checkpoint.has("encoder.") else None
        return cls(checkpoint.size("decoder.1.conv.weight", 1), widths("decoder", _DECODER_POSITIONS), encoder)


def _rectified(conv: Conv, x: Tensor, residual: Tensor | None = None) -> Tensor:
    assert conv.bias is not None
    return conv.ops.rectified_conv(x, conv.weight_on(x.device), conv.bias, residual)


class Block(Stage):
    reach = 3

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.footprint = 3 * channels
        self.convs = [Conv(channels, channels) for _ in range(3)]
        self.conv = nn.ModuleDict({str(2 * number): conv for number, conv in enumerate(self.convs)})

    def forward(self, x: Tensor) -> Tensor:
        first, second, third = self.convs
        hidden = _rectified(first, x)
        hidden = _rectified(second, hidden)
        return _rectified(third, hidden, residual=x)


class Projection(Stage):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.footprint = 2 * max(inputs, outputs)
        self.conv = Conv(inputs, outputs)


class LatentEntry(Projection):
    def forward(self, x: Tensor) -> Tensor:
        return _rectified(self.conv, torch.tanh(x * (LATENT_SCALE / _LATENT_BOUND)) * _LATENT_BOUND)


class PictureExit(Projection):
    def forward(self, x: Tensor) -> Tensor:
        assert self.conv.bias is not None
        return self.ops.colour_conv(x, self.conv.weight_on(x.device), self.conv.bias) * 2 - 1


class LatentExit(Projection):
    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x) / LATENT_SCALE


class RectifiedHalving(Halving):
    def forward(self, x: Tensor) -> Tensor:
        assert self.conv.bias is not None
        return self.ops.bias_relu(self.conv(x, with_bias=False), self.conv.bias)


class PictureEntry(RectifiedHalving):
    def __init__(self, outputs: int) -> None:
        super().__init__(COLOURS, outputs)
        self.footprint += outputs // 4

    def forward(self, x: Tensor) -> Tensor:
        return super().forward((x + 1) / 2)


def _decoder(widths: Sequence[int], latent_channels: int) -> dict[int, Stage]:
    stages: dict[int, Stage] = {1: LatentEntry(latent_channels, widths[0])}
    for position, (width, next_width) in zip(_DECODER_POSITIONS[1:], pairwise(widths), strict=True):
        stages |= {position - 4 + number: Block(width) for number in range(3)}
        stages[position] = Upsample(width, next_width, bias=False, shortcut=False)
    return stages | {28: Block(widths[-1]), 29: PictureExit(widths[-1], COLOURS)}


def _encoder(widths: Sequence[int], latent_channels: int) -> dict[int, Stage]:
    stages: dict[int, Stage] = {
        0: PictureEntry(widths[0]),
        2: RectifiedHalving(widths[0], widths[1]),
        4: Block(widths[1]),
    }
    for position, (last_width, width) in zip(_ENCODER_POSITIONS[2:], pairwise(widths[1:]), strict=True):
        stages[position] = Halving(last_width, width, bias=False)
        stages |= {position + 1 + number: Block(width) for number in range(3)}
    return stages | {17: LatentExit(widths[-1], latent_channels)}


def _by_position(stages: dict[int, Stage]) -> nn.ModuleDict:
    return nn.ModuleDict({str(position): stage for position, stage in stages.items()})


class Taesana(Autoencoder):
    whole_file_advice = "put taesana_encoder.pth beside it"

    def __init__(self, sizes: TaesanaSizes, dtype: torch.dtype) -> None:
        native_side = MINIATURE_SIDE if sizes.decoder == _MINIATURE_DECODER else DEFAULT_SIDE
        super().__init__(dtype, sizes.latent_channels, native_side)
        self.decoder = _by_position(_decoder(sizes.decoder, sizes.latent_channels))
        self.encoder = _by_position(_encoder(sizes.encoder, sizes.latent_channels) if sizes.encoder else {})

    @property
    def label(self) -> str:
        return "TAESANA"

    @property
    def kind(self) -> str:
        return self.label

    @property
    def can_encode(self) -> bool:
        return len(self.encoder) > 0

    def encoder_stages(self) -> Sequence[Stage]:
        return cast(list[Stage], list(self.encoder.values()))

    def decoder_stages(self) -> Sequence[Stage]:
        return cast(list[Stage], list(self.decoder.values()))
