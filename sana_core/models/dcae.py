"""DC-AE, the autoencoder, as two lists of stages that `tiling` can run whole or in pieces."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from ..runtime.devices import wide
from ..weights.checkpoint import Checkpoint
from ..weights.components import Component
from .layers import HEAD_SIZE, Conv, Depthwise, GatedFeedForward, Layer, Linear, Norm, slot
from .network import Network

LATENT_SCALE = 0.41407
LEVELS = 6  # resolutions, from the picture's to the latent's
GRAPHS = 2
_COLOURS = 3
_WIDE_VIEW = 5


@dataclass(frozen=True)
class Level:
    channels: int
    blocks: int
    attends: bool


@dataclass(frozen=True)
class AutoencoderSizes:
    latent_channels: int
    decoder: tuple[Level, ...]
    encoder: tuple[Level, ...] | None
    shuffles: bool = False  # DC-AE-Lite's decoder doubles by pixel shuffle
    ends_in_silu: bool = False

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "AutoencoderSizes":
        encoder = _levels(checkpoint, "encoder.down_blocks") if checkpoint.has("encoder.") else None
        decoder = _levels(checkpoint, "decoder.up_blocks")
        shuffles = checkpoint.size(f"decoder.up_blocks.{LEVELS - 2}.0.conv.weight") == 4 * decoder[-2].channels
        activation = checkpoint.config.get("decoder_conv_act_fn") or ("silu" if shuffles else "relu")
        if activation not in ("relu", "silu"):
            raise checkpoint.error(f"its config gives decoder_conv_act_fn as {activation!r}; use relu or silu")
        sizes = cls(checkpoint.size("decoder.conv_in.weight", 1), decoder, encoder, shuffles, activation == "silu")
        for levels in filter(None, (sizes.decoder, sizes.encoder)):
            widths = [level.channels for level in levels]
            doubling = all(deeper in (own, 2 * own, 4 * own) for own, deeper in pairwise(widths))
            if not doubling or widths[-1] % sizes.latent_channels:
                raise checkpoint.damaged(f"its stages have the widths {widths}, which no DC-AE has")
        return sizes


def _levels(checkpoint: Checkpoint, stem: str) -> tuple[Level, ...]:
    levels = []
    # Lite's decoder has no blocks at the picture's own size: its last convolution does the last doubling.
    skips_first = stem.startswith("decoder") and checkpoint.has("decoder.conv_out.conv.")
    for number in range(skips_first, LEVELS):
        prefix, resamples = f"{stem}.{number}.", number < LEVELS - 1
        first = f"{prefix}{int(resamples and stem.startswith('decoder'))}."
        attends = checkpoint.has(first + "attn.")
        channels = checkpoint.size(first + ("attn.to_q.weight" if attends else "conv1.weight"))
        if attends and channels % HEAD_SIZE:
            raise checkpoint.damaged(f"tensor {first}attn.to_q.weight does not divide into attention heads")
        levels.append(Level(channels, checkpoint.count(prefix) - resamples, attends))
    return (Level(levels[0].channels, 0, False), *levels) if skips_first else tuple(levels)


class Stage(Layer):
    """A step from picture to picture, (batch, height, width, channels), that says how far it looks."""

    zoom = Fraction(1)  # output cells for each input cell, along a side
    reach = 1  # input cells that it reads beyond its own, on each side
    footprint = 0  # values that it holds at its peak for each input cell

    def halo(self, after: int) -> int:
        """The input cells needed around a tile, for the output to be right `after` cells around it."""
        return after + self.reach


class ResBlock(Stage):
    reach = 2

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.footprint = 3 * channels
        self.conv1 = Conv(channels, channels)
        self.conv2 = Conv(channels, channels, bias=False)
        self.norm = Norm(channels, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        assert self.conv1.bias is not None
        return self.norm(self.conv2(ops.bias_silu(self.conv1(x, with_bias=False), self.conv1.bias)), residual=x)


class WideView(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.proj_in = Depthwise(channels, _WIDE_VIEW, bias=False)
        self.proj_out = nn.ParameterDict({"weight": slot(channels, HEAD_SIZE)})

    def forward(self, x: Tensor) -> Tensor:
        return ops.multiscale(x, self.proj_in.taps, self.proj_out["weight"])


class MultiscaleAttention(Layer):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.to_q, self.to_k, self.to_v = (Linear(channels, channels, bias=False) for _ in range(3))
        self.to_qkv_multiscale = nn.Sequential(WideView(3 * channels))
        self.to_out = Linear(2 * channels, channels, bias=False)
        self.norm_out = Norm(channels, bias=True)

    def siblings(self) -> dict[str, Sequence[Linear]]:
        return {"qkv": (self.to_q, self.to_k, self.to_v)}

    def heads(self, x: Tensor) -> Sequence[Tensor]:
        """Queries, keys and values. Whatever the layers are called, they take turns along the channels."""
        both = self.to_qkv_multiscale(self.project("qkv", x))
        return both.flatten(1, 2).unflatten(2, (-1, 3, HEAD_SIZE)).unbind(3)

    def forward(self, x: Tensor, sums: Tensor | None) -> Tensor:
        query, key, value = self.heads(x)
        mixed = ops.attention_apply(query, ops.attention_sums(key, value) if sums is None else sums)
        return self.norm_out(self.to_out(mixed).view(x.shape), residual=x)


class AttentionBlock(Stage):
    """The only stage that sees the whole picture. Given the whole picture's `sums`, it is local too."""

    reach = _WIDE_VIEW // 2 + 1

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.footprint = 22 * channels
        self.attn = MultiscaleAttention(channels)
        self.conv_out = GatedFeedForward(channels, 4 * channels, norm=True)

    def sums(self, x: Tensor, rows: slice) -> Tensor:
        """What these rows of `x` add to the attention's sums."""
        _, key, value = self.attn.heads(x)
        tokens = slice(rows.start * x.shape[2], rows.stop * x.shape[2])
        return ops.attention_sums(key[:, tokens], value[:, tokens]).sum(1, keepdim=True)

    def forward(self, x: Tensor, sums: Tensor | None = None) -> Tensor:
        return self.conv_out(self.attn(x, sums))


class Upsample(Stage):
    """A nearest-neighbour doubling and a 3x3 convolution, run as four 2x2 convolutions on the small picture."""

    zoom = Fraction(2)

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.footprint = inputs + 10 * outputs
        self.conv = Conv(inputs, outputs)

    def halo(self, after: int) -> int:
        return after // 2 + 1

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.derive("phases", lambda: self._phases(x.dtype)) if x.is_cuda else self._phases(x.dtype)
        return ops.upsample_shuffle(ops.conv(x, weight), bias, x, True)

    def _phases(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Of the three taps along a side, two always land on the same small cell."""

        def fold(weight: Tensor, axis: int) -> tuple[Tensor, Tensor]:
            before, middle, after = weight.unbind(axis)
            return torch.stack([before, middle + after], axis), torch.stack([before + middle, after], axis)

        phases = [phase.to(dtype) for rows in fold(self.conv.weight.to(wide(dtype)), 2) for phase in fold(rows, 3)]
        assert self.conv.bias is not None
        return torch.cat(phases).contiguous(memory_format=torch.channels_last), self.conv.bias.repeat(4)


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
        weight, bias = self.derive("phases", self._phases) if x.is_cuda else self._phases()
        return ops.upsample_shuffle(ops.conv(x, weight), bias, x, False)

    def _phases(self) -> tuple[Tensor, Tensor]:
        assert self.conv.bias is not None
        weight, bias = (each.unflatten(0, (-1, 4)).transpose(0, 1) for each in (self.conv.weight, self.conv.bias))
        return weight.flatten(0, 1).contiguous(memory_format=torch.channels_last), bias.flatten()


class Downsample(Stage):
    zoom = Fraction(1, 2)

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.footprint = 3 * inputs
        self.conv = Conv(inputs, outputs, stride=2)

    def halo(self, after: int) -> int:
        return 2 * after + 2  # even, so that a tile's stride lines up with the picture's

    def forward(self, x: Tensor) -> Tensor:
        result = self.conv(x)
        # The shortcut: each channel's four cells become one, two or four channels, averaging neighbours to fit.
        kept = result.shape[3] // x.shape[3]
        cells = x.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).permute(0, 1, 3, 5, 2, 4)
        for _ in range({4: 0, 2: 1, 1: 2}[kept]):
            cells = cells[..., 0] + cells[..., 1]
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
        # Tensor cores take channels in eights.
        outputs = int(_COLOURS * self.zoom**2)
        weight = F.pad(self.conv.weight, (0, 0) * 3 + (0, -outputs % 8))
        assert self.conv.bias is not None
        x = F.silu(self.norm(x), inplace=True) if self.silu else self.norm(x, relu=True)
        return ops.conv(x, weight)[..., :outputs] + self.conv.bias.to(x.dtype)


class ShuffleExit(PictureExit):
    zoom = Fraction(2)

    def halo(self, after: int) -> int:
        return (after + 1) // 2 + 1

    def forward(self, x: Tensor) -> Tensor:
        return F.pixel_shuffle(super().forward(x).permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1).contiguous()


def _blocks(level: Level) -> list[Stage]:
    return [(AttentionBlock if level.attends else ResBlock)(level.channels) for _ in range(level.blocks)]


class Decoder(nn.Module):
    def __init__(self, sizes: AutoencoderSizes) -> None:
        super().__init__()
        levels, self.silu = sizes.decoder, sizes.ends_in_silu
        groups = [_blocks(level) for level in levels]
        for group, level, deeper in zip(groups, levels, levels[1:], strict=False):
            if level.blocks:
                group.insert(0, (ShuffleUpsample if sizes.shuffles else Upsample)(deeper.channels, level.channels))
        self.conv_in = Conv(sizes.latent_channels, levels[-1].channels)
        self.up_blocks = nn.ModuleList(map(nn.ModuleList, groups))
        self.norm_out = Norm(levels[0].channels, bias=True)
        last = Conv(levels[0].channels, _COLOURS if levels[0].blocks else 4 * _COLOURS)
        self.conv_out = last if levels[0].blocks else nn.ModuleDict({"conv": last})
        self.body = [stage for group in reversed(groups) for stage in group]

    def stages(self) -> list[Stage]:
        if isinstance(self.conv_out, Conv):
            last = PictureExit(self.norm_out, self.conv_out, self.silu)
        else:
            last = ShuffleExit(self.norm_out, cast(Conv, self.conv_out["conv"]), self.silu)
        return [Entry(self.conv_in, shortcut=True), *self.body, last]


class Encoder(nn.Module):
    def __init__(self, levels: Sequence[Level], latent_channels: int) -> None:
        super().__init__()
        groups = [_blocks(level) for level in levels]
        for group, level, deeper in zip(groups, levels, levels[1:], strict=False):
            group.append(Downsample(level.channels, deeper.channels))
        self.conv_in = Conv(_COLOURS, levels[0].channels)
        self.down_blocks = nn.ModuleList(map(nn.ModuleList, groups))
        self.conv_out = Conv(levels[-1].channels, latent_channels)
        self.body = [stage for group in groups for stage in group]

    def stages(self) -> list[Stage]:
        return [Entry(self.conv_in, shortcut=False), *self.body, LatentExit(self.conv_out)]


class Autoencoder(Network):
    component = Component.VAE

    def __init__(self, sizes: AutoencoderSizes, dtype: torch.dtype) -> None:
        super().__init__(dtype, graph_patience=3, most_graphs=GRAPHS)
        self.sizes = sizes
        self.decoder = Decoder(sizes)
        self.encoder = Encoder(sizes.encoder, sizes.latent_channels) if sizes.encoder else None

    def reserve_bytes(self) -> int:
        doubling = [stage for stage in self.decoder.body if isinstance(stage, Upsample | ShuffleUpsample)]
        phases = sum(stage.conv.weight.numel() for stage in doubling)
        return (phases if self.sizes.shuffles else phases * 16 // 9) * self.dtype.itemsize
