"""Sana's denoiser: a diffusion transformer with linear attention, the "Linear DiT".

Xie et al., "SANA: Efficient High-Resolution Image Synthesis with Linear Diffusion Transformers", arXiv 2410.10629.
Sprint adds the guidance as an input, and norms its queries and keys: Chen et al., "SANA-Sprint", arXiv 2503.09641.

The file runs from the embeddings, through one block, to `Denoiser.forward`, and ends with the ControlNet. Channels come
last, so a 1x1 convolution is a `Linear`. `SideBySide` runs several of those on one input, and a `placeholder` is a
parameter that is yet to load.

The papers' other parts are the autoencoder in `dcae.py`, the text encoder in `gemma.py`, and the "complex human
instruction" in `text/instruction.py`. `sampling/` has the TrigFlow transform and classifier-free guidance. It takes
Euler steps in place of Flow-DPM-Solver.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from ..devices.precision import at_least_float32
from .layers import HEAD_SIZE, GatedDepthwise, Linear, Network, RMSNorm, SideBySide, placeholder

GUIDANCE_SCALE = 0.1  # A guidance of 4.5 is embedded as 0.45.
_SINUSOID_SIZE = 256
_LARGEST_FLOAT16 = 65504.0


@dataclass(frozen=True)
class DenoiserSizes:
    hidden_size: int
    num_blocks: int
    intermediate_size: int  # of Mix-FFN, after its gate
    num_cross_heads: int
    text_size: int
    latent_channels: int
    is_sprint: bool = True  # distilled, with the guidance as an input
    has_qk_norm: bool = True  # Sana 1.0 has none.
    time_scale: float = 1.0  # from sigma to timestep: 1000 in Sana, and 1 in Sprint's "dense time embedding"
    native_side: int = 1024  # of the pictures that it was trained on
    position_span: float | None = None  # how far positions run along a side, in the models that add them


class Conditioning(NamedTuple):
    """What a batch is to show. Each tensor has one entry for each picture."""

    text: Tensor  # Gemma's last hidden states as (batch, tokens, channels), padded at the end
    lengths: Tensor  # the tokens before the padding
    guidance: Tensor  # Only Sprint reads it.
    negative_text: Tensor | None = None  # It is padded to as many tokens as `text`.
    negative_lengths: Tensor | None = None
    negative_scale: Tensor | None = None


class Caption(NamedTuple):
    """The prompt as one block's cross-attention reads it."""

    keys: Tensor  # (batch, tokens, heads, head size)
    values: Tensor
    lengths: Tensor
    negative: "Caption | None" = None
    negative_scale: Tensor | None = None


def _phases(values: Tensor, count: int) -> Tensor:
    """Return each value times `count` frequencies that fall from 1 towards 1/10000."""
    steps = torch.arange(count, device=values.device, dtype=values.dtype)
    return values[:, None] * steps.mul_(-math.log(10000) / count).exp_()


def _add_positions(x: Tensor, span: float) -> None:
    """Add sinusoids of the column to half of the channels, and of the row to the rest. Only 2K and 4K models do."""
    for half, axis in zip(x.chunk(2, -1), (2, 1), strict=True):
        positions = torch.arange(x.shape[axis], device=x.device, dtype=x.dtype) * (span / x.shape[axis])
        phases = _phases(positions, half.shape[-1] // 2)
        half.add_(torch.cat([phases.sin(), phases.cos()], -1).unsqueeze(2 - axis))


class ScalarEmbedder(nn.Module):
    """Sinusoids of one number for each picture, through two linear layers."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.linear_1 = Linear(_SINUSOID_SIZE, hidden_size)
        self.linear_2 = Linear(hidden_size, hidden_size)

    def forward(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        phases = _phases(values, _SINUSOID_SIZE // 2)
        sinusoids = torch.cat([phases.cos(), phases.sin()], -1).to(dtype)
        return self.linear_2(F.silu(self.linear_1(sinusoids)))


class TimeEmbedding(nn.Module):
    """The timestep's embedding, plus Sprint's of the guidance. As in adaLN-single, one projection serves all blocks."""

    def __init__(self, sizes: DenoiserSizes) -> None:
        super().__init__()
        self.time_scale = sizes.time_scale
        self.timestep_embedder = ScalarEmbedder(sizes.hidden_size)
        self.guidance_embedder = ScalarEmbedder(sizes.hidden_size) if sizes.is_sprint else None
        self.linear = Linear(sizes.hidden_size, 6 * sizes.hidden_size)

    def forward(self, sigma: Tensor, guidance: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Return the embedding, and the blocks' modulation as (batch, 6, channels)."""
        time = self.timestep_embedder(sigma * self.time_scale, dtype)
        if self.guidance_embedder is not None:
            time = time + self.guidance_embedder(guidance * GUIDANCE_SCALE, dtype)
        return time, self.linear(F.silu(time)).unflatten(1, (6, -1))


class CaptionProjection(nn.Module):
    """From Gemma's channels to the denoiser's."""

    def __init__(self, text_size: int, hidden_size: int) -> None:
        super().__init__()
        self.linear_1 = Linear(text_size, hidden_size)
        self.linear_2 = Linear(hidden_size, hidden_size)

    def forward(self, text: Tensor) -> Tensor:
        return self.linear_2(F.gelu(self.linear_1(text), approximate="tanh"))


class Attention(nn.Module):
    """The weights of either attention. QK-norm runs over all heads at once."""

    def __init__(self, sizes: DenoiserSizes, bias: bool) -> None:
        super().__init__()
        self.to_q = Linear(sizes.hidden_size, sizes.hidden_size, bias)
        self.to_k = Linear(sizes.hidden_size, sizes.hidden_size, bias)
        self.to_v = Linear(sizes.hidden_size, sizes.hidden_size, bias)
        self.norm_q = RMSNorm(sizes.hidden_size) if sizes.has_qk_norm else None
        self.norm_k = RMSNorm(sizes.hidden_size) if sizes.has_qk_norm else None
        self.to_out = nn.Sequential(Linear(sizes.hidden_size, sizes.hidden_size))


class LinearAttention(Attention):
    """ReLU linear self-attention, in heads of 32 channels. Its cost is linear in the number of tokens.

    out[i] = relu(q[i]) @ sum(relu(k[j]).T @ v[j]) / (relu(q[i]) @ sum(relu(k[j]).T))
    """

    def __init__(self, sizes: DenoiserSizes) -> None:
        super().__init__(sizes, bias=False)
        self.to_qkv = SideBySide(self.to_q, self.to_k, self.to_v)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.to_qkv(x).chunk(3, -1)
        if self.norm_k is not None:
            key = self.norm_k(key)
        query, key, value = (tensor.unflatten(2, (-1, HEAD_SIZE)) for tensor in (query, key, value))
        sums = ops.attention_sums(key, value)  # Both sums over j, which all queries share.
        if self.norm_q is not None:  # The queries are normed in the pass that applies the sums.
            return self.to_out(ops.attention_apply(query, sums, norm_weight=self.norm_q.weight))
        # Only Sana 1.0 has no QK-norm. It was trained in float16 with this clip, and draws wrongly without it.
        return self.to_out(ops.attention_apply(query, sums)).clamp_(-_LARGEST_FLOAT16, _LARGEST_FLOAT16)


class CrossAttention(Attention):
    """Softmax attention to the prompt. Its `to_k`, `to_v` and `norm_k` run in `Transformer.embed_captions`."""

    def forward(self, x: Tensor, caption: Caption) -> Tensor:
        query = self.to_q(x)
        if self.norm_q is not None:
            query = self.norm_q(query)
        query = query.unflatten(2, caption.keys.shape[2:])
        attended = ops.cross_attention(query, caption.keys, caption.values, caption.lengths)
        # A negative prompt is no part of Sana's papers. It acts through Normalized Attention Guidance.
        if caption.negative is not None and caption.negative_scale is not None:
            away = ops.cross_attention(query, caption.negative.keys, caption.negative.values, caption.negative.lengths)
            attended = ops.guide_attention(attended, away, caption.negative_scale)
        return self.to_out(attended)


class MixFFN(nn.Module):
    """A 1x1 convolution that widens, SiLU, a 3x3 depthwise convolution, a SiLU gate (GLU), and a 1x1 that narrows.

    The 3x3's zero padding tells the model where a cell lies, so it needs no position embedding (NoPE).
    """

    def __init__(self, hidden_size: int, intermediate_size: int) -> None:
        super().__init__()
        self.conv_inverted = Linear(hidden_size, 2 * intermediate_size)
        self.conv_depth = GatedDepthwise(2 * intermediate_size)
        self.conv_point = Linear(intermediate_size, hidden_size, bias=False)

    def forward(self, x: Tensor, grid: torch.Size) -> Tensor:
        cells = self.conv_inverted(x.unflatten(1, grid))
        return self.conv_point(self.conv_depth(cells)).flatten(1, 2)


class Block(nn.Module):
    """Three residual branches. `modulate` is adaLN: layer_norm(x) * (1 + scale) + shift.

    x = x + gate * linear_attention(modulate(x))
    x = x + cross_attention(x, caption)
    x = x + ff_gate * mix_ffn(modulate(x))
    """

    def __init__(self, sizes: DenoiserSizes) -> None:
        super().__init__()
        self.scale_shift_table = placeholder(6, sizes.hidden_size)  # `embed_time` adds it to the shared modulation.
        self.attn1 = LinearAttention(sizes)
        self.attn2 = CrossAttention(sizes, bias=True)
        self.ff = MixFFN(sizes.hidden_size, sizes.intermediate_size)

    def forward(self, x: Tensor, modulation: Tensor, caption: Caption, grid: torch.Size, dtype: torch.dtype) -> Tensor:
        """Return the new `x`, which is (batch, tokens, channels) in float32. The branches compute in `dtype`."""
        shift, scale, gate, ff_shift, ff_scale, ff_gate = modulation.unbind(1)
        branch = self.attn1(ops.modulate(x, shift, scale, dtype))
        # Each `add_modulated` adds a branch to x, and in the same pass makes the next branch's input.
        x, branch_input = ops.add_modulated(x, branch, gate=gate)
        branch = self.attn2(branch_input, caption)
        x, branch_input = ops.add_modulated(x, branch, shift=ff_shift, scale=ff_scale)
        branch = self.ff(branch_input, grid)
        return ops.add_gated(x, branch, ff_gate)


class Transformer(Network):
    """The embeddings and the blocks, which the denoiser and a ControlNet have in common."""

    def __init__(self, sizes: DenoiserSizes, dtype: torch.dtype) -> None:
        super().__init__(dtype)
        self.sizes = sizes
        self.patch_embed = nn.ModuleDict({"proj": Linear(sizes.latent_channels, sizes.hidden_size)})
        self.time_embed = TimeEmbedding(sizes)
        self.caption_projection = CaptionProjection(sizes.text_size, sizes.hidden_size)
        # Gemma's outputs vary far more than T5's. This norm's weight is the paper's small learnable scale.
        self.caption_norm = RMSNorm(sizes.hidden_size)
        self.blocks = [Block(sizes) for _ in range(sizes.num_blocks)]
        self.transformer_blocks = nn.ModuleList(self.blocks)  # the same blocks, under their name in the files
        self.to_keys = SideBySide(*(block.attn2.to_k for block in self.blocks))
        self.to_values = SideBySide(*(block.attn2.to_v for block in self.blocks))

    def embed_patches(self, latent: Tensor) -> Tensor:
        """Return a token for each cell of (batch, channels, height, width), as the patch size is 1."""
        return self.patch_embed["proj"](latent.flatten(2).mT.to(self.dtype).contiguous())

    def embed_image(self, latent: Tensor) -> Tensor:
        """Return the tokens that enter the first block. Only the 2K and 4K models add positions."""
        x = self.embed_patches(latent).to(at_least_float32(self.dtype))
        if self.sizes.position_span:
            _add_positions(x.unflatten(1, latent.shape[2:]), self.sizes.position_span)
        return x

    def embed_time(self, sigma: Tensor, guidance: Tensor) -> tuple[Tensor, Tensor]:
        """Return the time's embedding, and each block's modulation as (blocks, batch, 6, channels)."""
        # Every token of every block depends on these few rows, so rounding them would move the whole picture.
        time, shared = self.time_embed(sigma, guidance, at_least_float32(self.dtype))
        return time, torch.stack([block.scale_shift_table for block in self.blocks])[:, None] + shared

    def embed_captions(self, conditioning: Conditioning) -> list[Caption]:
        """Return the prompt for each block."""
        text, lengths, _, negative_text, negative_lengths, negative_scale = conditioning
        if negative_text is None or negative_lengths is None:
            return [Caption(keys, values, lengths) for keys, values in self._keys_and_values(text)]
        captions = []
        for keys, values in self._keys_and_values(torch.cat([text, negative_text])):
            negative = Caption(keys[len(text) :], values[len(text) :], negative_lengths)
            captions.append(Caption(keys[: len(text)], values[: len(text)], lengths, negative, negative_scale))
        return captions

    def _keys_and_values(self, text: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Project the text for all blocks at once, as it does not change from block to block."""
        text = self.caption_norm(self.caption_projection(text.to(self.dtype)))
        keys = self.to_keys(text).unflatten(2, (len(self.blocks), -1))
        if norms := [block.attn2.norm_k for block in self.blocks if block.attn2.norm_k is not None]:
            keys = ops.rms_norm(keys, torch.stack([norm.weight for norm in norms]), norms[0].eps)
        shape = (*text.shape[:2], len(self.blocks), self.sizes.num_cross_heads, -1)
        return list(zip(keys.view(shape).unbind(2), self.to_values(text).view(shape).unbind(2), strict=True))


class Denoiser(Transformer):
    """Sana, Sana 1.5 and Sprint, which differ only in their `DenoiserSizes`."""

    def __init__(self, sizes: DenoiserSizes, dtype: torch.dtype) -> None:
        super().__init__(sizes, dtype)
        self.scale_shift_table = placeholder(2, sizes.hidden_size)
        self.proj_out = Linear(sizes.hidden_size, sizes.latent_channels)

    def forward(
        self, latent: Tensor, sigma: Tensor, conditioning: Conditioning, residuals: Tensor | None = None
    ) -> Tensor:
        """Return the flow's velocity, noise minus image, at `latent = (1 - sigma) * image + sigma * noise`.

        `residuals[n]`, from a ControlNet, is added after block n.
        """
        grid = latent.shape[2:]
        x = self.embed_image(latent)
        time, modulations = self.embed_time(sigma, conditioning.guidance)
        captions = self.embed_captions(conditioning)

        for number, block in enumerate(self.blocks):
            x = block(x, modulations[number], captions[number], grid, self.dtype)
            if residuals is not None and number < len(residuals):
                x = x + residuals[number]

        shift, scale = (self.scale_shift_table + time[:, None]).unbind(1)
        velocity = self.proj_out(ops.modulate(x, shift, scale, self.dtype))
        return velocity.mT.unflatten(2, grid)


class ControlNet(Transformer):
    """Copies of the denoiser's first blocks, which see a control picture and add to the denoiser's tokens.

    Diffusers' starts from its own patch embedding, and copy k adds to the denoiser after block k + 1.
    NVIDIA's `follows_first_block`: it starts from the output of the denoiser's block 0, and copy k adds after block k.
    """

    def __init__(self, sizes: DenoiserSizes, follows_first_block: bool, dtype: torch.dtype) -> None:
        super().__init__(sizes, dtype)
        self.follows_first_block = follows_first_block
        self.input_block = Linear(sizes.hidden_size, sizes.hidden_size)
        self.controlnet_blocks = nn.ModuleList(Linear(sizes.hidden_size, sizes.hidden_size) for _ in self.blocks)

    def forward(
        self, latent: Tensor, sigma: Tensor, conditioning: Conditioning, hint: Tensor, start: Tensor | None = None
    ) -> Tensor:
        """Return what each copy adds, as (copies, batch, tokens, channels). NVIDIA's is given its `start`."""
        _, modulations = self.embed_time(sigma, conditioning.guidance)
        if start is None:
            x = self.embed_image(latent) + self.input_block(self.embed_image(hint).to(self.dtype))
        else:
            x = start + self.input_block(self.embed_patches(hint))
        residuals = []
        for number, caption in enumerate(self.embed_captions(conditioning)):
            x = self.blocks[number](x, modulations[number], caption, latent.shape[2:], self.dtype)
            residuals.append(self.controlnet_blocks[number](x.to(self.dtype)))
        return torch.stack(residuals)


def first_block(denoiser: Denoiser, latent: Tensor, sigma: Tensor, conditioning: Conditioning) -> Tensor:
    """Return the output of the denoiser's block 0, from which NVIDIA's ControlNet starts."""
    _, modulations = denoiser.embed_time(sigma, conditioning.guidance)
    caption = denoiser.embed_captions(conditioning)[0]
    return denoiser.blocks[0](denoiser.embed_image(latent), modulations[0], caption, latent.shape[2:], denoiser.dtype)
