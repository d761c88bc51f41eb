"""Sana's denoiser: a transformer with linear self-attention, softmax cross-attention and a gated feed-forward."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from ..devices import free_memory, upload, wide
from ..errors import SanaError
from ..ops.graphs import MAX_GRAPHS
from ..parts import Part
from ..weights.checkpoint import Checkpoint
from .layers import HEAD_SIZE, GatedFeedForward, Layer, Linear, Norm, slot
from .network import Network

_LAYER_NORM_EPS = 1e-6
_SINUSOID_WIDTH = 256
_GUIDANCE_SCALE = 0.1
_TEXT_BUCKETS = (64, 320)  # a graph serves every prompt up to its bucket
_GRAPH_TOKENS = 8192  # beyond this the GPU is the bottleneck, and a graph would only hold memory


@dataclass(frozen=True)
class DenoiserSizes:
    width: int
    blocks: int
    hidden: int
    cross_heads: int
    text_width: int
    latent_channels: int

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "DenoiserSizes":
        width = checkpoint.size("patch_embed.proj.weight")
        cross_heads = checkpoint.setting("num_cross_attention_heads", 20 if width == 2240 else 16)
        if width % HEAD_SIZE or width % cross_heads:
            raise checkpoint.damaged(f"its width, {width}, does not divide into attention heads")
        return cls(
            width=width,
            blocks=checkpoint.count("transformer_blocks."),
            hidden=checkpoint.size("transformer_blocks.0.ff.conv_depth.weight") // 2,
            cross_heads=cross_heads,
            text_width=checkpoint.size("caption_projection.linear_1.weight", 1),
            latent_channels=checkpoint.size("proj_out.weight"),
        )


class TwoLinears(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.linear_1 = Linear(inputs, width)
        self.linear_2 = Linear(width, width)


class ScalarEmbedder(TwoLinears):
    def __init__(self, width: int) -> None:
        super().__init__(_SINUSOID_WIDTH, width)

    def forward(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        half = _SINUSOID_WIDTH // 2
        rates = torch.arange(half, device=values.device, dtype=values.dtype).mul_(-math.log(10000) / half).exp_()
        phases = values[:, None] * rates
        waves = torch.cat([phases.cos(), phases.sin()], -1).to(dtype)
        return self.linear_2(F.silu(self.linear_1(waves)))


class TimeEmbedding(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.timestep_embedder = ScalarEmbedder(width)
        self.guidance_embedder = ScalarEmbedder(width)
        self.linear = Linear(width, 6 * width)

    def forward(self, level: Tensor, guidance: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The blocks' six modulations, and the embedding that modulates the output."""
        embedded = self.timestep_embedder(level, dtype) + self.guidance_embedder(guidance * _GUIDANCE_SCALE, dtype)
        return self.linear(F.silu(embedded)).unflatten(1, (6, -1)), embedded


class Attention(Layer):
    def __init__(self, width: int, bias: bool) -> None:
        super().__init__()
        self.to_q, self.to_k, self.to_v = (Linear(width, width, bias) for _ in range(3))
        self.norm_q, self.norm_k = Norm(width), Norm(width)
        self.to_out = nn.Sequential(Linear(width, width))


class SelfAttention(Attention):
    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project("qkv", x, (self.to_q, self.to_k, self.to_v)).chunk(3, -1)
        query, key, value = (each.unflatten(2, (-1, HEAD_SIZE)) for each in (query, self.norm_k(key), value))
        return self.to_out(ops.attention_apply(query, ops.attention_sums(key, value), self.norm_q.weight))


class CrossAttention(Attention):
    def forward(self, x: Tensor, key: Tensor, value: Tensor, lengths: Tensor) -> Tensor:
        query = self.norm_q(self.to_q(x)).unflatten(2, key.shape[2:])
        return self.to_out(ops.cross_attention(query, key, value, lengths))


class Block(nn.Module):
    """The denoiser runs these parts itself, as each addition to the stream is fused with the next part's norm."""

    def __init__(self, sizes: DenoiserSizes) -> None:
        super().__init__()
        self.scale_shift_table = slot(6, sizes.width)  # shift, scale and gate, for attn1 and then for ff
        self.attn1 = SelfAttention(sizes.width, bias=False)
        self.attn2 = CrossAttention(sizes.width, bias=True)
        self.ff = GatedFeedForward(sizes.width, sizes.hidden)


class Denoiser(Network):
    part = Part.DENOISER

    def __init__(self, sizes: DenoiserSizes, dtype: torch.dtype) -> None:
        # One picture is at most four calls, so a size that never comes back is never recorded.
        super().__init__(dtype, graph_patience=5)
        self.sizes = sizes
        self.patch_embed = nn.ModuleDict({"proj": Linear(sizes.latent_channels, sizes.width)})
        self.time_embed = TimeEmbedding(sizes.width)
        self.caption_projection = TwoLinears(sizes.text_width, sizes.width)
        self.caption_norm = Norm(sizes.width)
        self.blocks = [Block(sizes) for _ in range(sizes.blocks)]
        self.transformer_blocks = nn.ModuleList(self.blocks)
        self.scale_shift_table = slot(2, sizes.width)
        self.proj_out = Linear(sizes.width, sizes.latent_channels)

    def forward(self, latent: Tensor, text: Tensor, lengths: Tensor, level: Tensor, guidance: Tensor) -> Tensor:
        """The flow's velocity, shaped like `latent`. Each picture attends to its first `lengths` rows of `text`."""
        batch, _, height, width = latent.shape
        modulation, embedded = self.time_embed(level, guidance, self.dtype)
        tables = self.derive("tables", lambda: torch.stack([block.scale_shift_table for block in self.blocks]))
        modulations = tables[:, None] + modulation
        keys, values = self._text_keys_and_values(text.to(self.dtype))

        branch = self.patch_embed["proj"](latent.flatten(2).mT.to(self.dtype).contiguous())
        stream, gate = torch.zeros_like(branch, dtype=wide(self.dtype)), None
        for number, (block, own) in enumerate(zip(self.blocks, modulations, strict=True)):
            self.pulse(branch)
            stream, x = ops.add_modulated(branch, stream, gate, own[:, 0:2], _LAYER_NORM_EPS)
            branch = block.attn1(x)
            stream, x = ops.add_modulated(branch, stream, own[:, 2], None, _LAYER_NORM_EPS)
            branch = block.attn2(x, keys[:, :, number], values[:, :, number], lengths)
            stream, x = ops.add_modulated(branch, stream, None, own[:, 3:5], _LAYER_NORM_EPS)
            branch, gate = block.ff(x.view(batch, height, width, -1)).flatten(1, 2), own[:, 5]
        _, x = ops.add_modulated(branch, stream, gate, self.scale_shift_table + embedded[:, None], _LAYER_NORM_EPS)
        return self.proj_out(x).mT.unflatten(2, (height, width))

    def _text_keys_and_values(self, text: Tensor) -> tuple[Tensor, Tensor]:
        """For all blocks at once, as (batch, tokens, block, heads, head size)."""
        projection = self.caption_projection
        text = self.caption_norm(projection.linear_2(F.gelu(projection.linear_1(text), approximate="tanh")))
        layers = [block.attn2 for block in self.blocks]
        keys = self.project("keys", text, [layer.to_k for layer in layers]).unflatten(2, (len(layers), -1))
        values = self.project("values", text, [layer.to_v for layer in layers])
        gains = self.derive("gains", lambda: torch.stack([layer.norm_k.weight for layer in layers]))
        shape = (*text.shape[:2], len(layers), self.sizes.cross_heads, -1)
        return ops.rms_norm(keys, gains, layers[0].norm_k.eps).view(shape), values.view(shape)

    def denoise(self, noisy: Tensor, level: Tensor, guidance: Tensor, text: Tensor, lengths: Tensor) -> Tensor:
        """The clean latent that `noisy` points to. All inputs have one entry for each picture."""
        self.check_inputs(noisy, text)
        device, kind = self.device, wide(self.dtype)
        noisy, level, guidance = (upload(each, device).to(kind) for each in (noisy, level, guidance))
        text, lengths = upload(text, device), upload(lengths, device).int()
        bucket = next((size for size in _TEXT_BUCKETS if size >= text.shape[1]), None)
        if bucket and noisy[:, 0].numel() <= _GRAPH_TOKENS and self.graphs.usable_on(device):
            inputs = (noisy, F.pad(text, (0, 0, 0, bucket - text.shape[1])), lengths, level, guidance)
            velocity = self.guarded(lambda: self.graphs.run(self.forward, inputs))
        else:
            velocity = self.guarded(lambda: self.forward(noisy, text, lengths, level, guidance))
        return torch.addcmul(noisy, level.view(-1, 1, 1, 1), velocity, value=-1)

    def check_inputs(self, latent: Tensor, text: Tensor) -> None:
        check_latent(latent, self.sizes.latent_channels)
        if text.ndim != 3 or text.shape[2] != self.sizes.text_width:
            raise SanaError(
                f"this conditioning is from another model: it is {text.shape[-1]} wide and this denoiser takes"
                f" {self.sizes.text_width}; encode the prompt with the Gemma 2 that belongs to it"
            )

    def working_bytes(self, tokens: int) -> int:
        return tokens * (4 * self.sizes.hidden + 20 * self.sizes.width) * self.dtype.itemsize

    def pictures_at_once(self, tokens: int, device: torch.device) -> int:
        """How many pictures of so many latent cells to run together: as many as gain from it, and fit."""
        free = free_memory(device)
        if free is None:
            return max(1, 1024 // tokens)
        return max(1, min(_GRAPH_TOKENS // max(tokens, 512), free // 4 // self.working_bytes(tokens)))

    def reserve_bytes(self) -> int:
        rows = _TEXT_BUCKETS[-1] * _GRAPH_TOKENS // 1024
        text = rows * (3 * self.sizes.blocks * self.sizes.width + MAX_GRAPHS * self.sizes.text_width)
        return self.working_bytes(_GRAPH_TOKENS) + text * self.dtype.itemsize


def check_latent(latent: Tensor, channels: int) -> None:
    if latent.ndim != 4 or latent.shape[1] != channels:
        raise SanaError(
            f"this latent is from another model: its shape is {tuple(latent.shape)} and Sana's has {channels} channels;"
            " make it with Sana Sprint Empty Latent, or encode the picture with the DC-AE"
        )
