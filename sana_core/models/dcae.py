"""DC-AE, the autoencoder that Sana was trained with.

Chen et al., "Deep Compression Autoencoder for Efficient High-Resolution Diffusion Models", arXiv 2410.10733.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, groupby
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..limits import DEFAULT_SIDE, MINIATURE_SIDE
from ..ops.convolution import ResWeights
from ..ops.float8 import NORMED_CHANNELS, Float8Chain
from .autoencoder import Autoencoder, GlobalStage, Stage
from .layers import FLOAT8_COPY, HEAD_SIZE, Conv, Depthwise, GatedFeedForward, Layer, Linear, Norm, placeholder
from .stages import COLOURS, Halving, Upsample, shortcut_matrix, to_colours

LEVELS = 6  # resolutions, from the picture's to the latent's
_MULTISCALE_KERNEL = 5
_MINIATURE_DECODER = [(16, 1), (16, 1), (32, 2), (32, 1), (64, 2), (128, 2)]  # channels and blocks


@dataclass(frozen=True)
class Level:
    channels: int
    blocks: int
    attends: bool


@dataclass(frozen=True)
class DCAESizes:
    latent_channels: int
    decoder: tuple[Level, ...]
    encoder: tuple[Level, ...] | None
    shuffles: bool = False  # DC-AE-Lite's decoder doubles by pixel shuffle
    ends_in_silu: bool = False


class ResBlock(Stage):
    reach = 2

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.footprint = 3 * channels
        self.conv1 = Conv(channels, channels)
        self.conv2 = Conv(channels, channels, bias=False)
        self.norm = Norm(channels, bias=True)

    def weights_for(self, x: Tensor) -> ResWeights:
        first, second = (conv.weight_on(x.device).to(x.dtype) for conv in (self.conv1, self.conv2))
        assert self.conv1.bias is not None and self.norm.bias is not None
        return ResWeights(first, self.conv1.bias, second, self.norm.gain, self.norm.bias, self.norm.eps)

    def forward(self, x: Tensor) -> Tensor:
        return self.ops.res_block(x, self.weights_for(x))


class Float8Blocks(Stage):
    """ResBlocks in a row, each of which hands the next its input in FP8."""

    def __init__(self, blocks: list[ResBlock]) -> None:
        super().__init__()
        self.blocks, self.reach = blocks, sum(block.reach for block in blocks)
        channels = len(blocks[0].conv1.weight)
        self.footprint = (3 if channels <= NORMED_CHANNELS else 5) * channels

    def forward(self, x: Tensor) -> Tensor:
        chain = self.derive(FLOAT8_COPY, lambda: Float8Chain.of([block.weights_for(x) for block in self.blocks]))
        return self.blocks[0].ops.float8_res_blocks(x, chain)


def _with_float8_blocks(stages: Sequence[Stage]) -> list[Stage]:
    joined: list[Stage] = []
    for in_float8, neighbours in groupby(stages, lambda stage: stage.in_float8):
        run = list(neighbours)
        joined += [Float8Blocks(cast(list[ResBlock], run))] if in_float8 else run
    return joined


class MultiscaleProjection(Layer):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.proj_in = Depthwise(channels, _MULTISCALE_KERNEL, bias=False)
        self.proj_out = nn.ParameterDict({"weight": placeholder(channels, HEAD_SIZE)})

    def forward(self, x: Tensor) -> Tensor:
        return self.ops.multiscale(x, self.proj_in.taps, self.proj_out["weight"])


class MultiscaleAttention(Layer):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.to_q = Linear(channels, channels, bias=False)
        self.to_k = Linear(channels, channels, bias=False)
        self.to_v = Linear(channels, channels, bias=False)
        self.to_qkv_multiscale = nn.Sequential(MultiscaleProjection(3 * channels))
        self.to_out = Linear(2 * channels, channels, bias=False)
        self.norm_out = Norm(channels, bias=True)

    def fusable_groups(self) -> dict[str, Sequence[Linear]]:
        return {"qkv": (self.to_q, self.to_k, self.to_v)}

    def heads(self, x: Tensor) -> Sequence[Tensor]:
        """Return queries, keys and values. As trained, they alternate along the channels, whichever layer gave them."""
        both = self.to_qkv_multiscale(self.project("qkv", x))
        return both.flatten(1, 2).unflatten(2, (-1, 3, HEAD_SIZE)).unbind(3)

    def forward(self, x: Tensor, sums: Tensor | None) -> Tensor:
        query, key, value = self.heads(x)
        mixed = self.ops.attention_apply(query, self.ops.attention_sums(key, value) if sums is None else sums)
        return self.norm_out(self.to_out(mixed).view(x.shape), residual=x)


class AttentionBlock(GlobalStage):
    reach = _MULTISCALE_KERNEL // 2 + 1

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.footprint = 22 * channels
        self.attn = MultiscaleAttention(channels)
        self.conv_out = GatedFeedForward(channels, 4 * channels, norm=True)

    def sums(self, x: Tensor, rows: slice, columns: slice) -> Tensor:
        _, *keys_and_values = self.attn.heads(x)
        key, value = (each.unflatten(1, x.shape[1:3])[:, rows, columns].flatten(1, 2) for each in keys_and_values)
        return self.ops.attention_sums(key, value).sum(1, keepdim=True)

    def forward(self, x: Tensor, sums: Tensor | None = None) -> Tensor:
        return self.conv_out(self.attn(x, sums))


class ShuffleUpsample(Stage):
    """A 3x3 convolution to four times the channels, which become the four cells of the doubled picture."""

    zoom = Fraction(2)

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.footprint = inputs + 10 * outputs
        self.conv = Conv(inputs, 4 * outputs)

    def halo(self, after: int) -> int:
        return (after + 1) // 2 + 1

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.derive("phases", lambda: self._phases(x)) if x.is_cuda else self._phases(x)
        return self.ops.upsample_shuffle(self.ops.conv(x, weight), bias, False)

    def _phases(self, x: Tensor) -> tuple[Tensor, Tensor]:
        assert self.conv.bias is not None
        weight = self.conv.weight_on(x.device).to(x.dtype)
        weight = weight + F.pad(shortcut_matrix(weight, len(weight)), (1, 1, 1, 1))
        weight, bias = (each.unflatten(0, (-1, 4)).transpose(0, 1) for each in (weight, self.conv.bias))
        return weight.flatten(0, 1).contiguous(memory_format=torch.channels_last), bias.flatten()


class Downsample(Halving):
    def forward(self, x: Tensor) -> Tensor:
        result = self.conv(x)
        # The shortcut: each channel's four cells become one, two or four channels, averaging neighbours to fit.
        kept = result.shape[3] // x.shape[3]
        cells = x.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).permute(0, 1, 3, 5, 2, 4)
        if kept <= 2:
            cells = cells[..., 0] + cells[..., 1]  # left and right
        if kept == 1:
            cells = cells[..., 0] + cells[..., 1]  # upper and lower
        return result.unflatten(3, cells.shape[3:]).add_(cells, alpha=kept / 4).flatten(3)


class Entry(Stage):
    """The first convolution. The decoder's also adds its input, with each channel repeated."""

    def __init__(self, conv: Conv, shortcut: bool) -> None:
        super().__init__()
        self.conv, self.shortcut, self.footprint = conv, shortcut, 2 * len(conv.weight)

    def forward(self, x: Tensor) -> Tensor:
        result = self.conv(x)
        return (result.unflatten(3, (x.shape[3], -1)) + x[..., None]).flatten(3) if self.shortcut else result


class LatentExit(Stage):
    def __init__(self, conv: Conv) -> None:
        super().__init__()
        self.conv, self.footprint = conv, 2 * conv.weight.shape[1]

    def forward(self, x: Tensor) -> Tensor:
        result = self.conv(x)
        return result.add_(x.unflatten(3, (result.shape[3], -1)).mean(-1))


class PictureExit(Stage):
    def __init__(self, norm: Norm, conv: Conv, silu: bool) -> None:
        super().__init__()
        self.norm, self.conv, self.silu, self.footprint = norm, conv, silu, 3 * conv.weight.shape[1]

    def forward(self, x: Tensor) -> Tensor:
        return to_colours(self.conv, F.silu(self.norm(x), inplace=True) if self.silu else self.norm(x, relu=True))


class ShuffleExit(PictureExit):
    zoom = Fraction(2)

    def halo(self, after: int) -> int:
        return (after + 1) // 2 + 1

    def forward(self, x: Tensor) -> Tensor:
        return F.pixel_shuffle(super().forward(x).permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1).contiguous()


def _blocks(level: Level) -> list[Stage]:
    return [(AttentionBlock if level.attends else ResBlock)(level.channels) for _ in range(level.blocks)]


class Decoder(nn.Module):
    def __init__(self, sizes: DCAESizes) -> None:
        super().__init__()
        levels, self.silu = sizes.decoder, sizes.ends_in_silu
        groups = [_blocks(level) for level in levels]
        for group, level, deeper in zip(groups, levels, levels[1:], strict=False):
            if level.blocks:
                group.insert(0, (ShuffleUpsample if sizes.shuffles else Upsample)(deeper.channels, level.channels))
        self.conv_in = Conv(sizes.latent_channels, levels[-1].channels)
        self.up_blocks = nn.ModuleList(map(nn.ModuleList, groups))
        self.norm_out = Norm(levels[0].channels, bias=True)
        last = Conv(levels[0].channels, COLOURS if levels[0].blocks else 4 * COLOURS)
        self.conv_out = last if levels[0].blocks else nn.ModuleDict({"conv": last})
        self.stages = [Entry(self.conv_in, shortcut=True), *chain.from_iterable(reversed(groups)), self._exit()]

    def _exit(self) -> Stage:
        if isinstance(self.conv_out, Conv):
            return PictureExit(self.norm_out, self.conv_out, self.silu)
        return ShuffleExit(self.norm_out, cast(Conv, self.conv_out["conv"]), self.silu)


class Encoder(nn.Module):
    def __init__(self, levels: Sequence[Level], latent_channels: int) -> None:
        super().__init__()
        groups = [_blocks(level) for level in levels]
        for group, level, deeper in zip(groups, levels, levels[1:], strict=False):
            group.append(Downsample(level.channels, deeper.channels))
        self.conv_in = Conv(COLOURS, levels[0].channels)
        self.down_blocks = nn.ModuleList(map(nn.ModuleList, groups))
        self.conv_out = Conv(levels[-1].channels, latent_channels)
        self.stages = [Entry(self.conv_in, shortcut=False), *chain.from_iterable(groups), LatentExit(self.conv_out)]


class DCAE(Autoencoder):
    def __init__(self, sizes: DCAESizes, dtype: torch.dtype) -> None:
        is_miniature = [(level.channels, level.blocks) for level in sizes.decoder] == _MINIATURE_DECODER
        kind = "DC-AE-Lite" if sizes.shuffles else "DC-AE"
        super().__init__(kind, dtype, sizes.latent_channels, MINIATURE_SIDE if is_miniature else DEFAULT_SIDE)
        self.sizes = sizes
        self.decoder = Decoder(sizes)
        self.encoder = Encoder(sizes.encoder, sizes.latent_channels) if sizes.encoder else None

    def encoder_stages(self) -> Sequence[Stage]:
        return self.encoder.stages if self.encoder else []

    def decoder_stages(self) -> Sequence[Stage]:
        return self.derive("stages", lambda: _with_float8_blocks(self.decoder.stages))

    def float8_layers(self) -> Sequence[Layer]:
        blocks = (stage for stage in self.decoder.stages if isinstance(stage, ResBlock | AttentionBlock))
        return [block if isinstance(block, ResBlock) else block.conv_out.conv_inverted for block in blocks]

    def occasional_parts(self) -> Sequence[nn.Module]:
        return [self.encoder] if self.encoder else []
